"""Reads tool files, and refuses one that could not work."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import jsonschema_rs

from capgate_server.documents import DocumentError, path_of, read_document
from capgate_server.errors import Failure
from capgate_server.tools.declared.building import build_tool, mcp_name
from capgate_server.tools.declared.format import ActionSpec, ToolSpec
from capgate_server.tools.declared.templates import placeholders
from capgate_server.tools.parameters import Parameters
from capgate_server.tools.tool import Tool

_SUFFIXES = (".yaml", ".yml", ".json")
_MAX_MCP_NAME_CHARS = 64

Problems = Iterator[tuple[str, str]]


def load_directory(directory: Path, built_in: Sequence[Tool]) -> list[Tool]:
    try:
        paths = sorted(directory.iterdir())
    except OSError as error:
        raise DocumentError(f"{directory}: {error.strerror}") from None
    tools: list[Tool] = []
    for path in paths:
        if path.suffix.lower() in _SUFFIXES and not path.name.startswith("."):
            tools.append(build_tool(read_spec(path, built_in, tools)))
    return tools


def read_spec(path: Path, built_in: Sequence[Tool], earlier: Sequence[Tool] = ()) -> ToolSpec:
    # Numbers and booleans count only in a schema and a body. Elsewhere, 1.10 must stay "1.10".
    document = read_document(path)
    document.validate(ToolSpec)
    typed = read_document(path, literals=True).value["actions"]
    for action, literal in zip(document.value["actions"], typed, strict=True):
        if "parameters" in action:
            action["parameters"] = literal["parameters"]
        if "body" in action.get("request", {}):
            action["request"]["body"] = literal["request"]["body"]
    spec = document.validate(ToolSpec)
    if problems := list(_problems(spec, built_in, earlier)):
        raise document.error(problems)
    return spec


def _problems(spec: ToolSpec, built_in: Sequence[Tool], earlier: Sequence[Tool]) -> Problems:
    others = [*built_in, *earlier]
    if spec.name == "none":
        yield "name", '"none" is reserved for an empty list of allowed tools'
    if any(tool.name == spec.name for tool in others):
        yield "name", f'another tool is already named "{spec.name}"'
        return
    if any(tool.integration.name == spec.integration for tool in built_in):
        yield "integration", "belongs to the built-in tools, whose visibility this would bypass"
    if spec.check:
        for path, name in placeholders(spec.check.model_dump(), "check"):
            yield path, f"a check has no parameters to fill {{{name}}} with"

    taken = {action.mcp_name for tool in others for action in tool.actions}
    for index, action in enumerate(spec.actions):
        name = mcp_name(spec, action)
        if name in taken:
            yield f"actions[{index}].name", f'another action already has the MCP name "{name}"'
        if len(name) > _MAX_MCP_NAME_CHARS:
            yield f"actions[{index}].name", f'"{name}" is over {_MAX_MCP_NAME_CHARS} characters'
        taken.add(name)
        for path, cause in list(_schema_problems(action)) or _placeholder_problems(action):
            yield f"actions[{index}].{path}", cause


def _schema_problems(action: ActionSpec) -> Problems:
    schema = action.parameters
    try:
        Parameters(schema)
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        steps = ["parameters", *getattr(error, "instance_path", ())]
        yield path_of(steps), f"is not valid JSON Schema: {getattr(error, 'message', error)}"
        return
    if schema.get("type") != "object":
        yield "parameters.type", "should be object"
    properties = schema.get("properties", {})
    for index, name in enumerate(schema.get("required", ())):
        if name not in properties:
            yield f"parameters.required[{index}]", f'"{name}" is not among the properties'
    definitions = {key: value for key, value in schema.items() if key in ("$defs", "definitions")}
    for name, rule in properties.items():
        try:
            Parameters({"properties": {name: rule}} | definitions).read({})
        except (Failure, ValueError):
            yield f"parameters.properties.{name}.default", "does not fit its own schema"


def _placeholder_problems(action: ActionSpec) -> Problems:
    if action.request is None:
        return
    properties = action.parameters.get("properties", {})
    for path, name in placeholders(action.request.model_dump(), "request"):
        rule = properties.get(name)
        if not isinstance(rule, dict):
            yield path, f"{{{name}}} is not one of the action's parameters"
        elif rule.get("type") in ("array", "object") and not path.startswith("request.body"):
            yield path, f"{{{name}}} is not a single value, so it can only go in a body"
        elif path == "request.path" and not (
            "default" in rule or name in action.parameters.get("required", ())
        ):
            yield path, f"{{{name}}} is in the path, so it must be required or have a default"
