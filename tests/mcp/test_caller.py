import grpc
import pytest

from capgate_server.mcp.caller import Caller
from tests.harness import bearer, token
from tests.mcp.clients import SEARCH


class Recorder(grpc.aio.UnaryUnaryClientInterceptor):
    def __init__(self):
        self.methods = []

    async def intercept_unary_unary(self, continuation, details, request):
        assert details.timeout
        self.methods.append(type(request).__name__.removesuffix("Request"))
        return await continuation(details, request)


@pytest.mark.parametrize(("list_once", "later"), [(True, []), (False, ["ListTools"])])
async def test_a_call_is_one_rpc_with_a_deadline(gateway, list_once, later):
    recorder = Recorder()
    async with grpc.aio.insecure_channel(gateway.address, interceptors=[recorder]) as channel:
        caller = Caller(channel, lambda: bearer(token()), list_once=list_once)
        await caller.list_actions()
        await caller.call(*SEARCH, "1")
        await caller.call(*SEARCH, "2")
        await caller.list_actions()

    assert recorder.methods == ["ListTools", "ExecuteTool", "ExecuteTool", *later]


async def test_a_full_replica_is_a_tool_error_with_a_wait(gateway, start_gateway, nango):
    replica = await start_gateway(max_in_flight=1)
    caller, meanwhile = Caller(replica.channel, lambda: bearer(token())), []

    async def call_again_then_answer(request):
        meanwhile.append(await caller.call(*SEARCH, "2"))
        return await nango.answer(request)

    nango.script(call_again_then_answer)
    first = await caller.call(*SEARCH, "1")

    assert first.search_results.results
    assert (meanwhile[0].error.error, meanwhile[0].error.retry_after.seconds) == ("gateway_busy", 2)
