"""Opens the forwarder's HTTP port, which stays on loopback unless the operator says otherwise."""

import ipaddress
import os
import socket

from pydantic import TypeAdapter, ValidationError

from capgate_server.errors import StartupError
from capgate_server.names import split_address


def open_listener(listen: str) -> socket.socket:
    try:
        host, port = split_address(listen)
    except ValueError:
        message = f"Cannot listen on {listen!r}: give host:port, such as 127.0.0.1:8080."
        raise StartupError(message) from None
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        family, _, _, _, address = found[0]
        if not (is_loopback(str(address[0])) or _plaintext_allowed()):
            raise StartupError(
                f"{listen} is beyond loopback, where plain HTTP would expose the callers' tokens: "
                "set CAPGATE_ALLOW_PLAINTEXT=true where a mesh or a proxy ends TLS."
            )
        return socket.create_server(address, family=family)
    except (OSError, UnicodeError) as error:
        raise StartupError(f"Cannot listen on {listen}: {error}") from error


def authority(listener: socket.socket) -> str:
    """The listener's `host:port`, as a URL has it."""
    host, port = listener.getsockname()[:2]
    return f"[{host}]:{port}" if listener.family == socket.AF_INET6 else f"{host}:{port}"


def is_loopback(ip: str) -> bool:
    return ipaddress.ip_address(ip).is_loopback


def _plaintext_allowed() -> bool:
    try:
        return TypeAdapter(bool).validate_python(os.environ.get("CAPGATE_ALLOW_PLAINTEXT") or False)
    except ValidationError:
        raise StartupError("CAPGATE_ALLOW_PLAINTEXT must be true or false.") from None
