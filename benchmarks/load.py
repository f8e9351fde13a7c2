"""Closed-loop load: each caller makes its next call as soon as the last is answered."""

import asyncio
import statistics
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import astuple, dataclass
from time import perf_counter

import psutil

from benchmarks.processes import cpu_seconds

Call = Callable[[], Awaitable[None]]  # Raises on a wrong reply.

_WARM_UP_SECONDS = 1.0


@dataclass(frozen=True)
class Figures:
    calls_per_second: float
    p50_ms: float
    p99_ms: float
    server_cpu_ms: float
    database_cpu_ms: float


def medians(rounds: Sequence[Figures]) -> Figures:
    return Figures(*map(statistics.median, zip(*map(astuple, rounds), strict=True)))


async def drive(call: Call, in_flight: int, seconds: float) -> list[float]:
    """The latency of each call, in milliseconds."""
    latencies = []
    end = perf_counter() + seconds

    async def caller() -> None:
        while (began := perf_counter()) < end:
            await call()
            latencies.append((perf_counter() - began) * 1000)

    async with asyncio.TaskGroup() as callers:
        for _ in range(in_flight):
            callers.create_task(caller())
    return latencies


async def measure(
    call: Call, in_flight: int, seconds: float, server: psutil.Process, database: psutil.Process
) -> Figures:
    await drive(call, in_flight, _WARM_UP_SECONDS)
    server_cpu, database_cpu, began = cpu_seconds(server), cpu_seconds(database), perf_counter()
    latencies = await drive(call, in_flight, seconds)
    percentiles = statistics.quantiles(latencies, n=100, method="inclusive")
    return Figures(
        calls_per_second=len(latencies) / (perf_counter() - began),
        p50_ms=percentiles[49],
        p99_ms=percentiles[98],
        server_cpu_ms=(cpu_seconds(server) - server_cpu) * 1000 / len(latencies),
        database_cpu_ms=(cpu_seconds(database) - database_cpu) * 1000 / len(latencies),
    )
