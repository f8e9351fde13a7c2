"""Deletes in Nango the connections that no org uses, and keeps at it if Nango is down."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

from capgate_server.nango.outcomes import Fault
from capgate_server.onboarding.targets import session_tags
from capgate_server.operation import Backends
from capgate_server.store import discards, orgs, sessions
from capgate_server.store.connections import NangoId
from capgate_server.store.sessions import Session

GRACE = timedelta(minutes=5)
_SESSIONS_KEPT_FOR = timedelta(hours=1)
_SWEPT_AT_ONCE = 10  # All orgs share Nango's rate limit.


async def made_by(backends: Backends, session: Session) -> list[NangoId]:
    """What a session has made, newest first: found by its tags, never by an id from a client."""
    key = session.nango_integration
    found = await backends.management.tagged(key, session_tags(session.org_id, session.id))
    return [NangoId(key, each.connection_id) for each in found]


async def discard(backends: Backends, nango_ids: Sequence[NangoId]) -> list[str]:
    """Delete those that are not in use, and return any warnings."""
    if not nango_ids:
        return []
    async with orgs.changing(backends.database) as sql:
        queued = await discards.add(sql, nango_ids)
    return await delete_in_nango(backends, queued)


async def delete_in_nango(backends: Backends, queued: Sequence[NangoId]) -> list[str]:
    warnings = []
    for nango_id in queued:
        try:
            await backends.management.delete(*nango_id)
        except Fault as fault:
            warnings.append(
                f'The connection "{nango_id.connection_id}" is out of use but still in Nango '
                f"({fault.detail}). The gateway will keep trying to delete it."
            )
        else:
            async with backends.database.borrow() as sql:
                await discards.remove(sql, nango_id)
    return warnings


async def sweep(backends: Backends) -> None:
    """Retry deletions, and clear up after sessions that nobody confirmed."""
    async with backends.database.borrow() as sql:
        due = await discards.claim_due(sql, _SWEPT_AT_ONCE)
        now = datetime.now(UTC)
        await sessions.release_before(sql, now - GRACE)
        old = await sessions.expired_before(sql, now - _SESSIONS_KEPT_FOR, _SWEPT_AT_ONCE)
    await delete_in_nango(backends, due)
    for session in old:
        await discard(backends, await made_by(backends, session))
        async with backends.database.borrow() as sql:
            await sessions.delete(sql, session)
