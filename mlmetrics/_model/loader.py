"""How a view gets its histories from its source."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, runtime_checkable

from mlmetrics._model.history import History

Histories = Mapping[str, History]
# Takes the names wanted (None for all) and whether to add superseded points.
LoadHistories = Callable[[Collection[str] | None, bool], Histories]
# Takes an attempt's number and a time. Gives all its points from then on, each metric's by time.
LoadAttempt = Callable[[int, float], Histories]
# As `LoadHistories`, but gives the entries of media (see media/_stored.py) in the order logged.
LoadMedia = Callable[[Collection[str] | None, bool], Sequence[Any]]


class HistoryLoader(NamedTuple):
    """The calls that read a run's points. Each gives the same points every time."""

    load: LoadHistories
    load_attempt: LoadAttempt | None = None  # Only of a source that keeps attempts apart.
    load_media: LoadMedia | None = None
    load_parent: Callable[[], Any] | None = None  # Of a branch: its parent's view, or None.


@runtime_checkable
class LoadsInParts(Protocol):
    """A `LoadHistories` that can also give consecutive parts, in bounded memory."""

    def chunks(self, names: Collection[str] | None) -> Iterator[Histories]: ...
