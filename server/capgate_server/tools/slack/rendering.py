"""Renders a whole message as a person would see it, without saying anything twice."""

import re
from collections.abc import Iterable

from capgate_server.text import head
from capgate_server.tools.slack.blocks import render_block
from capgate_server.tools.slack.fields import Json, object_at, objects_at, text_at
from capgate_server.tools.slack.markup import Markup

_WORD = re.compile(r"[^\W_]+|[^\x00-\x7f\s]")
# What `text` spells out and rich text does not, or not alike: styles, and a list item's marker.
_STYLE = re.compile(r"[*_~`]|^ *+(?:\d{1,3}|[a-z]|[ivx]{2,5})\. ", re.MULTILINE)
_MAX_ATTACHMENTS = 100  # Slack's own limit.
_COMPARED_CHARS = 4000  # Each part is looked for in this much text, which keeps the time linear.


def render_message(message: Json, markup: Markup) -> str:
    body = _body(message, markup)
    attachments = objects_at(message, "attachments")[:_MAX_ATTACHMENTS]
    files = objects_at(message, "files")
    if not (attachments or files):
        return body
    said = _phrase(body[:_COMPARED_CHARS])
    names = (text_at(file, "name") or text_at(file, "title") for file in files)
    parts = [
        body,
        *(_lines(_unsaid(_attachment(each, markup), said)) for each in attachments),
        *(f"[file: {name}]" for name in names if name and markup.admits(name)),
    ]
    return _lines(dict.fromkeys(parts))


def _body(node: Json, markup: Markup) -> str:
    """Beside blocks, `text` may be a full copy, a summary or empty. Keep whichever says more."""
    text = markup.render(text_at(node, "text"))
    blocks = [render_block(block, markup) for block in objects_at(node, "blocks")]
    shown = _lines(blocks)
    if not shown or shown.startswith(text.strip().rstrip(".…")):
        return shown or text
    in_text, in_blocks = set(_words(text)), set(_words(shown))
    if in_blocks <= in_text:
        return text
    if in_text <= in_blocks:
        return shown
    return _lines([text, *_unsaid(blocks, _phrase(text[:_COMPARED_CHARS]))])


def _attachment(attachment: Json, markup: Markup) -> Iterable[str]:
    def at(node: Json, key: str) -> str:
        return markup.render(text_at(node, key))

    shared = (object_at(each, "message") for each in objects_at(attachment, "message_blocks"))
    blocks = [block for node in (attachment, *shared) for block in objects_at(node, "blocks")]
    content = [
        at(attachment, "title"),
        _body({"text": attachment.get("text"), "blocks": blocks}, markup),
        *(
            ": ".join(filter(None, [at(field, "title"), at(field, "value")]))
            for field in objects_at(attachment, "fields")
            if markup.admits("")
        ),
    ]
    # The fallback repeats the content where there is some, or is noise such as an image's size.
    if not any(content):
        content = [at(attachment, "fallback")]
    heading = [at(attachment, "pretext"), at(attachment, "author_name")]
    ending = [text_at(attachment, "title_link"), at(attachment, "footer")]
    return dict.fromkeys([*heading, *content, *ending])


def _unsaid(parts: Iterable[str], said: str) -> list[str]:
    return [part for part in parts if part and _phrase(part) not in said]


def _words(text: str) -> list[str]:
    return _WORD.findall(_STYLE.sub("", head(text).lower()))


def _phrase(text: str) -> str:
    return f" {' '.join(_words(text)) or text} "


def _lines(parts: Iterable[str]) -> str:
    return "\n".join([part.strip("\n") for part in parts if part.strip()])
