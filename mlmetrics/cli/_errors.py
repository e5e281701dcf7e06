"""Which exceptions end a command with one line, and which are bugs that keep their traceback."""

from __future__ import annotations


class Failure(Exception):
    """The command could not do its job: exit status 1."""


class UsageError(Exception):
    """The arguments make no sense: exit status 2."""


def is_expected(error: BaseException) -> bool:
    if isinstance(error, BrokenPipeError) or type(error) in (KeyError, IndexError):
        return False
    return isinstance(
        error, Failure | UsageError | LookupError | OSError | ValueError | ImportError
    )
