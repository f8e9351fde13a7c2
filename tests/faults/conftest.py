import shutil
import socket
from contextlib import AsyncExitStack
from uuid import uuid4

import asyncpg
import pytest

from capgate_server.sandbox import StandIn
from tests.faults.replica import running

# Far beyond anything that a busy machine adds. A test of a timeout sets its own.
PATIENT = {"upstream_timeout_seconds": 60, "database_timeout_seconds": 20}


@pytest.fixture
async def start_replica(database_url, nango):
    """Starts a process with any settings changed."""
    async with AsyncExitStack() as stack:

        async def start(database_url=database_url, **settings):
            replica = running(database_url, nango, **PATIENT | settings)
            return await stack.enter_async_context(replica)

        yield start


@pytest.fixture(scope="module")
async def _shared_replica(cluster):
    name = f"test_{uuid4().hex}"
    connection = await asyncpg.connect(cluster.url)
    await connection.execute(f"CREATE DATABASE {name}")
    await connection.close()
    url = cluster.url.replace("/postgres?", f"/{name}?")
    async with StandIn() as nango, running(url, nango, **PATIENT) as replica:
        await replica.onboard()
        yield replica


@pytest.fixture
def replica(_shared_replica):
    """One onboarded process for a whole file, with a stand-in of its own in `replica.nango`."""
    _shared_replica.nango.clear_script()
    _shared_replica.nango.requests.clear()
    return _shared_replica


@pytest.fixture(scope="session")
def program():
    def find(name):
        return shutil.which(name) or pytest.skip(f"{name} is not installed; .ci/install adds it")

    return find


@pytest.fixture
def reserve_port():
    """Picks a port and keeps it bound, so that no other test gets it while a server restarts."""
    held = []

    def reserve():
        held.append(socket.socket())
        held[-1].setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        held[-1].bind(("127.0.0.1", 0))
        return held[-1].getsockname()[1]

    yield reserve
    for placeholder in held:
        placeholder.close()
