"""Finds spikes in one metric, and a loss that rises and stays up.

Each value is compared with the median of the values just before it. How far above that median
healthy values go is learnt from the run. Losses are skewed, so no count of standard deviations
would do: the tail is extrapolated from three quantiles, as that of a shifted log-normal.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterator, Sequence

from mlmetrics._model.alerts import Alert
from mlmetrics._util.format import number

# The level and the threshold are renewed once a block, so a healthy point costs one comparison.
_BLOCK = 8
_WARM_UP, _WINDOW = 32, 512  # residuals
_Z_90 = 1.2816
# The threshold's place in the fitted tail, as a normal quantile. Few residuals add a margin.
_Z, _Z_MARGIN = 5.2, 12.0
_MOST_SKEW = 1.5
_OVER_RECORD = 2.0  # times the largest healthy residual so far, for tails heavier than the fit
_SHARE_OF_START = 0.02  # A loss near zero jumps by large factors that mean nothing.
_QUIET = 32  # points after a spike that still belong to it
_HABIT = 10  # After this many, spikes are the metric's noise, and only higher ones count.
_LASTING = 8  # blocks for which a loss must stay up to have diverged


class SpikeSearch:
    """Is fed one metric's finite points. A spike exceeds the level by `least_rise` of it."""

    def __init__(self, name: str, least_rise: float, *, spikes: bool, divergence: bool) -> None:
        self._name, self._least_rise, self._spikes = name, least_rise, spikes
        self._divergence = _Divergence(name) if divergence else None
        self._block: list[float] = []
        self._previous: list[float] = []
        self._residuals: deque[float] = deque(maxlen=_WINDOW)
        self._count = self._found = self._unfitted = 0
        self._quiet_until = -1
        self._level = self._start = math.nan
        self._threshold = self._noise = math.inf
        self._spread = self._record = 0.0

    def feed(
        self, steps: Sequence[int], values: Sequence[float], times: Sequence[float]
    ) -> Iterator[Alert]:
        at, total = 0, len(values)
        while at < total:
            part = values[at : at + _BLOCK - len(self._block)]
            if max(part) > self._threshold:
                for row in range(at, at + len(part)):
                    if values[row] > self._threshold and self._begins_spike(values[row], row - at):
                        yield self._alert(steps[row], values[row], times[row])
            at += len(part)
            self._count += len(part)
            self._block += part
            if len(self._block) == _BLOCK:
                self._learn()
                if self._divergence and self._noise < math.inf:
                    point = steps[at - 1], times[at - 1]
                    if alert := self._divergence.check(
                        self._level, self._start, self._noise, *point
                    ):
                        yield alert

    def _begins_spike(self, value: float, offset: int) -> bool:
        index = self._count + offset
        is_new, self._quiet_until = index > self._quiet_until, index + _QUIET
        self._found += is_new
        if self._found >= _HABIT and self._spread:
            self._record = max(self._record, (value - self._level) / self._spread)
            self._noise = max(self._noise, _OVER_RECORD * (value - self._level))
        return is_new and self._spikes

    def _alert(self, step: int, value: float, time: float) -> Alert:
        message = (
            f"{self._name} spiked to {number(value)} at step {step}, "
            f"from about {number(self._level)}."
        )
        return Alert(
            kind="spike", message=message, step=step, time=time, value=value, metric=self._name
        )

    def _learn(self) -> None:
        block, level = self._block, self._level
        if self._previous and self._count > self._quiet_until:
            self._residuals.extend([value - level for value in block])
            self._unfitted += _BLOCK
            known = len(self._residuals)
            if known >= _WARM_UP and self._unfitted >= known // 4:
                self._fit()
        recent = sorted(self._previous + block)
        middle = len(recent) // 2
        self._level = level = recent[middle - 1] / 2 + recent[middle] / 2
        self._previous, self._block = block, []
        if self._count == 3 * _BLOCK:
            self._start = level
        if self._noise < math.inf:
            rise = max(self._noise, self._least_rise * abs(level), _SHARE_OF_START * self._fall())
            self._threshold = level + rise if rise else math.inf

    def _fall(self) -> float:
        return max(self._start - self._level, 0.0)

    def _fit(self) -> None:
        residuals, self._unfitted = sorted(self._residuals), 0
        count = len(residuals)
        low, middle, high = (residuals[int(share * count)] for share in (0.1, 0.5, 0.9))
        upper, lower = high - middle, middle - low
        # Where most values are equal, as with clipping, only the largest says anything.
        self._spread = spread = upper or residuals[-1] - middle
        if not spread:
            self._noise = max(middle, 0.0)
            return
        skew = min(math.log(upper / lower) / _Z_90, _MOST_SKEW) if upper > lower > 0 else 0.0
        z = _Z + _Z_MARGIN / math.sqrt(count)
        tail = math.expm1(skew * z) / math.expm1(skew * _Z_90) if skew > 1e-6 else z / _Z_90
        self._record = max(self._record, (residuals[-1] - middle) / spread)
        self._noise = max(middle, 0.0) + spread * max(tail, _OVER_RECORD * self._record)


class _Divergence:
    """A loss has diverged once it has lost most of its progress, or has grown a hundredfold."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._best = self._noise_at_best = math.inf
        self._blocks_up = 0
        self._since = 0, 0.0

    def check(
        self, level: float, start: float, noise: float, step: int, time: float
    ) -> Alert | None:
        if level < self._best:
            self._best, self._noise_at_best = level, noise
        best = self._best
        rise, fall = level - best, start - best
        has_relapsed = fall > 0.2 * abs(start) and rise > max(0.6 * fall, 0.5 * abs(best))
        has_exploded = level > 100 * max(abs(start), abs(best)) > 0
        if not (has_exploded or (has_relapsed and rise > self._noise_at_best / 2)):
            # One that has been reported counts again only after it has come back down.
            if self._blocks_up < _LASTING or rise < 0.2 * fall:
                self._blocks_up = 0
            return None
        if not self._blocks_up:
            self._since = step, time
        self._blocks_up += 1
        if self._blocks_up != _LASTING:
            return None
        step, time = self._since
        message = (
            f"{self._name} has diverged: it rose from about {number(best)} at step {step}, "
            f"and is still at {number(level)}."
        )
        return Alert(
            kind="diverged",
            message=message,
            step=step,
            time=time,
            value=level,
            level="error",
            metric=self._name,
        )
