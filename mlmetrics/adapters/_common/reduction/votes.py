"""Has all ranks stop at the same step. A rank that stopped alone would leave the others hanging.

A vote is a barrier with a time limit. It counts only if every rank has come, and all read its
result from one key, so they agree also on a vote that has failed.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import NamedTuple

from mlmetrics.adapters._common.reduction.channel import Channel, poll_until

# A vote's key adds up four counts, each in bits of its own.
_PRESENT, _DUE, _STOP, _HOLDS = 1, 1 << 20, 1 << 40, 1 << 60
_FAILED = "0"
# After so many time-outs in a row, the ranks are taken to run different loops.
_MOST_TIMEOUTS = 3
NEVER = 1 << 62


class Result(NamedTuple):
    is_due: bool  # a batch record
    holds_records: bool  # which rank 0 has yet to write
    stop: str | None


class Votes:
    """The votes of one training. Each has a position, which grows as training goes on."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._floor = 0  # Some rank will not come to any vote before this position.
        self._timeouts = 0
        self._previous: str | None = None

    @property
    def have_ended(self) -> bool:
        return self._floor >= NEVER

    def skip_until(self, position: int) -> None:
        """Tell the other ranks not to wait for this one before `position`."""
        self._floor = self._channel.raise_to("floor", position)

    def hold(
        self, position: int, name: str, limit: Callable[[], float], own: Result, *, by_all: bool
    ) -> Result | None:
        """What the ranks have voted together, or None unless all came within `limit()` seconds.

        `by_all` says that every rank is expected.
        """
        if position < self._floor:
            return None
        channel, key, began = self._channel, f"vote/{position}/{name}", time.monotonic()
        if own.stop:
            channel.set_once("stop", own.stop)
        counts = {_PRESENT: True, _DUE: own.is_due, _STOP: own.stop, _HOLDS: own.holds_records}
        total = channel.add(key, sum(count for count, applies in counts.items() if applies))

        def is_over() -> bool:
            if channel.get(f"{key}/result"):
                return True
            self.skip_until(0)  # which reads the floor
            is_late = time.monotonic() - began >= limit()
            self._timeouts += is_late and by_all
            return is_late or position < self._floor

        if total % _DUE == channel.world_size:
            result = channel.set_once(f"{key}/result", str(total))
            if self._previous:  # All ranks have left that one.
                channel.delete(self._previous)
                channel.delete(f"{self._previous}/result")
        else:
            poll_until(is_over)
            result = channel.set_once(f"{key}/result", _FAILED)
        self._previous = key
        if result == _FAILED:
            if self._timeouts >= _MOST_TIMEOUTS:
                self.skip_until(NEVER)
            return None
        self._timeouts, total = 0, int(result)
        stop = channel.get("stop") if total % _HOLDS >= _STOP else None
        return Result(total % _STOP >= _DUE, total >= _HOLDS, stop)
