"""The requests and replies that users of the stand-in see and make."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import parse_qsl

from aiohttp import web


@dataclass(frozen=True)
class RecordedRequest:
    """A request as Nango received it. `target` is the raw path and query, still encoded."""

    method: str
    target: str
    headers: Mapping[str, str]
    body: bytes

    @property
    def path(self) -> str:
        return self.target.partition("?")[0]

    @property
    def query(self) -> dict[str, str]:
        return dict(parse_qsl(self.target.partition("?")[2], keep_blank_values=True))

    @property
    def json(self) -> Any:
        return json.loads(self.body)


@dataclass(frozen=True)
class ProviderRequest(RecordedRequest):
    """A request as Nango's proxy passes it on: no `/proxy`, and the stored token in place."""

    @property
    def token(self) -> str:
        return self.headers["authorization"].removeprefix("Bearer ")


@dataclass(frozen=True)
class Reply:
    """An HTTP reply. A body of bytes is sent as it is, and any other as JSON."""

    body: Any = b""
    status: int = 200
    headers: Mapping[str, str] = field(default_factory=dict)

    def response(self) -> web.Response:
        if isinstance(self.body, bytes):
            response = web.Response(body=self.body, status=self.status)
        else:
            response = web.json_response(self.body, status=self.status)
        response.headers.update(self.headers)
        return response
