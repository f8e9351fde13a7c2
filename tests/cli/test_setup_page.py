"""Runs the shell blocks of docs/setup.md as they are written, against the stand-in."""

import asyncio
import os
import re
import signal
import socket
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest


async def shell(script, folder, **options):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    return await asyncio.create_subprocess_exec(
        *("bash", "-ec", script),
        cwd=folder,
        env=os.environ | {"PATH": path},
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
        **options,
    )


async def read_until(process, words):
    seen = ""
    while words not in seen:
        line = await process.stdout.readline()
        assert line, seen
        seen += line.decode()
    return line.decode().strip()


@pytest.mark.slow
async def test_the_page_leads_to_a_search(request, environment, nango, tmp_path):
    page = (request.config.rootpath / "docs/setup.md").read_text()
    page = page.replace("https://nango.example.com", nango.url)
    settings, serve, *steps = re.findall(r"```sh\n(.*?)```", page, re.DOTALL)
    edit = f"echo export NANGO_SECRET_KEY={nango.secret_key} >> capgate.env\n"
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"

    with TemporaryDirectory() as data:
        environment(CAPGATE_LISTEN=address, CAPGATE_ADDRESS=address, CAPGATE_DATA_DIR=data)
        first = await shell(settings + edit + serve, tmp_path, start_new_session=True)
        try:
            await read_until(first, '"serving"')
            second = await shell("".join(steps), tmp_path)
            made = nango.consent(await read_until(second, "/oauth/connect/"))
            shown = (await second.communicate())[0].decode()
        finally:
            if first.returncode is None:
                os.killpg(first.pid, signal.SIGINT)  # Ctrl-C in the first terminal.
            log = (await first.communicate())[0].decode()

    assert second.returncode == 0, shown
    assert shown.count("  link: https://acme.slack.example/archives/") == 3
    assert nango.grants[made.token].error == "token_revoked"
    assert (first.returncode, "Traceback" in log) == (0, False)
