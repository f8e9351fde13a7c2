import sys
import tempfile
from pathlib import Path

import asyncpg
import pytest

from capgate_server.errors import StartupError
from capgate_server.postgres import Cluster, conda, programs
from capgate_server.postgres.account import Account


@pytest.fixture
def bare_machine(monkeypatch):
    """A machine with no PostgreSQL and an empty cache, in a folder that any account can enter."""
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        root = Path(name)
        root.chmod(0o755)
        monkeypatch.setenv("PATH", str(root / "path/bin"))
        monkeypatch.setattr(programs, "DEBIAN_FOLDER", root / "debian")
        monkeypatch.setattr(conda, "cache_folder", lambda: root / "a cache")
        yield root


@pytest.fixture
def no_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "rattler", None)


def script(path, output):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\necho '{output}'\n")
    path.chmod(0o755)


def install(folder, version):
    for program in ("initdb", "postgres"):
        script(folder / "bin" / program, f"{program} (PostgreSQL) {version}")
    return (folder / "bin").resolve()


def test_new_data_gets_the_version_on_path_and_old_data_its_own(bare_machine):
    on_path = install(bare_machine / "path", "16.4")
    older = install(bare_machine / "debian/14", "14.9 (Debian 14.9-1)")
    assert programs.find_programs(Account(), None) == on_path
    assert programs.find_programs(Account(), 14).resolve() == older


def test_old_and_client_only_installations_are_passed_over(bare_machine):
    install(bare_machine / "path", "13.2")
    script(bare_machine / "debian/17/bin/psql", "psql (PostgreSQL) 17.1")
    elsewhere = install(bare_machine / "opt", "18beta1")
    script(bare_machine / "path/bin/pg_config", elsewhere)
    assert programs.find_programs(Account(), None) == elsewhere


@pytest.mark.usefixtures("bare_machine", "no_extra")
def test_with_no_postgresql_and_no_extra_the_error_names_the_ways_out(tmp_path):
    with pytest.raises(StartupError, match=r"CAPGATE_DATABASE_URL.* 14 or .*capgate\[postgres\]"):
        Cluster(tmp_path).start()


@pytest.mark.usefixtures("no_extra")
@pytest.mark.parametrize(
    ("version", "error"),
    [
        ("15\n", "made by PostgreSQL 15, which is not installed"),
        ("9.6\n", "made by PostgreSQL 9; capgate needs 14"),
        ("", "PG_VERSION holds no version"),
    ],
)
def test_data_is_never_opened_by_another_version(bare_machine, tmp_path, version, error):
    install(bare_machine / "path", "16.4")
    (tmp_path / "cluster/data").mkdir(parents=True)
    (tmp_path / "cluster/data/PG_VERSION").write_text(version)
    with pytest.raises(StartupError, match=error):
        Cluster(tmp_path).start()


@pytest.mark.slow
@pytest.mark.usefixtures("bare_machine")
async def test_conda_forges_postgresql_is_fetched_once(tmp_path, monkeypatch):
    for _ in range(2):
        with Cluster(tmp_path, fsync=False) as cluster:
            connection = await asyncpg.connect(cluster.url)
            assert "conda" in await connection.fetchval("SELECT version()")
            await connection.close()
        monkeypatch.setitem(sys.modules, "rattler", None)


@pytest.mark.slow
@pytest.mark.usefixtures("bare_machine")
def test_a_failed_fetch_is_one_line():
    with pytest.raises(StartupError, match=r"^.*conda-forge failed: .*postgresql 999.*$"):
        programs.find_programs(Account(), 999)
