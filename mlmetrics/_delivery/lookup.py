"""Asks a store for a run's attempts on other disks.

Readers do not depend on this: they add up what each attempt has written under its own key. It is
for the series of the whole run, the other sinks, the stop rules and the journal.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Protocol

from mlmetrics._model import RunInfo
from mlmetrics._model.attempts import Totals, add_up
from mlmetrics._model.facts import AttemptFacts, ExactCut
from mlmetrics._model.history import History
from mlmetrics._model.stored import (
    StoredAttempt,
    added_up,
    as_one_attempt,
    exact_cuts,
    own_attempts,
    whole_run,
    within_budget,
)
from mlmetrics._process import lifecycle
from mlmetrics._util.log import WarnOnce
from mlmetrics.sinks._base import BaseSink, NotYet, RetryLater, is_up, store_of
from mlmetrics.sinks._store import SlowAnswer, Store, Unreadable

# While all is well the store is asked this seldom: in seconds, and in times its last answer took.
_ROUTINE, _REST_FACTOR = 60.0, 200
# A store that answers within this many seconds is also asked before the final state.
_QUICK = 0.5
# What a store has this soon after an attempt began, in seconds, was there before it.
_AT_START = 30.0
# After so many failed questions, a store that takes writes gets them all the same.
_MOST_FAILURES = 3


class Lineage(Protocol):
    """A journal, as far as it can learn of other disks' attempts."""

    def totals(self) -> Totals: ...
    def best(self) -> float | None: ...
    def own_points(self, number: int, names: Collection[str]) -> Mapping[str, History]: ...
    def learn(self, stored: StoredAttempt, before: int, points: Mapping[str, History]) -> bool: ...
    def add_cuts(self, attempt_id: int, cuts: Mapping[str, ExactCut]) -> None: ...
    def tell_changes(self) -> None: ...


