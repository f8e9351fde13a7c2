"""MCP on standard input and output, as the one caller whose token the process holds."""

import asyncio
import signal

from mcp.server.stdio import stdio_server

from capgate_server.client import ClientSettings, open_aio_channel
from capgate_server.mcp.caller import Caller
from capgate_server.mcp.server import build_server


def run_stdio(settings: ClientSettings) -> None:
    """Serve until standard input ends."""
    if settings.token_file is None:
        settings.runner_metadata()  # A file may yet be written, but a variable cannot be mended.
    # Python's own handler would wait for the thread that is blocked on standard input.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    asyncio.run(_serve(settings))


async def _serve(settings: ClientSettings) -> None:
    async with open_aio_channel(settings) as channel, stdio_server() as (reader, writer):
        caller = Caller(channel, settings.runner_metadata)
        server = build_server(lambda _: caller)
        await server.run(reader, writer, server.create_initialization_options())
