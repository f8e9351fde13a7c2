"""Floods a gateway as one org, from a process of its own, and prints the refusals a second.

Run as `python -m benchmarks.flood ADDRESS QUERY SECONDS PACE`, with the credential on standard
input. Each caller begins a call every PACE seconds or, given 0, as soon as its last is answered.
"""

import asyncio
import random
import sys

import grpc
import uvloop

from benchmarks.load import drive
from benchmarks.rig import DEADLINE_SECONDS, search_request
from capgate.v1.errors_pb2 import ERROR_CODE_RATE_LIMITED
from capgate.v1.tool_service_pb2_grpc import ToolServiceStub

CALLERS = 320


async def _flood(address: str, query: str, seconds: float, pace: float, credential: str) -> int:
    request, metadata, refused = search_request(query), (("authorization", credential),), 0
    async with grpc.aio.insecure_channel(address) as channel:
        execute = ToolServiceStub(channel).ExecuteTool

        async def call() -> None:
            nonlocal refused
            turn = asyncio.create_task(asyncio.sleep(pace))
            await asyncio.sleep(random.random() * pace * 0.75)  # Or they would all call at once.
            response = await execute(request, metadata=metadata, timeout=DEADLINE_SECONDS)
            refused += response.error.code == ERROR_CODE_RATE_LIMITED
            await turn

        await drive(call, CALLERS, seconds)
    return round(refused / seconds)


if __name__ == "__main__":
    address, query, seconds, pace = sys.argv[1:]
    print(uvloop.run(_flood(address, query, float(seconds), float(pace), sys.stdin.read())))
