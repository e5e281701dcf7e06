"""Finds spikes in one metric, and a loss that rises and stays up.

Each value is compared with the median of the values just before it, as a ratio. How far above that
median healthy values go is learnt from the run. Losses are skewed, so no count of standard
deviations would do: a tail is fitted to the largest residuals, and extrapolated.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterator, Sequence

from mlmetrics._model.alerts import Alert
from mlmetrics._util.format import number

# The level and the threshold are renewed once a block, so a healthy point costs little.
_BLOCK = 8
_WARM_UP, _WINDOW = 32, 1024  # residuals
_TAIL_SHARE, _LEAST_IN_TAIL = 0.1, 10
# A healthy point's chance of passing the threshold falls as the run goes on, so that a long run is
# hardly likelier to raise a false alarm than a short one.
_CHANCE, _FIRST_POINTS = 0.0005, 1000
# A tail's mean length, over its distance from the median. Normal noise has 0.37.
_USUAL_SHAPE, _LIGHTEST, _HEAVIEST = 0.42, 0.8, 3.0
_SHARE_OF_START = 0.02  # A loss near zero jumps by large factors that mean nothing.
_QUIET = 32  # points after a spike that still belong to it
_HABIT = 10  # After this many, spikes are the metric's noise, and only higher ones count.
_LASTING = 8  # blocks for which a loss must stay up to have diverged
_FAR = 50.0  # as a logarithm


class SpikeSearch:
    """Is fed one metric's finite points. A spike exceeds the level by `least_rise` of it."""

    def __init__(self, name: str, least_rise: float, *, spikes: bool, divergence: bool) -> None:
        self._name, self._least_rise, self._spikes = name, least_rise, spikes
        self._divergence = _Divergence(name) if divergence else None
        self._block: list[float] = []
        self._previous: list[float] = []
        self._residuals: deque[float] = deque(maxlen=_WINDOW)
        self._is_signed = False  # Then a residual is a difference, and not a ratio's logarithm.
        self._count = self._found = self._unfitted = 0
        self._quiet_until = -1
        self._level = self._start = math.nan
        self._threshold = math.inf
        # As residuals: where the tail begins, where spikes do, and the highest of habitual spikes.
        self._tail, self._limit, self._habit = math.inf, math.inf, 0.0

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
                if self._divergence and self._tail < math.inf:
                    seen = self._level, self._start, self._rise(self._tail)
                    if alert := self._divergence.check(*seen, steps[at - 1], times[at - 1]):
                        yield alert

    def _begins_spike(self, value: float, offset: int) -> bool:
        index = self._count + offset
        is_new, self._quiet_until = index > self._quiet_until, index + _QUIET
        self._found += is_new
        if self._found >= _HABIT:
            self._habit = max([self._habit, *self._residuals_of([value])])
        return is_new and self._spikes

    def _alert(self, step: int, value: float, time: float) -> Alert:
        message = (
            f"{self._name} spiked to {number(value)} at step {step}, "
            f"from about {number(self._level)}."
        )
        return Alert(
            kind="spike", message=message, step=step, time=time, value=value, metric=self._name
        )

    def _residuals_of(self, values: Sequence[float]) -> list[float]:
        level = self._level
        if self._is_signed:
            return [value - level for value in values]
        if not level > 0:
            return []
        log, base = math.log, math.log(level)
        return [log(value) - base if value else -_FAR for value in values]

    def _rise(self, residual: float) -> float:
        return residual if self._is_signed else self._level * math.expm1(min(residual, _FAR))

    def _learn(self) -> None:
        block = self._block
        if not self._is_signed and min(block) < 0:
            self._is_signed, self._tail, self._limit, self._habit = True, math.inf, math.inf, 0.0
            self._residuals.clear()
        if self._previous and self._count > self._quiet_until:
            self._residuals.extend(self._residuals_of(block))
            self._unfitted += _BLOCK
            known = len(self._residuals)
            if known >= _WARM_UP and self._unfitted >= known // 4:
                self._fit()
        recent = sorted(self._previous + block)
        middle = len(recent) // 2
        self._level = level = recent[middle - 1] / 2 + recent[middle] / 2
        self._previous, self._block, self._threshold = block, [], math.inf
        if self._count == 3 * _BLOCK:
            self._start = level
        if self._limit < math.inf and level:
            noise, fall = self._rise(max(self._limit, 1.2 * self._habit)), self._start - level
            rise = max(noise, self._least_rise * abs(level), _SHARE_OF_START * fall)
            self._threshold = level + rise

    def _fit(self) -> None:
        residuals, self._unfitted = sorted(self._residuals), 0
        count = len(residuals)
        in_tail = max(int(_TAIL_SHARE * count), _LEAST_IN_TAIL)
        middle, start = residuals[count // 2], residuals[-in_tail - 1]
        length = sum(residuals[-in_tail:]) / in_tail - start
        # This is exact for an exponential tail, and allows for the error in its mean length.
        odds = in_tail / count * (self._count + _FIRST_POINTS) / _CHANCE
        lengths = in_tail * (odds ** (1 / in_tail) - 1)
        # A tail that is long for its start is heavier than that, and a short one is lighter.
        shape = length / (start - middle) / _USUAL_SHAPE if start > middle else _HEAVIEST
        shape = min(shape, _HEAVIEST)
        is_known = in_tail <= _TAIL_SHARE * count
        weight = min(max(shape**1.5, _LIGHTEST), _HEAVIEST) if is_known else 1.0
        # A falling loss lies below its recent median, but may level off.
        self._tail = start - min(middle, 0.0)
        self._limit = self._tail + length * lengths * weight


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
        if not (has_exploded or (has_relapsed and rise > 2 * self._noise_at_best)):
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
