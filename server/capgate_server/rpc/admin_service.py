"""AdminService, for operators: which operation serves each RPC."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from google.protobuf.message import Message

from capgate.v1 import admin_service_pb2
from capgate_server.admin import applying, doctor, explaining, listing, switches
from capgate_server.onboarding import attaching, confirming, removing, starting
from capgate_server.operation import Backends, Operation
from capgate_server.rpc.edge import Context, Methods

DESCRIPTOR = admin_service_pb2.DESCRIPTOR.services_by_name["AdminService"]
MAX_REQUEST_BYTES = 4 * 1024 * 1024

_OPERATIONS: dict[str, Callable[[Operation, Any], Awaitable[Message]]] = {
    "ApplyOrgs": applying.apply_orgs,
    "GetOrg": listing.get_org,
    "ListOrgs": listing.list_orgs,
    "DeleteOrg": removing.delete_org,
    "SetFlag": switches.set_flag,
    "SetToolPermission": switches.set_tool_permission,
    "Suspend": switches.suspend,
    "Resume": switches.resume,
    "GetCatalog": listing.get_catalog,
    "CreateConnectSession": starting.create_connect_session,
    "CreateImportSession": starting.create_import_session,
    "ConfirmConnection": confirming.confirm_connection,
    "AttachConnection": attaching.attach_connection,
    "ListConnections": listing.list_connections,
    "RemoveConnection": removing.remove_connection,
    "Explain": explaining.explain,
    "Diagnose": doctor.diagnose,
    "ListAuditEvents": listing.list_audit_events,
}


def methods(backends: Backends) -> Methods[str]:
    async def serve(name: str, request: Message, context: Context[str]) -> Message:
        return await _OPERATIONS[name](Operation(**vars(backends), operator=context.who), request)

    return {name: partial(serve, name) for name in _OPERATIONS}
