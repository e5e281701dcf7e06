"""Where a run's records go. This base records nothing; `recording` and `parent` have the others."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from mlmetrics._core.point_writer import NullOutput, RecentOutput, RecordOutput
from mlmetrics._journal.state import JournalState
from mlmetrics._process.children import Address

if TYPE_CHECKING:
    from mlmetrics._core.sending import Sending
    from mlmetrics._delivery.stats import SinkStats


@dataclass(frozen=True, kw_only=True)
class Stats:
    """Points logged and rejected in this attempt, and each sink's progress."""

    logged: int
    rejected: int
    sinks: tuple[SinkStats, ...]


class Backend:
    """The backend of an idle run: one that is disabled, or is not rank 0."""

    # Whether this process started the run, and so is the one to finish it.
    is_owner = True
    sending: Sending | None = None

    def __init__(self, address: Address, rank: int = 0) -> None:
        self.address = address
        self.output: RecordOutput = RecentOutput() if rank else NullOutput()

    def journal_state(self) -> JournalState | None:
        return None

    def start(self, sample: Callable[[Mapping[str, float]], None]) -> None:
        """Start the background threads. `sample` records system metrics."""

    def stop_sampling(self) -> None:
        """Take the last system metrics, while the writer is still open."""

    def has_child_files(self) -> bool:
        """Whether a child process has written to this attempt."""
        return False

    def note_hidden_exit(self) -> None:
        """The process is ending with a status that Python does not show."""

    def flush(self, deadline: float) -> bool:
        return True

    def close(self, state: str, deadline: float) -> None:
        """Record the final state and begin to deliver it. Safe to call again."""

    def await_close(self, deadline: float) -> bool:
        """Whether every sink has all of the run by `deadline`."""
        return True

    def detach_after_fork(self) -> None:
        """In a forked child: let go of what belongs to the parent."""

    def stats(self, rejected: int) -> Stats:
        return Stats(logged=0, rejected=rejected, sinks=())
