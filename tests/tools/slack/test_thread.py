import pytest

from capgate.v1 import errors_pb2 as codes
from capgate_server.sandbox import Reply
from tests.harness import org
from tests.tools.slack.samples import section, texts


@pytest.fixture
def ref_of(search):
    async def ref(query):
        return (await search(query)).results[0].ref

    return ref


@pytest.fixture
def read(gateway):
    return lambda ref, **params: gateway.call("slack_thread", "read", {"ref": ref, **params})


@pytest.fixture
def read_pages(read):
    async def pages(ref):
        found = [(await read(ref)).thread]
        while token := found[-1].next_page_token:
            found.append((await read(ref, page_token=token)).thread)
        return [texts(page.messages) for page in found]

    return pages


@pytest.mark.parametrize("backend", ["search.messages", "realtime"])
async def test_a_reply_leads_to_its_whole_thread(configure, search, read, nango, backend):
    await configure(backend=backend)
    parent = nango.post("acme", "general", "Who has the tongs?")
    nango.post("acme", "general", user="bo", parent=parent, blocks=[section("Ask <@U0CY|cy>")])
    nango.post("acme", "general", "Behind the bellows", user="cy", parent=parent)
    [found] = (await search("bellows")).results
    response = await read(found.ref)
    messages = response.thread.messages
    assert response.untrusted
    assert texts(messages) == ["Who has the tongs?", "Ask @cy", "Behind the bellows"]
    assert [message.user_id for message in messages] == ["U0ADA", "U0BO", "U0CY"]
    assert {message.thread_ts for message in messages} == {parent.ts}
    assert (messages[2].permalink, response.thread.next_page_token) == (found.permalink, "")
    assert nango.proxied[-1].headers["Connection-Id"] == "acme-slack-search"


async def test_a_cut_hit_is_read_safely_up_to_4000_characters(ref_of, read, nango):
    parent = nango.post("acme", "general", f"tongs {'x' * 3000} {'AKIA' + 'FAKE' * 4}\u202e")
    nango.post("acme", "general", "y" * 5000, parent=parent)
    whole, cut = (await read(await ref_of("tongs"))).thread.messages
    assert (whole.text, whole.truncated) == (f"tongs {'x' * 3000} [redacted]", False)
    assert (cut.text, cut.truncated) == ("y" * 4000, True)


async def test_a_long_thread_comes_20_at_a_time(ref_of, read, read_pages, nango):
    parent = nango.post("acme", "general", "tongs")
    said = ["tongs", *map(str, range(44))]
    for text in said[1:]:
        nango.post("acme", "general", text, parent=parent)
    ref = await ref_of("tongs")
    assert await read_pages(ref) == [said[:20], said[20:40], said[40:]]

    token = (await read(ref)).thread.next_page_token
    elsewhere = await read(await ref_of("migration"), page_token=token)
    assert elsewhere.error.error == "invalid_params"


async def test_a_parent_that_heads_every_page_is_shown_once(ref_of, read_pages, nango):
    parent = {"ts": nango.post("acme", "general", "tongs").ts, "text": "tongs"}
    replies = [{"ts": f"1.{number}", "text": str(number)} for number in range(25)]
    first = {"messages": [parent, *replies[:20]], "response_metadata": {"next_cursor": "on"}}
    second = {"messages": [parent, *replies[20:]]}
    ref = await ref_of("tongs")
    nango.script(*(Reply({"ok": True} | page) for page in (first, first, second)))
    shown = [text for page in await read_pages(ref) for text in page]
    assert shown == ["tongs", *map(str, range(25))]


async def test_a_conversation_cannot_be_named(gateway, ref_of, read, nango):
    named = {"channel": "D0ADABO", "channel_id": "D0ADABO", "ts": "1772733600.000000"}
    assert (await gateway.call("slack_thread", "read", named)).error.error == "invalid_params"
    assert (await read("D0ADABO/1772733600.000000")).error.code == codes.ERROR_CODE_NOT_FOUND
    assert nango.proxied == []
    [message] = (await read(await ref_of("soup"), **named)).thread.messages
    assert message.channel_id == "C0GENERAL"


async def test_visibility_is_checked_again(configure, ref_of, read):
    await configure(visibility="everything")
    refs = [await ref_of(query) for query in ("soup", "rocket", "resigning")]
    for visibility, errors in [
        ("everything", ["", "", ""]),
        ("channels", ["", "", "not_found"]),
        ("public", ["", "not_found", "not_found"]),
    ]:
        await configure(visibility=visibility)
        assert [(await read(ref)).error.error for ref in refs] == errors


async def test_a_deleted_thread_and_a_hidden_one_get_the_same_answer(
    configure, ref_of, read, nango
):
    deleted, hidden = await ref_of("soup"), await ref_of("rocket")
    await configure(visibility="public")
    nango.workspaces["acme"].messages.clear()
    error = (await read(deleted)).error
    assert (error.code, error) == (codes.ERROR_CODE_NOT_FOUND, (await read(hidden)).error)


async def test_it_has_its_own_gates(gateway, ref_of, read):
    await gateway.apply(org(tools=["slack_search"]))
    assert (await read(await ref_of("soup"))).error.code == codes.ERROR_CODE_NOT_PERMITTED


async def test_a_missing_history_scope_is_named_and_leaves_search_working(
    gateway, search, ref_of, read, nango
):
    nango.grants[gateway.connections["org-1"].token].scopes.remove("groups:history")
    error = (await read(await ref_of("rocket"))).error
    assert (error.code, error.error) == (codes.ERROR_CODE_RECONNECT_REQUIRED, "missing_scope")
    assert "groups:history" in error.hint
    assert [(await search("rocket")).total for _ in range(2)] == [1, 1]
