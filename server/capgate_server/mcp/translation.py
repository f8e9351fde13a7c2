"""Turns the gateway's messages into MCP's."""

import math
from typing import Any

from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message
from mcp import types

from capgate.v1.errors_pb2 import ERROR_CODE_PROVIDER_ERROR, ToolError
from capgate.v1.tool_service_pb2 import (
    CONNECTION_STATE_NEEDS_RECONNECT,
    Action,
    ExecuteToolResponse,
    Tool,
)
from capgate_server.mcp.frame import framed, one_line

_NEEDS_RECONNECT = "Calls are failing for now: an admin of the org must reconnect this account."


def mcp_tool(tool: Tool, action: Action) -> types.Tool:
    description = action.description or tool.description
    if tool.connection_state == CONNECTION_STATE_NEEDS_RECONNECT:
        description += f"\n\n{_NEEDS_RECONNECT}"
    return types.Tool(
        name=action.mcp_name,
        description=description,
        # MCP wants the type stated, and one schema without it makes a client drop the whole list.
        input_schema={"type": "object", **_json(action.input_schema)},
        output_schema={"type": "object", **_json(action.output_schema)},
        annotations=types.ToolAnnotations(read_only_hint=action.read_only, open_world_hint=True),
    )


def mcp_result(response: ExecuteToolResponse) -> types.CallToolResult:
    # A provider's refusal is named in the provider's own words.
    untrusted = response.untrusted or response.error.code == ERROR_CODE_PROVIDER_ERROR
    meta: dict[str, Any] = {"capgate/untrusted": untrusted}
    if response.call_id:
        meta["capgate/call_id"] = response.call_id
    write = framed if untrusted else one_line

    if response.HasField("error"):
        cause = _json(response.error)
        cause.pop("hint", None)
        # Not structured content: clients would check that against the tool's output schema.
        return types.CallToolResult(
            content=[types.TextContent(text=f"{advice(response.error)}\n{write(cause)}")],
            is_error=True,
            _meta={**meta, "capgate/error": _json(response.error, defaults=True)},
        )

    outcome = getattr(response, str(response.WhichOneof("outcome")))
    return types.CallToolResult(
        content=[types.TextContent(text=write(_json(outcome)))],
        structured_content=_json(outcome, defaults=True),
        _meta=meta,
    )


def advice(error: ToolError) -> str:
    """The hint, and the wait if there is one."""
    if not error.HasField("retry_after"):
        return error.hint
    seconds = math.ceil(error.retry_after.ToTimedelta().total_seconds())
    return f"{error.hint} Wait {seconds} s before you try again."


def _json(message: Message, *, defaults: bool = False) -> dict[str, Any]:
    fields = MessageToDict(
        message, preserving_proto_field_name=True, always_print_fields_with_no_presence=defaults
    )
    return {name: _with_integers(value) for name, value in fields.items()}


def _with_integers(value: object) -> object:
    """A Struct holds every number as a double, but `"maximum": 20.0` and `"id": 7.0` mislead."""
    match value:
        case float() if value.is_integer() and abs(value) <= 2**53:
            return int(value)
        case dict():
            return {name: _with_integers(item) for name, item in value.items()}
        case list():
            return [_with_integers(item) for item in value]
    return value
