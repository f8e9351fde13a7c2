import json

import pytest
from mcp import Client, StdioServerParameters

from tests.harness import in_process, token
from tests.mcp.clients import FORWARDER, MODES, SEARCH, cause, process, workspaces

HELLO = {
    "protocolVersion": "2025-06-18",
    "capabilities": {},
    "clientInfo": {"name": "test", "version": "1"},
}


@pytest.mark.parametrize("mode", ["auto", pytest.param("legacy", marks=pytest.mark.slow)])
async def test_the_official_client_lists_and_calls_tools(gateway, mode):
    environment = {"CAPGATE_ADDRESS": gateway.address, "CAPGATE_TOKEN": token()}
    forwarder = StdioServerParameters(command=FORWARDER[0], args=FORWARDER[1:], env=environment)

    async with Client(forwarder, mode=mode) as client:
        assert client.protocol_version == MODES[mode]
        listing = await client.list_tools()
        refused = await client.call_tool("slack_search")
        found = await client.call_tool(*SEARCH)

    assert [tool.name for tool in listing.tools] == ["slack_search", "slack_thread"]
    assert cause(refused) == "invalid_params"
    assert workspaces(found.structured_content) == {"acme"}


@pytest.mark.slow
async def test_only_the_protocol_goes_to_standard_output(database_url, nango):
    async with in_process(database_url, nango) as stopped:
        address = stopped.address

    async with process(*FORWARDER, CAPGATE_ADDRESS=address, CAPGATE_TOKEN=token()) as forwarder:

        async def ask(number, method, params):
            request = {"jsonrpc": "2.0", "id": number, "method": method, "params": params}
            forwarder.stdin.write(json.dumps(request).encode() + b"\n")
            reply = json.loads(await forwarder.stdout.readline())
            assert reply["id"] == number
            return reply

        await ask(1, "initialize", HELLO)
        forwarder.stdin.write(b'{"jsonrpc":"2.0","method":"notifications/initialized"}\n')
        listing = await ask(2, "tools/list", {})
        call = await ask(3, "tools/call", {"name": "slack_search"})
        forwarder.stdin.close()
        rest, errors = await forwarder.communicate()

    assert "did not answer" in listing["error"]["message"]
    assert call["result"]["isError"]
    assert (rest, forwarder.returncode) == (b"", 0)
    assert address.encode() in errors


@pytest.mark.slow
async def test_with_no_token_the_command_stops_and_names_the_setting():
    async with process(*FORWARDER) as forwarder:
        output, errors = await forwarder.communicate()

    assert (output, forwarder.returncode) == (b"", 2)
    assert b"Set CAPGATE_TOKEN or CAPGATE_TOKEN_FILE" in errors
