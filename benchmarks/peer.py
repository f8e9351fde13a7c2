"""IBM's ContextForge at its fastest settings, installed in an environment of its own."""

import secrets
import subprocess
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import aiohttp
import certifi

from benchmarks import upstream
from benchmarks.load import Call
from benchmarks.processes import Running, environment, free_port, running
from benchmarks.rig import Rig
from benchmarks.seeding import empty_database

REQUIREMENT = "mcp-contextforge-gateway[postgres]==1.1.0"

_HOME = Path(__file__).parent.parent / ".tools/contextforge"
_PYTHON = str(_HOME / "bin/python")
_SECRETS = (
    "AUTH_ENCRYPTION_SECRET",
    "BASIC_AUTH_PASSWORD",
    "DEFAULT_USER_PASSWORD",
    "JWT_SECRET_KEY",
    "PLATFORM_ADMIN_PASSWORD",
)
# Its outbound checks, and the work for each call that it can be spared.
_SWITCHED_OFF = (
    "COMPRESSION_ENABLED",
    "DB_METRICS_RECORDING_ENABLED",
    "LLMCHAT_ENABLED",
    "MCPGATEWAY_CATALOG_AUTO_HEALTH_CHECK",
    "MCPGATEWAY_CATALOG_ENABLED",
    "OTEL_ENABLE_OBSERVABILITY",
    "RATE_LIMITING_ENABLED",
    "RATE_LIMITING_REDIS_ENABLED",
    "TOKEN_USAGE_LOGGING_ENABLED",
)


def install(python: str) -> None:
    """Exits with the remedy, below uv's own account of the failure."""
    if (_HOME / "bin/uvicorn").exists():
        return
    if subprocess.call(["uv", "venv", "--quiet", "--clear", "--python", python, _HOME]):
        sys.exit("ContextForge needs Python 3.12 or 3.13. Give its path with --peer-python.")
    install = ["uv", "pip", "install", "--quiet", "--compile-bytecode", "--python", _PYTHON]
    if subprocess.call([*install, REQUIREMENT]):
        sys.exit(f"Could not install {REQUIREMENT}. Leave out --peer to measure the rest.")


class Peer:
    def __init__(self, rig: Rig) -> None:
        self._rig = rig
        self._settings: dict[str, str] = {}
        self._headers: dict[str, str] = {}
        self._tool = ""

    async def prepare(self) -> None:
        """Let it make its schema and learn the tool, so that no measured start includes that."""
        url = await empty_database(self._rig.cluster, "peer")
        # It builds a TLS context for every call, which is quickest from a single certificate.
        certificate = self._rig.folder / "one.pem"
        certificate.write_text("".join(certifi.contents().partition("END CERTIFICATE-----")[:2]))
        self._settings = {
            **{name: f"{secrets.token_urlsafe(32)}-Aa1!" for name in _SECRETS},
            **dict.fromkeys(_SWITCHED_OFF, "false"),
            "CACHE_TYPE": "memory",
            "DATABASE_URL": url.replace("postgresql:", "postgresql+psycopg:"),
            "SSL_CERT_FILE": str(certificate),
            "SSRF_ALLOW_LOCALHOST": "true",
        }
        self._headers = {
            "Authorization": f"Bearer {self._token()}",
            "Accept": "application/json, text/event-stream",
        }
        tool = {
            "name": "search",
            "url": f"{self._rig.upstream_url}/proxy/search.messages",
            "integration_type": "REST",
            "request_type": "GET",
            "input_schema": {"type": "object", "properties": {"query": {"type": "string"}}},
        }
        async with (
            self._session() as (_, session),
            session.post("/tools", json={"tool": tool}) as r,
        ):
            self._tool = (await r.json())["name"]

    @asynccontextmanager
    async def searching(self) -> AsyncIterator[tuple[Running, Call]]:
        params = {"name": self._tool, "arguments": {"query": upstream.query()}}
        message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
        async with self._session() as (server, session):

            async def call() -> None:
                async with session.post("/mcp/", json=message) as reply:
                    if "deploy of checkout" not in (text := await reply.text()):
                        raise AssertionError(f"Wrong reply: {text[:500]}")

            yield server, call

    @asynccontextmanager
    async def _session(self) -> AsyncIterator[tuple[Running, aiohttp.ClientSession]]:
        port, folder = free_port(), self._rig.folder
        command = [_PYTHON, "-m", "uvicorn", "mcpgateway.main:app", "--no-access-log"]
        command += ["--host=127.0.0.1", f"--port={port}"]
        with running(command, port, folder / "peer.log", self._settings, folder) as server:
            async with aiohttp.ClientSession(
                f"http://{server.address}", headers=self._headers, raise_for_status=True
            ) as session:
                yield server, session

    def _token(self) -> str:
        command = [_PYTHON, "-m", "mcpgateway.utils.create_jwt_token"]
        return subprocess.run(
            [*command, "--username=admin@example.com", "--admin"],
            env=environment(self._settings),
            cwd=self._rig.folder,
            capture_output=True,
            check=True,
            text=True,
        ).stdout.split()[-1]
