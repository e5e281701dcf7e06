"""The thread that has the monitor look at a live run, as often as 1% of a core allows."""

from __future__ import annotations

import re
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

from mlmetrics._journal.journal import Journal
from mlmetrics._process.fork_guard import apart_from_forks
from mlmetrics._util.log import guard
from mlmetrics._util.threads import Worker, wait_until
from mlmetrics.alerts._activity import Activity
from mlmetrics.alerts._detectors import MAY_BE_WATCHED, Detector, Spike, Stall
from mlmetrics.alerts._recorder import Recorder

if TYPE_CHECKING:
    from mlmetrics.alerts._monitor import Monitor

# The thread rests this many times as long as it has worked.
_REST_FACTOR, _LONGEST_REST = 150, 30.0
_STOP_TIMEOUT = 2.0


class Watch:
    """The detectors are loaded at the first look, which a short run without a loss never has."""

    def __init__(
        self,
        journal: Journal,
        detectors: Sequence[Detector],
        interval: float,
        activity: Activity,
        recorder: Recorder,
    ) -> None:
        self._journal, self._detectors, self._interval = journal, detectors, interval
        self._first_attempt, self._activity, self._recorder = journal.attempt, activity, recorder
        given = [each.seconds / 4 for each in detectors if isinstance(each, Stall) and each.seconds]
        self._period = max(min([1.0, *given]), 0.01)
        self._longest_rest = max(min([_LONGEST_REST, *given]), self._period)
        self._monitor: Monitor | None = None
        self._ending: str | None = None
        self._has_waited = False
        self._worker = Worker("alerts", self._tick)
        self._worker.start()

    def stop(self, state: str) -> None:
        """Look once more, on the thread, since the caller may be a signal handler."""
        self._ending = state
        self._worker.wake()
        self._worker.run_inline()
        wait_until(lambda: self._worker.done, time.monotonic() + _STOP_TIMEOUT)
        self._worker.join()

    def _tick(self) -> float | None:
        ending, rest = self._ending, self._period
        if ending or self._has_waited:
            with guard("looking for alerts"):
                rest = self._look(ending)
        self._has_waited = True
        return None if ending else min(max(rest, self._period), self._longest_rest)

    def _look(self, ending: str | None) -> float:
        now, began = time.time(), time.thread_time()
        self._journal.state.update()
        # The run's other threads need this done in any case, but only once an interval.
        rest = min(_REST_FACTOR * (time.thread_time() - began), self._interval)
        if self._monitor is None:
            if ending and not self._has_values_to_judge():
                return rest
            with apart_from_forks():
                from mlmetrics.alerts._monitor import Monitor
            given = self._first_attempt, self._detectors, self._activity, self._recorder
            self._monitor = Monitor(self._journal, *given)
        began = time.thread_time()
        self._monitor.look(now, ending)
        return rest + _REST_FACTOR * (time.thread_time() - began)

    def _has_values_to_judge(self) -> bool:
        if any(isinstance(each, Spike) and each.metric for each in self._detectors):
            return True
        with self._journal.state.lock:
            names = [name for file in self._journal.state.offsets() for name in file.names.values()]
        return bool(re.search(MAY_BE_WATCHED, " ".join(names)))
