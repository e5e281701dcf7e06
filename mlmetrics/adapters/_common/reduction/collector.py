"""On rank 0: holds each record until the other ranks have sent theirs, or have gone past it."""

from __future__ import annotations

import sys
import time
from dataclasses import dataclass, field
from typing import NamedTuple

from mlmetrics._host.interrupts import suppress
from mlmetrics.adapters._common.records import Record, RecordWriter
from mlmetrics.adapters._common.reduction.channel import STORE_ERRORS, Channel, poll_until

# The seconds for which a record is held, while training goes on and when the run ends.
HOLD_FOR_BUSY = 1800.0, 30.0  # for a rank within an epoch or a pass, since it was last heard
HOLD_FOR_IDLE = 60.0, 3.0  # for one between them, which may yet begin this pass
HOLD_FOR_UNSEEN = 10.0, 3.0  # for one that may have no loop, since the training began

LAST = sys.maxsize


class Place(NamedTuple):
    """Where a record belongs. It is the same on all ranks, whatever passes each of them skips."""

    period: int  # Odd for an epoch, and even for the time before, between and after epochs.
    steps: int  # since the epoch began, or LAST for its end
    scope: str = ""  # of a pass, which follows that step's batches
    repeat: int = 0

    @property
    def order(self) -> tuple[int, int, bool]:
        return self.period, self.steps, bool(self.scope)


class Message(NamedTuple):
    rank: int
    place: Place
    is_busy: bool  # whether the rank is within an epoch or a pass
    record: Record | None = None
    time: float = 0.0  # when rank 0 got it


@dataclass
class _Held:
    since: float
    parts: dict[int, Record] = field(default_factory=dict)


class Collector:
    """Merges the ranks' records, and writes them in order."""

    # Whether no other rank came to the previous training. Then none is waited for again.
    _was_alone = False

    def __init__(self, channel: Channel, writer: RecordWriter) -> None:
        self._channel, self._writer = channel, writer
        self._began = self._pass_began = time.monotonic()
        self._pass_seconds = 0.0  # A long pass can end much later on another rank.
        self._latest: dict[int, Message] = {}
        self._held: dict[Place, _Held] = {}
        self._written = Place(-1, 0)  # of the latest record that was written

    @property
    def is_holding(self) -> bool:
        return bool(self._held)

    def take(self, message: Message) -> None:
        now = time.monotonic()
        self._latest[message.rank] = message._replace(record=None, time=now)
        if message.rank == 0 and message.place.scope:
            self._pass_began, self._pass_seconds = now, now - self._pass_began
        if message.record and (message.rank == 0 or not self._is_late(message.place)):
            self._held.setdefault(message.place, _Held(now)).parts[message.rank] = message.record
            if self not in _holding:
                _holding.append(self)

    def collect(self, *, is_ending: bool = False, is_final: bool = False) -> bool:
        """Write what is ready, or all if `is_final`. This never waits. True if nothing is left."""
        with suppress(*STORE_ERRORS):
            for message in self._channel.receive():
                self.take(message)
        for place in sorted(self._held, key=lambda place: place.order):
            missing = [rank for rank in range(self._channel.world_size) if self._owes(rank, place)]
            if not is_final and any(self._may_come(rank, place, is_ending) for rank in missing):
                return False
            self._write(place, missing)
        if self in _holding:
            _holding.remove(self)
        return True

    def drain(self, most: float = float("inf")) -> None:
        """Wait for the last records, at most for `most` seconds."""
        deadline = time.monotonic() + most

        def is_done() -> bool:
            is_empty, now = self.collect(is_ending=True), time.monotonic()
            in_passes = (
                each for each in self._latest.values() if each.place.scope and each.is_busy
            )
            is_quiet = all(now > each.time + HOLD_FOR_BUSY[1] for each in in_passes)
            return (is_empty and is_quiet) or now >= deadline

        poll_until(is_done)
        Collector._was_alone = len(self._latest) == 1

    def _is_late(self, place: Place) -> bool:
        """Whether the other ranks' parts have been written. Alone it would be a second value."""
        return place.order < self._written.order or place == self._written

    def _owes(self, rank: int, place: Place) -> bool:
        latest = self._latest.get(rank)
        has_passed = latest is not None and latest.place.order > place.order
        return not has_passed and rank not in self._held[place].parts

    def _may_come(self, rank: int, place: Place, is_ending: bool) -> bool:
        now, latest = time.monotonic(), self._latest.get(rank)
        if latest is None:
            is_expected = not (is_ending and Collector._was_alone)
            return is_expected and now < self._began + HOLD_FOR_UNSEEN[is_ending]
        if latest.is_busy:
            return now < latest.time + HOLD_FOR_BUSY[is_ending] + self._pass_seconds
        return now < max(latest.time, self._held[place].since) + HOLD_FOR_IDLE[is_ending]

    def _write(self, place: Place, missing: list[int]) -> None:
        parts = self._held.pop(place).parts
        record, *others = (parts[rank] for rank in sorted(parts))
        for other in others:
            record.merge(other)
        self._written = place
        if record.kind == "batches" and (later := self._next_batches(place, parts)):
            later.sums.merge(record.sums)
            later.own_tokens += record.own_tokens
            return
        if cut := [rank for rank in missing if self._is_within(rank, place)]:
            self._writer.output.warn(
                f"Another rank did not answer (rank {cut[0]}). The batch records lack its batches, "
                "and an epoch or a pass that it began has no mean.",
                key="a rank did not answer",
            )
            record.complete = record.kind == "batches"
        self._writer.write(record)

    def _is_within(self, rank: int, place: Place) -> bool:
        if (latest := self._latest.get(rank)) is None:
            return False
        return latest.place == place if place.scope else latest.place.period == place.period

    def _next_batches(self, place: Place, parts: dict[int, Record]) -> Record | None:
        """The record that takes these batches in, as when their rank ran out between two."""
        for later in sorted(self._held, key=lambda each: each.order):
            for rank, record in self._held[later].parts.items():
                if later.period == place.period and record.kind == "batches" and rank not in parts:
                    return record
        return None


# Those that hold records. The tracker of one may be gone, as after a `Loop` that only evaluates.
_holding: list[Collector] = []


def collect_all() -> None:
    for collector in list(_holding):
        collector.collect()
