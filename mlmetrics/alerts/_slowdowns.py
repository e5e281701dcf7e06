"""Finds a lasting rise in the time that a step takes.

Time is cut into stretches. A stretch's pace leaves out its longest interval and its evaluations,
so that one pause is no slowdown. The usual pace is the median over the earlier stretches.
"""

from __future__ import annotations

from bisect import bisect_left, insort
from collections.abc import Iterator, Sequence
from operator import sub
from typing import NamedTuple

from mlmetrics._model.alerts import Alert
from mlmetrics._util.format import number

_STRETCHES = 6  # slow ones in a row make a slowdown, and half as many show the usual pace
_LEAST_INTERVALS = 2
_SHORTEST, _LONGEST, _SHARE_OF_RUN = 30.0, 600.0, 0.1
_MOST_KEPT = 500


class _Stretch(NamedTuple):
    step: int
    time: float
    pace: float  # seconds a step


class SlowdownSearch:
    """Is fed the steps and times of the metric that a run logs most often."""

    def __init__(self, factor: float, seconds: float | None) -> None:
        self._factor, self._seconds = factor, seconds
        self._usual: list[float] = []  # sorted
        self._slow: list[_Stretch] = []
        self._reported = 0.0  # the pace of the last alert, until training is back to usual
        self._normal_in_a_row = 0
        self._began: float | None = None
        self.skip()

    def skip(self) -> None:
        """The next point does not follow the last."""
        self._steps: list[int] = []
        self._times: list[float] = []
        self._evaluated: list[float] = []

    def feed(
        self, steps: Sequence[int], times: Sequence[float], evaluated: Sequence[float]
    ) -> Iterator[Alert]:
        """`evaluated` are the times of held-out points, in order."""
        self._steps += steps
        self._times += times
        self._evaluated += evaluated
        steps, times, at = self._steps, self._times, 0
        while times:
            self._began = times[0] if self._began is None else self._began
            share = _SHARE_OF_RUN * (times[at] - self._began)
            length = (self._seconds or min(max(share, _SHORTEST), _LONGEST)) / _STRETCHES
            end = max(bisect_left(times, times[at] + length, at), at + _LEAST_INTERVALS)
            if end >= len(times):
                break
            pace = self._pace(steps[at : end + 1], times[at : end + 1])
            if pace and (alert := self._judge(_Stretch(steps[at], times[at], pace))):
                yield alert
            at = end
        if at:
            del self._evaluated[: bisect_left(self._evaluated, times[at])]
            del self._steps[:at], self._times[:at]

    def _pace(self, steps: Sequence[int], times: Sequence[float]) -> float | None:
        gaps = list(map(sub, times[1:], times))
        first, stop = (bisect_left(self._evaluated, time) for time in (times[0], times[-1]))
        paused = {gaps.index(max(gaps))}
        # An evaluation that is logged with a step's own values has paused before that step.
        paused.update(bisect_left(times, time) - 1 for time in self._evaluated[first:stop])
        paused.discard(-1)
        if 2 * len(paused) > len(gaps):  # Each interval has one, as when logging once an epoch.
            paused = {gaps.index(max(gaps))}
        seconds = times[-1] - times[0] - sum(gaps[row] for row in paused)
        count = steps[-1] - steps[0] - sum(steps[row + 1] - steps[row] for row in paused)
        return seconds / count if count > 0 and seconds > 0 else None

    def _judge(self, stretch: _Stretch) -> Alert | None:
        known = self._usual
        usual = known[len(known) // 2] if 2 * len(known) >= _STRETCHES else None
        if usual is None or stretch.pace < self._factor * usual:
            # Slow stretches that did not last are part of the run's usual ups and downs.
            for each in (*self._slow, stretch) if len(known) < _MOST_KEPT else ():
                insort(known, each.pace)
            self._slow = []
            self._normal_in_a_row += 1
            if self._normal_in_a_row >= _STRETCHES:
                self._reported = 0.0
            return None
        self._normal_in_a_row = 0
        if stretch.pace < self._factor * self._reported:
            self._slow = []
            return None
        self._slow.append(stretch)
        if len(self._slow) < _STRETCHES:
            return None
        first, pace = self._slow[0], sorted(each.pace for each in self._slow)[_STRETCHES // 2]
        self._slow, self._reported = [], pace
        message = (
            f"Training is {pace / usual:.1f} times slower since step {first.step}: "
            f"a step takes {number(pace)} s, where it took {number(usual)} s."
        )
        return Alert(
            kind="slowdown", message=message, step=first.step, time=first.time, value=pace / usual
        )
