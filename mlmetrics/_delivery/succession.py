"""Keeps one run's attempts on different disks from overwriting one another in a store.

Before its first write, a sender asks the store for the run. What an older attempt left there is
taken into the journal. To a newer attempt it gives way, and it asks again when one is likely.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Protocol

from mlmetrics._model import AttemptOrder, RunInfo
from mlmetrics._model.history import History
from mlmetrics._model.succession import ROUNDING, follows, follows_unseen, order_of
from mlmetrics._process import lifecycle
from mlmetrics._util.log import WarnOnce
from mlmetrics.sinks._base import BaseSink, NotYet, RetryLater, is_up, store_of
from mlmetrics.sinks._store import SlowAnswer, Store, Unreadable

# The most points that are fetched, for exact summaries after a resume and for the stop rules.
_MOST_POINTS, _MOST_NAMES = 200_000, 50
# While all is well the store is asked this seldom: in seconds, and in times its last answer took.
_ROUTINE, _REST_FACTOR = 60.0, 200
# A store that answers within this many seconds is also asked before the final state.
_QUICK = 0.5
# What a store has this soon after an attempt began, in seconds, was there before it.
_AT_START = 30.0
# After so many failed questions, a store that takes writes gets them all the same.
_MOST_FAILURES = 3


class Lineage(Protocol):
    """A journal, as far as it can take over from another disk's attempts."""

    def orders(self) -> dict[int, AttemptOrder]: ...
    def predecessors(self) -> set[int]: ...
    def take_over(
        self, stored: RunInfo, attempt: int, histories: Mapping[str, History]
    ) -> None: ...
    def settle(self) -> bool: ...


class Succession:
    """One sender's checks. A run that `is_new` has an id that no earlier attempt can have had."""

    def __init__(self, lineage: Lineage | None, *, live: bool, is_new: bool = False) -> None:
        self._lineage, self._live, self._is_new = lineage, live, is_new
        self.watched: Collection[str] = ()  # The names that stop rules need.
        self.on_answer: Callable[[], None] = lambda: None
        self.has_asked = is_new
        self._problem: str | None = None  # Why the store cannot be read.
        self._began, self._sigterms = time.monotonic(), lifecycle.sigterms()
        self._at_start, self._failures = live, 0
        self._in_doubt = self._superseded = False
        self._asked_at, self._took = self._began, 0.0
        self._asking_since: float | None = None
        self._asked_in: str | None = None
        self._once = WarnOnce()

    def note_failure(self) -> None:
        """A send has failed. Another attempt may take over before the next one arrives."""
        self._in_doubt = not self._is_new
        if self._problem:
            self.has_asked, self._problem, self._at_start = self._is_new, None, False

    def check(self, sink: BaseSink, run: RunInfo, timeout: float) -> bool:
        """Called before each send to the opened `sink`. True if the journal has changed."""
        store, lineage = store_of(sink), self._lineage
        if store is None or run.order is None:
            return False
        changed, store.superseded = False, self._superseded
        if self._is_due(run):
            self._asking_since = self._asking_since or time.monotonic()
            try:
                changed = self._ask(sink, store, run, timeout)
            except SlowAnswer:
                # Writing first is put right when the answer comes, but a short run may not see it.
                if not self.has_asked and (not self._live or run.partial or not run.metrics):
                    raise NotYet("it is still listing its runs", 0.1) from None
                return bool(lineage and lineage.settle())
            except Unreadable as error:
                self._problem = str(error)
            except NotYet:
                raise
            except RetryLater as error:
                self._failures, self._at_start, self._asking_since = self._failures + 1, False, None
                self._in_doubt = True
                if self._failures < _MOST_FAILURES or error.after or not is_up(sink, timeout):
                    raise
                self._problem = str(error)
            self._asked_at = time.monotonic()
            self._took = self._asked_at - (self._asking_since or self._asked_at)
            self.has_asked, self._in_doubt, self._asked_in = True, False, run.state
            self._failures, self._asking_since = 0, None
            self.on_answer()
        store.has_predecessor = bool(lineage and (run.partial or lineage.predecessors()))
        return bool(lineage and lineage.settle()) or changed

    def _is_due(self, run: RunInfo) -> bool:
        if self._superseded or self._problem:
            return False
        if not self.has_asked or self._in_doubt or self._asking_since:
            return True
        silence = time.monotonic() - self._asked_at
        if self._live and lifecycle.sigterms() > self._sigterms:
            return run.state != self._asked_in or silence > 10 * self._took
        if self._is_new:
            return False
        if run.state != "running" and run.state != self._asked_in and self._took < _QUICK:
            return True
        return silence > max(_ROUTINE, _REST_FACTOR * self._took)

    def _ask(self, sink: BaseSink, store: Store, run: RunInfo, timeout: float) -> bool:
        first, lineage = not self.has_asked, self._lineage
        if not first and not store.may_be_superseded(run, timeout):
            return False
        if (stored := store.look_up(run, timeout, live=self._live)) is None:
            return False
        found, own = order_of(stored), lineage.orders() if lineage else {0: order_of(run)}
        same = [number for number, order in own.items() if order.start == found.start]
        if same:
            if first and lineage:
                store.continue_with(same[0] + 1)
            return False
        is_known = lineage is not None and found.start in lineage.predecessors()
        at_start = first and self._at_start and time.monotonic() - self._began < _AT_START
        if not (at_start or is_known or self._follows(run, stored)):
            self._superseded = True
            store.give_way(timeout)
            self._once.warn("newer", _NEWER.format(run.run_id, sink))
            return False
        if not lineage or not first:
            return False
        later = [n for n, order in own.items() if follows(replace(run, order=order), stored)]
        number = max(own) if at_start else min(later, default=max(own))
        try:
            histories = store.histories(self._wanted(stored), timeout)
        except Unreadable:
            histories = {}
        lineage.take_over(stored, number, histories)
        store.continue_with(number)
        return True

    def _follows(self, run: RunInfo, stored: RunInfo) -> bool:
        if self.has_asked or not (self._live or self._was_never_sent(run, stored)):
            return follows(run, stored)
        if self._live and lifecycle.sigterms() > self._sigterms:
            run = replace(run, state="terminated")
        return follows_unseen(run, stored)

    def _was_never_sent(self, run: RunInfo, stored: RunInfo) -> bool:
        """One that resumed and reached the store has taken over from it, or been taken over."""
        if not run.partial or (self._lineage and self._lineage.predecessors()):
            return False
        is_raised = order_of(stored).rank == order_of(run).rank + 1
        return not is_raised and abs(stored.start_time - run.start_time) > ROUNDING

    def _wanted(self, stored: RunInfo) -> list[str]:
        """The names whose points are fetched: those that rules watch, then the shortest."""
        names, left = [], _MOST_POINTS
        by_need = sorted(
            stored.metrics.items(), key=lambda m: (m[0] not in self.watched, m[1].count)
        )
        for name, summary in by_need:
            if summary.count <= left:
                names.append(name)
                left -= summary.count
        # All names come in one query, but a choice of them takes a query each.
        return names if len(names) == len(stored.metrics) else names[:_MOST_NAMES]


_NEWER = (
    "A newer attempt of run {!r} has reported to the sink {}, so this one's state is no longer "
    "sent there. If they are different trainings, give each its own run id."
)
