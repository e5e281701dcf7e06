"""How a run ends. Whatever learns of a failure or a stop tells this object, which decides."""

from __future__ import annotations

import sys
from collections.abc import Callable

from mlmetrics._journal.format import pack_note
from mlmetrics._journal.journal import pack_error
from mlmetrics._model import RunError
from mlmetrics._process import lifecycle
from mlmetrics._process.failure import UNSEEN, Failure, failure_of, is_pruning
from mlmetrics._util.redaction import without_known_secrets


class Outcome:
    """A run's failure, stop reason and final state.

    `append` writes records to the journal. `step` gives the step that the run has reached, and
    is told that of a failure which is already known. `on_change` is told of the failure.
    """

    def __init__(
        self,
        append: Callable[[bytes], object],
        step: Callable[[int | None], int | None],
        on_change: Callable[[Failure | None], None],
    ) -> None:
        self._append, self._step, self._on_change = append, step, on_change
        self.state: str | None = None  # until the run ends
        self.failure: Failure | None = None  # how the run ends, unless it trains again
        self.stop_reason: str | None = None
        self.stop_kind = ""  # the built-in rule that gave the reason
        # Set in a child process that trains for its parent, which reads each change in the journal.
        self.is_relayed = False
        self._failed_at: int | None = None
        self._handled_at_start = id(sys.exc_info()[1])  # as when a run starts in an `except` block
        self._sigterms_at_start = lifecycle.sigterms()

    @property
    def is_failed(self) -> bool:
        return self.failure is not None and self.failure.state == "failed"

    @property
    def got_sigterm(self) -> bool:
        return lifecycle.sigterms() > self._sigterms_at_start

    def fail(self, error: BaseException | None) -> None:
        """An exception has ended a training. None stands for one that nobody saw."""
        if error is not None:
            self.record(failure_of(error))
        # Tuners and Ray end a training that they have stopped by raising.
        elif not self.failure and not self.stop_reason:
            self.record(UNSEEN)

    def record(self, failure: Failure | None) -> None:
        if failure is None or self.state is not None:
            return
        if failure.state == "stopped":
            self.stop(f"Optuna: pruned: {failure.message}".removesuffix(": "))
        # An exit status says less than the exception that led to it.
        elif failure.type != "SystemExit" or self.failure in (None, UNSEEN):
            self._failed_at = self._step(self._failed_at if self.is_failed else None)
            self.failure = failure
            self._relay()

    def recover(self) -> None:
        """A training has ended well, so an earlier one's failure does not count."""
        self.failure = None
        self._relay()

    def stop(self, reason: str, kind: str = "") -> None:
        """The first reason counts. `kind` names the built-in rule that gave it."""
        if self.stop_reason is None and self.state is None:
            text = str(reason).encode(errors="replace").decode()
            self.stop_reason = without_known_secrets(text) or "stopped"
            self.stop_kind = kind
            self.note_stop()
            self._relay()

    def withdraw_stop(self) -> None:
        """The rule that fired judges another training now."""
        self.stop_reason, self.stop_kind = None, ""
        self.note_stop()

    def note_stop(self) -> None:
        """Write the stop reason, which each attempt's file needs for itself."""
        self._append(pack_note("stop", reason=self.stop_reason, kind=self.stop_kind))

    def being_handled(self) -> Failure | None:
        """The exception that a `finally` or `except` block is handling, if it means a failure."""
        error = sys.exc_info()[1]
        if error is None or id(error) == self._handled_at_start:
            return None
        # By convention only errors are named so. StopIteration and EarlyStop steer a loop.
        is_error = any(kind.__name__.endswith("Error") for kind in type(error).__mro__)
        steers = isinstance(error, Exception) and not (is_error or type(error) is Exception)
        return None if steers and not is_pruning(error) else failure_of(error)

    def decide(self, asked: str | None, ended_by: Failure | None) -> None:
        """Set the final state, unless one is `asked` for. `ended_by` has been recorded."""
        # A SIGTERM handler that calls sys.exit() ends the run as terminated, not as failed.
        by_exception = ended_by is not None and not ended_by.by_exit and self.failure
        is_terminated = self.got_sigterm and not by_exception
        state = asked or ("terminated" if is_terminated else self._state_so_far() or "finished")
        if state == "failed" and self.failure:
            self._note_error()
        self.state = state

    def _state_so_far(self) -> str | None:
        if self.failure:
            return self.failure.state
        return "stopped" if self.stop_reason else None

    def _note_error(self) -> None:
        failure = self.failure if self.is_failed else None
        error = RunError(failure.type, failure.message, self._failed_at) if failure else None
        self._append(pack_error(error))

    def _relay(self) -> None:
        self._on_change(self.failure)
        if self.is_relayed:
            self._note_error()
            self._append(pack_note("outcome", state=self._state_so_far()))
