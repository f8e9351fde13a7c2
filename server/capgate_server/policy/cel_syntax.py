"""Reads and writes CEL's syntax tree, which the library gives and takes only as bytes."""

from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

from google.protobuf import any_pb2, descriptor_pb2, descriptor_pool, message_factory, text_format

MAPS = ("params", "context", "item")
EQUALITIES = ("_==_", "_!=_", "@in")

_PARSED = "type.googleapis.com/cel.expr.ParsedExpr"
# The fields of the messages in cel.expr that are used here, by their numbers. Others pass through.
_MESSAGES = {
    "Checked": {4: ("root", "Node")},
    "Parsed": {2: ("root", "Node")},
    "Node": {
        3: ("constant", "Constant"),
        4: ("name", "Name"),
        5: ("select", "Select"),
        6: ("call", "Call"),
        7: ("list", "List"),
        8: ("map", "Map"),
        9: ("loop", "Loop"),
    },
    "Constant": {
        1: ("null", "INT32"),
        2: ("boolean", "BOOL"),
        3: ("integer", "INT64"),
        4: ("unsigned", "UINT64"),
        5: ("real", "DOUBLE"),
        6: ("text", "STRING"),
    },
    "Name": {1: ("name", "STRING")},
    "Select": {1: ("operand", "Node"), 2: ("field", "STRING"), 3: ("is_test", "BOOL")},
    "Call": {1: ("target", "Node"), 2: ("function", "STRING"), 3: ("arguments", "[Node")},
    "List": {1: ("items", "[Node")},
    "Map": {2: ("entries", "[Entry")},
    "Entry": {3: ("key", "Node"), 4: ("value", "Node")},
    "Loop": {
        1: ("variable", "STRING"),
        2: ("source", "Node"),
        3: ("accumulator", "STRING"),
        4: ("start", "Node"),
        5: ("test", "Node"),
        6: ("step", "Node"),
        7: ("result", "Node"),
    },
}
_CONSTANT_TYPES = {
    "null": "null",
    "boolean": "boolean",
    "integer": "number",
    "unsigned": "number",
    "real": "number",
    "text": "string",
}

Node = Any
Key = tuple[str, str]  # Such as ("params", "repo").


def root_of(expression: bytes) -> Node:
    packed = any_pb2.Any.FromString(expression)
    kind = "Parsed" if packed.type_url == _PARSED else "Checked"
    return _message(kind).FromString(packed.value).root


def bind(name: str, value: Node, body: Node) -> Node:
    """`cel.bind(name, value, body)`, which CEL writes as a loop over nothing."""
    loop = {
        "variable": "#unused",
        "source": {"list": {}},
        "accumulator": name,
        "start": value,
        "test": {"constant": {"boolean": False}},
        "step": {"name": {"name": name}},
        "result": body,
    }
    return _message("Node")(loop=loop)


def negations_of(serialized_nodes: list[bytes]) -> bytes:
    """The expression `[!a, !b, ...]`, which gives nothing but booleans, or else an error."""
    parsed = _message("Parsed")()
    for each in serialized_nodes:
        negation = parsed.root.list.items.add(call={"function": "!_"})
        negation.call.arguments.add().ParseFromString(each)
    return any_pb2.Any(type_url=_PARSED, value=parsed.SerializeToString()).SerializeToString()


def nodes(node: Node) -> Iterator[Node]:
    yield node
    for child in _children(node):
        yield from nodes(child)


def equated(node: Node, sources: Mapping[str, Node]) -> Iterator[tuple[Node, Node]]:
    """The operands of each equality, both ways round. A loop's variable stands for its source."""
    if node.call.function in EQUALITIES:
        left, right = (sources.get(each.name.name, each) for each in node.call.arguments)
        yield from ((left, right), (right, left))
    if node.HasField("loop"):
        sources = {**sources, node.loop.variable: node.loop.source}
    for child in _children(node):
        yield from equated(child, sources)


def key(node: Node) -> Key | None:
    """Of `params.x`, `params["x"]`, `params.?x`, `has(params.x)` or `"x" in params`."""
    call = node.call
    if call.function in ("_[_]", "_[?_]", "_?._", "@in"):
        owner, name = call.arguments[::-1] if call.function == "@in" else call.arguments
        found = owner.name.name, name.constant.text
    else:
        found = node.select.operand.name.name, node.select.field
    return found if found[0] in MAPS and found[1] else None


def value_key(node: Node) -> Key | None:
    """The key whose value this stands for, as `params.x` and `params.?x.orValue("")` do."""
    if node.call.function in ("orValue", "value"):
        return key(node.call.target)
    return None if is_test(node) else key(node)


def is_test(node: Node) -> bool:
    return bool(node.select.is_test) or node.call.function in ("_[?_]", "_?._", "@in")


def constant_type(node: Node) -> str | None:
    """By JSON's name for it."""
    return next((_CONSTANT_TYPES[field.name] for field, _ in node.constant.ListFields()), None)


def _children(message: Any) -> Iterator[Node]:
    for field, value in message.ListFields():
        if field.message_type:
            for inner in value if field.is_repeated else [value]:
                yield from [inner] if field.message_type.name == "Node" else _children(inner)


@cache
def _message(name: str) -> Any:
    return message_factory.GetMessageClass(_POOL.FindMessageTypeByName(name))


def _pool() -> descriptor_pool.DescriptorPool:
    file = descriptor_pb2.FileDescriptorProto(name="syntax.proto")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for number, (field, kind) in fields.items():
            label = "LABEL_REPEATED" if kind.startswith("[") else "LABEL_OPTIONAL"
            of_type = f"type: TYPE_{kind}" if kind.isupper() else f'type_name: "{kind.lstrip("[")}"'
            text_format.Parse(
                f"label: {label} {of_type}", message.field.add(name=field, number=number)
            )
    (pool := descriptor_pool.DescriptorPool()).Add(file)
    return pool


_POOL = _pool()
