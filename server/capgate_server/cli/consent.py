"""The commands that make a connection through a consent link."""

import shlex
import time
from typing import Annotated

import typer

from capgate.v1 import admin_service_pb2 as api
from capgate.v1.admin_service_pb2_grpc import AdminServiceStub
from capgate.v1.connections_pb2 import (
    SESSION_STATE_CONNECTED,
    SESSION_STATE_PENDING,
    ConnectionTarget,
)
from capgate_server.cli.connections import show_connected
from capgate_server.cli.exits import ExitCode, exit_code_of
from capgate_server.cli.parameters import (
    AllowWorkspaceChange,
    Integration,
    Json,
    NangoIntegration,
    Org,
)
from capgate_server.cli.remote import StatusError, admin_service
from capgate_server.cli.terminal import fail, moment, note, say, show_json, warn

# Each question costs a request to Nango, whose rate limit every org's calls share.
FIRST_PAUSE_SECONDS = 0.25
LONGEST_PAUSE_SECONDS = 4.0
# Long enough to outlast a restart of the gateway or of Nango.
OUTAGE_SECONDS = 120.0


def connect(
    org: Org,
    integration: Integration,
    nango_integration: NangoIntegration = "",
    allow_workspace_change: AllowWorkspaceChange = False,
    no_wait: Annotated[
        bool, typer.Option("--no-wait", help="Leave the rest to `capgate connection confirm`.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Print a consent link, wait for consent, then connect.

    Run it again to reconnect: the working connection stays until the new one has passed its check.

    \b
    Example:
      capgate connect org-1 slack_search
    """
    target = ConnectionTarget(
        org_id=org,
        integration=integration,
        nango_integration=nango_integration,
        allow_workspace_change=allow_workspace_change,
    )
    with admin_service() as gateway:
        session = gateway.CreateConnectSession(api.CreateConnectSessionRequest(target=target))
        note(f"Whoever opens this link connects their account to {org}, so keep it private.")
        asks = f"asks for {', '.join(session.scopes)} and " if session.scopes else ""
        note(f"It {asks}works until {moment(session.expire_time)}.")
        if as_json:
            show_json(session)
        else:
            say(session.url)
        request = api.ConfirmConnectionRequest(org_id=org, session_id=session.session_id)
        if no_wait:
            note(how_to_confirm(request))
            return
        show_connected(_wait_for_consent(gateway, request), as_json)


def confirm(
    org: Org,
    session: Annotated[str, typer.Argument(metavar="SESSION", help="From `capgate connect`.")],
    as_json: Json = False,
) -> None:
    """Finish a `capgate connect` that did not wait.

    \b
    Example:
      capgate connection confirm org-1 "$SESSION"
    """
    request = api.ConfirmConnectionRequest(org_id=org, session_id=session)
    with admin_service() as gateway:
        reply = gateway.ConfirmConnection(request)
        if reply.state != SESSION_STATE_CONNECTED:
            reply = _wait_for_consent(gateway, request)
    show_connected(reply, as_json)


def how_to_confirm(request: api.ConfirmConnectionRequest) -> str:
    arguments = shlex.join([request.org_id, request.session_id])
    return f"To finish, run: capgate connection confirm {arguments}"


def _wait_for_consent(
    gateway: AdminServiceStub, request: api.ConfirmConnectionRequest
) -> api.ConfirmConnectionResponse:
    pause = FIRST_PAUSE_SECONDS
    try:
        note("Waiting for consent. Ctrl-C stops waiting; the link goes on working.")
        while (reply := _ask_patiently(gateway, request)).state == SESSION_STATE_PENDING:
            time.sleep(pause)
            pause = min(pause * 1.5, LONGEST_PAUSE_SECONDS)
    except KeyboardInterrupt:
        note(how_to_confirm(request))
        raise
    if reply.state != SESSION_STATE_CONNECTED:
        fail("The link ran out before anyone consented. `capgate connect` makes a new one.")
    return reply


def _ask_patiently(
    gateway: AdminServiceStub, request: api.ConfirmConnectionRequest
) -> api.ConfirmConnectionResponse:
    give_up = None
    while True:
        try:
            return gateway.ConfirmConnection(request)
        except StatusError as error:
            if exit_code_of(error.status) is not ExitCode.UNAVAILABLE:
                raise
            if give_up is None:
                give_up = time.monotonic() + OUTAGE_SECONDS
                warn([f"{error.cause} Still trying."])
            if time.monotonic() >= give_up:
                note(how_to_confirm(request))
                raise
        time.sleep(LONGEST_PAUSE_SECONDS)
