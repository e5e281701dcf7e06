"""The markers that a resumed training writes, and which earlier points they withdraw."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Iterable
from itertools import accumulate, compress
from typing import NamedTuple

from mlmetrics._model.history import History


class Purge(NamedTuple):
    """A marker that withdraws earlier points from `step` on. `end` is the offset after it."""

    end: int
    step: int
    time: float


class Purges:
    """Any number of markers, applied in one pass over the points."""

    def __init__(self, markers: Iterable[Purge] = ()) -> None:
        self.markers = frozenset(markers)
        # Points that another writer logged after a marker are not withdrawn by it.
        rising = sorted((m.step, m.time if m.time > 0 else math.inf) for m in self.markers)
        self._steps = [step for step, _ in rising]
        self._latest = list(accumulate((time for _, time in rising), max))

    def spares(self, step: int, time: float) -> bool:
        index = bisect_right(self._steps, step)
        return not index or time > self._latest[index - 1]

    def surviving(self, history: History) -> History:
        steps = self._steps
        if not (steps and history) or max(history.steps) < steps[0]:
            return history
        keep = [
            step < steps[0] or time > self._latest[bisect_right(steps, step) - 1]
            for step, time in zip(history.steps, history.timestamps, strict=True)
        ]
        return History(compress(history, keep))
