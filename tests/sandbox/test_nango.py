import re
import uuid

import aiohttp
import pytest
from yarl import URL

from capgate_server.sandbox import Reply, StandIn

NAMED = {"Provider-Config-Key": "slack_search", "Connection-Id": "one"}


@pytest.fixture
def connection(stand_in):
    return stand_in.add_connection("slack_search", "one")


@pytest.fixture
def send(stand_in, http):
    async def send(method, target, **options):
        url = URL(stand_in.url + target, encoded=True)
        async with http.request(method, url, **options) as response:
            await response.read()
            return response

    return send


async def failure(response):
    return response.status, (await response.json())["error"]["code"]


async def make_link(send, stand_in, **defaults):
    body = {"tags": {"Org": "a"}, "integrations_config_defaults": {"slack_search": defaults}}
    token = (await (await send("POST", "/connect/sessions", json=body)).json())["data"]["token"]
    return f"{stand_in.url}/oauth/connect/slack_search?connect_session_token={token}"


@pytest.mark.parametrize(
    ("headers", "expected"),
    [
        ({"Authorization": "Bearer nonsense"}, (401, "invalid_secret_key_format")),
        ({"Authorization": f"Bearer {uuid.UUID(int=0, version=4)}"}, (401, "unknown_account")),
        ({"Connection-Id": "a#b"}, (400, "invalid_headers")),
        ({"Connection-Id": "other"}, (400, "server_error")),
        ({"Provider-Config-Key": "other"}, (404, "unknown_provider_config")),
    ],
)
async def test_the_proxy_fails_as_nango_does(send, connection, headers, expected):
    assert await failure(await send("GET", "/proxy/auth.test", headers=NAMED | headers)) == expected


@pytest.mark.parametrize(
    ("sent", "received"),
    [
        ("${access_token}", "TOKEN"),
        ("%24%7Baccess_token%7D", "${access_token}"),
        ("connectionConfig", "connection_config"),
        ("connection%43onfig", "connectionConfig"),
    ],
)
async def test_the_proxy_rewrites_what_is_not_encoded(stand_in, send, connection, sent, received):
    response = await send("GET", f"/proxy/search.messages?query={sent}", headers=NAMED)
    assert (await response.json())["query"] == received.replace("TOKEN", connection.token)
    assert stand_in.proxied[-1].target == f"/proxy/search.messages?query={sent}"


async def test_an_overlong_target_gets_431(send):
    assert (await send("GET", "/proxy/a?q=" + "x" * 17_000)).status == 431


async def test_an_unknown_path_gets_html_that_owns_up(send):
    response = await send("GET", "/api/proxy/search.messages")
    assert (response.status, response.content_type) == (200, "text/html")
    assert "stand-in" in await response.text()
    assert "stand-in" in response.headers["X-Stand-In"]


async def test_every_endpoint_shares_one_rate_limit(stand_in, send, connection):
    stand_in.set_rate_limit(1)
    assert (await send("GET", "/connections")).headers["X-RateLimit-Remaining"] == "0"
    response = await send("GET", "/proxy/auth.test", headers=NAMED)
    assert await failure(response) == (429, "too_many_request")
    assert 0 <= int(response.headers["Retry-After"]) <= 60


async def test_another_provider_gets_only_forwarded_headers_and_its_201_becomes_200(stand_in, send):
    def echo(request):
        return Reply([request.target, request.headers], 201, {"X-Private": "1"})

    stand_in.add_integration("github", provider="github", handler=echo)
    stand_in.add_connection("github", "one", token="t")
    headers = {"Provider-Config-Key": "github", "Nango-Proxy-Accept": "a", "X-Other": "b"}
    response = await send("GET", "/proxy/a%0Ab?c", headers=NAMED | headers)
    assert await response.json() == ["/a%0Ab?c", {"authorization": "Bearer t", "accept": "a"}]
    assert response.status == 200
    assert "X-Private" not in response.headers


async def test_an_action_runs_once_it_is_deployed(stand_in, send, connection):
    options = {"headers": NAMED, "json": {"action_name": "double", "input": 2}}
    assert await failure(await send("POST", "/action/trigger", **options)) == (404, "not_found")
    stand_in.add_action("slack_search", "double", lambda number: Reply(number * 2))
    assert await (await send("POST", "/action/trigger", **options)).json() == 4


async def test_import_overwrites_and_echoes_and_only_list_hides_the_token(send, connection):
    credentials = {"type": "OAUTH2", "access_token": "new-token"}
    body = {"provider_config_key": "slack_search", "connection_id": "one"}
    imported = await send("POST", "/connections", json=body | {"credentials": credentials})
    assert (imported.status, (await imported.json())["credentials"]) == (201, credentials)
    got = await send("GET", "/connections/one?provider_config_key=slack_search")
    assert (await got.json())["credentials"] == credentials
    listed = await (await send("GET", "/connections?connectionId=one")).json()
    assert [each["id"] for each in listed["connections"]] == [connection.number]
    assert "new-token" not in str(listed)


