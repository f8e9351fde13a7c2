import pytest

from capgate_server.store.database import open_database


@pytest.fixture
async def database(database_url):
    async with open_database(database_url, pool_size=4, timeout=30) as database:
        yield database
