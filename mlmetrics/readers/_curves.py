"""Histories for drawing: downsampled, and kept up to date without reading them again."""

from __future__ import annotations

import threading
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from mlmetrics._journal.histories import JournalHistories
from mlmetrics._model.downsampling import Downsampler
from mlmetrics._model.history import History
from mlmetrics.readers._view import RunView, chunks

_MOST_CURVES = 2000


def added(view: RunView, before: RunView, name: str) -> Iterator[History] | None:
    """The points of a metric since an earlier view. None if only its whole history can tell."""
    now, then = view.loader.load, before.loader.load
    if (
        isinstance(now, JournalHistories)
        and isinstance(then, JournalHistories)
        and now.extends(then)
    ):
        return (chunk[name] for chunk in now.chunks([name], after=then) if name in chunk)
    return None


def expected_counts(view: RunView) -> dict[str, int] | None:
    """The points of each metric that `chunks` should give. None if it gives each in one part."""
    if not isinstance(view.loader.load, JournalHistories):
        return None
    counts = {name: summary.count for name, summary in view.metrics.items()}
    if view.partial:  # The summaries count more than the journal has.
        counts = Counter()
        for chunk in view.loader.load.chunks(None):
            counts.update({name: len(part) for name, part in chunk.items()})
    return counts


class _Curve(NamedTuple):
    points: Downsampler
    # The run's start, and the metric's count and last time, when it was read.
    version: tuple[float, int, float]
    journal: JournalHistories | None


class LiveCurves:
    """Downsampled histories of runs that grow. Of a journal, only the new records are read."""

    def __init__(self, buckets: int) -> None:
        self._buckets = buckets
        self._kept: dict[tuple[str, str, str], _Curve] = {}  # The least recently used first.
        self._lock = threading.Lock()

    def read(self, view: RunView, names: Iterable[str]) -> dict[str, History]:
        with self._lock:
            keys = {name: (view.job, view.run_id, name) for name in names if name in view.metrics}
            # Out of the cache meanwhile, since an error would leave them half updated.
            curves = self._updated(view, {n: self._kept.pop(k, None) for n, k in keys.items()})
            self._kept.update((keys[name], curve) for name, curve in curves.items())
            for key in list(self._kept)[: -max(_MOST_CURVES, len(keys))]:
                del self._kept[key]
            return {name: c.points.history() for name, c in curves.items() if c.points.count}

    def _updated(self, view: RunView, known: Mapping[str, _Curve | None]) -> dict[str, _Curve]:
        journal = view.loader.load if isinstance(view.loader.load, JournalHistories) else None
        curves: dict[str, _Curve] = {}
        behind: dict[JournalHistories | None, list[str]] = defaultdict(list)
        for name, old in known.items():
            version = view.start_time, view.metrics[name].count, view.metrics[name].timestamp
            if old and old.version == version:
                curves[name] = _Curve(old.points, version, journal)
            elif old and old.journal and journal and journal.extends(old.journal):
                curves[name] = _Curve(old.points, version, journal)
                behind[old.journal].append(name)
            else:
                curves[name] = _Curve(Downsampler(self._buckets), version, journal)
                behind[None].append(name)
        for after, names in behind.items():
            for chunk in journal.chunks(names, after=after) if journal else chunks(view, names):
                for name in chunk.keys() & curves.keys():
                    curves[name].points.add(chunk[name])
        return curves
