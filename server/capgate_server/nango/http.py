"""One HTTP exchange with Nango: one attempt, one deadline, a bounded reply."""

import asyncio
import json
import ssl
import zlib
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from time import monotonic
from typing import Any, cast
from urllib.parse import quote
from weakref import WeakValueDictionary

import aiohttp
import httpx
from httpx_aiohttp import AiohttpTransport

from capgate_server.errors import StartupError
from capgate_server.nango.outcomes import Cause, Fault, Reply
from capgate_server.settings import NangoSettings

MAX_REPLY_BYTES = 8 * 1024 * 1024
_TOO_LARGE = f"The reply is over {MAX_REPLY_BYTES >> 20} MiB"
_MAX_PARTS = 400_000  # Objects and lists. Each takes two bytes to send, and up to 200 to hold.
# Only a few replies at a time may grow past this size, which bounds the memory that they hold.
# Each connection gets one of those places at most, so one org's slow provider cannot take them all.
_LARGE_REPLY_BYTES = 256 * 1024
_LARGE_REPLIES = 8
_ROUTING = ("Provider-Config-Key", "Connection-Id")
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
        self._large_turns: WeakValueDictionary[object, asyncio.Lock] = WeakValueDictionary()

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
                    content = await self._read(response, tuple(map(headers.get, _ROUTING)))
                finally:
                    await response.aclose()
        except TimeoutError:
            raise Fault(Cause.UNAVAILABLE, "Nango did not answer in time") from None
        except (httpx.HTTPError, aiohttp.ClientError, aiohttp.http.HttpProcessingError):
            raise Fault(Cause.UNAVAILABLE, "The connection to Nango failed") from None
        if content and response.headers.get("content-encoding", "").lower() == "gzip":
            content = _gunzip(content)
        return Reply(response.status_code, _parse(content), response.headers)

    async def _read(self, response: httpx.Response, connection: object) -> bytes:
        chunks: list[bytes] = []
        size = 0
        async with AsyncExitStack() as held:
            held.callback(chunks.clear)  # A traceback would keep them until the collector runs.
            async for chunk in cast(httpx.AsyncByteStream, response.stream):
                if size <= _LARGE_REPLY_BYTES < size + len(chunk):
                    turn = self._large_turns.setdefault(connection, asyncio.Lock())
                    await held.enter_async_context(turn)
                    await held.enter_async_context(self._large_replies)
                if (size := size + len(chunk)) > MAX_REPLY_BYTES:
                    raise Fault(Cause.UNAVAILABLE, _TOO_LARGE)
                chunks.append(chunk)
            return b"".join(chunks)


def _gunzip(packed: bytes) -> bytes:
    """A few kilobytes can stand for many megabytes, so inflating stops at the limit."""
    inflater = zlib.decompressobj(wbits=16 + zlib.MAX_WBITS)
    with suppress(zlib.error):
        if len(content := inflater.decompress(packed, MAX_REPLY_BYTES + 1)) > MAX_REPLY_BYTES:
            del content
            raise Fault(Cause.UNAVAILABLE, _TOO_LARGE)
        if inflater.eof and not inflater.unused_data:
            return content
    raise Fault(Cause.UNAVAILABLE, "Nango's reply is not valid gzip")


def _parse(content: bytes) -> Any:
    if len(content) > _MAX_PARTS and content.count(b"{") + content.count(b"[") > _MAX_PARTS:
        raise Fault(Cause.UNAVAILABLE, "The reply has too many parts")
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
        connector=connector, cookie_jar=aiohttp.DummyCookieJar(), read_bufsize=64 * 1024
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
