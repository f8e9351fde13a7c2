"""The exit codes, by what a script should do next."""

from enum import IntEnum

from grpc import StatusCode


class ExitCode(IntEnum):
    FAILED = 1
    USAGE = 2
    UNAVAILABLE = 3
    CREDENTIAL_REFUSED = 4


_BY_STATUS = {
    StatusCode.UNAVAILABLE: ExitCode.UNAVAILABLE,
    StatusCode.DEADLINE_EXCEEDED: ExitCode.UNAVAILABLE,
    StatusCode.UNAUTHENTICATED: ExitCode.CREDENTIAL_REFUSED,
    StatusCode.PERMISSION_DENIED: ExitCode.CREDENTIAL_REFUSED,
}


def exit_code_of(status: StatusCode) -> ExitCode:
    return _BY_STATUS.get(status, ExitCode.FAILED)
