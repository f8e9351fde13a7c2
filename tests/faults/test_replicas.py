from time import monotonic

import pytest

from tests.faults.traffic import as_org, load
from tests.harness import org

pytestmark = pytest.mark.slow


def without(change):
    closed = org()
    change(closed)
    return lambda replica: replica.apply(closed)


async def reapply(replica):
    await replica.apply(org())


# For each error: how to close the gate, and how to open it again.
GATES = {
    "suspended": (
        lambda replica: replica.admin("Suspend", org_id="org-1", reason="A test"),
        lambda replica: replica.admin("Resume", org_id="org-1"),
    ),
    "flag_disabled": (without(lambda org: org.ClearField("flags")), reapply),
    "tool_permission_missing": (without(lambda org: org.ClearField("tool_permissions")), reapply),
    "skill_missing": (without(lambda org: org.skills[0].ClearField("published")), reapply),
    "binding_missing": (without(lambda org: org.specialists[0].ClearField("bindings")), reapply),
    "not_connected": (
        lambda replica: replica.admin(
            "RemoveConnection", org_id="org-1", integration="slack_search"
        ),
        lambda replica: replica.connect(),
    ),
}


async def test_a_gate_closed_on_one_replica_stops_the_next_call_on_another(start_replica):
    closer, loaded = await start_replica(), await start_replica()
    await closer.onboard()

    async with (
        load(loaded.search) as attempts,
        load(lambda: loaded.search(metadata=as_org("org-2")), callers=2) as bystanders,
    ):
        for error, (close, reopen) in GATES.items():
            opened = monotonic()
            await attempts.more(40)
            assert attempts.since(opened).verdicts == {"ok"}

            await close(closer)
            closed = monotonic()
            await attempts.more(40)
            assert attempts.since(closed).verdicts == {error}
            await reopen(closer)

    assert bystanders.verdicts == {"ok"}
