"""Checks what calls depend on, and gives a remedy for each fault."""

import asyncio
from shlex import quote

from capgate.v1 import admin_service_pb2 as api
from capgate.v1.errors_pb2 import ERROR_CODE_RATE_LIMITED, ERROR_CODE_RECONNECT_REQUIRED
from capgate_server.admin.listing import page_of_connections
from capgate_server.admin.paging import Page
from capgate_server.errors import Failure, Refusal
from capgate_server.nango.management import remedy
from capgate_server.nango.outcomes import Cause, Fault
from capgate_server.onboarding.checking import check_connection, describe_failure
from capgate_server.operation import Operation, existing_org
from capgate_server.store import orgs, schema
from capgate_server.store.connections import Connection
from capgate_server.store.database import DatabaseError

_NANGO_DEFAULT_LIMIT = 200


async def diagnose(op: Operation, request: api.DiagnoseRequest) -> api.DiagnoseResponse:
    page = Page.of(request, key_parts=2, default=20, most=50)
    basics = [] if request.page_token else [*await _database(op), *await _nango(op)]
    if any(check.status == api.CHECK_STATUS_FAILED for check in basics):
        return api.DiagnoseResponse(checks=basics)

    found, token = await page_of_connections(op, request.org_id, page)
    keys = {connection.nango_id.nango_integration for connection in found}
    if not request.page_token:
        async with op.database.borrow() as sql:
            permitted = await orgs.permitted_tools(sql, request.org_id) & op.registry.keys()
        wanted = {op.registry[tool].integration.name for tool in permitted}
        keys |= wanted - {connection.integration for connection in found}
    checks = await asyncio.gather(
        *(_integration(op, key) for key in sorted(keys)),
        *(_connection(op, connection) for connection in found),
    )
    return api.DiagnoseResponse(checks=[*basics, *checks], next_page_token=token)


async def _database(op: Operation) -> list[api.Check]:
    try:
        async with op.database.borrow() as sql:
            pending = await schema.pending(sql)
    except DatabaseError as error:
        fix = "Check that PostgreSQL is up, and CAPGATE_DATABASE_URL."
        return [_failed("database", f"It does not answer ({error.kind})", fix)]
    migrations = _ok("migrations", "Up to date")
    if pending:
        migrations = _failed("migrations", f"Not applied: {', '.join(pending)}", "capgate migrate")
    return [_ok("database", "It answers"), migrations]


async def _nango(op: Operation) -> list[api.Check]:
    reached = _ok("nango url", "Nango answers")
    try:
        limit = await op.management.rate_limit()
    except Fault as fault:
        if fault.cause in (Cause.UNSET, Cause.UNAVAILABLE):
            return [_failed("nango url", fault.detail, remedy(fault))]
        name = "nango rate limit" if fault.cause is Cause.RATE_LIMITED else "nango key"
        return [reached, _failed(name, fault.detail, remedy(fault))]
    rate = _ok("nango rate limit", f"{limit} requests a minute" if limit else "None reported")
    if limit and limit <= _NANGO_DEFAULT_LIMIT:
        rate.status = api.CHECK_STATUS_WARNING
        rate.remedy = "All orgs share it: raise DEFAULT_RATE_LIMIT_PER_MIN on Nango."
    return [reached, _ok("nango key", "Accepted"), rate]


async def _integration(op: Operation, key: str) -> api.Check:
    name = f"integration {key}"
    try:
        return _ok(name, f"In Nango, with the provider {await op.management.provider_of(key)}")
    except Fault as fault:
        return _failed(name, fault.detail, remedy(fault))


async def _connection(op: Operation, connection: Connection) -> api.Check:
    name = f"connection {connection.org_id}/{connection.integration}"
    names = f"{quote(connection.org_id)} {connection.integration}"
    try:
        async with op.database.borrow() as sql:
            org = await existing_org(sql, connection.org_id)
        if not await op.management.find(*connection.nango_id):
            return _failed(name, "Nango no longer has it", f"capgate connect {names}")
        workspace = await check_connection(op, org, connection.integration, connection.nango_id)
    except Refusal as refusal:
        return _failed(name, refusal.message, f"capgate connection remove {names}")
    except Fault as fault:
        return _failed(name, fault.detail, remedy(fault))
    except Failure as failure:
        check = _failed(name, describe_failure(failure), failure.hint)
        if failure.code == ERROR_CODE_RATE_LIMITED:
            check.status = api.CHECK_STATUS_WARNING
        elif failure.code == ERROR_CODE_RECONNECT_REQUIRED and failure.error != "missing_scope":
            check.remedy = f"capgate connect {names}"
        return check
    if workspace.id != connection.workspace.id:
        detail = f'Its token now belongs to another workspace, "{workspace.name}"'
        return _failed(name, detail, f"capgate connect {names}")
    return _ok(name, f'It works, in "{workspace.name}"' if workspace.name else "It works")


def _ok(name: str, detail: str) -> api.Check:
    return api.Check(name=name, status=api.CHECK_STATUS_OK, detail=detail)


def _failed(name: str, detail: str, fix: str) -> api.Check:
    return api.Check(name=name, status=api.CHECK_STATUS_FAILED, detail=detail, remedy=fix)
