"""What calls learn about a connection, shared with every replica through its row."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from time import monotonic

from capgate.v1.errors_pb2 import ERROR_CODE_RECONNECT_REQUIRED
from capgate_server.errors import Failure
from capgate_server.store import connections
from capgate_server.store.connections import Connection
from capgate_server.store.database import Database, DatabaseError, Sql
from capgate_server.tools.provider import RECONNECT_HINT, Provider


@asynccontextmanager
async def watching(
    database: Database, connection: Connection, provider: Provider, deadline: float
) -> AsyncIterator[None]:
    """Surround an action: answer for a marked connection, then mark, hold or heal it."""
    if connection.broken_by:
        probing = False
        if connection.probe_due:
            async with _borrow(database, deadline) as sql:
                probing = await connections.claim_probe(sql, connection)
        if not probing:
            raise Failure(ERROR_CODE_RECONNECT_REQUIRED, connection.broken_by, RECONNECT_HINT)
    try:
        yield
    except Failure as failure:
        # If this is lost, the next call learns the same from the provider.
        with suppress(DatabaseError):
            if failure.breaks_connection:
                async with _borrow(database, deadline) as sql:
                    await connections.mark_broken(sql, connection, failure.error)
            elif provider.new_hold:
                async with _borrow(database, deadline) as sql:
                    await connections.hold(sql, connection, *provider.new_hold)
        raise
    if connection.broken_by:
        with suppress(DatabaseError):
            async with _borrow(database, deadline) as sql:
                await connections.heal(sql, connection)


def _borrow(database: Database, deadline: float) -> AbstractAsyncContextManager[Sql]:
    return database.borrow(min(database.timeout, deadline - monotonic()))
