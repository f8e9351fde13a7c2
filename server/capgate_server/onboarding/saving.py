"""Puts a checked connection in use, in place of the org's old one."""

from collections.abc import Sequence
from shlex import quote

from capgate.v1 import connections_pb2
from capgate_server.onboarding.targets import Target, unmet
from capgate_server.operation import Operation
from capgate_server.store import connections, discards
from capgate_server.store.connections import Connection, NangoId, Workspace
from capgate_server.store.database import Sql


async def refuse_if_taken(sql: Sql, target: Target, nango_id: NangoId) -> None:
    name = f'The connection "{nango_id.connection_id}"'
    if await discards.contains(sql, nango_id):
        raise unmet(f"{name} was removed, and its deletion in Nango is under way.")
    if (user := await connections.using(sql, nango_id)) is None:
        return
    if user.org_id != target.org.id:
        raise unmet(f'{name} is attached to another org, "{user.org_id}".')
    if user.integration != target.integration.name:
        raise unmet(f"{name} is attached to this org's {user.integration} integration.")


async def switch_to(
    op: Operation,
    sql: Sql,
    target: Target,
    nango_id: NangoId,
    workspace: Workspace,
    scopes: Sequence[str],
    action: str,
) -> tuple[Connection, list[NangoId]]:
    """Return the new connection, and what to delete in Nango once `sql` has committed.

    Any refusal comes before the first write.
    """
    org_id, integration = target.org.id, target.integration.name
    await refuse_if_taken(sql, target, nango_id)
    old = await connections.get(sql, org_id, integration)
    if old and old.workspace.id != workspace.id and not target.allow_workspace_change:
        raise unmet(
            f'The token belongs to the workspace "{workspace.name}" ({workspace.id}), but '
            f'{quote(org_id)} is connected to "{old.workspace.name}" ({old.workspace.id}). '
            "If the change is meant, start again with --allow-workspace-change."
        )
    await connections.delete(sql, org_id, integration)
    new = await connections.insert(sql, org_id, integration, nango_id, workspace, scopes)
    await op.record(
        sql,
        org_id,
        action,
        integration=integration,
        **nango_id._asdict(),
        workspace_id=workspace.id,
        replaced=old and old.nango_id.connection_id,
    )
    return new, await discards.add(sql, [old.nango_id] if old else [])


def as_message(connection: Connection) -> connections_pb2.Connection:
    message = connections_pb2.Connection(
        org_id=connection.org_id,
        integration=connection.integration,
        nango_integration=connection.nango_id.nango_integration,
        connection_id=connection.nango_id.connection_id,
        state=connection.state,
        state_reason=connection.broken_by or "",
        workspace_id=connection.workspace.id,
        workspace_name=connection.workspace.name,
        scopes=connection.scopes,
    )
    message.create_time.FromDatetime(connection.created_at)
    return message
