"""Fills a declared request with parameters, each of which stays one value."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from capgate_server.nango.proxy import ProxyRequest
from capgate_server.tools.declared.format import PLACEHOLDER, RequestSpec
from capgate_server.tools.parameters import invalid_parameter

MAX_TARGET_CHARS = 14_000  # Nango refuses a request whose line and headers pass 16 KiB.

_ABSENT = object()


def fill_request(endpoint: str, spec: RequestSpec, params: Mapping[str, Any]) -> ProxyRequest:
    request = ProxyRequest(
        endpoint=endpoint,
        method=spec.method,
        path=spec.path,
        path_values={name: _segment(name, params[name]) for name in PLACEHOLDER.findall(spec.path)},
        query=[
            (key, text)
            for key, template in spec.query.items()
            if (text := _fill_text(template, params)) is not None
        ],
        body=_fill(spec.body or {}, params) if spec.method == "POST" else None,
        headers=spec.headers,
    )
    if len(request.target) > MAX_TARGET_CHARS:
        longest = max(params, key=lambda name: len(str(params[name])), default="params")
        raise invalid_parameter(longest, "it is too long for a URL")
    return request


def placeholders(template: Any, path: str) -> Iterator[tuple[str, str]]:
    """Each parameter that a template uses, with the path of the value that uses it."""
    if isinstance(template, str):
        yield from ((path, name) for name in PLACEHOLDER.findall(template))
    elif isinstance(template, dict):
        for key, value in template.items():
            yield from placeholders(value, f"{path}.{key}")
    elif isinstance(template, list):
        for index, value in enumerate(template):
            yield from placeholders(value, f"{path}[{index}]")


def _fill(template: Any, params: Mapping[str, Any]) -> Any:
    if isinstance(template, dict):
        fields = {key: _fill(value, params) for key, value in template.items()}
        return {key: value for key, value in fields.items() if value is not _ABSENT}
    if isinstance(template, list):
        return [value for item in template if (value := _fill(item, params)) is not _ABSENT]
    if not isinstance(template, str):
        return template
    if whole := PLACEHOLDER.fullmatch(template):
        return params.get(whole[1], _ABSENT)
    text = _fill_text(template, params)
    return _ABSENT if text is None else text


def _fill_text(template: str, params: Mapping[str, Any]) -> str | None:
    if not all(name in params for name in PLACEHOLDER.findall(template)):
        return None
    return PLACEHOLDER.sub(lambda match: _text(match[1], params[match[1]]), template)


def _text(name: str, value: Any) -> str:
    if isinstance(value, list | dict):
        raise invalid_parameter(name, "it should be one text, number or boolean")
    return value if isinstance(value, str) else json.dumps(value)


def _segment(name: str, value: Any) -> str:
    # A slash is encoded, but some providers decode it before they route.
    text = _text(name, value)
    if any(not part.partition(";")[0].strip(".") for part in re.split(r"[/\\]", text)):
        raise invalid_parameter(name, "it goes in a path, so no part of it may be empty or dots")
    return text
