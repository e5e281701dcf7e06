"""How fast a sink takes its points, and so whether it can have them all in time."""

from __future__ import annotations

import math
import time

# A backlog that is larger after this many seconds than before them is not going to clear.
_GROWING_FOR = 60.0


class Backlog:
    """The pace of one sender, from the tries that the sink answered. Times are monotonic."""

    def __init__(self) -> None:
        self._behind: tuple[float, int] | None = None  # Since when, and by how many points then.
        self.forget()

    def forget(self) -> None:
        """After a failure, the pace so far says nothing."""
        # Of the batch under way: the seconds in the sink and waiting, and when the wait ends.
        self._worked = self._waited = self._ready_at = 0.0
        # Of the last whole batch.
        self._took, self._points = 0.0, 0
        self._answered_at, self._behind = -math.inf, None

    def note_try(self, started: float, *, wait: float = 0.0) -> None:
        now = self._answered_at = time.monotonic()
        self._worked += now - started
        self._waited, self._ready_at = max(self._waited, wait), now + wait

    def note_batch(self, points: int) -> None:
        self._took, self._points = self._worked + self._waited, points
        self._worked = self._waited = 0.0

    def note_caught_up(self) -> None:
        self._behind = None

    def keeps_growing(self, pending: int) -> bool:
        now = time.monotonic()
        since, before = self._behind = self._behind or (now, pending)
        if now - since < _GROWING_FOR:
            return False
        self._behind = now, pending
        return pending > before

    def seconds_for(self, pending: int, batch: int) -> float:
        """An estimate for all the `pending` points, of which `batch` are under way."""
        each = max(self._took, self._worked + self._waited)
        wait = max(self._ready_at - time.monotonic(), 0)
        first = wait + self._worked if self._waited else each
        return first + each * max(pending / max(batch, 1) - 1, 0)

    def overload(self) -> str | None:
        """A clause for a sink that is busy with its points. None if it has fallen silent."""
        if time.monotonic() - self._answered_at > 2 * max(self._took, self._worked, 0.5):
            return None
        if not (self._points or self._worked):
            return None
        rate = self._points / self._took if self._points and self._took else 0
        pace = f" about {rate:,.0f} points a second" if rate >= 1 else " points"
        return f"it answers and takes{pace}, but they were logged faster"
