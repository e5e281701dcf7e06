"""What is usual for a job, from the values of its earlier runs."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence

from mlmetrics._model.values import holds
from mlmetrics.analysis._gate_config import Condition

# A deviation from fewer values is too unsure to exclude anything for good.
_TRUSTED = 5


class Baseline:
    """The mean and deviation of earlier values, updated one at a time by Welford's method.

    A value that was out of bounds in its day is left out, or a regression would widen its own
    bounds and pass the next day.
    """

    def __init__(self, values: Sequence[float], condition: Condition) -> None:
        self._condition = condition
        self.count, self.mean, self._squares = 0, 0.0, 0.0
        trusted = max(condition.needed, _TRUSTED if condition.deviations else 1)
        for value in _without_outliers(values, condition.operator):
            if self.count < trusted or holds(value, condition.operator, self.bound()):
                self.count += 1
                before, self.mean = self.mean, self.mean + (value - self.mean) / self.count
                self._squares += (value - before) * (value - self.mean)

    def bound(self) -> float:
        freedom = self.count if self._condition.population else self.count - 1
        margin = self._condition.deviations * math.sqrt(self._squares / freedom)
        return self.mean + (margin if "<" in self._condition.operator else -margin)


def _without_outliers(values: Sequence[float], operator: str) -> Sequence[float]:
    """Less those far worse than the median. The oldest values have no bounds to be judged by."""
    if len(values) < _TRUSTED:
        return values
    median, sign = statistics.median(values), 1 if "<" in operator else -1
    spread = statistics.median(abs(value - median) for value in values)
    # The median deviation of a few values is often small by chance, and of tied ones it is zero.
    limit = max(8, 1000 / len(values) ** 2) * spread or abs(median) / 10 or math.inf
    return [value for value in values if sign * (value - median) <= limit]
