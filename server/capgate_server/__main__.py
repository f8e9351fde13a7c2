"""Runs the command line as `python -m capgate_server`."""

from capgate_server.cli import main

main()
