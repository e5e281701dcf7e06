"""What an exception means for the run that it ends."""

from __future__ import annotations

from typing import NamedTuple

from mlmetrics._host.interrupts import suppress

_MOST_CAUSES = 5


class Failure(NamedTuple):
    """An exception as plain data. The exception itself holds its frames, and so the model."""

    state: str  # "failed", "terminated", or "stopped" for a trial that is pruned
    type: str = ""
    message: str = ""
    by_exit: bool = False  # Whether a SystemExit carried it.


PRUNED = Failure("stopped")
UNSEEN = Failure("failed", "Exception", "training ended by an exception that was caught elsewhere")
HIDDEN_EXIT = Failure(
    "failed", "SystemExit", "the exit status is not known, and may have been 0", by_exit=True
)


def failure_of(error: BaseException | None) -> Failure | None:
    """None for an ordinary end, such as `sys.exit(0)`."""
    if error is None or isinstance(error, GeneratorExit):
        return None
    if isinstance(error, KeyboardInterrupt):
        return Failure("terminated")
    if is_pruning(error):
        return PRUNED._replace(message=_message(error))
    if not isinstance(error, SystemExit):
        return Failure("failed", type(error).__name__, _with_causes(error))
    if error.code in (None, 0):
        return None
    # A launcher prints an exception and calls sys.exit(1), as Hydra does.
    failure = failure_of(error.__context__) or Failure("failed", "SystemExit", _message(error))
    return failure._replace(by_exit=True)


def is_pruning(error: BaseException) -> bool:
    """Whether this is Optuna's way to end a trial, known by name so as not to import Optuna."""
    return any(kind.__name__ == "TrialPruned" for kind in type(error).__mro__)


def _with_causes(error: BaseException) -> str:
    lines = [_message(error)]
    while (cause := error.__cause__) is not None and len(lines) <= _MOST_CAUSES:
        lines.append(f"Caused by {type(cause).__name__}: {_message(cause)}".removesuffix(": "))
        error = cause
    return "\n".join(lines)


def _message(error: BaseException) -> str:
    with suppress(Exception):
        if isinstance(error, SystemExit) and isinstance(error.code, int):
            return f"exit status {int(error.code)}"
        return str(error)
    return ""
