"""What every kind of run has. The public `Run` delegates to one of these:

- `OwnedRun`: started in this process, and records nothing (it is disabled, or not rank 0).
- `RecordedRun`: an `OwnedRun` with a journal and sinks.
- `ChildRun`: a handle on a run that another process owns.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from mlmetrics._core.point_writer import PointWriter
from mlmetrics._core.ranks import Group
from mlmetrics._process import lifecycle
from mlmetrics._process.children import Address

if TYPE_CHECKING:
    from mlmetrics._delivery.stats import SinkStats

Clock = Callable[[], int]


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

    def __init__(self, address: Address, group: Group, writer: PointWriter) -> None:
        self.address, self.group, self.writer = address, group, writer
        self.state: str | None = None  # until the run ends
        self.stop_reason: str | None = None
        self._sigterms_at_start = lifecycle.sigterms()

    @abstractmethod
    def fallback_writer(self) -> PointWriter:
        """The writer for a call that `writer` refused because it is closed."""

    def got_sigterm(self) -> bool:
        return lifecycle.sigterms() > self._sigterms_at_start

    def drive(
        self, clock: Clock | None, training: bool, on_finish: Callable[[], None] | None
    ) -> None:
        self.writer.clock = clock

    def apply_rules(self) -> None:
        return

    def stop(self, reason: str, kind: str = "") -> bool:
        """Whether this is the reason that counts: the first. `kind` is that of a built-in rule."""
        if first := self.stop_reason is None and self.state is None:
            self.stop_reason = str(reason).encode(errors="replace").decode() or "stopped"
        return first

    def publish(self) -> None:
        """Let child processes find the run."""
        return

    def flush(self, timeout: float | None) -> bool:
        return True

    def finish(self, state: str | None, timeout: float | None) -> bool:
        return True

    def stats(self) -> Stats:
        return Stats(logged=0, rejected=self.writer.rejected, sinks=())
