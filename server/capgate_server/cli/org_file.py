"""The shape of the file that `capgate apply` reads; the gateway judges its meaning."""

import sys
from pathlib import Path

import yaml
from pydantic import BaseModel, ConfigDict

from capgate.v1 import orgs_pb2
from capgate_server.documents import MAX_BYTES, Document, parse_document, read_document
from capgate_server.json_form import json_form


class _Entry(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class _Skill(_Entry):
    name: str
    published: bool = False
    tools: list[str] = []


class _Binding(_Entry):
    tool: str
    published: bool = False


class _Specialist(_Entry):
    id: str
    skills: list[str] = []
    bindings: list[_Binding] = []


class _Org(_Entry):
    id: str
    slug: str | None = None
    flags: dict[str, bool] = {}
    tool_permissions: list[str] = []
    skills: list[_Skill] = []
    specialists: list[_Specialist] = []
    tool_settings: dict[str, dict[str, str]] = {}

    def message(self) -> orgs_pb2.Org:
        fields = self.model_dump()
        fields["slug"] = self.id if self.slug is None else self.slug
        fields["tool_settings"] = {tool: {"values": v} for tool, v in self.tool_settings.items()}
        return orgs_pb2.Org(**fields)


class _File(_Entry):
    orgs: list[_Org]


def read(file: str) -> Document:
    if file == "-":
        return parse_document(sys.stdin.buffer.read(MAX_BYTES + 1), "<stdin>")
    return read_document(Path(file))


def orgs_in(document: Document) -> list[orgs_pb2.Org]:
    return [org.message() for org in document.validate(_File).orgs]


def as_yaml(org: orgs_pb2.Org) -> str:
    """A file that holds this org alone. It is all ASCII, with the rest escaped."""
    fields = json_form(org)
    fields["tool_settings"] = {tool: s["values"] for tool, s in fields["tool_settings"].items()}
    ordered = _Org.model_validate(fields).model_dump()
    entry = {name: value for name, value in ordered.items() if value}
    return yaml.safe_dump({"orgs": [entry]}, sort_keys=False, default_flow_style=None, width=100)
