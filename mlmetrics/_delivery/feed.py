"""What the shipper needs from a source of points."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from mlmetrics._model import Point, RunInfo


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


class Feed(Protocol):
    """One sink's place in one run."""

    # What the sink last asked to have kept with that place.
    memo: Any

    def poll(self) -> RunInfo:
        """The run as it is now. `take` goes up to this moment."""

    def take(self, most: int) -> Chunk:
        """About `most` points from the place, which stays. With 0, all the rest, unread."""

    def commit(self, *, refused: bool, memo: Any) -> None:
        """Move past the piece last taken."""

    def pending(self) -> int:
        """The points beyond the place."""


class Busy(Exception):
    """Another process is sending the same run to the same destination."""

    def __init__(self, *, advancing: bool) -> None:
        super().__init__("another process is sending the run there")
        self.advancing = advancing


class Replaced(Exception):
    """The run has been deleted, and another with its id needs a feed of its own."""


class PersistentFeed(ABC):
    """A feed whose place other processes may move too. Senders take turns at it."""

    # The state of the run that the destination last got, from any sender.
    sent_state: str | None = None
    # Whether committing the piece last taken makes the polled state the `sent_state`.
    _reaches_state = False

    @abstractmethod
    def claim(self) -> bool:
        """Begin a turn, or raise `Busy`. True if the place and memo are now another sender's."""

    @abstractmethod
    def release(self) -> None:
        """End the turn."""

    def withhold_state(self) -> None:
        """The piece last taken did not bring the run's state there, even if its points arrived."""
        self._reaches_state = False

    @abstractmethod
    def start_over(self) -> None:
        """Go on as if the destination had nothing."""


class Source(NamedTuple):
    """A run that can be exported, known without reading its points."""

    job: str
    run_id: str
    # Opens a feed for one sink, given the sink's key if its place may be kept on disk.
    feed: Callable[[str | None], Feed]
    # The run's state, where that is known without reading it.
    state: str | None = None
