"""Sends a new best value of the objective without waiting for the interval.

A checkpoint is often saved at a new best, and a kill soon after would leave the store without it.
"""

from __future__ import annotations

import time
from collections.abc import Callable

_LOOK_EVERY, _REST_FACTOR = 0.25, 200
# So many early sends may come in a row. After that there is one for every two intervals.
_BURST, _INTERVALS_EACH = 3.0, 2.0


class NewBests:
    """Cuts a sender's rest into naps, and ends it early if `best` gives another value."""

    def __init__(self, best: Callable[[], float | None]) -> None:
        self._best = best
        self._sent: float | None = None
        self._allowance = _BURST
        self._due = self._counted_at = time.monotonic()
        self._pause = self._nap = _LOOK_EVERY

    def before_send(self) -> None:
        self._sent, self._due = self._best(), 0.0

    def rest(self, pause: float) -> float:
        """The first nap of a rest of `pause` seconds."""
        self._due, self._pause = time.monotonic() + pause, pause
        return min(pause, self._nap)

    def nap(self) -> float | None:
        """The seconds until the next look, or None if it is time to send."""
        now = time.monotonic()
        earned = (now - self._counted_at) / (_INTERVALS_EACH * self._pause)
        self._allowance, self._counted_at = min(self._allowance + earned, _BURST), now
        if now >= self._due:
            return None
        if self._allowance >= 1:
            began = time.thread_time()
            if self._best() != self._sent:
                self._allowance -= 1
                return None
            self._nap = max(_LOOK_EVERY, _REST_FACTOR * (time.thread_time() - began))
        return min(self._due - now, self._nap)
