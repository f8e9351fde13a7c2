import aiohttp
import pytest

from capgate_server.sandbox import StandIn


@pytest.fixture(scope="module")
async def running_stand_in():
    async with StandIn() as stand_in:
        yield stand_in


@pytest.fixture
def stand_in(running_stand_in):
    running_stand_in.reset()
    return running_stand_in


@pytest.fixture
async def http(stand_in):
    headers = {"Authorization": f"Bearer {stand_in.secret_key}"}
    async with aiohttp.ClientSession(headers=headers) as session:
        yield session


@pytest.fixture
def slack(stand_in, http):
    """Calls one of Slack's methods through the proxy."""

    async def call(connection, method, json=None, **params):
        async with http.request(
            "GET" if json is None else "POST",
            f"{stand_in.url}/proxy/{method}",
            params=params,
            json=json,
            headers={"Provider-Config-Key": connection.integration, "Connection-Id": connection.id},
        ) as response:
            assert response.status == 200
            return await response.json()

    return call
