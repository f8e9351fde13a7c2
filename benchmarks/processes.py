"""Starts the processes under measurement, and reads what they cost."""

import os
import socket
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

# As root, starting PostgreSQL forks, and gRPC's fork handlers crash the child of a busy client.
os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"

_START_SECONDS = 180
_OWN_SETTINGS = ("CAPGATE_", "GRPC_", "NANGO_", "OTEL_")


@dataclass(frozen=True)
class Running:
    process: psutil.Process
    port: int
    start_seconds: float

    @property
    def address(self) -> str:
        return f"127.0.0.1:{self.port}"

    @property
    def peak_mb(self) -> float:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def cpu_seconds(process: psutil.Process) -> float:
    """With all its children, ended ones too."""
    total = 0.0
    for each in [process, *process.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            total += sum(each.cpu_times()[:4])
    return total


def environment(settings: Mapping[str, str]) -> dict[str, str]:
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(_OWN_SETTINGS)}
    return inherited | dict(settings)


@contextmanager
def running(
    command: Sequence[str],
    port: int,
    log: Path,
    settings: Mapping[str, str] | None = None,
    folder: Path | None = None,
) -> Iterator[Running]:
    """Yield once the port accepts connections."""
    began = time.monotonic()
    with (
        log.open("ab") as output,
        subprocess.Popen(
            command, env=environment(settings or {}), cwd=folder, stdout=output, stderr=output
        ) as child,
    ):
        try:
            while not _accepts(port):
                if child.poll() is not None or time.monotonic() - began > _START_SECONDS:
                    raise SystemExit(f"{command[0]} did not start:\n{log.read_text()[-2000:]}")
                time.sleep(0.005)
            yield Running(psutil.Process(child.pid), port, time.monotonic() - began)
        finally:
            child.terminate()
            with suppress(subprocess.TimeoutExpired):
                child.wait(30)
            child.kill()


def _accepts(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
