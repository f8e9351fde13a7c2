"""capgate works once installed, with no checkout in reach and none of the development packages."""

import os
import re
import shutil
import sys

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]


@pytest.fixture
def source(root, tmp_path):
    """Only the files that the Dockerfile copies, so that one it forgets fails here."""
    source = tmp_path / "source"
    source.mkdir()
    for names in re.findall(r"^COPY (\w.*) \S+$", (root / "Dockerfile").read_text(), re.M):
        for name in names.split():
            assert f"!{name}" in (root / ".dockerignore").read_text().splitlines()
            if (root / name).is_dir():
                shutil.copytree(root / name, source / name, ignore=lambda *_: ["__pycache__"])
            else:
                shutil.copy(root / name, source)
    return source


@pytest.fixture
def demo_after_installing(run, source, tmp_path):
    def demo(requirement):
        venv = tmp_path / "an environment"
        run("uv", "venv", "--python", sys.executable, venv)
        pins = ["--constraint", source / "requirements/dev.txt"]
        run("uv", "pip", "install", "--python", venv, *pins, requirement, cwd=tmp_path)
        shutil.rmtree(source)
        environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        return run(venv / "bin/capgate", "demo", "--once", cwd=tmp_path, env=environment)

    return demo


def permalinks(output):
    return re.findall(r"https://\S+/archives/\w+/p\d+", output)


def test_the_demo_prints_results_when_installed_from_a_wheel(run, source, demo_after_installing):
    run(sys.executable, "-m", "hatchling", "build", "--target=wheel", cwd=source)
    (wheel,) = source.glob("dist/*.whl")
    assert permalinks(demo_after_installing(f"capgate[postgres] @ {wheel.as_uri()}"))


def test_the_demo_prints_results_when_installed_from_git(run, root, demo_after_installing):
    assert permalinks(demo_after_installing(f"capgate[postgres] @ git+{root.as_uri()}"))
