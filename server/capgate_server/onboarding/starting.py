"""Starts a session: a consent link, or a place in Nango to import a token to."""

from datetime import UTC, datetime, timedelta
from uuid import uuid4

from capgate.v1 import admin_service_pb2 as api
from capgate_server.names import imported_connection_id
from capgate_server.onboarding.targets import Target, resolve, session_tags, tagged_org, unmet
from capgate_server.operation import Operation
from capgate_server.store import connections, discards, orgs, sessions
from capgate_server.store.connections import NangoId
from capgate_server.store.sessions import Session

_IMPORT_LIFETIME = timedelta(minutes=5)


async def create_connect_session(
    op: Operation, request: api.CreateConnectSessionRequest
) -> api.CreateConnectSessionResponse:
    async with op.database.borrow() as sql:
        target = await resolve(op, sql, request.target)
    org, session_id = target.org, str(uuid4())
    scopes = op.scopes(org, target.integration.name)
    link = await op.management.consent_link(
        target.nango_integration,
        session_tags(org.id, session_id),
        scopes,
        as_user=target.integration.user_token,
    )
    async with op.database.transaction() as sql:
        await sessions.insert(sql, _session(session_id, target, scopes, link.expires_at))
        await op.record(
            sql,
            org.id,
            "create_connect_session",
            integration=target.integration.name,
            scopes=scopes,
        )
    response = api.CreateConnectSessionResponse(session_id=session_id, url=link.url, scopes=scopes)
    response.expire_time.FromDatetime(link.expires_at)
    return response


async def create_import_session(
    op: Operation, request: api.CreateImportSessionRequest
) -> api.CreateImportSessionResponse:
    """Nango overwrites whatever has the id that is imported to, so give out only a harmless one."""
    async with op.database.borrow() as sql:
        target = await resolve(op, sql, request.target)
    org, session_id = target.org, str(uuid4())
    usual_id = imported_connection_id(org.slug, target.integration.name)
    usual = NangoId(target.nango_integration, usual_id)
    if (in_nango := await op.management.find(*usual)) is None:
        await op.management.provider_of(target.nango_integration)  # Or the id is reserved in vain.

    async with orgs.changing(op.database) as sql:
        user = await connections.using(sql, usual)
        owner = user.org_id if user else tagged_org(in_nango) if in_nango else org.id
        if owner != org.id:
            whose = f'belongs to the org "{owner}"' if owner else "is tagged for no org"
            raise unmet(
                f'The connection "{usual_id}" exists and {whose}. Change this org\'s slug or, if '
                "the connection is this org's own, use `capgate connection attach` first."
            )
        # One that is not attached may work too. It is spared until an import has taken its place.
        current = await connections.get(sql, org.id, target.integration.name)
        superseded = current and current.nango_id.connection_id.startswith(f"{usual_id}-")
        provisional = (
            user is not None
            or (in_nango is not None and not superseded)
            or await sessions.reserved(sql, usual)
            or await discards.contains(sql, usual)
        )
        connection_id = f"{usual_id}-{session_id[:8]}" if provisional else usual_id
        expires_at = datetime.now(UTC) + _IMPORT_LIFETIME
        await sessions.insert(sql, _session(session_id, target, [], expires_at, connection_id))
        await op.record(
            sql,
            org.id,
            "create_import_session",
            integration=target.integration.name,
            connection_id=connection_id,
        )
    return api.CreateImportSessionResponse(
        session_id=session_id,
        nango_integration=target.nango_integration,
        connection_id=connection_id,
        tags=session_tags(org.id, session_id),
        provisional=provisional,
    )


def _session(
    session_id: str,
    target: Target,
    scopes: list[str],
    expires_at: datetime,
    reserved_id: str | None = None,
) -> Session:
    return Session(
        id=session_id,
        org_id=target.org.id,
        integration=target.integration.name,
        nango_integration=target.nango_integration,
        scopes=scopes,
        allow_workspace_change=target.allow_workspace_change,
        expires_at=expires_at,
        reserved_id=reserved_id,
    )
