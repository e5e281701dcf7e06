"""Sends one run to one sink."""

from __future__ import annotations

import itertools
import math
import time
from dataclasses import replace

from mlmetrics._delivery.backlog import Backlog
from mlmetrics._delivery.feed import Busy, Chunk, Feed, Replaced
from mlmetrics._delivery.heartbeat import Heartbeat
from mlmetrics._delivery.lookup import StoreLookup
from mlmetrics._delivery.new_bests import NewBests
from mlmetrics._delivery.retry import OutageReporter, RetryPolicy, jitter
from mlmetrics._delivery.stats import SinkStats
from mlmetrics._model import COMMIT, RunInfo
from mlmetrics._model.progress import Pace
from mlmetrics._process.fork_guard import apart_from_forks
from mlmetrics._util.log import WarnOnce
from mlmetrics._util.threads import Worker
from mlmetrics.sinks._base import (
    BaseSink,
    Batch,
    MoreToSend,
    NotYet,
    PartlyRejected,
    Rejected,
    SeriesSink,
    destination_of,
    login_of,
    media_kinds_of,
    open_copy,
)
from mlmetrics.sinks._registry import parse_spec

SEND_TIMEOUT = 10.0
_BUSY_PAUSE = 0.1
# The final state goes ahead of the points unless this many times their estimated time is left.
_MARGIN = 1.5


