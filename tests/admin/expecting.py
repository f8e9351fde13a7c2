"""What the tests of AdminService wait for and read back."""

import asyncio

import grpc
import pytest
from google.protobuf.json_format import MessageToDict


async def failure(call):
    with pytest.raises(grpc.aio.AioRpcError) as raised:
        await call
    return raised.value


async def refusal(status, call):
    """The message of a call that must end with the status of this name."""
    error = await failure(call)
    assert error.code().name == status, error.details()
    return error.details()


async def until_rows(gateway, query, count):
    """Wait for what the gateway does in the background."""
    async with asyncio.timeout(20):
        while len(await gateway.sql(query)) != count:  # noqa: ASYNC110
            await asyncio.sleep(0.01)


async def audited(gateway, action):
    """The particulars of each change of this kind, newest first."""
    events = (await gateway.admin("ListAuditEvents", page_size=500)).events
    return [MessageToDict(event.params) for event in events if event.action == action]
