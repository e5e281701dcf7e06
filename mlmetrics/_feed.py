"""What the shipper needs from a source of points."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from ._model import Point, RunInfo


class Piece(NamedTuple):
    """The next points for one sink, all of one attempt."""

    points: Sequence[tuple[str, Point]]
    size: int  # The points that it stands for, read or not.
    last: bool  # Whether it reaches the moment of the last poll.
    changed: bool  # Whether the run has moved since the last commit.
    attempt: int = 1
    resume_step: int | None = None  # Earlier attempts' points beyond this step are now superseded.
    lost: int = 0  # Points that the source no longer has.


class Feed(Protocol):
    """One sink's place in one run."""

    # What the sink last asked to have kept with that place.
    memo: Any

    def poll(self) -> RunInfo:
        """The run as it is now. `take` goes up to this moment."""

    def take(self, most: int) -> Piece:
        """About `most` points from the place, which stays. With 0, all the rest, unread."""

    def commit(self, *, refused: bool, memo: Any) -> None:
        """Move past the piece last taken."""

    def pending(self) -> int:
        """The points beyond the place."""


class Source(NamedTuple):
    """A run that can be exported, known without reading its points."""

    job: str
    run_id: str
    # Opens a feed for one sink, given the sink's key if its place may be kept on disk.
    feed: Callable[[str | None], Feed]
