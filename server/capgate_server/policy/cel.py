"""A rule's condition in CEL: compiled, inspected for what it reads, and evaluated failing closed.

The libraries are large, so they are imported only once some org has a rule.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import cache, cached_property
from threading import Lock
from typing import Any

from cachetools import LRUCache, cached
from google.protobuf.message import DecodeError

from capgate_server.policy import cel_syntax as syntax
from capgate_server.policy.cel_syntax import Key, Node

MAX_REGEX_SIZE = 250_000  # In RE2's instructions, each of which takes about a microsecond to make.
_REGEX_OVERHEAD = 250  # What any regex takes to keep, beside its instructions.

_TYPES = {
    **dict.fromkeys(syntax.MAPS, "map<string, dyn>"),
    **dict.fromkeys(("caller.specialist", "caller.user", "caller.run"), "string"),
    **dict.fromkeys(("call.tool", "call.action"), "string"),
    **dict.fromkeys(("call.write", "call.has_link", "run.untrusted"), "bool"),
    "run.tools": "list<string>",
}
_RESERVED = {name.partition(".")[0] for name in _TYPES}
_NAMING = ("call.tool", "call.action", "caller.specialist", "run.tools")
_ORDERINGS = ("_<_", "_<=_", "_>_", "_>=_")
_STRING_METHODS = ("contains", "startsWith", "endsWith", "matches", "lowerAscii", "upperAscii")
# The library compiles a regex again at each evaluation, which for `\pL{100}` takes 100 ms. So a
# `matches` with a constant pattern is renamed to this function, which no rule can spell.
_MATCHES = "@matches"
_UNREADABLE = {
    "params": "an argument holds a NUL",
    "context": "context holds a NUL, is too large or is not an object",
}
_JSON_TYPES = {
    str: "string",
    bool: "boolean",
    int: "number",
    float: "number",
    list: "array",
    dict: "object",
}
_COMPILER_MESSAGE = re.compile(r"<input>:\d+:(\d+): (.*?)(?: \(in container ''\))?$", re.MULTILINE)

Variables = Mapping[str, Any]


class RegexSizeError(ValueError):
    def __init__(self) -> None:
        super().__init__(
            f"an org's regexes may have a compiled size of {MAX_REGEX_SIZE:,} in all; join short "
            "ones with |, and write + and size() for a counted repeat such as {100}"
        )


class Condition:
    """Raises ValueError, in words for the rule's author, if it could never be evaluated."""

    def __init__(self, text: str, *, with_item: bool) -> None:
        self.variables: set[str] = set()
        self.keys: set[Key] = set()
        self.tested: set[Key] = set()  # Those whose presence it asks about.
        self.names: set[tuple[str, str]] = set()  # Such as ("call.tool", "gitea").
        # CEL finds a list simply unequal to a text, so a value of another type must not reach it.
        self.compared_with: dict[Key, set[str]] = defaultdict(set)
        self.regex_size = 0
        self._used_as: set[tuple[Key, str]] = set()  # Where another type is an error in CEL.
        self._whole_uses = Counter[str]()  # Of each variable, but for those that name a key.
        root = _checked(text, with_item=with_item)
        if (key := syntax.key(root)) and not syntax.is_test(root):
            self.compared_with[key].add("boolean")
        for node in syntax.nodes(root):
            self._inspect(node)
        self.tree: bytes = root.SerializeToString()

    def reads_whole(self, name: str) -> bool:
        return self._whole_uses[name] > 0

    def types_wanted(self, key: Key) -> list[set[str]]:
        """A value must have a type from each of these, for every use of it to work."""
        wanted = [{kind} for used, kind in sorted(self._used_as) if used == key]
        return [*wanted, self.compared_with[key]] if key in self.compared_with else wanted

    @cached_property
    def alone(self) -> "Program":
        return Program([self])

    def failure(self, variables: Variables) -> str:
        """Why it cannot be evaluated. CEL's own words are not used: they can quote a value."""
        absent = (
            f"{name}.{key} is absent"
            for name, key in sorted(self.keys - self.tested)
            if key not in variables[name]
        )
        return self.alone.misfit(variables) or next(absent, "an operation does not fit its values")

    def _inspect(self, node: Node) -> None:
        call = node.call
        if taken := _RESERVED & {node.loop.variable, node.loop.accumulator}:
            raise ValueError(f"{min(taken)} is already a variable, so give this one another name")
        if name := node.name.name:
            self.variables.update({name} & _TYPES.keys())  # The rest are types' and loops'.
            self._whole_uses[name] += 1
        elif key := syntax.key(node):
            self._whole_uses[key[0]] -= 1
            self.keys.add(key)
            if syntax.is_test(node):
                self.tested.add(key)
        elif call.function in ("_==_", "_!=_", "@in"):
            for one, other in (call.arguments, call.arguments[::-1]):
                self._note_comparison(one, other, listed=call.function == "@in")
        elif call.function in _ORDERINGS:
            for one, other in (call.arguments, call.arguments[::-1]):
                if (key := syntax.value_key(one)) and (kind := syntax.constant_type(other)):
                    self._used_as.add((key, kind))
        elif call.function in _STRING_METHODS and (key := syntax.value_key(call.target)):
            self._used_as.add((key, "string"))
        if call.function == "matches" and call.arguments[-1].constant.HasField("text"):
            call.function = _MATCHES
            self.regex_size += _size(_regex(call.arguments[-1].constant.text))
            if self.regex_size > MAX_REGEX_SIZE:
                raise RegexSizeError

    def _note_comparison(self, one: Node, other: Node, *, listed: bool) -> None:
        types = set(map(syntax.constant_type, other.list.items if listed else [other]))
        if (key := syntax.value_key(one)) and types and None not in types:
            self.compared_with[key].update(map(str, types))
        if (variable := one.name.name) in _NAMING:
            texts = (each.constant.text for each in (other, *other.list.items))
            self.names |= {(variable, text) for text in texts if text}


