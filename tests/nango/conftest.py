"""The real Nango client, bound to one connection of the stand-in."""

from time import monotonic

import pytest

from capgate_server.nango import http, proxy
from capgate_server.settings import NangoSettings


@pytest.fixture
async def send(nango):
    nango.add_connection("slack_search", "acme-slack-search")
    settings = NangoSettings(nango_server_url=nango.url, nango_secret_key=nango.secret_key)
    async with http.connect(settings) as client:
        bound = proxy.bind(client, "slack_search", "acme-slack-search")

        async def send(request=None, seconds=20):
            request = request or proxy.ProxyRequest("auth.test", "GET", "/auth.test")
            return await bound(request, monotonic() + seconds)

        yield send
