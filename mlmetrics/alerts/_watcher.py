"""Applies the detectors to a run's points. A live run and `analysis.health` both use this."""

from __future__ import annotations

import math
from bisect import bisect_left, bisect_right
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate, chain, compress, pairwise
from operator import attrgetter, gt
from typing import NamedTuple, TypeVar

from mlmetrics._model import Point
from mlmetrics._model.alerts import Alert, is_progress
from mlmetrics._model.names import matching
from mlmetrics._util.format import number
from mlmetrics.alerts._detectors import Detector, Slowdown, Spike, Stall, Straggler
from mlmetrics.alerts._roles import HELD_OUT_LOSS, LOSS, NORM, is_held_out, is_reward, role_of
from mlmetrics.alerts._slowdowns import SlowdownSearch
from mlmetrics.alerts._spikes import SpikeSearch
from mlmetrics.alerts._stalls import StallSearch, stall_alert
from mlmetrics.alerts._stragglers import RANK, RATIO, StragglerSearch

_D = TypeVar("_D")

_LEAST_RISE = {LOSS: 0.2, NORM: 1.0}
_MOST_WATCHED = 16  # metrics, as each adds its chance of a false alarm
_LASTING_NONFINITE = 10  # points in a row, for any such alert after the first


class Series(NamedTuple):
    """Consecutive points of one metric."""

    steps: Sequence[int]
    values: Sequence[float]
    times: Sequence[float]

    def part(self, start: int, stop: int) -> Series:
        return Series(self.steps[start:stop], self.values[start:stop], self.times[start:stop])


def extend(points: dict[str, Series], name: str, more: Series) -> None:
    if more.steps:
        columns = zip(points.setdefault(name, Series([], [], [])), more, strict=True)
        for column, rest in columns:
            column.extend(rest)  # type: ignore[attr-defined]


