import pytest

from capgate_server.sandbox.slack.workspaces import FAKE_KEY


@pytest.fixture
def user(stand_in):
    return stand_in.add_connection("slack_search")


@pytest.fixture
def bot(stand_in):
    return stand_in.add_connection("slack", kind="bot")


async def test_the_top_hits_for_deploy_hold_an_alert_a_thread_a_key_and_a_dm(slack, user):
    reply = await slack(user, "search.messages", query="deploy", count=5)
    hits = reply["messages"]["matches"]
    assert any(hit["text"] == "" and hit["blocks"] for hit in hits)
    assert any("?thread_ts=" in hit["permalink"] for hit in hits)
    assert any(FAKE_KEY in hit["text"] for hit in hits)
    assert any(hit["channel"]["is_im"] for hit in hits)
    assert reply["users"]["U0BO"]["profile"]["real_name"] == "Bo Bellows"


async def test_a_token_searches_only_what_its_owner_can_see(stand_in, slack, user):
    other = stand_in.add_connection("slack_search", workspace="globex")
    for connection, query, total in [(user, "cake", 0), (user, "wing", 0), (other, "wing", 1)]:
        reply = await slack(connection, "search.messages", query=query)
        assert reply["messages"]["total"] == total


async def test_pages_hold_each_posted_message_once(stand_in, slack, user):
    posted = [stand_in.post("acme", "general", "tea").ts for _ in range(5)]
    found = []
    for page in (1, 2, 3):
        reply = await slack(user, "search.messages", query="tea", count=2, page=page)
        assert reply["messages"]["paging"] == {"count": 2, "total": 5, "page": page, "pages": 3}
        found += [hit["ts"] for hit in reply["messages"]["matches"]]
    assert found == sorted(set(posted), reverse=True)


async def test_search_needs_a_live_user_token_with_the_scope(stand_in, slack, user, bot):
    narrow = stand_in.add_connection("slack_search", scopes=["users:read"])
    unknown = stand_in.add_connection("slack_search", token="made-up")
    assert (await slack(user, "auth.revoke"))["revoked"]
    errors = [
        (await slack(each, "search.messages", query="a"))["error"] for each in (user, bot, unknown)
    ]
    assert errors == ["token_revoked", "not_allowed_token_type", "invalid_auth"]
    assert await slack(narrow, "search.messages", query="a") == {
        "ok": False,
        "error": "missing_scope",
        "needed": "search:read",
        "provided": "users:read",
    }


async def test_realtime_search_keeps_to_the_channel_types_and_pages_by_cursor(slack, user):
    async def channels(**arguments):
        reply = await slack(user, "assistant.search.context", {"query": "deploy", **arguments})
        found = [hit["channel_id"] for hit in reply["results"]["messages"]]
        return found, reply["response_metadata"]["next_cursor"]

    assert await channels(channel_types=["im", "private_channel"]) == (["D0ADABO", "C0LAUNCH"], "")
    first, cursor = await channels(limit=3)
    assert first == ["C0ENG", "C0ENG", "C0ALERTS"]
    assert await channels(limit=3, cursor=cursor) == (["C0ENG", "C0GENERAL"], "")


async def test_a_bot_needs_an_action_token_for_realtime_search(stand_in, slack, bot):
    refused = await slack(bot, "assistant.search.context", {"query": "deploy"})
    assert refused["error"] == "invalid_action_token"
    arguments = {"query": "deploy", "action_token": stand_in.workspaces["acme"].action_token}
    assert (await slack(bot, "assistant.search.context", arguments))["ok"]


async def test_a_thread_is_read_from_its_parent_and_left_out_of_history(stand_in, slack, user):
    parent = stand_in.post("acme", "general", "Tea?")
    reply = stand_in.post("acme", "general", "Yes", user="bo", parent=parent)

    async def texts(method, **arguments):
        page = await slack(user, method, channel="C0GENERAL", **arguments)
        return [message["text"] for message in page["messages"]]

    assert await texts("conversations.replies", ts=parent.ts) == ["Tea?", "Yes"]
    assert await texts("conversations.replies", ts=reply.ts) == ["Yes"]
    assert await texts("conversations.history", limit=1) == ["Tea?"]
    assert await texts("conversations.history", oldest=parent.ts) == []
    assert await texts("conversations.history", oldest=parent.ts, inclusive="true") == ["Tea?"]


async def test_a_bot_reads_only_the_channels_that_it_is_in(slack, bot):
    assert (await slack(bot, "conversations.history", channel="C0ENG"))["ok"]
    assert not (await slack(bot, "conversations.info", channel="C0GENERAL"))["channel"]["is_member"]
    for channel, error in [("C0GENERAL", "not_in_channel"), ("C0SURPRISE", "channel_not_found")]:
        assert (await slack(bot, "conversations.history", channel=channel))["error"] == error
