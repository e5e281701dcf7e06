"""Applies the detectors to a live run's journal, and records what they find."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

from mlmetrics._host.frames import thread_stacks
from mlmetrics._journal.health import pack_span, pack_stall_length
from mlmetrics._journal.journal import Journal
from mlmetrics._model.alerts import REST, Alert, Span, is_progress
from mlmetrics._model.progress import last_logged, step_reached
from mlmetrics._util.redaction import without_secrets
from mlmetrics.alerts._activity import Activity
from mlmetrics.alerts._detectors import Detector
from mlmetrics.alerts._new_points import NewPoints
from mlmetrics.alerts._recorder import Recorder
from mlmetrics.alerts._stalls import StallSearch, stall_alert
from mlmetrics.alerts._watcher import Series, Watcher, by_time, extend

_T = TypeVar("_T")

_MAX_STACKS = 16_000  # characters


class Monitor:
    """The detectors of one live run, from its attempt `first` on. One thread calls `look`."""

    def __init__(
        self,
        journal: Journal,
        first: int,
        detectors: Sequence[Detector],
        activity: Activity,
        recorder: Recorder,
    ) -> None:
        self._state, self._activity, self._recorder = journal.state, activity, recorder
        self._watcher = Watcher(detectors)
        self._new_points = NewPoints(journal, first, self._watcher.judges)
        self._seen_each_step: set[str] = set()
        self._was_busy = False
        self._stall: Alert | None = None  # that goes on
        self._stall_noted = 0.0  # its length in the journal

    def look(self, now: float, ending: str | None) -> None:
        """Judge what the journal had at `now`. `ending` is the run's state, at the last look."""
        activity, watcher, points = self._activity, self._watcher, self._new_points.take()
        times = list(_drained(activity.progress))
        if points is None:
            watcher.skip()
            times.append(now)
        # Media may be stored some time after a training's end, so they end no rest.
        if self._new_points.has_new_media() and not activity.rests_since:
            times.append(now)
        if (beginnings := tuple(activity.beginnings)) != watcher.beginnings:
            watcher.beginnings = beginnings
            watcher.restart()
        found = self._judge_values(points or {})
        found += watcher.feed_paces(list(_drained(activity.paces)), now)
        if self._new_points.skips_names and self._is_overdue(now):
            times.append(last_logged(self._state.info()) or 0.0)
        was_busy, self._was_busy = self._was_busy, activity.is_busy
        if points is None and watcher.stalls:
            watcher.stalls.skip_to(now)
        found += watcher.feed_times(points or {}, times, lambda start, end: was_busy)
        times += (each.times[0] for name, each in (points or {}).items() if is_progress(name))
        rests_since = activity.rests_since
        if stall := self._stall:
            found = [alert for alert in found if (alert.kind, alert.time) != ("stall", stall.time)]
            ends = [each for each in (*times, rests_since or 0.0) if each > stall.time]
            self._follow_stall(stall, min(ends, default=None), now, ending)
        for alert in by_time(found):
            is_rest = rests_since and alert.time <= rests_since <= alert.time + (alert.value or 0)
            if alert.kind != "stall" or (not is_rest and self._has_work_left(alert.step)):
                self._recorder.record(alert)
        if rests_since:
            self._follow_rest(rests_since, times, now if ending else None)
        elif watcher.stalls and not (ending or self._stall) and self._is_overdue(now):
            self._begin_stall(watcher.stalls, now)

    def _judge_values(self, points: dict[str, Series]) -> list[Alert]:
        """Where an adapter gives each step's value, that is judged in place of the logged mean."""
        judged: dict[str, Series] = {}
        for name, steps, values, at in _drained(self._activity.each_step):
            self._seen_each_step.add(name)
            extend(judged, name, Series(steps, values, [at] * len(steps)))
        judged |= {name: each for name, each in points.items() if name not in self._seen_each_step}
        return self._watcher.feed_values(judged)

    def _is_overdue(self, now: float) -> bool:
        stalls, is_busy = self._watcher.stalls, self._activity.is_busy
        return bool(stalls and stalls.last and now - stalls.last > stalls.limit(is_busy=is_busy))

    def _begin_stall(self, stalls: StallSearch, now: float) -> None:
        clock = self._activity.clock
        step = int(clock()) if clock else self._watcher.step
        if stalls.last is None or not self._has_work_left(step):
            return stalls.restart()
        stack = without_secrets(thread_stacks(without="mlmetrics-")[:_MAX_STACKS])
        self._stall = replace(stall_alert(step, stalls.last, now - stalls.last), stack=stack)
        self._activity.stalled_since, self._stall_noted = stalls.last, now - stalls.last
        self._recorder.record(self._stall, goes_on=True)

    def _follow_stall(
        self, stall: Alert, end: float | None, now: float, ending: str | None
    ) -> None:
        has_ended = end is not None or ending in ("finished", "stopped")
        seconds = (end or now) - stall.time
        if has_ended:
            self._stall = self._activity.stalled_since = None
        # A stalled process is often killed, so the journal is kept about right meanwhile.
        if has_ended or ending or seconds > 1.05 * self._stall_noted:
            whole = stall_alert(stall.step, stall.time, seconds, has_ended=has_ended)
            self._recorder.append(pack_stall_length(whole, goes_on=not has_ended))
            self._stall_noted = seconds

    def _follow_rest(self, since: float, times: list[float], ended: float | None) -> None:
        """The time between trainings, or between a notebook's cells, is recorded as no stall."""
        if self._watcher.stalls:
            self._watcher.stalls.restart()
        if end := min((each for each in times if each > since), default=ended):
            self._activity.end_rest(since)
            if end - since > 1 and not ended:
                self._recorder.append(pack_span(Span(REST, since, end, 0.0)))

    def _has_work_left(self, step: int | None) -> bool:
        """What a program does after its last step, such as an export, may take any time."""
        run = self._state.info()
        step = step_reached(run) if step is None else step
        # Steps are counted from 0 as often as from 1.
        return not run.stop_reason and not (run.total_steps and step >= run.total_steps - 1)


def _drained(queue: deque[_T]) -> Iterator[_T]:
    return (queue.popleft() for _ in range(len(queue)))
