"""Carries a run to a sink. Retries, backoff, pacing and the warnings about them live here."""

from __future__ import annotations

import itertools
import math
import random
import re
import time
from dataclasses import dataclass, replace

from mlmetrics._delivery.feed import Busy, Chunk, Feed, PersistentFeed, Replaced
from mlmetrics._model import RunInfo, heartbeat_interval
from mlmetrics._process.fork_guard import apart_from_forks
from mlmetrics._util.log import logger, without_credentials
from mlmetrics._util.threads import Worker
from mlmetrics.sinks._base import (
    BaseSink,
    Batch,
    NotYet,
    PartlyRejected,
    Rejected,
    RetryLater,
    open_copy,
)
from mlmetrics.sinks._registry import parse_spec

SEND_TIMEOUT = 10.0
_FIRST_BACKOFF, _LONGEST_BACKOFF = 0.1, 15.0
# A paced sink rests this many times as long as its last send took.
_PACE = 10
_QUIET = 600.0
_BUSY_PAUSE = 0.1


@dataclass(frozen=True, kw_only=True)
class SinkStats:
    """Counts of points. A sink that takes only the state has those that its last push summed up."""

    name: str
    delivered: int
    pending: int
    given_up: int
    last_error: str | None


class SinkSender:
    """One run's way to one sink, on a thread of its own.

    `live` says that the run is in this process, whose being alive is then the run's heartbeat.
    An export has many lanes to a sink: they share a `voice`, its threads call their `turn`, and
    each has the sink open only while there may be more to send.
    """

    def __init__(
        self,
        sink: BaseSink,
        feed: Feed,
        interval: float,
        *,
        live: bool = True,
        voice: OutageReporter | None = None,
    ) -> None:
        self.sink = sink
        self._opened = open_copy(sink, feed.memo) if live else None
        self.worker = Worker(f"sink-{parse_spec(str(sink))[0]}", self.turn)
        self.seen_state: str | None = None
        # Since when a send has been under way or failing, on the monotonic clock.
        self.stalled_since: float | None = None
        # Whether that is the sink's doing, and not the source's or another sender's.
        self.sending = False
        self._shared = feed if isinstance(feed, PersistentFeed) else None
        self._feed, self._live = feed, live
        self._interval = sink.interval or interval
        self._heartbeat_interval = heartbeat_interval(self._interval)
        self._voice = voice or OutageReporter(str(sink))
        # The training's own generator must not be drawn from, or seeded runs would differ.
        self._random = random.Random()
        self._held: tuple[Batch, Chunk] | None = None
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
        self._waiting: str | None = None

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
            name=str(self.sink),
            delivered=self._delivered,
            pending=self._feed.pending(),
            given_up=self._given_up,
            last_error=self._waiting or self._voice.last_error,
        )

    def turn(self) -> float | None:
        """Send what is due. Returns the seconds to rest, or None once the lane has closed."""
        goal, closing = self._requested, self._closing
        if self._abandoned:
            return self._close()
        if (wait := self._not_before - time.monotonic()) > 0:
            return wait
        try:
            self._catch_up()
        except Busy as busy:
            self._voice.last_error = str(busy)
            self._note_stall(afresh=busy.advancing)
            return _BUSY_PAUSE
        except Replaced:
            return self._close()
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # A user's sink may raise SystemExit or CancelledError.
            return self._close() if self._abandoned else self._back_off(error)
        finally:
            # Points that may have arrived unanswered are this sender's to settle.
            if self._shared and not self._held:
                self._shared.release()
        self._failures, self.stalled_since = 0, None
        if self._abandoned:
            return self._close()
        if not self._live and self.seen_state != "running":
            self._close_sink()
        self._served = goal
        return self._close() if closing else self._rest()

    def _catch_up(self) -> None:
        self.sending = False
        if self._held:
            self._send(*self._held)
            self._sent_at = -math.inf  # Its heartbeat was as old as the batch.
        elif self._shared:
            if self._shared.claim():
                self._close_sink()  # It opens again with the other sender's memo.
            self._sent_state = self._shared.sent_state
        run = self._feed.poll()
        self.seen_state = run.state
        while not self._abandoned:
            piece = self._feed.take(self.sink.max_batch_points)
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

    def _due(self, run: RunInfo, piece: Chunk) -> bool:
        if piece.changed or run.state != self._sent_state:
            return True
        # The next turn would be late, so this one carries the heartbeat.
        silent = time.monotonic() - self._sent_at + self._pause()
        return (
            self.sink.needs_heartbeat
            and run.state == "running"
            and silent >= self._heartbeat_interval
        )

    def _batch(self, run: RunInfo, piece: Chunk) -> Batch:
        has_end = piece.resent and run.state == self._sent_state
        if not piece.last and run.state != "running" and not has_end:
            # Whoever sees the run end must already have all of its points.
            run = replace(run, state="running", end_time=None)
        if self._live:
            self._heartbeat_interval = heartbeat_interval(self._pause())
            beat = time.time() if run.end_time is None else run.end_time
            run = replace(run, _heartbeat=beat, _heartbeat_interval=self._heartbeat_interval)
        elif run.state == "lost":
            # The schema says "lost" by a heartbeat that has ceased, so it must have ceased by now.
            run = replace(
                run, _heartbeat=min(run._heartbeat, time.time() - 2), _heartbeat_interval=0.0
            )
        elif run.state == "running":
            # The run's heartbeat arrives no more often than it is passed on.
            self._heartbeat_interval = heartbeat_interval(self._pause())
            longest = max(run._heartbeat_interval, self._heartbeat_interval)
            run = replace(run, _heartbeat_interval=longest)
        return Batch(
            run=run,
            points=piece.points,
            attempt=piece.attempt,
            resume_step=piece.resume_step,
            _resent=piece.resent,
            _more=not piece.last,
        )

    def _send(self, batch: Batch, piece: Chunk) -> None:
        # A retry of points is the very same batch. A retry of the state is the newest state.
        self._held = (batch, piece) if piece.points or piece.resume_step is not None else None
        started, self._waiting = time.monotonic(), None
        self.sending = True
        self._note_stall()
        if self._opened is None:
            self._opened = open_copy(self.sink, self._feed.memo)
        try:
            with apart_from_forks():
                self._opened.send(batch, max(min(SEND_TIMEOUT, self._deadline - started), 0.05))
        except Rejected as error:
            taken = error.taken if isinstance(error, PartlyRejected) else 0
            self._voice.failed(error, self._consequence(len(piece.points) - taken))
            self._state_refused = True
            if self._held:
                if self._shared:
                    self._shared.withhold_state()
                self._commit(piece, refused=not 0 < taken == piece.size, taken=taken)
        else:
            self._sent_at, self._sent_state = time.monotonic(), batch.run.state
            self._took = self._sent_at - started
            self._state_refused = False
            self._commit(piece, refused=False)
            if piece.points or not self._given_up:  # It may take the state, and still no point.
                self._voice.recovered()
        self.sending, self.stalled_since = False, None
        self._voice.answered_at = time.monotonic()

    def _note_stall(self, *, afresh: bool = False) -> None:
        if afresh or self.stalled_since is None:
            self.stalled_since = time.monotonic()

    def _commit(self, piece: Chunk, *, refused: bool, taken: int = 0) -> None:
        self._held = None
        memo = self._opened.state() if self._opened else self._feed.memo
        self._feed.commit(refused=refused, memo=memo)
        delivered = taken if refused else piece.size
        self._given_up += piece.lost + piece.size - delivered
        self._delivered += delivered

    def _consequence(self, refused: int) -> str:
        if refused:
            where = "journal" if self._live else "source"
            return f"{refused:,} points are given up for this sink; they stay in the {where}."
        return "The state will be offered again."

    def _pause(self) -> float:
        # Readers have been promised a heartbeat, so the pause grows by steps that keep it.
        paced = (
            min(_PACE * self._took, self._heartbeat_interval)
            if self.sink.adaptive_interval
            else 0.0
        )
        return max(self._interval, paced)

    def _rest(self) -> float:
        # Jitter keeps runs that started together from pushing together.
        return self._pause() * (
            self._random.uniform(0.8, 1.0) if self.sink.adaptive_interval else 1.0
        )

    def _back_off(self, error: BaseException) -> float:
        if isinstance(error, NotYet):
            self._waiting = str(error)
            self.stalled_since = self._not_before = time.monotonic() + error.after
            return error.after
        self._note_stall()
        again = "It is tried again" + " in the background; nothing is lost" * self._live + "."
        self._voice.failed(error, again, reading=not self.sending)
        if isinstance(error, RetryLater):
            self._not_before = time.monotonic() + error.after
        self._failures += 1
        longest = 1.0 if self._closing else min(_LONGEST_BACKOFF, self._heartbeat_interval)
        pause = min(_FIRST_BACKOFF * 2 ** min(self._failures, 20), longest)
        return pause * self._random.uniform(0.5, 1.0)

    def _close(self) -> float | None:
        self._close_sink()
        if self._shared:
            self._shared.release()
        return None

    def _close_sink(self) -> None:
        opened, self._opened = self._opened, None
        try:
            if opened:
                opened.close()
        except (Exception, SystemExit) as error:
            self._voice.failed(error, "That was on closing it.")


class OutageReporter:
    """Reports an outage once for each cause, and its end once. A sink that flaps stays quiet."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._said: dict[str, float] = {}
        self._owes_recovery = False
        self.last_error: str | None = None
        # When the sink last took or refused a batch, on the monotonic clock.
        self.answered_at = -math.inf

    def failed(self, error: BaseException, consequence: str, *, reading: bool = False) -> None:
        own = isinstance(error, Rejected | RetryLater)
        text = str(error) if own else f"{type(error).__name__}: {error}"
        self.last_error = text = without_credentials(text).rstrip(". ")
        now = time.monotonic()
        if not self._owes_recovery:
            self._said = {cause: at for cause, at in self._said.copy().items() if now - at < _QUIET}
        cause = text[:8] if text.startswith("HTTP ") else re.sub(r"[\d.]+", "", text)[:60]
        if cause not in self._said and len(self._said) < 5:
            self._said[cause], self._owes_recovery = now, True
            what = "Reading a run for the sink" if reading else "The sink"
            logger.warning("%s %s failed: %s. %s", what, self._name, text, consequence)

    def recovered(self) -> None:
        if self._owes_recovery:
            self._owes_recovery = False
            logger.warning("The sink %s works again.", self._name)
