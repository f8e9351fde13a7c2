"""With no server, a preview shows what a gateway would offer and return."""

import asyncio
import json

import pytest

from capgate_server.documents import DocumentError
from capgate_server.tools.declared.preview import preview
from tests.tools.declared.tracker import tracker


@pytest.mark.parametrize("body", [{"items": [{"id": 2**60}, {"id": "x" * 600}]}, {"tickets": []}])
async def test_it_agrees_with_a_real_call(declare, tmp_path, body):
    tool = await declare(tracker())
    (tmp_path / "sample.json").write_text(json.dumps(body), encoding="utf-8-sig")

    shown = await asyncio.to_thread(preview, tmp_path / "tracker.yaml", tmp_path / "sample.json")

    response = await tool.answered(body)
    assert shown.results == {"find": getattr(response, response.WhichOneof("outcome"))}
    assert shown.tool.actions == (await tool.gateway.list_tools())[0].actions


@pytest.mark.parametrize(
    ("name", "message"),
    [("absent.json", "absent.json: No such file"), ("tool.yaml", "tool.yaml: not JSON: .* line 1")],
)
def test_a_sample_that_cannot_be_read_is_named(tmp_path, name, message):
    (tmp_path / "tool.yaml").write_text(tracker())

    with pytest.raises(DocumentError, match=message):
        preview(tmp_path / "tool.yaml", tmp_path / name)
