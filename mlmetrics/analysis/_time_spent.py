"""Divides a run's wall time, over all its attempts, into what it went to."""

from __future__ import annotations

import math
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise, zip_longest
from statistics import median
from typing import NamedTuple

from mlmetrics._model import Attempt
from mlmetrics._model.alerts import REST, STEPS, Span
from mlmetrics._util.format import duration
from mlmetrics._util.log import short_repr
from mlmetrics.alerts import Stall
from mlmetrics.alerts._roles import is_held_out
from mlmetrics.analysis._health import Period, periods_of, timing_alerts
from mlmetrics.readers import RunView

PARTS = ("training", "data", "evaluation", "startup", "redone", "stalled", "down", "other")
# Without an adapter, an interval is a pause if it is this many times the usual, and no blink.
_PAUSE, _SHORTEST_PAUSE = 3.0, 0.25
_MOST_METRICS = 8


@dataclass(frozen=True, kw_only=True)
class TimeSpent:
    """Seconds. The `parts` add up to the `total`, and `goodput` is the share that is "training"."""

    total: float
    parts: Mapping[str, float]
    goodput: float

    def largest_first(self) -> list[tuple[str, float]]:
        """The parts that are at least half a percent of the total."""
        shown = (part for part in self.parts.items() if part[1] > 0.005 * self.total)
        return sorted(shown, key=lambda part: -part[1])

    def __str__(self) -> str:
        parts = ", ".join(f"{name} {each / self.total:.0%}" for name, each in self.largest_first())
        return f"{duration(self.total)}: {parts}".removesuffix(": ")


def time_spent(view: RunView) -> TimeSpent:
    """What the time from a run's first start to its last sign of life went to.

    The parts are "training", "data", "evaluation", "startup", "redone", "stalled", "down", "other",
    and each name given to `timed()`. Only an adapter or `timed()` can tell "data" and "evaluation".
    Without an adapter, the time between points is "training" as far as the usual pace explains it.
    """
    if not isinstance(view, RunView):
        raise TypeError(f"time_spent() takes one run, as from reader.run(), not {short_repr(view)}")
    periods = periods_of(view, 0 if _is_all_measured(view) else _MOST_METRICS)
    stalls, parts = _stalls(view, periods), dict.fromkeys(PARTS, 0.0)
    for period, attempt in zip_longest(periods, view.attempts):
        spans = [s for s in view.spans if s.name != REST and period.start <= s.start <= period.end]
        for name, seconds in _divide(period, attempt, spans, stalls).items():
            parts[name] = parts.get(name, 0.0) + seconds
    parts["down"] += sum(max(b.start - a.end, 0.0) for a, b in pairwise(periods))
    total = sum(parts.values())
    return TimeSpent(total=total, parts=parts, goodput=parts["training"] / total if total else 0.0)


def _is_all_measured(view: RunView) -> bool:
    """Whether an adapter has timed every attempt that trained, so that no points are needed."""
    starts = [span.start for span in view.spans if span.name == STEPS]
    trained = (attempt for attempt in view.attempts if attempt.last_step is not None)
    return bool(starts) and all(any(a.start <= each <= a.end for each in starts) for a in trained)


def _stalls(view: RunView, periods: Sequence[Period]) -> list[Span]:
    """Those that the run recorded, or else those that its points show."""
    recorded = [alert for alert in view.alerts if alert.kind == "stall"]
    # An adapter has seen progress between the points, so the points can show no more than it did.
    is_measured = any(span.name == STEPS for span in view.spans)
    found = recorded if recorded or is_measured else timing_alerts(view, periods, [Stall()])
    spans = []
    for alert in found:
        for period in (each for each in periods if each.start <= alert.time <= each.end):
            end = alert.time + (alert.value or 0.0)
            seen = [each.times[-1] for each in period.points.values()]
            seen += (span.start for span in view.spans if span.start <= period.end)
            if period.was_cut_short and max(seen, default=0.0) < (alert.time + end) / 2:
                end = period.end  # The process could not record how long it went on.
            spans.append(Span("stalled", alert.time, end, end - alert.time))
    return spans


