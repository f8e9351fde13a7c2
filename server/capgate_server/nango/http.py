"""One HTTP exchange with Nango: one attempt, one deadline, a bounded reply."""

import asyncio
import json
import ssl
import zlib
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from time import monotonic
from typing import Any
from urllib.parse import quote

import aiohttp
import httpx
from httpx_aiohttp import AiohttpTransport

from capgate_server.errors import StartupError
from capgate_server.nango.outcomes import Cause, Fault, Reply
from capgate_server.settings import NangoSettings

MAX_REPLY_BYTES = 8 * 1024 * 1024
# Only a few replies at a time may grow past this size, which bounds the memory that they hold.
_LARGE_REPLY_BYTES = 1024 * 1024
_LARGE_REPLIES = 6
_KEEP_ALIVE_SECONDS = 30  # Nango closes an idle connection after 61.


def encode(value: str) -> str:
    """Leave nothing raw: Nango would put the token in place of a raw `${access_token}`."""
    return quote(value, safe="")


def query_string(pairs: Iterable[tuple[str, str]]) -> str:
    query = "&".join([f"{encode(key)}={encode(value)}" for key, value in pairs])
    return query and f"?{query}"


class NangoHttp:
    """Drives httpx's transport directly.

    The client layer above it would keep cookies between orgs, follow proxy variables, log whole
    URLs and inflate a reply without bound.
    """

    def __init__(self, settings: NangoSettings, transport: httpx.AsyncBaseTransport) -> None:
        key = settings.nango_secret_key
        self._url = settings.nango_server_url if key else None
        self._headers = {
            "Authorization": f"Bearer {key.get_secret_value() if key else ''}",
            "Accept-Encoding": "gzip",
        }
        self._transport = transport
        self._large_replies = asyncio.Semaphore(_LARGE_REPLIES)

    async def send(
        self,
        method: str,
        target: str,
        deadline: float,
        headers: Mapping[str, str] | None = None,
        body: Any = None,
    ) -> Reply:
        """Send to `target`, which is already encoded. `deadline` is on the monotonic clock."""
        if self._url is None:
            raise Fault(Cause.UNSET, "NANGO_SERVER_URL or NANGO_SECRET_KEY is not set")
        headers = {**(headers or {}), **self._headers}
        request = httpx.Request(method, self._url + target, headers=headers, json=body)
        try:
            async with asyncio.timeout(deadline - monotonic()):
                response = await self._transport.handle_async_request(request)
                try:
                    content = await self._read(response)
                finally:
                    await response.aclose()
        except TimeoutError:
            raise Fault(Cause.UNAVAILABLE, "Nango did not answer in time") from None
        except (httpx.HTTPError, aiohttp.ClientError, aiohttp.http.HttpProcessingError):
            raise Fault(Cause.UNAVAILABLE, "The connection to Nango failed") from None
        except zlib.error:
            raise Fault(Cause.UNAVAILABLE, "Nango's reply is not valid gzip") from None
        return Reply(response.status_code, _parse(content), response.headers)

    async def _read(self, response: httpx.Response) -> bytearray:
        gzipped = response.headers.get("content-encoding", "").lower() == "gzip"
        content = bytearray()
        async with AsyncExitStack() as held:
            large = False
            async for chunk in _gunzip(response.aiter_raw()) if gzipped else response.aiter_raw():
                content += chunk
                if len(content) > MAX_REPLY_BYTES:
                    content.clear()
                    raise Fault(Cause.UNAVAILABLE, f"The reply is over {MAX_REPLY_BYTES >> 20} MiB")
                if len(content) > _LARGE_REPLY_BYTES and not large:
                    await held.enter_async_context(self._large_replies)
                    large = True
        return content


async def _gunzip(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """Inflate in small steps, since a few kilobytes can stand for many megabytes."""
    inflater = zlib.decompressobj(wbits=16 + zlib.MAX_WBITS)
    async for chunk in chunks:
        while step := inflater.decompress(chunk, 64 * 1024):
            yield step
            chunk = inflater.unconsumed_tail
        if inflater.unused_data:
            raise zlib.error("data after the end")


def _parse(content: bytearray) -> Any:
    try:
        return json.loads(content)
    except (ValueError, RecursionError):
        return None


@asynccontextmanager
async def connect(settings: NangoSettings) -> AsyncIterator[NangoHttp]:
    # The gateway's own limits bound the sockets. A pool limit would let one org queue the others.
    tls = _tls_context(settings)
    connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=_KEEP_ALIVE_SECONDS, ssl=tls)
    async with aiohttp.ClientSession(
        connector=connector, cookie_jar=aiohttp.DummyCookieJar()
    ) as session:
        session._retry_connection = False  # It would resend a GET, and has no public switch.
        yield NangoHttp(settings, AiohttpTransport(verify=tls, client=session))


def _tls_context(settings: NangoSettings) -> ssl.SSLContext:
    if not (settings.nango_ca_file or str(settings.nango_server_url).lower().startswith("https")):
        return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # Unused, so spare loading the system's CAs.
    try:
        return ssl.create_default_context(cafile=settings.nango_ca_file)
    except OSError:
        raise StartupError("NANGO_CA_FILE: should be a readable file of PEM certificates") from None
