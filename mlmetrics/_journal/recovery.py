"""Takes what a store has of a run's attempts on other disks into the journal."""

from __future__ import annotations

import json
import threading
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import astuple, replace
from typing import Any

from mlmetrics._journal import files, format
from mlmetrics._journal.histories import read_histories
from mlmetrics._journal.state import JournalState
from mlmetrics._model.attempts import Totals, add_up
from mlmetrics._model.digest import Digest
from mlmetrics._model.facts import ExactCut, facts_to_json
from mlmetrics._model.history import History, extend_history
from mlmetrics._model.stored import StoredAttempt, differ

# For an attempt's id, its points of some metrics, superseded ones too.
PointsById = Mapping[int, Mapping[str, History]]


class Recovery:
    """Writes one run's `earlier` and `cuts` notes. `on_change` is told when its past changes."""

    def __init__(self, state: Callable[[], JournalState]) -> None:
        self._state = state
        self.on_change: Callable[[], None] = lambda: None
        self.points: dict[int, Mapping[str, History]] = {}  # Of the metrics that rules watch.
        self._lock = threading.RLock()
        self._told: object = None

    def totals(self) -> Totals:
        return self._state().totals()

    def best(self) -> float | None:
        """The last attempt's best value so far of the metric that the run is judged by."""
        state = self._state()
        with state.lock:
            state.update()
            attempt = state.attempts.own.get(state.attempts.last)
            for name, mode in list(state.judged_by().items())[:1]:
                digest = attempt and attempt.metrics and attempt.metrics.get(name)
                if digest and (point := digest.low if mode == "min" else digest.high):
                    return point.value
        return None

    def own_points(self, number: int, names: Collection[str]) -> Mapping[str, History]:
        state = self._state()
        return read_histories(state, [f for f in state.offsets() if f.attempt == number], (), names)

    def learn(self, stored: StoredAttempt, before: int, points: Mapping[str, History]) -> bool:
        """Note an attempt that came before this journal's attempt `before`. False if known."""
        state, (run, facts) = self._state(), stored
        with self._lock:
            self.points.update({facts.id: points} if points else {})
            known = state.attempts.others.get(facts.id)
            if known and (known.state != "running", known.end) >= (
                facts.state != "running",
                facts.end,
            ):
                return False
            about = {key: getattr(run, key) for key in ("name", "note", "objective", "total_steps")}
            self._write(
                "earlier",
                before,
                facts=facts_to_json(facts),
                has_other_params=not state.attempts.others and differ(run.params, _given(state)),
                params=dict(run.params),
                labels=dict(run.labels),
                about={**about, "parent": run.parent and astuple(run.parent)},
            )
            return True

    def add_cuts(self, attempt_id: int, cuts: Mapping[str, ExactCut]) -> None:
        with self._lock:
            self._write("cuts", self._state().attempts.last, id=attempt_id, cuts=dict(cuts))

    def tell_changes(self, *, again: bool = False) -> None:
        """Call `on_change` if other disks' attempts, or where they are cut, have changed."""
        with self._lock:
            state = self._state()
            if not state.attempts.others:
                return
            state.update()
            earlier = state.totals().attempts[:-1]
            now = [(each.id, each.end, each.cutoff) for each in earlier], len(self.points)
            if again or now != self._told:
                self._told = now
                self.on_change()

    def _write(self, kind: str, attempt: int, **fields: Any) -> None:
        """In a file of its own, since the attempt may have ended before the store has answered."""
        state, note = self._state(), format.pack_note(kind, **fields)
        written, self._told = False, None
        with state.lock:
            if state.directory:
                path = state.directory / files.journal_name(attempt, child=True)
                with suppress(OSError):
                    path.write_bytes(format.header() + format.seal(note))
                    written = True
            if not written:
                state.apply(attempt, *format.notes_in(note))
            state.update()


def points_so_far(
    state: JournalState, names: Collection[str], fetched: PointsById, *, with_last: bool
) -> tuple[dict[str, History], dict[str, Digest]]:
    """The points of `names` that count, as far back as they are at hand, and digests of the rest.

    The last attempt's own points are left out unless `with_last`.
    """
    if not names:
        return {}, {}
    with state.lock:
        totals, offsets = state.totals(), state.offsets()
    parts: list[Mapping[str, History]] = []
    for attempt in totals.attempts[: None if with_last else -1]:
        if attempt.in_journal:
            own = [file for file in offsets if file.attempt == attempt.in_journal]
            parts.append(read_histories(state, own, totals.attempts, names))
        else:
            whole = fetched.get(attempt.id, {})
            parts.append({n: _up_to(h, attempt.cutoff.of(n)) for n, h in whole.items()})
    histories, digests = {}, {}
    for name in names:
        due = (totals.metrics if with_last else totals.base.metrics).get(name)
        has_all = not due or due.points <= sum(len(part.get(name, ())) for part in parts)
        first = 0 if has_all else _first_with_all_points(totals)
        if not has_all and (digest := _digest_before(totals, first, name)):
            digests[name] = digest
        histories[name] = History()
        for part in parts[first:]:
            extend_history(histories[name], part.get(name) or History())
    return histories, digests


def _first_with_all_points(totals: Totals) -> int:
    """The index of the attempt from which on the journal lacks nothing."""
    index = len(totals.facts) - 1
    while index and totals.facts[index - 1].has_points and not totals.facts[index].base:
        index -= 1
    return index


def _digest_before(totals: Totals, index: int, name: str) -> Digest | None:
    facts = [*totals.facts[:index], replace(totals.facts[index], metrics={})]
    digest = add_up(facts).base.metrics.get(name)
    return digest and digest.up_to(totals.attempts[index].cutoff.of(name))


def _up_to(history: History, step: int | None) -> History:
    return history if step is None else History(p for p in history if p.step <= step)


def _given(state: JournalState) -> dict[str, Any]:
    """The params that the user has set, as a store would give them back."""
    with state.lock:
        about = state.description
        own = {key: v for key, v in about.params.items() if key not in about.default_params}
    return dict(json.loads(json.dumps(own)))
