"""What a sender needs from a source of points."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from mlmetrics._delivery.lookup import Lineage
from mlmetrics._model import Point, RunInfo

if TYPE_CHECKING:
    from mlmetrics.media._stored import Entry


class Chunk(NamedTuple):
    """The next points for one sink, all of one attempt."""

    points: Sequence[tuple[str, Point]]
    size: int  # The points that it stands for, read or not.
    last: bool  # Whether it reaches the moment of the last poll.
    changed: bool  # Whether the run has moved since the last commit.
    attempt: int = 1
    resume_step: int | None = None  # Earlier attempts' points beyond this step are now superseded.
    lost: int = 0  # Points that the source no longer has.
    resent: bool = False  # Whether the sink has refused these points before.
    media: Sequence[Entry] = ()  # Those that were logged among the points.


class Feed(Protocol):
    """One sink's cursor in one run, and the points beyond it."""

    # Set by the sender before a commit: the sink's own state, and the run state it last got.
    sink_state: Any = None
    sent_state: str | None = None
    # A digest of the sink's token at the last commit. None if that is not known.
    login: str | None = None
    # Set by the sender: whether a chunk of many names may exceed `max_points`, if no name does.
    wide_chunks: bool = False
    # Of a journal, which can learn of the attempts that a store has from other disks.
    lineage: Lineage | None = None

    def poll(self) -> RunInfo:
        """The run as it is now. `take` goes up to this moment."""

    def take(self, max_points: int) -> Chunk:
        """The next points, without moving the cursor. With 0, all the rest, counted but unread."""

    def commit(self, *, refused: bool) -> None:
        """Move the cursor past the chunk last taken."""

    def pending(self) -> int:
        """The number of points still to send."""

    def has_refusals(self) -> bool:
        """Whether the cursor has passed points that the sink refused."""
        return False

    def claim(self) -> bool:
        """Lock a saved cursor, or raise `Busy`. True if another sender has moved it."""
        return False

    def release(self) -> None:
        """Unlock a saved cursor."""
        return None

    def start_over(self) -> None:
        """Go on as if the destination had nothing."""
        return None


class Busy(Exception):
    """Another process is sending the same run to the same destination."""

    def __init__(self, *, advancing: bool) -> None:
        super().__init__("another process is sending the run there")
        self.advancing = advancing


class Replaced(Exception):
    """The run has been deleted, and another with its id needs a feed of its own."""


class Source(NamedTuple):
    """A run that can be exported, known without reading its points."""

    job: str
    run_id: str
    # Opens a feed for one sink, given the sink's key if its cursor is to be saved.
    feed: Callable[[str | None], Feed]
    # The run's state, where that is known without reading it.
    state: str | None = None
    # Called with a sink's destination once that has all of a run that is over.
    on_delivered: Callable[[str], None] | None = None
