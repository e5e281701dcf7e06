"""Finds the gaps in a run's progress that are too long, by the measure of its own pauses."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import pairwise
from operator import sub

from mlmetrics._model.alerts import Alert
from mlmetrics._util.format import duration

_WARM_UP = 10  # moments of progress; start-up and compilation come before them
_OVER_USUAL = 3.0
# A pause that has not come yet, such as the first validation, may last as long as training has.
_SHORTEST, _LONGEST_UNSEEN = 30.0, 300.0
_WHILE_BUSY = 1800.0


class StallSearch:
    """Is fed the times at which a run made progress. `seconds` replaces the learnt limit."""

    def __init__(self, seconds: float | None) -> None:
        self._seconds = seconds
        self._longest = 0.0  # of the gaps that were no stall
        self._evaluations: deque[float] = deque(maxlen=15)  # gaps that ended in a held-out point
        self._stalls: deque[float] = deque(maxlen=15)
        self.regular = 0.0  # the longest pause that is known to recur
        self.restart()

    def restart(self) -> None:
        """Training begins anew, so the time until its first progress is no gap."""
        self.last: float | None = None
        self._first, self._count = 0.0, 0

    def skip_to(self, time: float) -> None:
        """The run has made steady progress until `time`."""
        self._first = time if self.last is None else self._first
        self.last, self._count = time, self._count + _WARM_UP

    def limit(self, *, is_busy: bool = False) -> float:
        """The seconds after the last progress at which the run has stalled."""
        if self.last is None or (self._seconds is None and self._count < _WARM_UP):
            return math.inf
        if self._seconds is not None:
            return self._seconds
        unseen = _WHILE_BUSY if is_busy else min(self.last - self._first, _LONGEST_UNSEEN)
        return max(_SHORTEST, unseen, _OVER_USUAL * max(self._longest, self.regular))

    def feed(
        self,
        times: Sequence[float],
        evaluated: Collection[float],
        was_busy: Callable[[float, float], bool],
    ) -> Iterator[tuple[float, float]]:
        """The start and end of each stall. `times` ascend, and `evaluated` are some of them."""
        if self.last is not None:
            times = [self.last, *(time for time in times if time > self.last)]
        elif times:
            self.last = self._first = times[0]
        if len(times) < 2:
            return
        if max(map(sub, times[1:], times)) < min(self._seconds or 1.0, 1.0):
            self.last, self._count = times[-1], self._count + len(times) - 1
            return
        for start, end in pairwise(times):
            gap = end - start
            if gap > self.limit() and gap > self.limit(is_busy=was_busy(start, end)):
                self._learn_stall(gap)
                yield start, end
            elif gap > self._longest and self._count > 2:
                self._longest = gap
            if end in evaluated and gap >= 1:
                self._evaluations.append(gap)
                usual = sorted(self._evaluations)[(len(self._evaluations) - 1) // 2]
                self.regular = max(self.regular, usual)
            self.last, self._count = end, self._count + 1

    def _learn_stall(self, gap: float) -> None:
        if sum(gap / 1.25 < earlier < gap * 1.25 for earlier in self._stalls) >= 2:
            self.regular = max(self.regular, gap)
        self._stalls.append(gap)


def stall_alert(
    step: int | None, start: float, seconds: float, *, has_ended: bool = False
) -> Alert:
    after = "" if step is None else f" after step {step}"
    if has_ended:
        message = f"Training stalled for {duration(seconds)}{after}, and then went on."
    else:
        message = f"Training has stalled{after}: no progress for {duration(seconds)}."
    return Alert(kind="stall", message=message, step=step, time=start, value=seconds)
