"""What every kind of run has. The public `Run` delegates to one of these:

- `OwnedRun`: started in this process, and records nothing (it is disabled, or not rank 0).
- `RecordedRun`: an `OwnedRun` with a journal and sinks.
- `ChildRun`: a handle on a run that another process owns.
"""

from __future__ import annotations

import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from mlmetrics._core.point_writer import PointWriter
from mlmetrics._core.ranks import Group
from mlmetrics._journal.format import pack_note
from mlmetrics._model import Point
from mlmetrics._process import lifecycle
from mlmetrics._process.children import Address

if TYPE_CHECKING:
    from mlmetrics._core.failure import Failure
    from mlmetrics._delivery.stats import SinkStats
    from mlmetrics._journal.state import JournalState
    from mlmetrics.stop._evaluator import RuleEvaluator

Clock = Callable[[], int]
OnFinish = Callable[[], None] | None
Error = BaseException | None


@dataclass(frozen=True, kw_only=True)
class Stats:
    """Points logged and rejected in this attempt, and each sink's progress."""

    logged: int
    rejected: int
    sinks: tuple[SinkStats, ...]


class BaseRun(ABC):
    """A run's identity and state. By default, each operation has nothing to do."""

    # Whether this process started the run, and so is the one to finish it.
    is_owner = False
    is_retry = False  # A launcher restarts it, so steps that are logged again supersede.

    def __init__(self, address: Address, group: Group, writer: PointWriter) -> None:
        self.address, self.group, self.writer = address, group, writer
        self.state: str | None = None  # until the run ends
        self.stop_reason: str | None = None
        self.stop_kind = ""
        self.evaluator: RuleEvaluator | None = None
        self.failure: Failure | None = None  # how the run ends, unless it trains again
        self.handled_at_start = id(sys.exc_info()[1])  # as when a run starts in an `except` block
        self.on_end: list[Callable[[], object]] = []
        self.earlier_seconds, self.began = 0.0, time.monotonic()
        self._sigterms_at_start = lifecycle.sigterms()

    @abstractmethod
    def fallback_writer(self) -> PointWriter:
        """The writer for a call that `writer` refused because it is closed."""

    def got_sigterm(self) -> bool:
        return lifecycle.sigterms() > self._sigterms_at_start

    def drive(self, clock: Clock | None, training: bool, on_finish: OnFinish) -> None:
        self.writer.clock = clock

    def resume_at(self, step: int) -> None:
        """Training begins at `step`. Only an attempt's first beginning counts."""
        return

    def journal_state(self) -> JournalState | None:
        return None

    def note(self, kind: str, /, **fields: object) -> None:
        if output := self.writer.output:
            output.append(pack_note(kind, **fields))

    def budget_used(self) -> Point:
        """The step and the seconds of training, as a Point, for rules such as Budget."""
        clock = self.writer.clock
        step = clock() if clock else self.writer.furthest_step()
        return Point(step, self.earlier_seconds + time.monotonic() - self.began, time.time())

    def apply_rules(self) -> None:
        if self.evaluator and (found := self.evaluator.stop_reason(self.budget_used)):
            self.stop(*found)

    def stop(self, reason: str, kind: str = "") -> bool:
        """Whether this is the reason that counts: the first. `kind` is that of a built-in rule."""
        if first := self.stop_reason is None and self.state is None:
            self.stop_reason = str(reason).encode(errors="replace").decode() or "stopped"
            self.stop_kind = kind
            self.note("stop", reason=self.stop_reason, kind=kind)
        return first

    def fail(self, error: BaseException | None) -> None:
        """An exception has ended a training. None stands for one that nobody saw."""
        from mlmetrics._core.failure import take

        take(self, error)

    def recover(self) -> None:
        """A training has ended well, so an earlier one's failure does not count."""
        self.failure = None

    def note_failure(self) -> None:
        from mlmetrics._journal.journal import pack_error

        if output := self.writer.output:
            output.append(pack_error(self.failure.error if self.failure else None))

    def publish(self) -> None:
        """Let child processes find the run."""
        return

    def flush(self, timeout: float | None) -> bool:
        return True

    def finish(self, state: str | None, timeout: float | None, error: Error = None) -> bool:
        return True

    def stats(self) -> Stats:
        return Stats(logged=0, rejected=self.writer.rejected, sinks=())
