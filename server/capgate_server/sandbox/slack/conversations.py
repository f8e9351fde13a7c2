"""Slack's methods for reading one conversation."""

from decimal import Decimal, InvalidOperation
from typing import Any

from capgate_server.sandbox.slack.calls import Arguments, Grant, SlackError
from capgate_server.sandbox.slack.workspaces import Channel, Message

_SCOPE_FAMILIES = {
    "public_channel": "channels",
    "private_channel": "groups",
    "im": "im",
    "mpim": "mpim",
}


def describe_channel(channel: Channel) -> dict[str, Any]:
    return {
        "id": channel.id,
        "name": channel.name,
        "is_channel": channel.kind in ("public_channel", "private_channel"),
        "is_group": False,
        "is_im": channel.kind == "im",
        "is_mpim": channel.kind == "mpim",
        "is_private": channel.kind != "public_channel",
        "is_ext_shared": False,
    }


def info(grant: Grant, arguments: Arguments) -> dict[str, Any]:
    channel = _open(grant, arguments, "read")
    is_member = grant.user.handle in channel.members
    return {"channel": {**describe_channel(channel), "is_member": is_member}}


def history(grant: Grant, arguments: Arguments) -> dict[str, Any]:
    messages = [message for message in _read(grant, arguments) if not message.parent]
    return _page(messages[::-1], arguments, default=100, most=999)


def replies(grant: Grant, arguments: Arguments) -> dict[str, Any]:
    for message in _read(grant, arguments):
        if message.ts == arguments.text("ts"):
            # As in Slack, a reply's own `ts` gives that reply alone.
            return _page([message, *message.replies], arguments, default=1000, most=1000)
    raise SlackError("thread_not_found")


def _open(grant: Grant, arguments: Arguments, access: str) -> Channel:
    for channel in grant.workspace.channels:
        if channel.id == arguments.text("channel") and channel.is_visible_to(grant.user):
            grant.require(f"{_SCOPE_FAMILIES[channel.kind]}:{access}")
            return channel
    raise SlackError("channel_not_found")


def _read(grant: Grant, arguments: Arguments) -> list[Message]:
    channel = _open(grant, arguments, "history")
    if grant.kind == "bot" and grant.user.handle not in channel.members:
        raise SlackError("not_in_channel")
    messages = (message for message in grant.workspace.messages if message.channel is channel)
    return sorted(messages, key=lambda message: message.time)


def _page(
    messages: list[Message], arguments: Arguments, *, default: int, most: int
) -> dict[str, Any]:
    oldest, latest = _bound(arguments, "oldest", "0"), _bound(arguments, "latest", "Infinity")
    edges = (oldest, latest) if arguments.flag("inclusive") else ()
    within = [
        each for each in messages if oldest < (ts := Decimal(each.ts)) < latest or ts in edges
    ]
    shown, cursor = arguments.page(within, default=default, most=most)
    page = {"messages": [_describe_message(message) for message in shown], "has_more": bool(cursor)}
    return {**page, "response_metadata": {"next_cursor": cursor}} if cursor else page


def _bound(arguments: Arguments, name: str, default: str) -> Decimal:
    try:
        return Decimal(arguments.text(name) or default)
    except InvalidOperation:
        raise SlackError(f"invalid_ts_{name}") from None


def _describe_message(message: Message) -> dict[str, Any]:
    body = {"type": "message", "user": message.user.id, "ts": message.ts, **message.content}
    if message.parent:
        body |= {"thread_ts": message.thread_ts, "parent_user_id": message.parent.user.id}
    elif message.replies:
        body |= {"thread_ts": message.thread_ts, "reply_count": len(message.replies)}
    return body