async def test_retag_replaces_and_a_second_delete_is_a_400(stand_in, send):
    connection = stand_in.add_connection("slack_search", "one", tags={"a": "1"})
    target = "/connections/one?provider_config_key=slack_search"
    await send("PATCH", target, json={"tags": {"B": "2"}})
    assert connection.tags == {"b": "2"}
    for query, count in [("tags[a]=1", 0), ("tags%5Bb%5D=2", 1), ("integrationId=slack", 0)]:
        assert (
            len((await (await send("GET", f"/connections?{query}")).json())["connections"]) == count
        )
    assert (await send("DELETE", target)).status == 200
    assert await failure(await send("DELETE", target)) == (400, "unknown_connection")
    assert stand_in.grants[connection.token].error is None


async def test_unknown_keys_are_refused(send):
    listed = await send("GET", "/connections?provider_config_key=slack")
    assert await failure(listed) == (400, "invalid_query_params")
    made = await send("POST", "/connect/sessions", json={"tags": {}, "connection_id": "mine"})
    assert await failure(made) == (400, "invalid_body")


async def test_a_created_integration_can_be_read_but_not_made_again(send):
    body = {"provider": "slack", "unique_key": "own"}
    assert await failure(await send("GET", "/integrations/own")) == (404, "not_found")
    assert (await send("POST", "/integrations", json=body)).status == 200
    assert (await (await send("GET", "/integrations/own")).json())["data"]["provider"] == "slack"
    assert await failure(await send("POST", "/integrations", json=body)) == (400, "invalid_body")


async def test_a_link_works_again_until_its_session_is_deleted(stand_in, send, http):
    link = await make_link(send, stand_in, user_scopes="search:read,im:history")
    first, second = stand_in.consent(link), stand_in.consent(link, "globex")
    assert first.id != second.id
    assert first.tags == second.tags == {"org": "a"}
    assert stand_in.grants[second.token].scopes == ["search:read", "im:history"]
    bearer = {"Authorization": f"Bearer {link.rpartition('=')[2]}"}
    assert (await send("DELETE", "/connect/session", headers=bearer)).status == 204
    async with http.get(link) as response:
        assert await failure(response) == (401, "unknown_connect_session_token")


@pytest.mark.parametrize(
    ("defaults", "suffix", "kind"),
    [
        ({}, "", "user"),
        ({"connection_config": {"oauth_scopes_override": "channels:read"}}, "", "bot"),
        ({}, "&authorization_params[scope]=channels:read", "bot"),
        ({"authorization_params": {}}, "&authorization_params[scope]=channels:read", "user"),
    ],
)
async def test_the_bot_token_wins_when_bot_scopes_are_asked(stand_in, send, defaults, suffix, kind):
    link = await make_link(send, stand_in, user_scopes="search:read", **defaults)
    assert stand_in.grants[stand_in.consent(link + suffix).token].kind == kind


@pytest.mark.parametrize(
    ("choice", "status", "connected"), [("Allow in Globex", 200, ["globex"]), ("Deny", 400, [])]
)
async def test_the_consent_page_allows_or_denies(stand_in, send, http, choice, status, connected):
    async with http.get(await make_link(send, stand_in, user_scopes="search:read")) as response:
        href = re.search(f'href="([^"]+)">{choice}', await response.text())[1]
    async with http.get(href) as response:
        assert response.status == status
    tokens = [connection.token for connection in stand_in.connections.values()]
    assert [stand_in.grants[token].workspace.key for token in tokens] == connected


async def test_scripted_steps_answer_in_order_then_give_way(stand_in, send, connection):
    async def relabel(request):
        response = await stand_in.answer(request)
        response.set_status(203)
        return response

    stand_in.script(Reply(b"", 502), None, relabel)
    stand_in.script(Reply({}, 500), method="GET", path="/connections", times=None)
    statuses = [(await send("GET", "/proxy/auth.test", headers=NAMED)).status for _ in range(4)]
    assert statuses == [502, 200, 203, 200]
    assert [(await send("GET", "/connections")).status for _ in range(2)] == [500, 500]
    stand_in.reset()
    assert await (await send("GET", "/connections")).json() == {"connections": []}


async def test_it_restarts_on_its_port_and_keeps_only_the_latest_requests(http):
    async with StandIn(record=1) as other:
        url = other.url
        (await http.get(f"{url}/first")).close()
        await other.stop()
        with pytest.raises(aiohttp.ClientConnectionError):
            await http.get(url)
        await other.start()
        (await http.get(f"{url}/second")).close()
        assert [request.path for request in other.requests] == ["/second"]