class Watcher:
    """The detectors' state for one run. Each `feed` gives the alerts that its points raise."""

    def __init__(self, detectors: Sequence[Detector]) -> None:
        self._detectors = detectors
        self._patterns = [each.metric for each in detectors if isinstance(each, Spike)]
        stall = _first(detectors, Stall)
        self.stalls = StallSearch(stall.seconds) if stall else None
        self._has_rewards = False
        self._counts: Counter[str] = Counter()
        self._searches: dict[str, SpikeSearch] = {}
        self._last_points: dict[str, tuple[int, float]] = {}  # the step and the time
        self._recent: deque[Alert] = deque(maxlen=100)
        self._nonfinite = _NonfiniteSearch()
        self.beginnings: Sequence[float] = ()  # the times at which another training began
        self.restart()

    def restart(self) -> None:
        """Another training or attempt begins, whose speed need not be the last one's."""
        slowdown, straggler = _first(self._detectors, Slowdown), _first(self._detectors, Straggler)
        self._slowdowns = slowdown and SlowdownSearch(slowdown.factor, slowdown.seconds)
        self._stragglers = straggler and StragglerSearch(straggler.factor)
        self._trained: float | None = None  # seconds, if an adapter measures them
        self.leader: str | None = None  # the metric that shows the steps
        self.step: int | None = None
        if self.stalls:
            self.stalls.restart()

    def skip(self) -> None:
        """Points have been passed over, so the next ones do not follow the last."""
        self._searches.clear()
        if self._slowdowns:
            self._slowdowns.skip()

    def feed_values(self, points: Mapping[str, Series]) -> list[Alert]:
        """Spikes and divergence."""
        new = [name for name in points if name not in self._counts]
        self._counts.update(dict.fromkeys(new, 0))
        self._has_rewards |= any(map(is_reward, new))
        found: list[Alert] = []
        # Of a loss and its means, the one with the most points has the true step and height.
        for name in sorted(filter(self.judges, points), key=lambda n: -len(points[n].steps)):
            for part in self._in_order(name, points[name]):
                previous, _ = self._last_points.get(name, (None, None))
                self._last_points[name] = part.steps[-1], part.times[-1]
                found += (a for a in self._search(name, part) if self._is_new(a, part, previous))
        return found

    def feed_times(
        self,
        points: Mapping[str, Series],
        other_progress: Iterable[float] = (),
        was_busy: Callable[[float, float], bool] = lambda start, end: False,
    ) -> list[Alert]:
        """Stalls that have ended, slowdowns and stragglers."""
        points = {name: each for name, each in points.items() if each.steps and is_progress(name)}
        evaluated = {time for name in filter(is_held_out, points) for time in points[name].times}
        leading = self._leading(points)
        found: list[Alert] = []
        if self.stalls:
            times = sorted(set(other_progress).union(*(each.times for each in points.values())))
            for start, end in self.stalls.feed(times, evaluated, was_busy):
                row = bisect_right(leading.times, start)
                step = leading.steps[row - 1] if row else self.step
                found.append(stall_alert(step, start, end - start, has_ended=True))
        if self._slowdowns and self._trained is None:
            found += self._slowdowns.feed(leading.steps, leading.times, sorted(evaluated))
        if self._stragglers and RANK in points and RATIO in points:
            ranks = dict(zip(points[RANK].steps, points[RANK].values, strict=True))
            ratios = map(Point._make, zip(*points[RATIO], strict=True))
            known = (p for p in ratios if math.isfinite(ranks.get(p.step, math.nan) + p.value))
            found += self._stragglers.feed((int(ranks[p.step]), p) for p in known)
        self.step = leading.steps[-1] if leading.steps else self.step
        return found

    def feed_paces(self, paces: Sequence[tuple[int, float]], now: float) -> list[Alert]:
        """Slowdowns, by an adapter's steps and their seconds, which are finer than its points."""
        if not (self._slowdowns and paces):
            return []
        if self._trained is None:
            self._slowdowns.skip()
        steps, seconds = zip(*paces, strict=True)
        trained = list(accumulate(seconds, initial=self._trained or 0.0))[1:]
        self._trained = last = trained[-1]
        found = self._slowdowns.feed(steps, trained, ())
        return [replace(alert, time=now - (last - alert.time)) for alert in found]

    def judges(self, name: str) -> bool:
        """Whether the values of this metric are looked at."""
        return role_of(name) is not None or self._is_named(name)

    def _is_named(self, name: str) -> bool:
        return any(pattern and matching(pattern, [name]) for pattern in self._patterns)

    def _leading(self, points: Mapping[str, Series]) -> Series:
        """The new points of the metric that is logged most often in training."""
        counts = self._counts
        counts.update({name: len(each.steps) for name, each in points.items()})
        names = [name for name in points if not is_held_out(name)] or list(points)
        most = max(names, key=counts.__getitem__, default=None)
        if most and (self.leader is None or counts[most] > 1.5 * counts[self.leader]):
            self.leader = most
            if self._slowdowns and self._trained is None:
                self._slowdowns.skip()
        return points.get(self.leader or "", Series((), (), ()))

    def _in_order(self, name: str, series: Series) -> Iterator[Series]:
        """Its parts. The search starts over with each training, as where steps go back."""
        steps, times = series.steps, series.times
        if not steps:
            return
        step, time = self._last_points.get(name, (steps[0], times[0]))
        begun = (bisect_left(times, each) for each in self.beginnings if time < each <= times[-1])
        cuts = {*begun, *compress(range(len(steps)), map(gt, chain([step], steps), steps))}
        for start, stop in pairwise([*sorted({0, *cuts}), len(steps)]):
            if start in cuts:
                self._searches.pop(name, None)
            yield series.part(start, stop) if cuts else series

    def _search(self, name: str, series: Series) -> Iterator[Alert]:
        role = role_of(name)
        # Mixed precision makes a gradient norm infinite now and then, by design.
        if role in (LOSS, HELD_OUT_LOSS):
            yield from self._nonfinite.feed(name, series)
        if not math.isfinite(sum(series.values)):
            is_finite = list(map(math.isfinite, series.values))
            series = Series._make(list(compress(column, is_finite)) for column in series)
        is_named = self._is_named(name)
        by_default = role in _LEAST_RISE and not self._has_rewards
        if name not in self._searches and (is_named or len(self._searches) < _MOST_WATCHED):
            self._searches[name] = SpikeSearch(
                name,
                _LEAST_RISE.get(role or LOSS, _LEAST_RISE[LOSS]),
                spikes=is_named or None in self._patterns,
                divergence=role == LOSS,
            )
        if (is_named or by_default) and name in self._searches:
            yield from self._searches[name].feed(*series)

    def _is_new(self, alert: Alert, series: Series, previous: int | None) -> bool:
        """False if another metric has shown the same, as a batch's loss does before the epoch's."""
        role, step = role_of(alert.metric or ""), alert.step or 0
        row = bisect_right(series.steps, step - 1)
        since = series.steps[row - 1] if row else step if previous is None else previous
        for earlier in self._recent:
            is_twin = role is not None and role_of(earlier.metric or "") == role
            is_same = is_twin and earlier.metric != alert.metric and earlier.kind == alert.kind
            if is_same and (alert.kind == "diverged" or since <= (earlier.step or 0) <= step):
                return False
        self._recent.append(alert)
        return True


class _NonfiniteSearch:
    """Finds a run's first loss that is not finite and, after a recovery, one that stays so."""

    def __init__(self) -> None:
        self._streaks: dict[str, list[Point]] = {}
        self._reported: str | None = None  # a loss that has not been finite since its alert
        self._needed = 1

    def feed(self, name: str, series: Series) -> Iterator[Alert]:
        rows = zip(
            *(series.part(0, 1) if math.isfinite(sum(series.values)) else series), strict=True
        )
        for point in map(Point._make, rows):
            if math.isfinite(point.value):
                self._streaks.pop(name, None)
                self._reported = None if self._reported == name else self._reported
            elif self._reported is None:
                (streak := self._streaks.setdefault(name, [])).append(point)
                if len(streak) == self._needed:
                    self._streaks, self._reported, self._needed = {}, name, _LASTING_NONFINITE
                    yield _nonfinite_alert(name, *streak[0])


def by_time(alerts: Iterable[Alert]) -> list[Alert]:
    return sorted(alerts, key=attrgetter("time"))


def _first(detectors: Iterable[Detector], kind: type[_D]) -> _D | None:
    return next((each for each in detectors if isinstance(each, kind)), None)


def _nonfinite_alert(name: str, step: float, value: float, time: float) -> Alert:
    return Alert(
        kind="diverged",
        message=f"{name} has diverged: it is {number(value)} at step {step}.",
        step=int(step),
        time=time,
        value=value,
        level="error",
        metric=name,
    )
