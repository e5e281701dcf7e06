"""Sends what earlier runs of a directory have left unsent, once their sink takes this run's."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from mlmetrics._delivery.retry import OutageReporter
from mlmetrics._delivery.sender import SinkSender
from mlmetrics._journal import files, unsent
from mlmetrics._journal.format import NewerFormat
from mlmetrics._util.log import logger
from mlmetrics._util.threads import Worker
from mlmetrics.sinks._base import cursor_key

_POLL = 0.02
# After a failure, in seconds.
_REST = 10.0


class CatchUp:
    """Sends the runs that `find` gives, but for `own`, to the sink of `live`, one at a time."""

    def __init__(
        self,
        live: SinkSender,
        find: Callable[[], Iterable[unsent.Unsent]],
        own: Path,
        interval: float,
    ) -> None:
        self._live, self._find, self._own, self._interval = live, find, own, interval
        self._outages = OutageReporter(str(live.sink))
        self._steps = self._send_all()
        self._abandoned = False
        self.resting = False  # Whether waiting for it is in vain.
        self.worker = Worker("catch-up", self._tick)

    def abandon(self) -> None:
        self._abandoned = True
        self.worker.wake()

    def _tick(self) -> float | None:
        return next(self._steps, None)

    def _send_all(self) -> Iterator[float]:
        """Yields the seconds to rest."""
        while not self._abandoned and self._live.outages.answered_at == -math.inf:
            yield _POLL if self._live.outages.last_error is None else 10 * _POLL
        sent = 0
        for entry in () if self._abandoned else self._find():
            if self._abandoned:
                break
            # Another user's run in a shared directory is theirs to send.
            is_due = (
                not entry.refused and entry.path != self._own and os.access(entry.path, os.W_OK)
            )
            if not (is_due and (sender := self._open(entry))):
                continue
            ticket = sender.request(math.inf, close=True)
            while (rest := sender.tick()) is not None:
                self.resting = sender.is_failing()
                if self._abandoned or not entry.path.exists():
                    sender.abandon()
                else:
                    yield _REST if self.resting else rest
            self.resting = False
            if sender.has_all(ticket) and not files.is_held(entry.directory):
                unsent.remove(entry.path)
                sent += 1
            elif sender.has_refusals():
                entry._replace(refused=True).save()
        if sent:
            runs = "1 earlier run" if sent == 1 else f"{sent:,} earlier runs"
            logger.warning("The sink %s has now had the rest of %s.", self._live.sink, runs)

    def _open(self, entry: unsent.Unsent) -> SinkSender | None:
        from mlmetrics.readers._directory import feed_of

        sink = self._live.sink
        try:
            feed = feed_of(entry.directory, cursor_key(sink))
        except (OSError, NewerFormat):
            return None
        if feed is None:  # It has been deleted.
            unsent.remove(entry.path)
            return None
        return SinkSender(sink, feed, self._interval, live=False, outages=self._outages)
