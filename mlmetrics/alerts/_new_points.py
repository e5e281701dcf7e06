"""Reads what a live run has logged since the last look, of the few metrics that matter."""

from __future__ import annotations

from collections.abc import Callable
from itertools import islice

from mlmetrics._journal.histories import JournalHistories
from mlmetrics._journal.items import Tally
from mlmetrics._journal.journal import Journal
from mlmetrics._model.alerts import is_progress
from mlmetrics.alerts._roles import is_held_out
from mlmetrics.alerts._stragglers import RANK, RATIO
from mlmetrics.alerts._watcher import Series, extend

_MOST_NAMES = 32  # of each: those that are judged, held out, or only show progress
# More new points than this are passed over, as reading them would take the training's time.
_FLOOD = 130_000


class NewPoints:
    """A cursor in the files of this process and its children. `judges` picks metrics by name."""

    def __init__(self, journal: Journal, first: int, judges: Callable[[str], bool]) -> None:
        self._state, self._first_attempt, self._judges = journal.state, first, judges
        self._read: JournalHistories | None = None
        self._points = self._media = 0
        self._names_seen: dict[str, int] = {}  # by file
        self._judged: set[str] = set()
        self._held_out: set[str] = set()
        self._others: set[str] = set()
        self.skips_names = False  # Whether progress may show in a metric that is not read.

    def take(self) -> dict[str, Series] | None:
        """None for a flood."""
        state = self._state
        with state.lock:
            files = [file for file in state.offsets() if file.attempt >= self._first_attempt]
            for file in files:
                for name in islice(file.names.values(), self._names_seen.get(file.name, 0), None):
                    self._choose(name)
                self._names_seen[file.name] = len(file.names)
        before, self._points = self._points, sum(file.points for file in files)
        read, self._read = self._read, JournalHistories(state, files, ())
        if self._points - before > _FLOOD:
            return None
        points: dict[str, Series] = {}
        if self._points > before:
            names = {RANK, RATIO, *self._judged, *self._held_out, *self._others}
            for chunk in self._read.chunks(names, superseded=True, after=read):
                for name, history in chunk.items():
                    extend(points, name, Series(history.steps, history.values, history.timestamps))
        return points

    def has_new_media(self) -> bool:
        """Whether this attempt has logged media since the previous call."""
        with self._state.lock:
            latest = [Tally._make(rows[-1]) for rows in self._state.description.media.values()]
        count = sum(each.items for each in latest if each.attempt >= self._first_attempt)
        before, self._media = self._media, count
        return count > before

    def _choose(self, name: str) -> None:
        if self._judges(name):
            chosen = self._judged
        elif is_progress(name):
            chosen = self._held_out if is_held_out(name) else self._others
        else:
            return
        if len(chosen) < _MOST_NAMES:
            chosen.add(name)
        else:
            self.skips_names = True
