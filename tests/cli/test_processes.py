"""`serve` and `migrate`, which run in the command's own process."""

import os
import socket
import subprocess
import sys

import pytest


def refusal_to_start(*options):
    """All that a real process writes, its libraries' own lines included."""
    command = [sys.executable, "-m", "capgate_server", "serve", *options]
    variables = {name: value for name, value in os.environ.items() if name != "GRPC_VERBOSITY"}
    ended = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=60)
    assert (ended.returncode, ended.stdout) == (1, "")
    [line] = ended.stderr.splitlines()
    return line


def test_a_bad_setting_is_named_without_its_value(run, environment):
    environment(CAPGATE_JWT_SECRET="hunter2")
    result = run("serve")
    assert (result.code, result.err.count("\n")) == (1, 1)
    assert result.err.startswith("Error: CAPGATE_JWT_SECRET: ")
    assert "hunter2" not in result.err


def test_a_taken_port_is_named(environment, database_url):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        environment(CAPGATE_DATABASE_URL=database_url, CAPGATE_LISTEN=address)
        assert address in refusal_to_start()


@pytest.mark.slow
def test_an_unreachable_database_is_named_without_its_password(environment, dead_address):
    environment(CAPGATE_DATABASE_URL=f"postgresql://capgate:hunter2@{dead_address}/capgate")
    line = refusal_to_start()
    assert "database" in line.lower()
    assert "hunter2" not in line


@pytest.mark.slow
def test_no_migrate_leaves_the_schema_to_migrate(environment, empty_database_url):
    environment(CAPGATE_DATABASE_URL=empty_database_url)
    assert "capgate migrate" in refusal_to_start("--no-migrate")


def test_migrate_names_what_it_applied(run, environment, empty_database_url):
    environment(CAPGATE_DATABASE_URL=empty_database_url)
    assert run("migrate", "--json").json["applied"][0].startswith("0001")
    assert run("migrate").out == "The schema is up to date.\n"
