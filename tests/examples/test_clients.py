"""Generates, builds and runs each example client, in a copy of the files that it needs."""

import asyncio
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.harness import token

ROOT = Path(__file__).parents[2]
DEBIAN_GO = Path("/usr/share/gocode")


def need(*programs):
    if missing := [program for program in programs if not shutil.which(program)]:
        pytest.skip(f"needs {', '.join(missing)}")


def copy(example, root):
    made = shutil.ignore_patterns("node_modules", "gen", "dist")
    shutil.copy(ROOT / "buf.yaml", root)
    shutil.copytree(ROOT / "protos", root / "protos")
    return shutil.copytree(ROOT / example, root / example, ignore=made)


def generate(example, root):
    """With this example's plugins only, so that it needs no other language's toolchain."""
    template = yaml.safe_load((ROOT / "buf.gen.yaml").read_text())
    template["plugins"] = [each for each in template["plugins"] if each["out"] == f"{example}/gen"]
    subprocess.run(["buf", "generate", "--template", json.dumps(template)], cwd=root, check=True)


def python(_):
    return [sys.executable, ROOT / "examples/python/search.py"]


def typescript(root):
    need("buf", "npm")
    folder = copy("examples/typescript", root)
    subprocess.run(["npm", "ci", "--ignore-scripts", "--no-audit"], cwd=folder, check=True)
    generate("examples/typescript", root)
    subprocess.run(["npm", "run", "build"], cwd=folder, check=True)
    return ["node", folder / "dist/search.js"]


def go(root):
    need("buf", "go", "protoc-gen-go", "protoc-gen-go-grpc")
    if not (DEBIAN_GO / "src/google.golang.org/grpc").is_dir():
        pytest.skip("needs Debian's golang-google-grpc-dev")
    folder = copy("examples/go", root)
    generate("examples/go", root)
    # Debian's libraries are a GOPATH, where a module's name is its folder.
    shutil.copytree(folder, root / "src/capgate")
    environment = {"GO111MODULE": "off", "GOPATH": f"{root}{os.pathsep}{DEBIAN_GO}"}
    build = ["go", "build", "-o", root / "search", "capgate"]
    subprocess.run(build, cwd=root, env=os.environ | environment, check=True)
    return [root / "search"]


@pytest.fixture(
    scope="module",
    params=[python, *(pytest.param(build, marks=pytest.mark.slow) for build in (typescript, go))],
)
def command(request, tmp_path_factory):
    return request.param(tmp_path_factory.mktemp("example"))


async def test_a_client_gets_results_a_tool_error_and_a_status(command, gateway):
    async def run(credential):
        settings = {"CAPGATE_ADDRESS": gateway.address, "CAPGATE_TOKEN": credential}
        options = {"env": os.environ | settings, "capture_output": True, "text": True}
        return await asyncio.to_thread(subprocess.run, [*command, "deploy"], timeout=60, **options)

    found, refused, unknown = await asyncio.gather(
        run(token()), run(token(allowed_tools=[])), run("wrong")
    )

    hits = (await gateway.search("deploy", count=3)).search_results.results
    assert (found.returncode, len(hits)) == (0, 3), found.stderr
    authors = [line.partition(":")[0] for line in found.stdout.splitlines()]
    assert authors == [f"#{hit.channel} @{hit.user}" for hit in hits]

    assert refused.returncode == 0
    assert refused.stdout.startswith("ERROR_CODE_NOT_PERMITTED (not_in_allowed_tools): ")

    assert (unknown.returncode, unknown.stdout) == (1, "")
    assert "unauthenticated" in unknown.stderr.lower()
