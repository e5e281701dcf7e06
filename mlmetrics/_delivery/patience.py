"""How long the end of a run waits for a store that an earlier run has waited for in vain.

The first run to meet an outage waits the whole exit timeout, since its disk may go with it. A later
one in the same directory need not: the directory has outlived a run, and the next will send both.
"""

from __future__ import annotations

import math
import os
import time
from pathlib import Path

from mlmetrics._delivery.sender import SinkSender
from mlmetrics._host.interrupts import suppress
from mlmetrics._process.fork_guard import apart_from_forks
from mlmetrics._util.errors import ServerError
from mlmetrics._util.threads import Worker
from mlmetrics.sinks._base import is_up

# The share of its own duration that a run waits in any case.
_SHARE = 0.1
# The seconds that the store gets to show that it is back.
_PROBE = 0.05
# The seconds for which an outage is taken to go on.
_REMEMBERED = 300.0


class Outage:
    """A file in `folder` that tells later runs that a whole wait has been in vain."""

    def __init__(self, folder: Path) -> None:
        # In a shared directory, a user may not change another's file.
        self._path = folder / f"down-{getattr(os, 'getuid', int)()}"

    def record(self) -> None:
        with suppress(OSError):
            self._path.touch()

    def forget(self) -> None:
        for path in self._path.parent.glob("down*"):
            with suppress(OSError):
                path.unlink()

    def is_known(self) -> bool:
        with suppress(OSError):
            return abs(time.time() - self._path.stat().st_mtime) < _REMEMBERED
        return False


class Patience:
    """Made when a run ends, after `duration` seconds. A store that answers is still waited for."""

    def __init__(self, sender: SinkSender, duration: float) -> None:
        self._sender, self._began = sender, time.monotonic()
        self._least = self._began + _SHARE * duration
        self._probe: Worker | None = None
        self._probed_at, self._is_up = math.inf, False

    def has_run_out(self) -> bool:
        outages, now = self._sender.outages, time.monotonic()
        if outages.answered_at > -math.inf or self._is_up:
            return False
        cause = outages.last_cause
        if isinstance(cause, ServerError) and cause.unreachable:
            return now >= self._least and outages.failed_at > self._began
        if self._probe is None and now - self._began > _PROBE / 2:
            self._probed_at, self._probe = now, Worker("reach", self._ask)
            self._probe.start()
        if self._probe:
            self._probe.run_inline()
        return not self._is_up and now >= max(self._least, self._probed_at + _PROBE)

    def _ask(self) -> None:
        with apart_from_forks():
            self._is_up = is_up(self._sender.sink, max(_PROBE, self._least - time.monotonic()))
