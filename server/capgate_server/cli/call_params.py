"""Reads the parameters of `capgate call`."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import typer
from google.protobuf import json_format
from google.protobuf.struct_pb2 import Struct, Value

from capgate.v1.tool_service_pb2 import ExecuteToolRequest, ListToolsRequest
from capgate.v1.tool_service_pb2_grpc import ToolServiceStub
from capgate_server.cli.remote import StatusError
from capgate_server.json_form import json_form

_LIST_SECONDS = 5


def read_params(pairs: Sequence[str], as_json: str | None) -> Struct:
    """Each pair's value is text, until `apply_types` finds that the action wants something else."""
    params = Struct()
    try:
        json_format.Parse(as_json or "{}", params)
    except json_format.ParseError as error:
        raise typer.BadParameter(f"give one JSON object. {error}", param_hint="--params") from None
    for pair in pairs:
        key, equals, value = pair.partition("=")
        if not (key and equals):
            raise typer.BadParameter(f"{pair!r} is not KEY=VALUE; quote a value that has spaces.")
        if key in params:
            raise typer.BadParameter(f"{key!r} is given twice.")
        params[key] = value
    return params


def apply_types(request: ExecuteToolRequest, pairs: Sequence[str], stub: ToolServiceStub) -> None:
    """Make `count=3` a number, and leave `query=3` as text."""
    parsed = {}
    for key, _, text in (pair.partition("=") for pair in pairs):
        with suppress(json_format.ParseError):
            parsed[key] = json_format.Parse(text, Value())
    if parsed:
        with suppress(StatusError):  # The call itself will report what is wrong.
            for key in parsed.keys() & _never_text(request, stub):
                request.params.fields[key].CopyFrom(parsed[key])


def _never_text(request: ExecuteToolRequest, stub: ToolServiceStub) -> Iterator[str]:
    for tool in stub.ListTools(ListToolsRequest(), timeout=_LIST_SECONDS).tools:
        for action in tool.actions:
            if (tool.name, action.name) == (request.tool, request.action):
                yield from _typed_otherwise(json_form(action.input_schema))


def _typed_otherwise(schema: dict[str, Any]) -> Iterator[str]:
    import jsonschema_rs

    for name, rule in jsonschema_rs.dereference(schema, offline=True).get("properties", {}).items():
        if isinstance(rule, dict) and "string" not in rule.get("type", "string"):
            yield name
