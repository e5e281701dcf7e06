"""Carries a run to a sink. Retries, backoff, pacing and the warnings about them live here."""

from __future__ import annotations

import itertools
import math
import random
import re
import time
from dataclasses import dataclass, replace

from ._diagnostics import logger, without_credentials
from ._feed import Feed, Piece
from ._model import ENDED, RunInfo, heartbeat_interval
from ._threads import Worker
from .sinks._base import BaseSink, Batch, Rejected, RetryLater

SEND_TIMEOUT = 10.0
_FIRST_BACKOFF, _LONGEST_BACKOFF = 0.1, 15.0
# A paced sink rests this many times as long as its last send took.
_PACE = 10
_QUIET = 600.0


@dataclass(frozen=True, kw_only=True)
class SinkStats:
    """Counts of points. A sink that takes only the state has those that its last push summed up."""

    name: str
    delivered: int
    pending: int
    given_up: int
    last_error: str | None


class Lane:
    """One run's way to one sink, on a thread of its own.

    `live` says that the run is in this process, whose being alive is then the run's heartbeat.
    """

    def __init__(self, sink: BaseSink, feed: Feed, interval: float, *, live: bool = True) -> None:
        self.sink = sink._for_run(feed.memo)
        self.worker = Worker(f"sink-{sink._spec.partition('=')[0]}", self._turn)
        self._feed, self._live = feed, live
        self._interval = sink._interval or interval
        self._heartbeat_interval = heartbeat_interval(self._interval)
        self._voice = _Voice(sink._spec)
        # The training's own generator must not be drawn from, or seeded runs would differ.
        self._random = random.Random()
        self._held: tuple[Batch, Piece] | None = None
        self._tickets = itertools.count(1)
        self._requested = self._served = 0
        self._deadline = math.inf
        self._closing = self._abandoned = False
        self._not_before = 0.0
        self._failures = 0
        self._sent_at = -math.inf
        self._sent_state: str | None = None
        self._took = 0.0
        self._delivered = self._given_up = 0
        self._state_refused = False

    def request(self, deadline: float, *, close: bool = False) -> int:
        """Ask for all that is logged so far to be sent now. Returns a ticket for `settled`."""
        if close:
            self._deadline, self._closing = deadline, True
        self._requested = ticket = next(self._tickets)
        self._failures = min(self._failures, 1)
        self.worker.wake()
        return ticket

    def settled(self, ticket: int, deadline: float) -> bool:
        """Whether waiting longer for a request would change nothing."""
        answered = self._served >= ticket and not self._closing
        return answered or self.worker.done or self._not_before > deadline

    def has_all(self, ticket: int) -> bool:
        return self._served >= ticket and not self._given_up and not self._state_refused

    def abandon(self) -> None:
        """Send no more. The sink is closed when the call that it is in returns."""
        self._abandoned = True
        self.worker.wake()

    def stats(self) -> SinkStats:
        return SinkStats(
            name=self.sink._spec,
            delivered=self._delivered,
            pending=self._feed.pending(),
            given_up=self._given_up,
            last_error=self._voice.last_error,
        )

    def _turn(self) -> float | None:
        goal, closing = self._requested, self._closing
        if self._abandoned:
            return self._close()
        if (wait := self._not_before - time.monotonic()) > 0:
            return wait
        try:
            self._catch_up()
        except (Exception, SystemExit) as error:
            return self._close() if self._abandoned else self._back_off(error)
        self._failures = 0
        if self._abandoned:
            return self._close()
        self._served = goal
        return self._close() if closing else self._rest()

    def _catch_up(self) -> None:
        if self._held:
            self._send(*self._held)
        run = self._feed.poll()
        while not self._abandoned:
            piece = self._feed.take(self.sink._most)
            if (
                piece.points
                or piece.resume_step is not None
                or (piece.last and self._due(run, piece))
            ):
                self._send(self._batch(run, piece), piece)
            else:
                self._commit(piece, refused=False)
            if piece.last:
                return

    def _due(self, run: RunInfo, piece: Piece) -> bool:
        if piece.changed or run.state != self._sent_state:
            return True
        # The next turn would be late, so this one carries the heartbeat.
        silent = time.monotonic() - self._sent_at + self._pause()
        return (
            self.sink._heartbeat and run.state not in ENDED and silent >= self._heartbeat_interval
        )

    def _batch(self, run: RunInfo, piece: Piece) -> Batch:
        if not piece.last and run.state in ENDED:
            # Whoever sees the run end must already have all of its points.
            run = replace(run, state="running", end_time=None)
        if self._live:
            self._heartbeat_interval = heartbeat_interval(self._pause())
            beat = time.time() if run.end_time is None else run.end_time
            run = replace(run, _heartbeat=beat, _heartbeat_interval=self._heartbeat_interval)
        return Batch(
            run=run, points=piece.points, _attempt=piece.attempt, _resume_step=piece.resume_step
        )

    def _send(self, batch: Batch, piece: Piece) -> None:
        # A retry of points is the very same batch. A retry of the state is the newest state.
        self._held = (batch, piece) if piece.points or piece.resume_step is not None else None
        started = time.monotonic()
        try:
            self.sink.send(batch, max(min(SEND_TIMEOUT, self._deadline - started), 0.05))
        except Rejected as error:
            self._voice.failed(error, self._consequence(piece))
            self._state_refused = True
            if self._held:
                self._commit(piece, refused=True)
        else:
            self._sent_at, self._sent_state = time.monotonic(), batch.run.state
            self._took = self._sent_at - started
            self._state_refused = False
            self._commit(piece, refused=False)
            self._voice.recovered()

    def _commit(self, piece: Piece, *, refused: bool) -> None:
        self._held = None
        self._feed.commit(refused=refused, memo=self.sink._memo())
        self._given_up += piece.lost + piece.size * refused
        self._delivered += piece.size * (not refused)

    def _consequence(self, piece: Piece) -> str:
        if piece.points:
            return f"{piece.size:,} points are given up for this sink; they stay in the journal."
        return "The state will be offered again."

    def _pause(self) -> float:
        # Readers have been promised a heartbeat, so the pause grows by steps that keep it.
        paced = min(_PACE * self._took, self._heartbeat_interval) if self.sink._paced else 0.0
        return max(self._interval, paced)

    def _rest(self) -> float:
        # Jitter keeps runs that started together from pushing together.
        return self._pause() * (self._random.uniform(0.8, 1.0) if self.sink._paced else 1.0)

    def _back_off(self, error: BaseException) -> float:
        self._voice.failed(error, "It is tried again in the background; nothing is lost.")
        if isinstance(error, RetryLater):
            self._not_before = time.monotonic() + error.after
        self._failures += 1
        longest = 1.0 if self._closing else min(_LONGEST_BACKOFF, self._heartbeat_interval)
        pause = min(_FIRST_BACKOFF * 2 ** min(self._failures, 20), longest)
        return pause * self._random.uniform(0.5, 1.0)

    def _close(self) -> float | None:
        try:
            self.sink.close()
        except (Exception, SystemExit) as error:
            self._voice.failed(error, "That was on closing it.")
        return None


class _Voice:
    """Reports an outage once for each cause, and its end once. A sink that flaps stays quiet."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._said: dict[str, float] = {}
        self._owes_recovery = False
        self.last_error: str | None = None

    def failed(self, error: BaseException, consequence: str) -> None:
        own = isinstance(error, Rejected | RetryLater)
        text = str(error) if own else f"{type(error).__name__}: {error}"
        self.last_error = text = without_credentials(text).rstrip(". ")
        now = time.monotonic()
        if not self._owes_recovery:
            self._said = {cause: at for cause, at in self._said.items() if now - at < _QUIET}
        cause = text[:8] if text.startswith("HTTP ") else re.sub(r"[\d.]+", "", text)[:60]
        if cause not in self._said and len(self._said) < 5:
            self._said[cause], self._owes_recovery = now, True
            logger.warning("The sink %s failed: %s. %s", self._name, text, consequence)

    def recovered(self) -> None:
        if self._owes_recovery:
            self._owes_recovery = False
            logger.warning("The sink %s works again.", self._name)
