"""Short ways to script and to read what becomes of a call."""

from capgate.v1.errors_pb2 import ErrorCode
from capgate_server.sandbox.exchange import Reply


def outcome(response):
    """Such as "NOT_PERMITTED suspended", or "ok"."""
    if not response.HasField("error"):
        return "ok"
    code = ErrorCode.Name(response.error.code).removeprefix("ERROR_CODE_")
    return f"{code} {response.error.error}"


def slack_error(error, status=200, headers=None, **fields):
    return Reply({"ok": False, "error": error, **fields}, status, headers or {})


def nango_error(status, code, headers=None, **fields):
    return Reply({"error": {"code": code, **fields}}, status, headers or {})


def hosts(response):
    """The workspaces that a search's hits come from."""
    return {hit.permalink.split("/")[2].split(".")[0] for hit in response.search_results.results}
