"""For a loop that any of the ranks of `torch.distributed` may run, and any pass of which they skip.

Each rank sends its records to rank 0 and goes on. Ranks wait for one another only to vote, which
they do if one of them has stop rules or a timer, or has been told to stop.
"""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar

from mlmetrics import Run
from mlmetrics._host.interrupts import pass_on_interrupt
from mlmetrics._util.log import logger
from mlmetrics.adapters._common import core
from mlmetrics.adapters._common.records import Record, RecordWriter
from mlmetrics.adapters._common.reduction.base import Reduction, for_other_ranks, stop_reason
from mlmetrics.adapters._common.reduction.channel import STORE_ERRORS, Channel, poll_until
from mlmetrics.adapters._common.reduction.collector import (
    HOLD_FOR_BUSY,
    HOLD_FOR_IDLE,
    HOLD_FOR_UNSEEN,
    LAST,
    Collector,
    Message,
    Place,
    collect_all,
)
from mlmetrics.adapters._common.reduction.votes import NEVER, Result, Votes

# The seconds that a vote waits for a rank that should come, and for one that may skip a pass.
_VOTE_SECONDS, _PASS_VOTE_SECONDS = 10.0, 1.0
_STEPS_IN_A_PERIOD = 1 << 36

F = TypeVar("F", bound=Callable[..., Any])


def _while_connected(method: F) -> F:
    """If the store is gone, so is a rank or its launcher. The method then returns None."""

    @wraps(method)
    def call(self: AnyRanks, *arguments: Any, **options: Any) -> Any:
        try:
            return method(self, *arguments, **options) if self._is_connected else None
        except STORE_ERRORS as error:
            pass_on_interrupt(error)
            self._is_connected = False
            self.writer.output.warn(f"The other ranks' values are lost from here on: {error}")
            return None

    return call  # type: ignore[return-value]


