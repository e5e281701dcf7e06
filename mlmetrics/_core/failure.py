"""What an exception means for a run. Only a run that meets one imports this."""

from __future__ import annotations

import sys
from contextlib import suppress
from dataclasses import replace

from mlmetrics._core.base_run import BaseRun
from mlmetrics._model import RunError
from mlmetrics._process import lifecycle

UNSEEN = RunError("Exception", "training ended by an exception that was caught elsewhere")


class Failure:
    """`state` is "failed" or "terminated". `seen`: `error` describes the exception itself.

    Not a dataclass: making one at exit evaluates text, and Python then forgets a Ctrl-C.
    """

    def __init__(self, state: str, error: RunError | None, *, seen: bool = False) -> None:
        self.state, self.error, self.seen = state, error, seen


def is_pruning(error: BaseException | None) -> bool:
    """Whether this is Optuna's way to end a trial, known by name so as not to import Optuna."""
    return any(kind.__name__ == "TrialPruned" for kind in type(error).__mro__)


def take(run: BaseRun, error: BaseException | None) -> None:
    """Decide how `run` ends after `error`. None stands for an exception that nobody saw."""
    if run.state is not None:
        return
    known = run.failure
    # A launcher prints an exception and calls sys.exit(1), as Hydra does.
    while isinstance(error, SystemExit) and lifecycle.state_after(error):
        if not lifecycle.state_after(error.__context__):
            break
        error = error.__context__
    if is_pruning(error):
        run.stop(f"Optuna: pruned: {error}" if str(error) else "Optuna: pruned")
    elif error is None:
        # Tuners and Ray end a training that they have stopped by raising.
        if not known and not run.stop_reason:
            run.failure = Failure("failed", replace(UNSEEN, step=step_reached(run)))
    elif state := lifecycle.state_after(error):
        described = RunError(type(error).__name__, _message(error), step_reached(run))
        if known and known.error and known.error.step is not None and not run.writer.clock:
            described = replace(described, step=known.error.step)  # The adapter knew better.
        # A status says less than the exception that led to it.
        if not (isinstance(error, SystemExit) and known and known.seen):
            run.failure = Failure(state, described if state == "failed" else None, seen=True)


def being_handled(run: BaseRun) -> BaseException | None:
    """The exception that a `finally` or `except` block is handling, if it means a failure."""
    error = sys.exc_info()[1]
    # By convention only errors are named so. StopIteration and EarlyStop steer a loop.
    is_error = any(kind.__name__.endswith("Error") for kind in type(error).__mro__)
    steers = isinstance(error, Exception) and not (is_error or type(error) is Exception)
    if id(error) == run.handled_at_start or (steers and not is_pruning(error)):
        return None
    return error


def step_reached(run: BaseRun) -> int | None:
    with suppress(Exception):
        if run.writer.clock or run.writer.step is not None:
            return int(run.budget_used().step)
    return None


def _message(error: BaseException) -> str:
    with suppress(Exception):
        if isinstance(error, SystemExit) and isinstance(error.code, int):
            return f"exit status {int(error.code)}"
        return str(error)
    return ""
