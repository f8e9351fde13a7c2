import pytest

from capgate_server.sandbox.slack.query import search
from capgate_server.sandbox.slack.workspaces import build_workspace, read_samples

MESSAGES = build_workspace("acme", read_samples()["acme"]).messages


def times(query, sort="timestamp", sort_dir="asc"):
    found = search(MESSAGES, query, sort=sort, sort_dir=sort_dir)
    return [f"{message.time:%d %H:%M}" for message in found]


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("CHECKLIST", ["03 11:00", "05 10:43"]),
        ("checklist wiki", ["03 11:00"]),
        ("checklist -wiki", ["05 10:43"]),
        ("checklist OR soup", []),
        ("check", []),
        ("checkl*", ["03 11:00", "05 10:43"]),
        ("lock", ["05 10:24"]),
        ('"orders table"', ["05 10:24"]),
        ('"table orders"', []),
        ('"error rate"', ["05 10:05"]),
        ("mrkdwn", []),
        ("deploy in:general", ["02 14:30"]),
        ("deploy in:#general in:<#C0ALERTS>", ["02 14:30", "05 10:05"]),
        ("deploy in:##general", []),
        ("checkout -in:alerts", ["05 10:20"]),
        ("in:<@U0BO>", ["05 18:00"]),
        ("deploy is:dm", ["05 18:00"]),
        ("deploy is:thread", ["05 10:20"]),
        ("deploy from:ada", ["03 11:00"]),
        ("deploy from:<@U0CY>", ["05 15:00"]),
        ("deploy before:2026-03-03", ["02 14:30"]),
        ("deploy on:2026-03-03", ["03 11:00"]),
        ("deploy after:2026-03-03 before:2026-03-05", ["04 16:00"]),
        ("deploy on:someday", []),
        ("(deploy [", []),
    ],
)
def test_a_query_finds_what_slack_would(query, expected):
    assert times(query) == expected


def test_score_prefers_more_occurrences_and_timestamp_the_newest():
    assert times("checklist", "score", "desc") == ["03 11:00", "05 10:43"]
    assert times("checklist", "timestamp", "desc") == ["05 10:43", "03 11:00"]
