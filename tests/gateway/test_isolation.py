"""A call reaches the connection of its authenticated org and its tool's integration, no other."""

import asyncio
import random

import asyncpg
import pytest

from tests.gateway.outcomes import hosts, outcome
from tests.harness import AGENT_SECRET, bearer, org, token

THEIRS = "globex-slack-search"
IN_CHANNEL = "slack_channel_search", "search", {"channel_id": "C0ENG", "query": "deploy"}


def routes(nango):
    return {(r.headers["Provider-Config-Key"], r.headers["Connection-Id"]) for r in nango.requests}


async def test_no_parameter_field_or_metadata_reaches_another_orgs_connection(gateway, nango):
    await gateway.search()
    plain = nango.requests[:]
    nango.requests.clear()
    params = {
        "query": "deploy",
        **dict.fromkeys(["orgId", "org_id", "org"], "org-2"),
        **dict.fromkeys(["connectionId", "connection_id", "Connection-Id"], THEIRS),
        **dict.fromkeys(["providerConfigKey", "integration"], "slack"),
        "token": gateway.connections["org-2"].token,
        "headers": {"Connection-Id": THEIRS},
    }
    metadata = [
        *bearer(token()),
        *((key, "org-2") for key in ["org-id", "x-org", "x_org_id"]),
        *((key, THEIRS) for key in ["connection-id", "x-connection-id"]),
        ("provider-config-key", "slack"),
        ("nango-proxy-authorization", f"Bearer {gateway.connections['org-2'].token}"),
    ]

    response = await gateway.call(
        "slack_search", "search", params, metadata=metadata, correlation_id="org-2"
    )

    assert hosts(response) == {"acme"}
    assert routes(nango) == {("slack_search", "acme-slack-search")}
    assert nango.requests == plain


async def test_concurrent_calls_of_two_orgs_each_get_their_own_results(gateway, nango):
    chance = random.Random(2)
    workspaces = {"org-1": "acme", "org-2": "globex"}

    async def out_of_order(request):
        await asyncio.sleep(chance.random() / 50)
        return await nango.answer(request)

    def credentials(org_id):
        ids = [("x-org-id", org_id), ("x-specialist-id", "support"), ("x-run-id", "run-1")]
        return chance.choice([bearer(token(org_id)), [("x-agent-secret", AGENT_SECRET), *ids]])

    nango.script(out_of_order, times=None)
    callers = chance.sample(["org-1", "org-2", "org-3"] * 30, 90)
    responses = await asyncio.gather(*(gateway.search(metadata=credentials(c)) for c in callers))

    audited = dict(await gateway.sql("SELECT id::text, org_id FROM audit"))
    for org_id, response in zip(callers, responses, strict=True):
        assert audited[response.call_id] == org_id
        if org_id in workspaces:
            assert hosts(response) == {workspaces[org_id]}
        else:
            assert outcome(response) == "NOT_PERMITTED unknown_org"


async def test_an_org_is_not_found_by_its_slug_or_by_a_pattern(gateway, nango):
    for org_id in ("acme", "ORG-1", "org-_", "org-", "acme-slack-search"):
        response = await gateway.search(metadata=bearer(token(org_id)))
        assert outcome(response) == "NOT_PERMITTED unknown_org"
    assert nango.requests == []


async def test_a_connection_in_nango_under_the_orgs_own_name_is_not_used_unattached(gateway, nango):
    await gateway.apply(org("org-3", "initech"))
    nango.add_connection("slack_search", "initech-slack-search")

    response = await gateway.search(metadata=bearer(token("org-3")))

    assert outcome(response) == "NOT_CONNECTED not_connected"
    assert nango.requests == []


async def test_slack_and_slack_search_coexist_and_never_stand_in_for_each_other(gateway, nango):
    assert outcome(await gateway.call(*IN_CHANNEL)) == "NOT_CONNECTED not_connected"
    assert nango.requests == []

    await gateway.connect("org-1", "slack", connection_id="acme-slack")
    assert hosts(await gateway.call(*IN_CHANNEL)) == {"acme"}
    assert routes(nango) == {("slack", "acme-slack")}
    nango.requests.clear()
    assert hosts(await gateway.search()) == {"acme"}
    assert routes(nango) == {("slack_search", "acme-slack-search")}

    nango.revoke(gateway.connections["org-1"].token)
    assert outcome(await gateway.search()) == "RECONNECT_REQUIRED token_revoked"
    assert outcome(await gateway.call(*IN_CHANNEL)) == "ok"

    await gateway.admin("RemoveConnection", org_id="org-1", integration="slack_search")
    nango.requests.clear()
    assert outcome(await gateway.search()) == "NOT_CONNECTED not_connected"
    assert nango.proxied == []
    assert outcome(await gateway.call(*IN_CHANNEL)) == "ok"


@pytest.mark.parametrize(
    "statement",
    [
        f"UPDATE connections SET connection_id = '{THEIRS}' WHERE org_id = 'org-1'",
        "INSERT INTO specialist_skills VALUES ('org-1', 'support', 'theirs')",
        "INSERT INTO specialist_skills VALUES ('org-1', 'theirs', 'research')",
        "INSERT INTO bindings VALUES ('org-1', 'theirs', 'slack_search', true)",
    ],
)
async def test_the_schema_keeps_an_orgs_rows_from_pointing_at_anothers(gateway, statement):
    await gateway.sql("INSERT INTO skills VALUES ('org-2', 'theirs', true, '{slack_search}')")
    await gateway.sql("INSERT INTO specialists VALUES ('org-2', 'theirs')")

    with pytest.raises(asyncpg.IntegrityConstraintViolationError):
        await gateway.sql(statement)
