import asyncio
from collections import Counter

import grpc
import pytest

from capgate.v1.errors_pb2 import ERROR_CODE_RATE_LIMITED
from tests.faults.traffic import Stall, as_org, attempt, until, verdict, verdicts

pytestmark = pytest.mark.slow

REFUSALS = "SELECT * FROM audit WHERE kind = 'refusals'"


async def refusals_counted(replica):
    counts = Counter()
    for row in await replica.sql(REFUSALS):
        counts[row["org_id"], row["error"]] += row["count"]
    return counts


async def test_an_org_whose_provider_hangs_is_limited_while_others_are_served(start_replica, nango):
    replica = await start_replica()
    await replica.onboard()
    stall = Stall(nango)
    admitted = verdicts(replica.search() for _ in range(32))
    await stall.holds(32)

    excess, others = await asyncio.gather(
        verdicts(replica.search() for _ in range(500)),
        verdicts(replica.search(metadata=as_org("org-2")) for _ in range(20)),
    )

    assert (excess, others) == ({"org_max_in_flight": 500}, {"ok": 20})
    assert len(nango.proxied) == 32 + 20
    stall.release()
    assert await admitted == {"ok": 32}
    assert await verdict(replica.search()) == "ok"
    await until(lambda: refusals_counted(replica), {("org-1", "org_max_in_flight"): 500})
    assert len(await replica.audited()) == 32 + 20 + 1


async def test_a_flood_is_refused_without_the_database_and_audited_as_counts(start_replica):
    replicas = [await start_replica(org_calls_per_minute=1) for _ in range(2)]
    first, second = replicas
    await first.onboard()
    assert await verdicts(replica.search() for replica in replicas) == {"ok": 2}

    async with first.locking("orgs", "audit"):
        flood = await asyncio.gather(*(attempt(r.search()) for r in replicas for _ in range(300)))
        error = (await first.search()).error

    assert Counter(refused.verdict for refused in flood) == {"org_calls_per_minute": 600}
    assert (error.code, error.retryable) == (ERROR_CODE_RATE_LIMITED, True)
    assert 1 <= error.retry_after.seconds <= 60
    assert await verdict(second.search(metadata=as_org("org-2"))) == "ok"
    await until(lambda: refusals_counted(first), {("org-1", "org_calls_per_minute"): 601})
    rows = await first.sql(REFUSALS)
    assert len(rows) == len({row["at"].minute for row in rows})
    assert {refused.call_id for refused in flood} <= {str(row["id"]) for row in rows}


async def test_a_full_replica_refuses_and_still_answers_health_checks(start_replica, nango):
    replica = await start_replica(max_in_flight=20)
    await replica.onboard()
    stall = Stall(nango)
    admitted = verdicts(replica.search() for _ in range(20))
    await stall.holds(20)

    # More at once than gRPC would queue by itself before it cancels at random.
    excess = await verdicts(replica.search(metadata=as_org("org-2")) for _ in range(3000))

    assert excess == {"RESOURCE_EXHAUSTED": 3000}
    with pytest.raises(grpc.RpcError, match="replica is full"):
        await replica.list_tools()
    assert await replica.is_serving()
    assert await replica.is_serving("liveness")
    assert await replica.metric("capgate_in_flight") == 20
    assert await replica.metric("capgate_refusals_total", reason="replica_full") == 3001
    await replica.admin("Suspend", org_id="org-2", reason="Operators still get in")
    stall.release()
    assert await admitted == {"ok": 20}
    assert await verdict(replica.search()) == "ok"
