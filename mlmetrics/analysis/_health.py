"""The detectors of a live run, applied to the histories of a run from any source."""

from __future__ import annotations

import math
import time
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice, pairwise
from typing import NamedTuple

from mlmetrics._model.alerts import REST, Alert, is_progress
from mlmetrics._model.history import History
from mlmetrics._model.outcome import is_live
from mlmetrics._util.log import short_repr
from mlmetrics.alerts._detectors import Detector, checked_detectors
from mlmetrics.alerts._roles import is_held_out
from mlmetrics.alerts._stalls import stall_alert
from mlmetrics.alerts._stragglers import RANK, RATIO
from mlmetrics.alerts._watcher import Series, Watcher, by_time
from mlmetrics.readers import RunView
from mlmetrics.readers._view import media_entries

# The times of a wide run's other metrics would add little but memory.
_MOST_TIMED = 50


class Period(NamedTuple):
    """One attempt, and all that it logged, superseded or not."""

    start: float
    end: float
    was_cut_short: bool
    points: dict[str, Series]


def health(view: RunView, *, alerts: Iterable[Detector] | None = None) -> Sequence[Alert]:
    """The alerts that a run's histories raise, oldest first. Any source with histories will do.

    `alerts` are the detectors, as for `init()`. Unlike `view.alerts`, which the run recorded as it
    trained, this sees only logged points and has no stacks. It has hindsight, though: a long pause
    that turned out to be regular is no stall.
    """
    if not isinstance(view, RunView):
        raise TypeError(f"health() takes one run, as from reader.run(), not {short_repr(view)}")
    if not (detectors := checked_detectors(alerts)):
        return ()
    watcher = Watcher(detectors)
    watcher.beginnings = [span.end for span in view.spans if span.name == REST]
    judged = view.loader.load([name for name in view.metrics if watcher.judges(name)], False)
    # Each name counts, as some tell what kind of training this is.
    values = {name: _series(judged.get(name) or History()) for name in view.metrics}
    found = watcher.feed_values(values) + timing_alerts(view, periods_of(view), detectors)
    return tuple(by_time(found))


def timing_alerts(
    view: RunView, periods: Sequence[Period], detectors: Sequence[Detector]
) -> list[Alert]:
    """Stalls, slowdowns and stragglers. The time between attempts is none of these."""
    # What `timed()` or an adapter measured is progress too, and so are media.
    edges = [edge for span in view.spans if span.name != REST for edge in (span.start, span.end)]
    edges += (entry.timestamp for entry in (media_entries(view) if view.media else ()))

    def was_busy(start: float, end: float) -> bool:
        return 2 * sum(span.within(start, end) for span in view.spans) > end - start

    def was_idle(stall: Alert) -> bool:
        start, seconds = stall.time, stall.value or 0.0
        rests = (span for span in view.spans if span.name == REST)
        return any(span.start < start + seconds / 2 < span.end for span in rests)

    def search(watcher: Watcher) -> list[Alert]:
        found: list[Alert] = []
        for period in periods:
            watcher.restart()
            last = max((max(each.times) for each in period.points.values()), default=0.0)
            own = [edge for edge in edges if period.start <= edge <= max(period.end, last)]
            alerts = watcher.feed_times(period.points, own, was_busy)
            found += (a for a in alerts if a.kind != "stall" or _goes_on(period, a.time))
            stalls, step = watcher.stalls, watcher.step
            has_work = period.was_cut_short and (step or 0) < (view.total_steps or math.inf)
            if stalls and stalls.last and has_work and period.end - stalls.last > stalls.limit():
                found.append(stall_alert(step, stalls.last, period.end - stalls.last))
        return [alert for alert in found if alert.kind != "stall" or not was_idle(alert)]

    first, second = Watcher(detectors), Watcher(detectors)
    found = search(first)
    if first.stalls and second.stalls and first.stalls.regular and found:
        second.stalls.regular = first.stalls.regular
        return search(second)
    return found


def periods_of(view: RunView, most: int = _MOST_TIMED) -> list[Period]:
    """The run's attempts, with the `most` metrics that best show its progress."""
    names = sorted(filter(is_progress, view.metrics), key=lambda n: -view.metrics[n].count)
    held_out = [name for name in names if is_held_out(name)]
    wanted = {*names[:most], *held_out[:most], RANK, RATIO}
    histories = view.loader.load(wanted.intersection(names), True) if most else {}
    points = {n: _series(h) for n, h in histories.items() if h and is_progress(n)}
    last = max((max(each.times) for each in points.values()), default=view.start_time)
    end = time.time() if is_live(view) else max(view.end_time or view.liveness.heartbeat, last)
    has_failed = bool(view.attempts) and view.state in ("lost", "terminated", "failed")
    periods, since = [], -math.inf
    for attempt, following in pairwise(view.attempts):
        own, since = _between(points, since, following.start), following.start
        was_cut_short = attempt.state not in ("finished", "stopped")
        periods.append(Period(attempt.start, min(attempt.end, since), was_cut_short, own))
    start, own = (
        (since, _between(points, since, math.inf)) if periods else (view.start_time, points)
    )
    return [*periods, Period(start, max(end, start), is_live(view) or has_failed, own)]


def _goes_on(period: Period, time: float) -> bool:
    """False if only a test or another training follows. Few logs say where a training ended."""
    names = [name for name in period.points if not is_held_out(name)] or period.points
    for steps, _, times in map(period.points.__getitem__, names):
        row = bisect_right(times, time)
        later = (step for step in islice(steps, row, None) if step != steps[row - 1])
        if row and next(later, -math.inf) > steps[row - 1]:
            return True
    return False


def _series(history: History) -> Series:
    return Series(history.steps, history.values, history.timestamps)


def _between(points: Mapping[str, Series], start: float, stop: float) -> dict[str, Series]:
    found = {}
    for name, series in points.items():
        first, last = bisect_left(series.times, start), bisect_left(series.times, stop)
        if first < last:
            found[name] = series.part(first, last)
    return found
