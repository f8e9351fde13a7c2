"""Slack's search language: words, phrases, exclusions and modifiers."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from datetime import date

from capgate_server.sandbox.slack.workspaces import Message, User

_TERM = re.compile(r'(-?)(?:"([^"]*)"|(\S+))')


def _is_user(user: User, value: str) -> bool:
    return value in (user.handle, f"@{user.handle}", f"<@{user.id.casefold()}>")


def _is_in(message: Message, value: str) -> bool:
    name, channel_id = message.channel.name.casefold(), message.channel.id.casefold()
    if message.channel.kind == "im":
        return value == f"<@{name}>" or value in (f"@{each}" for each in message.channel.members)
    return value in (name, f"#{name}", f"<#{channel_id}>", f"<#{channel_id}|{name}>")


def _is(message: Message, value: str) -> bool:
    kinds = {"dm": message.channel.kind in ("im", "mpim"), "thread": bool(message.thread_ts)}
    return kinds.get(value, False)


def _by_day(compare: Callable[[date, date], bool]) -> Callable[[Message, str], bool]:
    def holds(message: Message, value: str) -> bool:
        try:
            return compare(message.time.date(), date.fromisoformat(value))
        except ValueError:
            return False  # Slack answers a bad modifier with no hits, not an error.

    return holds


_MODIFIERS: dict[str, Callable[[Message, str], bool]] = {
    "in": _is_in,
    "from": lambda message, value: _is_user(message.user, value),
    "is": _is,
    "before": _by_day(date.__lt__),
    "after": _by_day(date.__gt__),
    "on": _by_day(date.__eq__),
}


def _pattern(term: str, *, exact: bool) -> re.Pattern[str]:
    if exact:
        body = r"\s+".join(map(re.escape, term.split()))
    elif term.endswith("*") and len(term) > 3:
        body = re.escape(term[:-1]) + r"\w*"
    else:
        body = re.escape(term) + "(?:s|es|ed|ing)?"
    # Not \b, which finds no word inside a script that is written without spaces.
    return re.compile(f"(?<![a-z0-9]){body}(?![a-z0-9])")


class Query:
    """Every word must match, and a repeated modifier matches any of its values."""

    def __init__(self, text: str) -> None:
        self._words: list[re.Pattern[str]] = []
        self._excluded_words: list[re.Pattern[str]] = []
        self._modifiers: dict[str, list[str]] = defaultdict(list)
        self._excluded_modifiers: list[tuple[str, str]] = []
        for minus, phrase, word in _TERM.findall(text.casefold()):
            name, colon, value = word.partition(":")
            if not (colon and name in _MODIFIERS):
                words = self._excluded_words if minus else self._words
                words.append(_pattern(phrase or word, exact=not word))
            elif minus:
                self._excluded_modifiers.append((name, value))
            else:
                self._modifiers[name].append(value)

    def matches(self, message: Message) -> bool:
        def holds(name: str, values: Iterable[str]) -> bool:
            return any(_MODIFIERS[name](message, value) for value in values)

        return (
            all(word.search(message.searchable) for word in self._words)
            and not any(word.search(message.searchable) for word in self._excluded_words)
            and all(holds(name, values) for name, values in self._modifiers.items())
            and not any(holds(name, [value]) for name, value in self._excluded_modifiers)
        )

    def score(self, message: Message) -> int:
        return sum(len(word.findall(message.searchable)) for word in self._words)


def search(messages: Iterable[Message], text: str, *, sort: str, sort_dir: str) -> list[Message]:
    """Rank by how often the words occur, then by time; with `timestamp`, by time alone."""
    query = Query(text)
    return sorted(
        filter(query.matches, messages),
        key=lambda message: (0 if sort == "timestamp" else query.score(message), message.time),
        reverse=sort_dir != "asc",
    )