class SinkSender:
    """Takes chunks from a feed and sends them to a sink as batches, until it is asked to close.

    A `live` run is in this process, and its sender runs on `worker`. An export has many senders for
    a sink: they share `outages`, its threads call their `tick`, and each keeps the sink open only
    while there may be more to send. With `same_tenant`, a token other than the one that the cursor
    was saved with is taken for a renewed one.
    """

    def __init__(
        self,
        sink: BaseSink,
        feed: Feed,
        interval: float,
        *,
        live: bool = True,
        outages: OutageReporter | None = None,
        is_new: bool = False,
        same_tenant: bool = True,
    ) -> None:
        self.sink, self._feed, self._live = sink, feed, live
        self._opened = open_copy(sink, feed.sink_state) if live else None
        self.worker = Worker(f"sink-{parse_spec(str(sink))[0]}", self.tick)
        self.retry = RetryPolicy()
        self.lookup = StoreLookup(feed.lineage, live=live, is_new=is_new)
        lineage = feed.lineage if live and destination_of(sink) else None
        self._new_bests = NewBests(lineage.best) if lineage else None
        self._heartbeat, self._pace = Heartbeat(sink, interval), Pace()
        self.outages = outages or OutageReporter(str(sink))
        self.seen_state: str | None = None
        # Whether a stall is the sink's doing, and not the source's or another sender's.
        self.sending = False
        # The batch to send again, and why it waits if that is no fault.
        self._unanswered: tuple[Batch, Chunk] | None = None
        self._waiting: str | None = None
        self._tickets = itertools.count(1)
        self._requested = self._served = 0
        self._close_by: float | None = None
        self._abandoned = self._state_refused = False
        self._delivered = self._given_up = 0
        self._backlog, self._once = Backlog(), WarnOnce()
        feed.wide_chunks = isinstance(sink, SeriesSink)
        # Whether the state may go ahead of the points, and whether the final one has to.
        self._state_first, self._end_first = live and isinstance(sink, SeriesSink), False
        self._run: RunInfo | None = None  # As it was last polled.
        self._polled_at, self._polled_closing = 0.0, False
        self._same_tenant, self._cursor_checked = same_tenant, False

    def request(self, deadline: float, *, close: bool = False) -> int:
        """Ask for all that is logged so far to be sent now. Returns a ticket for `settled`."""
        if close:
            self._close_by = deadline
        self._requested = ticket = next(self._tickets)
        self.retry.shorten()
        self.worker.wake()
        return ticket

    def settled(self, ticket: int, deadline: float) -> bool:
        """Whether waiting longer for a request would change nothing."""
        answered = self._served >= ticket and self._close_by is None
        return answered or self.worker.done or self.retry.not_before > deadline

    def has_all(self, ticket: int) -> bool:
        return self._served >= ticket and not self._given_up and not self._state_refused

    def has_refusals(self) -> bool:
        """Whether the sink has refused points, of an earlier attempt too."""
        return self._feed.has_refusals()

    def is_failing(self) -> bool:
        return self.retry.failures > 0

    def is_stalled(self) -> bool:
        """Whether the sink has left its last call unanswered, or has failed it."""
        return self.sending or self.is_failing()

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
            last_error=self._waiting or self.outages.last_error,
        )

    def cause(self) -> str:
        """Why the sink lacks something, as a clause."""
        refused = self._given_up or self._state_refused
        overload = None if refused or not self._feed.pending() else self._backlog.overload()
        if known := self._waiting or overload or self.outages.last_error:
            return known
        return "it did not answer in time" if self.sending else "the journal was still being read"

    def tick(self) -> float | None:
        """Send what is due. Returns the seconds to rest, or None once the sender has closed."""
        goal, closing = self._requested, self._close_by is not None
        if self._abandoned:
            return self._close()
        if (wait := self.retry.not_before - time.monotonic()) > 0:
            return wait
        try:
            if self._new_bests:
                if goal == self._served and (nap := self._new_bests.nap()) is not None:
                    return nap
                self._new_bests.before_send()
            self._catch_up()
        except Busy as busy:
            self.outages.last_error = str(busy)
            self.retry.note_stall(afresh=busy.advancing)
            return _BUSY_PAUSE
        except Replaced:
            return self._close()
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # A user's sink may raise SystemExit or CancelledError.
            return self._close() if self._abandoned else self._back_off(error)
        finally:
            # An unanswered batch may have arrived, so no other sender may take over from it.
            if not self._unanswered:
                self._feed.release()
        self.retry.reset()
        self._backlog.note_caught_up()
        if self._abandoned:
            return self._close()
        if not self._live and self.seen_state != "running":
            self._close_sink()
        self._served = goal
        if closing:
            return self._close()
        # Jitter keeps runs that started together from pushing together.
        pause = self._heartbeat.pause() * (jitter(0.8, 1) if self.sink.adaptive_interval else 1)
        return self._new_bests.rest(pause) if self._new_bests else pause

    def _catch_up(self) -> None:
        self.sending = False
        if self._unanswered:
            batch, chunk = self._unanswered
            self._check_store(self._latest() if self._live else batch.run)
            if self._state_first:
                chunk = chunk._replace(last=False)
                batch = self._batch(self._latest(), chunk)
            self._send(batch, chunk)
            self._heartbeat.sent_at = -math.inf  # Its heartbeat was as old as the batch.
        elif self._feed.claim():
            self._close_sink()  # It opens again with the state that the other sender saved.
        run = self._poll()
        if not self._cursor_checked and not self._cursor_holds(run):
            self._close_sink()
            self._feed.start_over()
            run = self._poll()
        self._cursor_checked = True
        while not self._abandoned:
            run = self._latest() if self._live else run
            chunk = self._feed.take(self.sink.max_batch_points)
            held = media_kinds_of(self.sink)
            chunk = chunk._replace(media=[each for each in chunk.media if each.kind in held])
            changed = chunk.changed or run.state != self._feed.sent_state or self._end_first
            if _has_content(chunk) or (chunk.last and (changed or self._heartbeat.is_due(run))):
                if self._check_store(run):
                    run = self._poll()
                    continue
                self._send(self._batch(run, chunk), chunk)
            else:
                self._commit(chunk, refused=False)
            if chunk.last:
                return

    def _cursor_holds(self, run: RunInfo) -> bool:
        """Whether the cursor was saved for this destination, and that still has it all."""
        feed = self._feed
        if feed.sent_state is None:
            return True  # Nothing has been sent.
        if not self._same_tenant and feed.login not in (None, login_of(self.sink)):
            return False
        self.sending = True
        self.retry.note_stall()
        with apart_from_forks():
            holds = self.sink.still_has(run, feed.sink_state, self._timeout())
        self.sending, self.retry.stalled_since = False, None
        return holds

    def _check_store(self, run: RunInfo) -> bool:
        """Whether the run has taken something over from the store, and must be read again."""
        if destination_of(self.sink) is None or run.order is None:
            return False
        self._waiting, self.sending = None, True
        self.retry.note_stall()
        with apart_from_forks():
            changed = self.lookup.check(self._open(), run, self._timeout())
        self.sending = False
        return changed

    def _open(self) -> BaseSink:
        if self._opened is None:
            self._opened = open_copy(self.sink, self._feed.sink_state)
        return self._opened

    def _timeout(self) -> float:
        left = math.inf if self._close_by is None else self._close_by - time.monotonic()
        return max(min(SEND_TIMEOUT, left), 0.05)

    def _poll(self) -> RunInfo:
        self._polled_at, self._polled_closing = time.monotonic(), self._close_by is not None
        run = self._feed.poll()
        self._run = run if self._live else None
        self.seen_state = run.state
        for kind in sorted({*run.media.values()}.difference(media_kinds_of(self.sink))):
            self.outages.cannot_hold(kind)
        if self._live and self._backlog.keeps_growing(pending := self._feed.pending()):
            self._once.warn(
                "behind",
                f"The sink {self.sink} falls behind, by {pending:,} points so far "
                f"({self.cause()}). They wait in the journal. Log fewer names, or less often.",
            )
        return run

    def _latest(self) -> RunInfo:
        """The state for the next batch. A long backlog makes that of the last poll an old one."""
        began_closing = self._close_by is not None and not self._polled_closing
        is_old = time.monotonic() - self._polled_at > self._heartbeat.shortest_pause
        return self._poll() if self._run is None or began_closing or is_old else self._run

    def _runs_out_of_time(self, chunk: Chunk) -> bool:
        if not self._state_first or self._close_by is None:
            return False
        needed = self._backlog.seconds_for(self._feed.pending(), chunk.size)
        return _MARGIN * needed > self._close_by - time.monotonic()

    def _batch(self, run: RunInfo, chunk: Chunk) -> Batch:
        if not chunk.last and run.state != "running" and self._runs_out_of_time(chunk):
            self._end_first = True  # Or the run would seem lost, with an old state.
        has_end = self._end_first or (chunk.resent and run.state == self._feed.sent_state)
        if not chunk.last and run.state != "running" and not has_end:
            # Whoever sees the run end must already have all of its points.
            run = replace(run, state="running", end_time=None)
        if run.provenance:
            commit = run.provenance.get(COMMIT)
            run = replace(run, provenance={COMMIT: commit} if commit else None)
        return Batch(
            run=self._heartbeat.stamp(self._pace.stamp(run), live=self._live),
            points=chunk.points,
            attempt=chunk.attempt,
            resume_step=chunk.resume_step,
            resent=chunk.resent,
            more=not chunk.last,
            media=chunk.media,
        )

    def _send(self, batch: Batch, chunk: Chunk) -> None:
        # A retry of points is the very same batch. A retry of the state is the newest state.
        self._unanswered = (batch, chunk) if _has_content(chunk) else None
        started, self._waiting, self.sending = time.monotonic(), None, True
        self.retry.note_stall()
        try:
            with apart_from_forks():
                self._open().send(batch, self._timeout())
        except NotYet as wait:
            self._backlog.note_try(started, wait=wait.after)
            raise
        except Rejected as error:
            self._backlog.forget()
            taken = error.taken if isinstance(error, PartlyRejected) else 0
            self.outages.failed(error, self._consequence(len(chunk.points) - taken))
            self._state_refused = True
            self.lookup.note_failure()
            if self._unanswered:
                self._commit(chunk, refused=not 0 < taken == chunk.size, taken=taken)
        else:
            self._backlog.note_try(started)
            self._backlog.note_batch(len(chunk.points))
            self._heartbeat.sent_at = time.monotonic()
            self._heartbeat.send_took = self._heartbeat.sent_at - started
            self._feed.sent_state, self._state_refused = batch.run.state, False
            self._commit(chunk, refused=False)
            if chunk.points or not self._given_up:  # A sink may take the state and refuse points.
                self.outages.recovered()
        self.sending, self.retry.stalled_since = False, None
        self.outages.answered_at = time.monotonic()

    def _commit(self, chunk: Chunk, *, refused: bool, taken: int = 0) -> None:
        self._unanswered, self._feed.login = None, login_of(self.sink)
        try:
            if self._opened is not None:
                self._feed.sink_state = self._opened.saved_state()
        finally:  # If that raises, the batch has still arrived, and must not be sent again.
            self._feed.commit(refused=refused)
            delivered = taken if refused else chunk.size
            self._given_up += chunk.lost + chunk.size - delivered
            self._delivered += delivered

    def _consequence(self, refused: int) -> str:
        if refused:
            where = "journal" if self._live else "source"
            return f"{refused:,} points are given up for this sink; they stay in the {where}."
        return "The state will be offered again."

    def _back_off(self, error: BaseException) -> float:
        if isinstance(error, NotYet):
            self._waiting = None if isinstance(error, MoreToSend) else str(error)
            if self._state_first and self._unanswered and not self._end_first:
                # Nothing may keep a request to close from waking it, to send the final state.
                self.retry.reset()
                self._end_first = self._runs_out_of_time(self._unanswered[1])
                return 0.0 if self._end_first else error.after
        else:
            self._backlog.forget()
            self.lookup.note_failure()
            how = " in the background; nothing is lost" if self._live else ""
            self.outages.failed(error, f"It is tried again{how}.", reading=not self.sending)
        longest = self._heartbeat.interval if self._close_by is None else 1.0
        return self.retry.pause_after(error, longest)

    def _close(self) -> float | None:
        self._close_sink()
        self._feed.release()
        return None

    def _close_sink(self) -> None:
        opened, self._opened = self._opened, None
        try:
            if opened is not None:
                with apart_from_forks():
                    opened.close()
        except (Exception, SystemExit) as error:
            self.outages.failed(error, "That was on closing it.")


def _has_content(chunk: Chunk) -> bool:
    return bool(chunk.points or chunk.media) or chunk.resume_step is not None
