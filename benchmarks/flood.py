"""Floods a gateway as one org, from a process of its own, and prints the refusals a second.

Run as `python -m benchmarks.flood ADDRESS QUERY SECONDS`, with the credential on standard input.
"""

import sys

import grpc
import uvloop

from benchmarks.load import drive
from benchmarks.rig import DEADLINE_SECONDS, search_request
from capgate.v1.errors_pb2 import ERROR_CODE_RATE_LIMITED
from capgate.v1.tool_service_pb2_grpc import ToolServiceStub

IN_FLIGHT = 320


async def _flood(address: str, query: str, seconds: float, authorization: str) -> int:
    request, metadata, refused = search_request(query), (("authorization", authorization),), 0
    async with grpc.aio.insecure_channel(address) as channel:
        execute = ToolServiceStub(channel).ExecuteTool

        async def call() -> None:
            nonlocal refused
            response = await execute(request, metadata=metadata, timeout=DEADLINE_SECONDS)
            refused += response.error.code == ERROR_CODE_RATE_LIMITED

        await drive(call, IN_FLIGHT, seconds)
    return round(refused / seconds)


if __name__ == "__main__":
    print(uvloop.run(_flood(sys.argv[1], sys.argv[2], float(sys.argv[3]), sys.stdin.read())))
