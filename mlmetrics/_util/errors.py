"""The error that a request to any kind of server raises."""

from __future__ import annotations


class ServerError(ConnectionError):
    """A request that failed. `status` is the server's code for why, if it gave one."""

    # Whether asking again would not help.
    permanent = False
    # Whether the system said at once that there is no such server, as when the port is closed.
    unreachable = False

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


def is_permanent(error: BaseException) -> bool:
    return isinstance(error, ServerError) and error.permanent
