"""Works out which connection an operator means, and whether the org may have it."""

import re
from dataclasses import dataclass
from shlex import quote

from grpc import StatusCode

from capgate.v1.connections_pb2 import ConnectionTarget
from capgate.v1.orgs_pb2 import Org
from capgate_server.errors import Refusal
from capgate_server.nango.management import NangoConnection
from capgate_server.operation import Operation, existing_org
from capgate_server.store import connections
from capgate_server.store.database import Sql
from capgate_server.tools.registry import BUILT_IN
from capgate_server.tools.tool import Integration

ORG_TAG = "organization_id"
SESSION_TAG = "attempt"

_NANGO_KEY = re.compile(r"[\w~:.@-]+( [\w~:.@-]+)*", re.ASCII)
_MAX_KEY_CHARS = 255
_BUILT_IN = frozenset(tool.integration.name for tool in BUILT_IN)


@dataclass(frozen=True)
class Target:
    org: Org
    integration: Integration
    nango_integration: str
    allow_workspace_change: bool
    generation: str | None  # Of the connection that the org has now.


async def resolve(op: Operation, sql: Sql, wanted: ConnectionTarget) -> Target:
    integration = op.integration(wanted.integration)
    org = await existing_org(sql, wanted.org_id)
    if not op.permitted_tools(org, integration.name):
        tool = next(t.name for t in op.registry.values() if t.integration.name == integration.name)
        command = f"capgate permit {quote(org.id)} {tool}"
        raise unmet(f"The org needs a tool permission to connect {integration.name}: {command}")
    current = await connections.get(sql, org.id, integration.name)
    default = current.nango_id.nango_integration if current else integration.name
    key = wanted.nango_integration or default
    if len(key) > _MAX_KEY_CHARS or not key.strip(".") or not _NANGO_KEY.fullmatch(key):
        message = "A Nango integration key has up to 255 letters, digits, spaces and ~:.@_-"
        raise Refusal(StatusCode.INVALID_ARGUMENT, message)
    if key in _BUILT_IN and integration.name not in _BUILT_IN:
        raise unmet(f'"{key}" belongs to the built-in tools, whose visibility this would bypass.')
    generation = current.generation if current else None
    return Target(org, integration, key, wanted.allow_workspace_change, generation)


def tagged_org(connection: NangoConnection) -> str | None:
    return (connection.tags or {}).get(ORG_TAG)


def session_tags(org_id: str, session_id: str) -> dict[str, str]:
    return {ORG_TAG: org_id, SESSION_TAG: session_id}


def unmet(message: str) -> Refusal:
    return Refusal(StatusCode.FAILED_PRECONDITION, message)
