"""Reads a Slack message into a Post, and makes and opens the reference that a hit carries."""

import re
from dataclasses import dataclass

from capgate_server.tools.drafts import Post
from capgate_server.tools.sealing import Seal
from capgate_server.tools.slack.fields import Json, object_at, text_at
from capgate_server.tools.slack.markup import Markup
from capgate_server.tools.slack.rendering import render_message
from capgate_server.tools.slack.visibility import Privacy, channel_of

_CHANNEL_ID = re.compile(r"[A-Z0-9]{2,32}")
_TS = re.compile(r"\d{1,11}\.\d{1,9}", re.ASCII)
_THREAD_TS = re.compile(rf"[?&;]thread_ts=({_TS.pattern})", re.ASCII)


@dataclass(frozen=True, slots=True)
class Ref:
    channel_id: str
    thread_ts: str
    privacy: Privacy


def is_message(node: Json) -> bool:
    return bool(text_at(node, "ts") or text_at(node, "text"))


def read_post(hit: Json, users: Json, seal: Seal | None = None, privacy: str = "") -> Post:
    """Read a message in the shape of a search hit. Given a seal, it carries a reference."""
    channel = channel_of(hit)
    channel_id, channel_name = text_at(channel, "id"), text_at(channel, "name")
    user_id, ts, permalink = text_at(hit, "user"), text_at(hit, "ts"), text_at(hit, "permalink")
    author = object_at(users, user_id) or object_at(hit, "user_profile")
    in_link = _THREAD_TS.search(permalink)  # A search hit names its thread nowhere else.
    thread_ts = in_link[1] if in_link else text_at(hit, "thread_ts")
    # Asked for a reply's own ts, Slack returns that reply alone.
    root = thread_ts or ts
    readable = _CHANNEL_ID.fullmatch(channel_id) and _TS.fullmatch(root)
    markup = Markup(users, {channel_id: channel_name})
    text = render_message(hit, markup)
    return Post(
        text=text,
        partial=markup.chars_left < 0,
        channel=channel_name or channel_id,
        channel_id=channel_id,
        user=text_at(hit, "username")
        or text_at(author, "name")
        or text_at(object_at(hit, "bot_profile"), "name")
        or user_id,
        user_id=user_id,
        real_name=text_at(object_at(author, "profile"), "real_name")
        or text_at(author, "real_name"),
        ts=ts,
        thread_ts=thread_ts,
        permalink=permalink,
        ref=seal.close("ref", channel_id, root, privacy) if seal and readable else "",
    )


def read_history_post(message: Json, channel: Json, workspace_url: str) -> Post:
    """Read a message from a conversation, where Slack gives neither its channel nor its link."""
    ts, thread_ts = text_at(message, "ts"), text_at(message, "thread_ts")
    permalink = ""
    if workspace_url and _TS.fullmatch(ts):
        permalink = f"{workspace_url.rstrip('/')}/archives/{channel['id']}/p{ts.replace('.', '')}"
        if _TS.fullmatch(thread_ts):
            permalink += f"?thread_ts={thread_ts}"
    return read_post({**message, "channel": channel, "permalink": permalink}, {})


def open_ref(seal: Seal, token: str) -> Ref | None:
    fields = seal.open("ref", token, 3)
    return Ref(fields[0], fields[1], Privacy(fields[2])) if fields else None
