"""How long the end of a run waits for a store that has never answered it.

The journal keeps the run and a later one sends it, so a sweep of short trials need not wait out
an outage once for each. A store that is only slow is waited for, until the deadline.
"""

from __future__ import annotations

import math
import time
from contextlib import suppress
from pathlib import Path

from mlmetrics._delivery.sender import SinkSender
from mlmetrics._process.fork_guard import apart_from_forks
from mlmetrics._util.errors import ServerError
from mlmetrics._util.threads import Worker
from mlmetrics.sinks._base import is_up

# The share of its own duration that a run waits in any case.
_SHARE = 0.1
# The seconds that a store gets to show that it is up, and those if it has just failed to.
_FIRST, _AGAIN = 1.25, 0.05
# The seconds for which such a failure is remembered.
_REMEMBERED = 60.0


class Patience:
    """Made when a run ends, after `duration` seconds. The file `marker` tells other runs."""

    def __init__(self, sender: SinkSender, duration: float, marker: Path) -> None:
        self._sender, self._marker = sender, marker
        self._began = time.monotonic()
        self._least = self._began + _SHARE * duration
        self._allowed: float | None = None
        self._probe: Worker | None = None
        self._probed_at, self._is_up = math.inf, False

    def has_run_out(self) -> bool:
        outages, now = self._sender.outages, time.monotonic()
        if outages.answered_at > -math.inf or self._is_up:
            return False
        cause = outages.last_cause
        if isinstance(cause, ServerError) and cause.unreachable:
            return now >= self._least and outages.failed_at > self._began
        if self._probe is None and now - self._began > _AGAIN / 2:
            self._probed_at, self._probe = now, Worker("reach", self._ask)
            self._probe.start()
        if self._probe:
            self._probe.run_inline()
        if self._is_up or now < max(self._least, self._probed_at + self._allowance()):
            return False
        if self._allowed == _FIRST:
            with suppress(OSError):
                self._marker.touch()
        return True

    def _allowance(self) -> float:
        if self._allowed is None:
            self._allowed = _FIRST
            with suppress(OSError):
                if abs(time.time() - self._marker.stat().st_mtime) < _REMEMBERED:
                    self._allowed = _AGAIN
        return self._allowed

    def _ask(self) -> None:
        with apart_from_forks():
            self._is_up = is_up(
                self._sender.sink, max(self._allowance(), self._least - time.monotonic())
            )