class Program:
    """Conditions as one expression, since most of a short one's cost is in calling the library."""

    def __init__(self, conditions: Sequence[Condition]) -> None:
        self._conditions = conditions
        self._maps = [name for name in syntax.MAPS if any(name in c.variables for c in conditions)]
        self._comparisons = sorted(
            {
                (*key, tuple(sorted(types)))
                for each in conditions
                for key, types in each.compared_with.items()
            }
        )

    def evaluate(self, variables: Variables) -> list[bool | None]:
        """Whether each holds, or None for one that cannot be evaluated."""
        if not self._conditions:
            return []
        if not self.misfit(variables) and (negations := self._run(variables)):
            return [not each for each in negations]
        if len(self._conditions) == 1:
            return [None]
        return [each.alone.evaluate(variables)[0] for each in self._conditions]

    def misfit(self, variables: Variables) -> str:
        for name in self._maps:
            if variables.get(name) is None:
                return _UNREADABLE.get(name, f"there is no {name}")
        for name, key, types in self._comparisons:
            value = variables[name].get(key)
            # A record's null is how a provider says "none". A claim's is not a value to trust.
            absent = value is None and (name == "item" or key not in variables[name])
            if not absent and _JSON_TYPES.get(type(value)) not in types:
                return f"{name}.{key} is not of type {types[0]}"
        return ""

    def _run(self, variables: Variables) -> list[bool] | None:
        try:
            results = self._expression.eval(data=variables).plain_value()
        except (RuntimeError, ValueError, TypeError, OverflowError):
            return None
        return results if isinstance(results, list) else None  # An error is returned, as text.

    @cached_property
    def _expression(self) -> Any:
        trees = [each.tree for each in self._conditions]
        return _environment(with_item=True).deserialize(syntax.negations_of(trees))


def readable(value: Mapping[str, Any] | None) -> Mapping[str, Any] | None:
    """None where CEL would not see the whole value: it ends a text at its first NUL."""
    return None if "\\x00" in repr(value).replace("\\\\", "") else value


def _checked(text: str, *, with_item: bool) -> Node:
    try:
        checked = _environment(with_item=with_item).compile(text)
    except RuntimeError as error:
        found = _COMPILER_MESSAGE.search(str(error))
        cause = f"{found[2]}, at character {found[1]}" if found else str(error)
        if re.match(r"undeclared reference to 'item\b", cause):
            cause += "; only a rule that hides has an item"
        raise ValueError("is nested too deeply" if "recursion limit" in cause else cause) from None
    if (result := checked.return_type().name()) not in ("BOOL", "DYN"):
        raise ValueError(f"should be true or false, not {result.lower()}")
    try:
        root = syntax.root_of(checked.serialize())
        _environment(with_item=True).deserialize(syntax.negations_of([root.SerializeToString()]))
    except (DecodeError, RuntimeError):
        raise ValueError("is nested too deeply") from None
    return root


def _matches(text: str, pattern: str) -> bool:
    return _regex(pattern).search(text.encode()) is not None


def _size(regex: Any) -> int:
    return int(regex.programsize) + _REGEX_OVERHEAD


@cached(LRUCache(10 * MAX_REGEX_SIZE, _size), key=str, lock=Lock())  # `apply` checks in a thread.
def _regex(pattern: str) -> Any:
    import re2  # type: ignore[import-untyped]

    options = re2.Options()
    options.never_capture, options.log_errors = True, False
    try:
        return re2.compile(pattern.encode(), options)
    except re2.error as error:
        cause = error.args[0].decode(errors="replace")
        if cause.startswith("pattern too large"):
            raise RegexSizeError from None
        raise ValueError(f"invalid regular expression: {cause}") from None


@cache
def _environment(*, with_item: bool) -> Any:
    from cel_expr_python import cel  # type: ignore[import-untyped]
    from cel_expr_python.ext import ext_optional, ext_strings  # type: ignore[import-untyped]

    string, boolean = cel.Type.STRING, cel.Type.BOOL
    overloads = [
        cel.Overload(name, boolean, [string, string], is_member=name == "method", impl=_matches)
        for name in ("method", "function")
    ]
    return cel.NewEnv(
        variables={
            name: cel.Type(of) for name, of in _TYPES.items() if with_item or name != "item"
        },
        functions=[cel.FunctionDecl(_MATCHES, overloads)],
        extensions=[ext_strings.ExtStrings(), ext_optional.ExtOptional()],
    )
