import asyncio
import random

import pytest

from tests.faults.traffic import Stall, until, verdicts

pytestmark = pytest.mark.slow

SLOTS = 64


async def abandon(replica, query, seconds, how):
    if how == "deadline":
        await verdicts([replica.search(query, timeout=seconds)])
    else:
        call = asyncio.create_task(replica.search(query))
        await asyncio.sleep(seconds)
        call.cancel()


async def test_thousands_of_abandoned_calls_leak_nothing_and_are_audited(start_replica, nango):
    replica = await start_replica(org_max_in_flight=SLOTS)
    await replica.onboard()
    tasks_at_rest = await replica.metric("capgate_tasks")
    stall, chance, reached = Stall(nango), random.Random(7), set()

    async def keep_abandoning(caller):
        for turn in range(40):
            seconds, how = chance.uniform(0, 0.2), chance.choice(["cancel", "deadline"])
            await abandon(replica, f"call {caller} {turn}", seconds, how)
            reached.update(request.query["query"] for request in nango.proxied[-50:])

    async def unaudited():
        rows = await replica.sql("SELECT params->>'query' FROM audit")
        return reached - {query for (query,) in rows}

    await asyncio.gather(*map(keep_abandoning, range(50)))
    await replica.list_tools()  # It queues behind any call that the replica has yet to see.
    await until(lambda: replica.metric("capgate_in_flight"), 0)
    await stall.holds(0)
    # However slow the machine is, these are cancelled while the provider has them.
    last = [asyncio.create_task(replica.search(f"last {slot}")) for slot in range(SLOTS)]
    await stall.holds(SLOTS)
    for call in last:
        call.cancel()
    reached.update(request.query["query"] for request in nango.proxied)

    await stall.holds(0)
    await until(replica.sockets_to_nango, 0)
    await until(lambda: replica.metric("capgate_in_flight"), 0)
    await until(lambda: replica.metric("capgate_database_connections", state="busy"), 0)
    await until(lambda: has_at_most(replica, tasks_at_rest))
    await until(unaudited, set())
    outcomes = await replica.sql("SELECT outcome FROM audit WHERE params->>'query' LIKE 'last %'")
    assert [outcome for (outcome,) in outcomes] == ["cancelled"] * SLOTS

    again = verdicts(replica.search() for _ in range(SLOTS))
    await stall.holds(SLOTS)
    stall.release()
    assert await again == {"ok": SLOTS}


async def has_at_most(replica, tasks):
    return await replica.metric("capgate_tasks") <= tasks


async def test_calls_cancelled_while_they_hold_a_connection_give_it_back(start_replica, nango):
    replica = await start_replica(database_pool_size=4)
    connections = await replica.onboard()
    nango.revoke(connections["org-1"].token)  # So each call goes on to mark the connection.
    stall = Stall(nango)
    calls = [asyncio.create_task(replica.search()) for _ in range(30)]
    await stall.holds(30)

    async with replica.locking("connections"):
        stall.release()
        await until(lambda: replica.metric("capgate_database_connections", state="busy"), 4)
        for call in calls:
            call.cancel()
        await until(lambda: replica.metric("capgate_database_connections", state="busy"), 0)
        await until(lambda: replica.sql("SELECT 1 FROM pg_locks WHERE NOT granted"), [])

    assert await verdicts([replica.search()]) == {"token_revoked": 1}
