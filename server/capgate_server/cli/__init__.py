"""The `capgate` command, a client of the gRPC API."""

from capgate_server.cli.app import main

__all__ = ["main"]