class _Steps(NamedTuple):
    """The points of the metric that an attempt logged most often in training."""

    steps: Sequence[int]
    times: Sequence[float]
    pace: float  # the usual seconds a step
    gap: float  # the usual steps between points

    @classmethod
    def of(cls, period: Period) -> _Steps:
        names = [name for name in period.points if not is_held_out(name)] or list(period.points)
        if not names:
            return cls((), (), 0.0, 0.0)
        steps, _, times = max((period.points[name] for name in names), key=lambda s: len(s.steps))
        rows = range(1, len(steps), len(steps) // 2000 + 1)
        gaps = [(steps[row] - steps[row - 1], times[row] - times[row - 1]) for row in rows]
        gaps = [(count, seconds) for count, seconds in gaps if count > 0] or [(1, 0.0)]
        paces = sorted(seconds / count for count, seconds in gaps)
        return cls(steps, times, paces[(len(paces) - 1) // 2], median(count for count, _ in gaps))

    def start(self, resume_step: int | None) -> float:
        """When the first step began, at the usual pace."""
        count = self.gap if resume_step is None else self.steps[0] - max(resume_step, 0)
        return self.times[0] - self.pace * (count if 0 < count <= 2 * self.gap else self.gap)

    def reached(self, step: int) -> float:
        """When that step had been done."""
        row = bisect_right(self.steps, step)
        if row == len(self.steps):
            return math.inf
        if row and self.steps[row - 1] == step:
            return self.times[row - 1]
        before = self.times[row] - self.pace * (self.steps[row] - step)
        return max(before, self.times[row - 1]) if row else before

    def pauses(self, start: float, end: float, evaluated: Sequence[float]) -> float:
        """The seconds between points, within these times, that the usual pace does not explain."""
        steps, times, total = self.steps, self.times, 0.0
        ends = {bisect_left(times, time) for time in evaluated}
        for row in range(bisect_right(times, start) or 1, bisect_right(times, end)):
            seconds = times[row] - times[row - 1]
            if seconds > _SHORTEST_PAUSE or row in ends:
                due = self.pace * max(steps[row] - steps[row - 1], 0)
                if seconds > (due if row in ends else _PAUSE * due):
                    total += seconds - due
        return total


def _divide(
    period: Period, attempt: Attempt | None, spans: Sequence[Span], stalls: Sequence[Span]
) -> defaultdict[str, float]:
    """An attempt is its start-up, steps that count, steps that were redone, and what follows."""
    steps, measured = _Steps.of(period), [span for span in spans if span.name == STEPS]
    if measured:
        first, last = min(s.start for s in measured), max(s.end for s in measured)
    elif len(steps.times) > 1 or (steps.times and attempt and attempt.cutoff.step is not None):
        first, last = steps.start(attempt.resume_step if attempt else None), steps.times[-1]
    else:
        first = last = period.start
    cutoff = attempt.cutoff.step if attempt else None
    if attempt and cutoff is not None and measured:
        cut = _time_after(measured, cutoff - max(attempt.resume_step or 0, 0))
    else:
        cut = last if cutoff is None or not steps.times else max(steps.reached(cutoff), first)
    edges = [min(max(t, period.start), period.end) for t in (first, min(cut, last), last)]
    evaluated = [t for name, s in period.points.items() if is_held_out(name) for t in s.times]
    # Blocks that come with most points are part of the usual pace, so they explain no pause.
    blocks: defaultdict[str, float] = defaultdict(float)
    for span in spans:
        blocks[span.name] += span.blocks
    regular = {name for name, count in blocks.items() if 2 * count > len(steps.times)}

    parts: defaultdict[str, float] = defaultdict(float)
    windows = pairwise([period.start, *edges, period.end])
    for label, (start, end) in zip(
        ("startup", "training", "redone", "other"), windows, strict=True
    ):
        known = _known(start, end, spans, stalls)
        rest = max(end - start - sum(known.values()), 0.0)
        if label in ("training", "redone"):
            explained = sum(each for name, each in known.items() if name not in regular)
            paused = rest if measured else steps.pauses(start, end, evaluated) - explained
            known["other"] += (unknown := min(max(paused, 0.0), rest))
            rest -= unknown
        if label == "redone":
            rest += known.pop("training", 0.0) + known.pop("data", 0.0)
        known[label] += rest
        parts.update({name: parts[name] + each for name, each in known.items()})
    return parts


def _time_after(measured: Sequence[Span], steps: int) -> float:
    """When an adapter had measured so many steps."""
    for span in sorted(measured, key=lambda each: each.start):
        if steps < span.blocks:
            return span.start + (span.end - span.start) * max(steps, 0) / max(span.blocks, 1)
        steps -= span.blocks
    return math.inf


def _known(
    start: float, end: float, spans: Sequence[Span], stalls: Sequence[Span]
) -> defaultdict[str, float]:
    """The seconds that were measured between these times, cut down to fit if threads overlap."""
    known: defaultdict[str, float] = defaultdict(float)
    for span in spans:
        known["training" if span.name == STEPS else span.name] += span.within(start, end)
    stalled = min(sum(stall.within(start, end) for stall in stalls), end - start)
    total, room = sum(known.values()), end - start - stalled
    if total > room:
        known.update({name: each * room / total for name, each in known.items()})
    known["stalled"] += stalled
    return known
