"""The floor: a relay with no checks. Run as `python -m benchmarks.floor PORT UPSTREAM_URL`."""

import json
import sys
from typing import Any

import aiohttp
import grpc
import uvloop

from capgate.v1.tool_service_pb2 import ExecuteToolRequest, ExecuteToolResponse


async def _serve(port: int, upstream: str) -> None:
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:

        async def execute(request: ExecuteToolRequest, _: Any) -> ExecuteToolResponse:
            query = {"query": request.params.fields["query"].string_value, "count": "5"}
            async with session.get(f"{upstream}/proxy/search.messages", params=query) as reply:
                messages = json.loads(await reply.read())["messages"]
            response = ExecuteToolResponse(untrusted=True)
            response.search_results.total = messages["total"]
            for hit in messages["matches"]:
                response.search_results.results.add(
                    channel=hit["channel"]["name"],
                    user=hit["username"],
                    ts=hit["ts"],
                    permalink=hit["permalink"],
                    text=hit["text"][:500],
                )
            return response

        handler = grpc.unary_unary_rpc_method_handler(
            execute, ExecuteToolRequest.FromString, ExecuteToolResponse.SerializeToString
        )
        service = grpc.method_handlers_generic_handler(
            "capgate.v1.ToolService", {"ExecuteTool": handler}
        )
        server = grpc.aio.server(handlers=[service])
        server.add_insecure_port(f"127.0.0.1:{port}")
        await server.start()
        await server.wait_for_termination()


if __name__ == "__main__":
    uvloop.run(_serve(int(sys.argv[1]), sys.argv[2]))