class StoreLookup:
    """One sender's questions. A run that `is_new` has an id that no other attempt can have."""

    def __init__(self, lineage: Lineage | None, *, live: bool, is_new: bool = False) -> None:
        self._lineage, self._live, self._is_new = lineage, live, is_new
        self.watched: Collection[str] = ()  # The names that stop rules need.
        self.on_answer: Callable[[], None] = lambda: None
        self.has_asked = is_new
        self._is_unreadable = self._in_doubt = False
        self._began, self._sigterms = time.monotonic(), lifecycle.sigterms()
        self._at_start, self._failures = live, 0
        self._asked_at, self._took = self._began, 0.0
        self._asking_since: float | None = None
        self._asked_in: str | None = None
        self._fetched: set[tuple[int, str, int | None]] = set()  # attempt's id, name, cutoff
        self._asked: Store | None = None
        self._once = WarnOnce()

    def note_failure(self) -> None:
        """A send has failed. Another attempt may report before the next one arrives."""
        self._in_doubt = not self._is_new
        if self._is_unreadable:
            self.has_asked, self._is_unreadable, self._at_start = self._is_new, False, False

    def check(self, sink: BaseSink, run: RunInfo, timeout: float) -> bool:
        """Called before each send to the opened `sink`. True if the journal has changed."""
        if (store := store_of(sink)) is None or run.order is None:
            return False
        changed = False
        if self._is_due(run, store):
            self._asking_since = self._asking_since or time.monotonic()
            try:
                changed = self._ask(sink, store, run, timeout)
            except SlowAnswer:
                # Only the series of the whole run can suffer, so a run that seems new goes ahead.
                if not self.has_asked and (not self._live or run.partial or not run.metrics):
                    raise NotYet("it is still listing its runs", 0.1) from None
                return False
            except Unreadable:
                self._is_unreadable = True
            except NotYet:
                raise
            except RetryLater as error:
                self._failures, self._at_start, self._asking_since = self._failures + 1, False, None
                self._in_doubt = True
                if self._failures < _MOST_FAILURES or error.after or not is_up(sink, timeout):
                    raise
                self._is_unreadable = True
            self._asked_at, self._asked = time.monotonic(), store
            self._took = self._asked_at - (self._asking_since or self._asked_at)
            self.has_asked, self._in_doubt, self._asked_in = True, False, run.state
            self._failures, self._asking_since = 0, None
        if self._lineage:
            changed |= not self._is_unreadable and self._settle_doubts(self._lineage, store)
            self._lineage.tell_changes()
        self.on_answer()
        return changed

    def _is_due(self, run: RunInfo, store: Store) -> bool:
        if self._is_unreadable:
            return False
        if not self.has_asked or self._in_doubt or self._asking_since:
            return True
        silence = time.monotonic() - self._asked_at
        if self._live and lifecycle.sigterms() > self._sigterms:
            return run.state != self._asked_in or silence > 10 * self._took
        if self._is_new:
            return False
        has_ended = run.state != "running" and run.state != self._asked_in
        if store is not self._asked or (has_ended and self._took < _QUICK):
            return True
        return silence > max(_ROUTINE, _REST_FACTOR * self._took)

    def _ask(self, sink: BaseSink, store: Store, run: RunInfo, timeout: float) -> bool:
        own = own_attempts(run) or [as_one_attempt(run)]
        ids = {each.facts.id for each in own}
        others = [e for e in store.look_up(run, timeout, live=self._live) if e.facts.id not in ids]
        at_start = self._at_start and not self.has_asked
        at_start &= time.monotonic() - self._began < _AT_START
        places = _places(own, others, at_start)
        newer = [each for each in others if each.facts.id not in places]
        store.to_preserve = [each for each in others if each.facts.is_cumulative and run.totals]
        store.is_superseded, store.ended_run = bool(newer), None
        if newer:
            self._once.warn("newer", _NEWER.format(run.run_id, sink))
            store.ended_run = self._if_ended([*others, *own], store, ids)
        changed = False
        if others and self._lineage:
            totals = add_up(each.facts for each in [*others, *own])
            for each in sorted(others, key=lambda each: -each.facts.order):
                if before := places.get(each.facts.id):
                    changed |= self._lineage.learn(each, before, self._watched(store, totals, each))
        return changed

    def _if_ended(self, every: list[StoredAttempt], store: Store, own: set[int]) -> RunInfo | None:
        """The whole run, which this attempt may have overwritten, and may add to."""
        totals, lineage = added_up(every), self._lineage

        def fetch(facts: AttemptFacts, names: Collection[str]) -> Mapping[str, History]:
            if facts.id in own:
                return lineage.own_points(facts.number, names) if lineage else {}
            return store.points(totals, facts, names)

        if totals.facts[-1].state == "running":
            return None
        return whole_run(every, added_up(every, fetch), has_history=False)

    def _watched(
        self, store: Store, totals: Totals, stored: StoredAttempt
    ) -> Mapping[str, History]:
        digests = {} if self.has_asked else stored.facts.metrics or {}
        names = within_budget({n: digests[n].points for n in self.watched if n in digests})
        return store.points(totals, stored.facts, names) if names else {}

    def _settle_doubts(self, lineage: Lineage, store: Store) -> bool:
        """Where a resume cuts another disk's attempt, make its digests from its points."""
        totals = lineage.totals()
        try:
            cuts = exact_cuts(totals, partial(store.points, totals), self._fetched)
        except (Unreadable, RetryLater):
            cuts = {}  # Readers settle them for themselves.
        for key, limits in totals.wanted.items():
            self._fetched.update((key, name, step) for name, step in limits.items())
        for key, each in cuts.items():
            lineage.add_cuts(key, each)
        return bool(cuts)


def _places(
    own: Sequence[StoredAttempt], others: Sequence[StoredAttempt], at_start: bool
) -> dict[int, int]:
    """For each of `others` that is not the newer, the number of the own attempt that follows it."""
    numbers, last = {each.facts.id: each.facts.number for each in own}, own[-1].facts
    places: dict[int, int] = {}
    waiting: list[int] = []
    for each in add_up(each.facts for each in [*others, *own]).facts if others else ():
        if each.id in numbers:
            places.update(dict.fromkeys(waiting, numbers[each.id]))
            waiting = []
        else:
            waiting.append(each.id)
    for _, facts in others if at_start else ():
        if all(known.id != last.id for known in facts.earlier):
            places.setdefault(facts.id, last.number)
    return places


_NEWER = (
    "A newer attempt of run {!r} has reported to the sink {}, which now shows that one's state. If "
    "they are different trainings, give each its own run id."
)