class AnyRanks(Reduction):
    is_shared, knows_offset = True, False

    def __init__(self, writer: RecordWriter, run: Run, channel: Channel, has_timer: bool) -> None:
        super().__init__(writer)
        self._run, self._channel, self._votes = run, channel, Votes(channel)
        self._collector = None if channel.rank else Collector(channel, writer)
        self._began = self._pass_began = time.monotonic()
        self._look_for_rank_0_at = self._began + HOLD_FOR_IDLE[0]
        self._is_connected = True
        self._is_busy = self._is_voting = self._has_called_votes = self._is_stopping = False
        self._period = self._steps = self._first = 0
        self._repeats: Counter[str] = Counter()  # of each scope, since the last step
        self._pass = Place(0, 0)
        self._skipped: set[str] = set()  # the passes that some rank did not run the last time
        self._agreed = -1  # the latest period between epochs that had its vote
        self._send(Place(0, 0))
        if self._is_training and (has_timer or run.rules):
            self._call_votes()
        core.at_end(run, self._end_run)

    @property
    def _position(self) -> int:
        return self._period * _STEPS_IN_A_PERIOD + self._steps

    def begin_epoch(self, step: int, length: int | None) -> bool:
        self.agree_before_epoch()
        self._catch_up()
        self._next_period()
        self._first, self._is_busy = max(step, self.furthest_step), True
        self._send(Place(self._period, 0))
        return False

    def begin_pass(self, scope: str) -> None:
        self._catch_up()
        self._pass = self._place(scope)
        self._pass_began, self._is_busy = time.monotonic(), True
        self._send(self._pass)
        if self._is_voting:
            self._count_in_pass(1)

    def end_step(self, step: int, is_due: bool) -> bool:
        is_first, self._steps = self._steps == 0, step - self._first
        self._repeats.clear()
        if self._run.stop_reason and not self._has_called_votes:
            self._call_votes()
        if not self._is_voting and (is_first or is_due):
            self._look_at_ranks()
        if self._is_voting and (result := self._vote("step", is_due=is_due)):
            if result.holds_records and not result.is_due:  # as of a pass that some rank skipped
                self._agree("held")
            return bool(result.is_due)
        collect_all()
        return is_due

    def add(self, record: Record) -> None:
        if record.kind == "pass":
            self._is_busy = self._period % 2 == 1
            self._send(self._pass, record)
        elif record.kind == "batches":
            self._steps = record.step - self._first
            self._send(self._place(""), record)
        else:
            self._is_busy = False
            self._send(Place(self._period, LAST), record)
            self._next_period()
            self._end_epoch(record.step)
        if not self._is_voting:
            collect_all()
        elif record.kind == "pass" and record.complete:
            self._agree_after_pass()
        elif record.kind == "batches" and not record.is_last:
            self._agree("batches")

    def agree_before_epoch(self) -> None:
        if self._is_voting and self._agreed != self._period:
            self._agreed = self._period
            self._agree("epoch")

    def should_stop(self, run: Run) -> bool:
        return self._is_stopping

    def close(self, *, is_abrupt: bool) -> None:
        if self._period == LAST:
            return
        self._catch_up()
        self._leave()
        if self._collector and not is_abrupt:
            # Not for long: under DDP's join(), the others cannot end until this rank has gone on.
            self._collector.drain(HOLD_FOR_IDLE[1])
            if self._is_training:
                self._run.should_stop()
            self._close_channel()

    def _next_period(self) -> None:
        self._period, self._steps = self._period + 1, 0
        self._repeats.clear()

    def _place(self, scope: str) -> Place:
        self._repeats[scope] += 1
        return Place(self._period, self._steps, scope, self._repeats[scope])

    def _send(self, place: Place, record: Record | None = None) -> None:
        message = Message(self._channel.rank, place, self._is_busy, record)
        if self._collector:
            return self._collector.take(message)
        self._send_to_rank_0(message._replace(record=record and for_other_ranks(record)))
        if record and core.records(self._run):  # as with MLMETRICS_ALL_RANKS
            self.writer.write(record)

    @_while_connected
    def _send_to_rank_0(self, message: Message) -> None:
        if time.monotonic() > self._look_for_rank_0_at:
            self._look_for_rank_0_at = float("inf")
            self._is_connected = bool(self._channel.get("has_rank_0"))
        if self._is_connected:
            self._channel.send(message)
        else:
            logger.warning(
                "Rank %d runs a loop that rank 0 does not, and only rank 0 records. To record on "
                "this rank instead, pass rank=0 to mlmetrics.init() here.",
                message.rank,
                extra={"on_any_rank": True},
            )

    @_while_connected
    def _end_epoch(self, step: int) -> None:
        """No vote here: under DDP's join(), ranks with more batches need this one to go on."""
        self._channel.raise_to(f"step/{self._period}", step)
        if self._is_voting:
            self._votes.skip_until(self._position)

    @_while_connected
    def _catch_up(self) -> None:
        if self._period % 2 == 0 and self._period:
            self.furthest_step = self._channel.raise_to(f"step/{self._period}", 0)

    @_while_connected
    def _count_in_pass(self, change: int) -> int:
        return self._channel.add(f"pass/{self._pass}", change)

    @_while_connected
    def _call_votes(self) -> None:
        self._has_called_votes = True
        self._channel.set_once("votes", str(self._position))

    @_while_connected
    def _look_at_ranks(self) -> None:
        """Ranks that share their gradients all see here what any of them did before this step."""
        self._are_all_here()
        if (since := self._channel.get("votes")) and int(since) < self._position:
            self._is_voting = True
            self._votes.skip_until(self._position)

    def _are_all_here(self) -> bool:
        if self.ranks < self._channel.world_size:
            self.ranks = self._channel.add("members")
        return self.ranks >= self._channel.world_size

    @_while_connected
    def _vote(
        self, name: str, *, is_due: bool = False, limit: Callable[[], float] | None = None
    ) -> Result | None:
        run, deadline = self._run, self._began + HOLD_FOR_UNSEEN[1]
        reason = stop_reason(run)
        holds_records = bool(self._collector and self._collector.is_holding)
        own = Result(is_due, holds_records, reason and f"{reason} (on rank {run.rank})")
        poll_until(lambda: self._are_all_here() or time.monotonic() > deadline)
        if self.ranks < self._channel.world_size or self._votes.have_ended:
            self._votes.skip_until(self._position + 1)
            if reason and not self._is_stopping:
                self.writer.output.warn(
                    f"Training should stop ({reason}), but goes on: not all ranks run this loop, "
                    "and the others might be left waiting. Tell them of mlmetrics.should_stop() "
                    "yourself, and leave the loop."
                )
            return None
        seconds = limit or (lambda: _VOTE_SECONDS)
        result = self._votes.hold(self._position, name, seconds, own, by_all=limit is None)
        if result and result.stop:
            self._is_stopping = True
            run.stop(result.stop)
        return result

    def _agree(self, name: str, limit: Callable[[], float] | None = None) -> bool:
        """Once all have come, rank 0 has every record. A second vote tells what its rules say."""
        if not self._vote(f"{name}/sent", limit=limit):
            return False
        if self._collector:
            self._collector.collect(is_final=True)
        self._vote(f"{name}/written")
        return True

    def _agree_after_pass(self) -> None:
        scope, took = self._pass.scope, time.monotonic() - self._pass_began

        def limit() -> float:
            if self._count_in_pass(0) == self._channel.world_size:
                return HOLD_FOR_BUSY[1] + took
            return 0.0 if scope in self._skipped else _PASS_VOTE_SECONDS

        if self._agree(f"{scope}/{self._pass.repeat}", limit):
            self._skipped.discard(scope)
        else:
            self._skipped.add(scope)

    def _leave(self) -> None:
        self._period, self._is_busy = LAST, False
        self._send(Place(LAST, 0))
        if self._is_voting:
            self._end_votes()

    @_while_connected
    def _end_votes(self) -> None:
        self._votes.skip_until(NEVER)

    @_while_connected
    def _close_channel(self) -> None:
        self._channel.set_once("closed", "yes")

    def _end_run(self) -> None:
        # Not if there is nothing to tell: torch prints a warning if rank 0's store has gone.
        if self._period != LAST and (self._collector or self._is_busy):
            self._leave()
        if self._collector:
            if not core.is_ending_badly(self._run):
                self._collector.drain()
            self._collector.collect(is_final=True)
