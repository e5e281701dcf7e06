"""Finds the runs of a source, once or again and again, and delivers them to the sinks."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence

from mlmetrics._delivery.feed import Source
from mlmetrics._delivery.pool import Outcome, SenderPool
from mlmetrics._util.errors import is_permanent
from mlmetrics._util.log import WarnOnce
from mlmetrics._util.threads import wait_until
from mlmetrics.sinks._base import BaseSink

# How long an export that is cut short waits for the answers to what it has sent.
_GRACE = 2.0


class End:
    """When the runs are over, given that a cluster may start one again.

    A run that is terminated or lost, or had failed before the export began, gets `grace` seconds
    for that. One that is seen to fail gets `after_failure`, as its pod may wait for the export.
    """

    def __init__(self, grace: float, after_failure: float) -> None:
        self._grace, self._after_failure = grace, after_failure
        self._seen: dict[tuple[str, str], tuple[str, float]] = {}  # A state, and when it is final.

    def is_reached(self, pools: Sequence[SenderPool]) -> bool:
        now, states = time.monotonic(), pools[0].states()
        for pool in pools[1:]:  # A dead sink's senders may not have read a run lately.
            others = pool.states().items()
            states |= {key: s for key, s in others if states.get(key) in (None, "running") and s}
        for key, state in states.items():
            before = self._seen.get(key)
            if state and (before is None or before[0] != state):
                self._seen[key] = state, now + self._wait(state, witnessed=before is not None)
        return bool(states) and all(k in self._seen and self._seen[k][1] <= now for k in states)

    def _wait(self, state: str, *, witnessed: bool) -> float:
        if state in ("running", "finished", "stopped"):
            return math.inf if state == "running" else 0.0
        return self._after_failure if state == "failed" and witnessed else self._grace


class Export:
    """An export of one source to its sinks. Call `scan` or `follow`, `deliver`, then `close`.

    `find` lists the runs at `location`, and is told whether this is the last time.
    """

    def __init__(
        self,
        find: Callable[[bool], list[Source]],
        location: str,
        sinks: Sequence[BaseSink],
        *,
        interval: float,
        timeout: float,
        again: bool = False,
    ) -> None:
        self._find, self._location = find, location
        self._interval, self._timeout = interval, timeout
        self._has_seen_runs = False
        self._sources: list[Source] = []
        self._once = WarnOnce()
        self._followed = self._stopped = self._cut_short = False
        # Why the source could not be read to its end.
        self.read_error: Exception | None = None
        self._pools: list[SenderPool] = []
        try:
            for sink in sinks:
                self._pools.append(
                    SenderPool(sink, interval=interval, timeout=timeout, again=again)
                )
        except BaseException:
            self.close()
            raise

    def scan(self, *, last: bool = True) -> list[Source]:
        self._sources = self._find(last)
        self._has_seen_runs |= bool(self._sources)
        return self._sources

    def follow(self, *, until: End | None = None) -> None:
        """Poll until `stop`, or until the runs have reached that end. Then read once more."""
        self._followed, ended = True, False
        while not (self._stopped or ended):
            began = time.monotonic()
            if self._try_scan(last=False):
                for pool in self._pools:
                    pool.offer(self._sources)
            # A slow source is asked less often, and a first run is looked for more often.
            pause = self._interval if self._has_seen_runs else min(self._interval, 1.0)
            due = time.monotonic() + max(pause, 10 * (time.monotonic() - began))
            while not self._stopped:
                ended = until is not None and until.is_reached(self._pools)
                if ended or (left := due - time.monotonic()) <= 0:
                    break
                time.sleep(min(left, 0.1))
        deadline = time.monotonic() + self._timeout
        while not self._try_scan(last=True) and self._has_seen_runs and time.monotonic() < deadline:
            if wait_until(lambda: self._cut_short, time.monotonic() + 0.5):
                return

    def deliver(self, show: Callable[[float, int], None] | None = None) -> None:
        """Send the runs last found, to their ends. `show` gets the share done and the points."""
        for pool in self._pools:
            pool.offer(self._sources, last=True)
        total = max(len(self._sources) * len(self._pools), 1)

        def done() -> bool:
            if self._cut_short or (self._stopped and not self._followed):
                self._abandon()
            finished = [each.finished() for each in self._pools]  # Each must be asked.
            return all(finished)

        while not wait_until(done, time.monotonic() + 0.2):
            if show:
                runs, points = zip(*(each.progress() for each in self._pools), strict=True)
                show(min(sum(runs) / total, 1.0), sum(points))

    def stop(self) -> None:
        """Stop, from a signal handler. A following export still delivers, until a second call."""
        self._cut_short, self._stopped = self._stopped, True

    def close(self) -> list[Outcome]:
        self._abandon()
        deadline = time.monotonic() + _GRACE
        return [pool.close(deadline) for pool in self._pools]

    def _abandon(self) -> None:
        for pool in self._pools:
            pool.abandon()

    def _try_scan(self, *, last: bool) -> bool:
        try:
            if not self.scan(last=last) and not self._has_seen_runs and not last:
                self._once.warn("", f"No run to export is at {self._location} yet.")
        except OSError as error:
            if not self._has_seen_runs and is_permanent(error):
                raise
            self.read_error = error
            self._once.warn(str(error), f"{str(error).rstrip('.')}. It is tried again.")
            return False
        self.read_error = None
        return True
