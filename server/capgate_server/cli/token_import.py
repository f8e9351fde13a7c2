"""The command that sends an existing token straight to Nango, past the gateway."""

import re
import sys
from collections.abc import Callable
from functools import partial

import typer
from grpc import StatusCode

from capgate.v1 import admin_service_pb2 as api
from capgate.v1.admin_service_pb2_grpc import AdminServiceStub
from capgate.v1.connections_pb2 import SESSION_STATE_CONNECTED, ConnectionTarget
from capgate_server.cli.connections import show_connected
from capgate_server.cli.consent import how_to_confirm
from capgate_server.cli.exits import ExitCode, exit_code_of
from capgate_server.cli.parameters import (
    AllowWorkspaceChange,
    Integration,
    Json,
    NangoIntegration,
    Org,
)
from capgate_server.cli.remote import StatusError, admin_service
from capgate_server.cli.terminal import fail, note
from capgate_server.client import ClientSettingsError
from capgate_server.errors import Refusal

_MAX_TOKEN_BYTES = 16 * 1024


def import_connection(
    org: Org,
    integration: Integration,
    nango_integration: NangoIntegration = "",
    allow_workspace_change: AllowWorkspaceChange = False,
    as_json: Json = False,
) -> None:
    """Connect with a token read from standard input.

    The token goes straight to Nango, so this command needs the gateway's NANGO_SERVER_URL and a
    NANGO_SECRET_KEY that may create connections. A bad token never replaces a working one.

    \b
    Example:
      capgate connection import org-1 slack_search < token.txt
    """
    from capgate_server.nango.importing import import_token
    from capgate_server.settings import NangoSettings, load

    nango = load(NangoSettings)
    if not (nango.nango_server_url and nango.nango_secret_key):
        raise ClientSettingsError("Set NANGO_SERVER_URL and NANGO_SECRET_KEY to import a token.")
    request = api.CreateImportSessionRequest(
        target=ConnectionTarget(
            org_id=org,
            integration=integration,
            nango_integration=nango_integration,
            allow_workspace_change=allow_workspace_change,
        )
    )
    with admin_service() as gateway:
        send = partial(import_token, nango, token=_read_token())
        session = gateway.CreateImportSession(request)
        reply = _import(gateway, org, session, send)
        if session.provisional:
            # The connection that was just replaced held the usual id, which is now free.
            try:
                moved = _import(gateway, org, gateway.CreateImportSession(request), send)
                reply.connection.CopyFrom(moved.connection)
                reply.warnings.extend(moved.warnings)
            except (StatusError, Refusal) as error:
                reply.warnings.append(f"The connection works, but has a temporary id. {error}")
    show_connected(reply, as_json)


def _import(
    gateway: AdminServiceStub,
    org: str,
    session: api.CreateImportSessionResponse,
    send: Callable[..., None],
) -> api.ConfirmConnectionResponse:
    send(
        nango_integration=session.nango_integration,
        connection_id=session.connection_id,
        tags=dict(session.tags),
    )
    request = api.ConfirmConnectionRequest(org_id=org, session_id=session.session_id)
    try:
        reply = gateway.ConfirmConnection(request)
    except StatusError as error:
        if exit_code_of(error.status) is ExitCode.UNAVAILABLE:
            note(f"Nango has the token. {how_to_confirm(request)}")
        raise
    if reply.state != SESSION_STATE_CONNECTED:
        raise Refusal(
            StatusCode.FAILED_PRECONDITION,
            f"Nango took the token as {session.connection_id}, but the gateway cannot find it. "
            "Delete it there, and use the gateway's own Nango and environment.",
        )
    return reply


def _read_token() -> str:
    token: str
    if sys.stdin.isatty():
        token = typer.prompt("Token", hide_input=True, err=True)
    else:
        token = sys.stdin.buffer.read(_MAX_TOKEN_BYTES + 1).decode("utf-8-sig", "replace")
    if len(token) > _MAX_TOKEN_BYTES or not re.fullmatch(r"[!-~]+", token.strip()):
        fail("Give the token alone on standard input: one word of ASCII, saved as UTF-8.")
    return token.strip()
