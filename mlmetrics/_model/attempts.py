"""A run is its attempts. `add_up` decides which of their points count, wherever they were stored.

docs/guide/runs.md has the rules as a table, and tests/model/test_attempts.py checks each row.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import NamedTuple

from mlmetrics._model.digest import Digest
from mlmetrics._model.facts import AttemptFacts, Base, RunError, is_system
from mlmetrics._model.points import Metrics, Point
from mlmetrics._util.plain import INTERNAL

# How far apart two hosts' clocks may be, in milliseconds.
CLOCK_SKEW = 120_000
_ENDED_WELL, _CUT_SHORT = ("finished", "stopped"), ("terminated", "failed")
_EVALUATION = re.compile(r"(?i)(?<![a-z])(val|valid|validation|eval|dev|test)(?![a-z])")
_TRAINING = re.compile(r"(?i)(?<![a-z])train(ing)?(?![a-z])")


class Cutoff(NamedTuple):
    """The step beyond which an attempt's points are superseded. None if none are."""

    step: int | None = None
    # Lower ones, for metrics that count steps of their own, such as epochs.
    by_name: Mapping[str, int] = {}

    def of(self, name: str) -> int | None:
        # The machine was in use, whatever became of the steps.
        return None if is_system(name) else _least(self.step, self.by_name.get(name))


@dataclass(frozen=True)
class Attempt:
    """One start or resume of a run. They are numbered from 1, oldest first.

    `end` is the last time that it was known to be alive. Earlier attempts' points beyond
    `resume_step` are superseded. `last_step` is the furthest step that it logged, and `state`
    tells how it ended, where the source knows.
    """

    number: int
    start: float
    end: float
    resume_step: int | None = None
    last_step: int | None = None
    state: str | None = None
    error: RunError | None = None
    id: int = field(default=0, repr=False, compare=False, metadata=INTERNAL)
    # Its number in the journal that it was read from, if its points are there.
    in_journal: int | None = field(default=None, repr=False, compare=False, metadata=INTERNAL)
    cutoff: Cutoff = field(default=Cutoff(), repr=False, compare=False, metadata=INTERNAL)


class AttemptOrder(NamedTuple):
    """The last attempt's place among its run's, on any disk. The greater is the newer."""

    value: int  # Its start, raised above the order of every earlier attempt that it knows of.
    start: int  # In milliseconds, by its own clock. This is its id.
    idle: float = 0.0  # The seconds between the run's attempts before it.
    step: int = 0  # Where its training began.


class Unknown(NamedTuple):
    """What cannot be known of a run's summaries. An extreme can only be better than it is shown."""

    has_gap: bool = False  # Whether points are missing of which nothing is known.
    metrics: Mapping[str, Digest] = {}  # Those that are not exact.

    def bound(self, metric: str, mode: str) -> float | None:
        """The best value that an unknown point may have, if that could be the metric's extreme."""
        if self.has_gap:
            return -math.inf if mode == "min" else math.inf
        if (digest := self.metrics.get(metric)) is None or digest.knows(mode):
            return None
        return digest.floor if mode == "min" else digest.ceiling

    def lacks_last(self, metric: str) -> bool:
        """Whether an older point may be standing in for the last one."""
        return metric in self.metrics and not self.metrics[metric].has_last


class Totals(NamedTuple):
    """What a run's attempts add up to."""

    facts: list[AttemptFacts]  # One for each attempt, oldest first, with its resume step decided.
    attempts: tuple[Attempt, ...]
    metrics: Mapping[str, Digest]
    has_gap: bool
    base: Base  # What counts of the attempts before the last.
    lacks_points: bool  # Whether points count that the source does not have.
    # For an attempt's id, the names whose points would settle a doubt, each with its cutoff.
    wanted: dict[int, dict[str, int | None]]

    def summaries(self) -> Metrics:
        return Metrics({n: s for n, digest in self.metrics.items() if (s := digest.summary())})

    def unknown(self) -> Unknown:
        if len(self.facts) == 1 and not self.facts[0].base:
            return Unknown(self.has_gap)
        return Unknown(self.has_gap, {n: d for n, d in self.metrics.items() if not d.is_exact})

    def order(self) -> AttemptOrder:
        last, earlier = self.facts[-1], self.facts[:-1]
        idle = last.start - self.facts[0].start - sum(each.end - each.start for each in earlier)
        value = max([last.order, *(each.order + 1 for each in earlier)])
        return AttemptOrder(value, last.id, max(idle, 0.0), max(last.resume_step or 0, 0))


def add_up(given: Iterable[AttemptFacts], *, fork_step: int = 0) -> Totals:
    """The run that these attempts make. They may come in any order, and more than once.

    A branch has no points up to its `fork_step`, and lacks none.
    """
    facts = _with_resume_steps(_in_order(_distinct(given)))
    cutoffs = _cutoffs(facts)
    total, base = _Sum(fork_step), Base({})
    for index, (each, cutoff) in enumerate(zip(facts, cutoffs, strict=True)):
        total.begin(each, facts[:index], cutoff)
        if each is facts[-1]:
            is_loaded = each.base is not None and each.base.is_loaded
            base = Base(dict(total.metrics), total.has_gap, is_loaded)
        total.add(each, cutoff)
    attempts = tuple(
        Attempt(
            *(number, each.start, each.end, each.resume_step, each.last_step),
            _state_of(each) if number < len(facts) else each.state,
            each.error,
            id=each.id,
            in_journal=each.number if each.has_points else None,
            cutoff=cutoff,
        )
        for number, (each, cutoff) in enumerate(zip(facts, cutoffs, strict=True), 1)
    )
    wanted = total.wanted(facts, cutoffs)
    return Totals(facts, attempts, total.metrics, total.has_gap, base, total.lacks_points, wanted)


def numbered(attempts: Sequence[Attempt], number: int) -> Attempt | None:
    """The attempt that a batch's number means. A journal counts only the attempts that it holds."""
    is_journal = any(each.in_journal for each in attempts)
    return next((a for a in attempts if number == (a.in_journal if is_journal else a.number)), None)


def cutoff(attempts: Sequence[Attempt], number: int) -> Cutoff:
    """How far the points of a batch with that attempt's number are superseded."""
    return attempt.cutoff if (attempt := numbered(attempts, number)) else Cutoff()


def _state_of(earlier: AttemptFacts) -> str | None:
    if earlier.state != "running":
        return earlier.state
    # A checkpoint's mention of the attempt that saved it cannot tell how that ended.
    return None if earlier.metrics is None else "lost"


def _distinct(given: Iterable[AttemptFacts]) -> list[AttemptFacts]:
    """The latest record of each attempt, with what later attempts have to add about it."""
    versions: dict[int, list[AttemptFacts]] = {}
    for facts in given:
        for each in (facts, *facts.earlier):
            versions.setdefault(each.id, []).append(each)
    found = []
    for same in versions.values():
        best = max(same, key=lambda f: (f.metrics is not None, f.state != "running", f.end))
        for other in same:
            if other is not best:
                best = replace(
                    best,
                    after=max(best.after, other.after),
                    resume_step=other.resume_step if best.resume_step is None else best.resume_step,
                    loaded_from=best.loaded_from or other.loaded_from,
                )
        found.append(best)
    return found


def _in_order(facts: list[AttemptFacts]) -> list[AttemptFacts]:
    ordered: list[AttemptFacts] = []
    for each in sorted(facts, key=lambda each: (each.order, each.id)):
        at = len(ordered)
        while at and _is_later_despite_clocks(ordered[at - 1], each):
            at -= 1
        ordered.insert(at, each)
    return ordered


def _is_later_despite_clocks(one: AttemptFacts, other: AttemptFacts) -> bool:
    """Of two that never knew of each other, training's progress says more than close clocks do."""
    is_known = other.after == one.order or any(each.id == one.id for each in other.earlier)
    if is_known or other.order - one.order >= CLOCK_SKEW:
        return False
    began, other_began = (max(each.resume_step or 0, 0) for each in (one, other))
    if began == other_began:  # A cluster replaces an attempt that was cut short.
        has_outlived = one.state == "running" and one.end > other.end
        return other.state in _CUT_SHORT and (one.state in _ENDED_WELL or has_outlived)
    has_redone = other.state in _ENDED_WELL and (other.last_step or 0) > began
    return began > other_began and not (has_redone and one.state not in _ENDED_WELL)


class _Extent(NamedTuple):
    """The steps that a metric has been logged at."""

    first: int
    top: int
    pace: float


def _with_resume_steps(facts: list[AttemptFacts]) -> list[AttemptFacts]:
    """Gives a resume step to each attempt that trains steps again without saying so."""
    if all(each.resume_step is not None for each in facts[1:]):
        return facts
    found: list[AttemptFacts] = []
    extents: dict[str, _Extent] = {}
    beginnings = _beginnings(facts)
    for each in facts:
        shown = each if each.metrics else replace(each, metrics=beginnings.get(each.id))
        if each.resume_step is None and not each.is_cumulative:
            each = replace(each, resume_step=_retrains_after(shown, extents))
        found.append(each)
        if (step := each.resume_step) is not None:
            kept = ((name, e) for name, e in extents.items() if e.first <= step)
            extents = {name: e._replace(top=min(e.top, step)) for name, e in kept}
        if each is not facts[-1]:
            loaded = each.base.metrics if each.base and each.base.is_loaded else {}
            for name, new in chain(loaded.items(), (shown.metrics or {}).items()):
                old = extents.get(name) or _Extent(new.bottom, new.top, new.pace)
                pace = new.pace if new.points > 1 else old.pace
                extents[name] = _Extent(min(old.first, new.bottom), max(old.top, new.top), pace)
    return found


def _beginnings(facts: Sequence[AttemptFacts]) -> dict[int, Mapping[str, Digest]]:
    """By the id of the attempt that began a chain of checkpoints, digests that begin as it did.

    They stand in for its own, if it never reached the store.
    """
    first_of: dict[int, int] = {}
    found: dict[int, Mapping[str, Digest]] = {}
    for each in facts:
        if each.loaded_from is not None:
            first = first_of[each.id] = first_of.get(each.loaded_from, each.loaded_from)
            if each.base and first not in found:
                found[first] = each.base.metrics
    return found


def _retrains_after(attempt: AttemptFacts, earlier: Mapping[str, _Extent]) -> int | None:
    """The last step that stays, if the attempt's points show that it trains steps again."""
    extents = {name: each for name, each in earlier.items() if not is_system(name)}
    furthest = max((each.top for each in extents.values()), default=0)
    # Constants, and metrics that count steps of their own, stay far behind the others.
    leading = [name for name, each in extents.items() if 2 * each.top >= furthest]
    telling = [name for name in leading if not _EVALUATION.search(name)] or leading
    steps = []
    for name in telling:
        own, extent = (attempt.metrics or {}).get(name), extents[name]
        if own and (step := _trains_from(name, own, extent, attempt.has_other_params)) is not None:
            steps.append(step - 1 if step > extent.first else min(step - 1, -1))
    return min(steps, default=None)


def _trains_from(name: str, own: Digest, earlier: _Extent, has_other_params: bool) -> int | None:
    """The step from which the metric is logged again, as often as training logged it."""
    longest = 2 * max(earlier.pace, 1)
    if own.points == 1:
        starts_over = has_other_params and own.first <= earlier.first
        is_training = _TRAINING.search(name) and earlier.first < earlier.top
        step = own.first if starts_over or is_training else None
    elif 0 < own.second - own.first <= longest:
        step = own.first
    elif own.points > 2 and 0 < own.top - own.second <= longest * (own.points - 2):
        step = own.second  # The first point was a baseline, as at step 0 of each start.
    else:
        step = None
    return step if step is not None and step <= earlier.top else None


def _cutoffs(facts: Sequence[AttemptFacts]) -> list[Cutoff]:
    """From the newest back: each resume cuts every attempt that it builds on."""
    cutoffs, cutoff, ids = [], Cutoff(), {each.id for each in facts}
    builds_on: int | None = None
    for each in reversed(facts):
        ids.remove(each.id)
        if builds_on not in (None, each.id):
            # A later attempt went back to a checkpoint from before this one, so it is abandoned.
            cutoffs.append(cutoff._replace(step=_least(cutoff.step, each.resume_step)))
            continue
        cutoffs.append(cutoff)
        by_name = {**cutoff.by_name}
        for name, step in _own_counts(each).items():
            by_name[name] = min(step, by_name.get(name, step))
        cutoff = Cutoff(_least(cutoff.step, each.resume_step), by_name)
        builds_on = each.loaded_from if each.loaded_from in ids else None
    return cutoffs[::-1]


def _own_counts(attempt: AttemptFacts) -> dict[str, int]:
    """Where a loaded checkpoint had each metric that counts steps of its own, such as epochs."""
    if not (attempt.base and attempt.base.is_loaded and attempt.resume_step):
        return {}
    step, metrics = attempt.resume_step, attempt.base.metrics
    return {name: d.top for name, d in metrics.items() if 0 < d.top + d.pace < step}


class _Sum:
    """The points that count, of the attempts so far."""

    def __init__(self, fork_step: int) -> None:
        self.metrics: dict[str, Digest] = {}
        self.has_gap = self.lacks_points = False
        self._fork_step = self._reached = fork_step
        # For each name, the attempts whose cut is in doubt; and the names that a base may lack.
        self._doubtful: dict[str, list[int]] = {}
        self._disputed: set[str] = set()

    def begin(self, attempt: AttemptFacts, earlier: Sequence[AttemptFacts], cutoff: Cutoff) -> None:
        """Settle what came before the attempt."""
        step = _least(attempt.resume_step, cutoff.step)
        if attempt.is_cumulative:
            self.metrics, self._doubtful, self.lacks_points = {}, {}, False
            self.has_gap = attempt.base is not None and attempt.base.has_gap
            return
        declared = attempt.resume_step
        began = self._goes_on_from(attempt, earlier) if declared is None else declared
        if began is not None and self._ends_short(_least(began, step) or 0, attempt, earlier):
            self._note_gap()
        known = {each.id for each in attempt.earlier}
        if (base := attempt.base) and (base.is_loaded or all(e.id in known for e in earlier)):
            self._take(base, cutoff._replace(step=step))
            self._reached = max(self._reached, step or 0)

    def add(self, attempt: AttemptFacts, cutoff: Cutoff) -> None:
        if (reached := _least(attempt.last_step, cutoff.step)) is not None:
            self._reached = max(self._reached, reached)
        if attempt.metrics is None:
            began = -math.inf if attempt.resume_step is None else attempt.resume_step
            if attempt.last_step is not None and reached is not None and reached > began:
                self._note_gap()
            return
        own = attempt.metrics
        if cutoff != Cutoff() or attempt.cuts:
            names = {**own, **attempt.cuts}
            own = {n: kept for n in names if (kept := self._cut(attempt, n, cutoff.of(n)))}
        self.lacks_points |= bool(own) and not attempt.has_points
        before = self.metrics
        joined = {name: before[name].then(own[name]) for name in own.keys() & before.keys()}
        self.metrics = {**before, **own, **joined}

    def wanted(
        self, facts: Sequence[AttemptFacts], cutoffs: Sequence[Cutoff]
    ) -> dict[int, dict[str, int | None]]:
        found: dict[int, dict[str, int | None]] = {}
        cutoff_of = {each.id: cutoff for each, cutoff in zip(facts, cutoffs, strict=True)}
        for name, ids in self._doubtful.items():
            if name in self._disputed or not self.metrics[name].is_exact:
                for each in ids:
                    found.setdefault(each, {})[name] = cutoff_of[each].of(name)
        return found

    def _cut(self, attempt: AttemptFacts, name: str, step: int | None) -> Digest | None:
        digest, exact = (attempt.metrics or {}).get(name), attempt.cuts.get(name)
        if exact and exact.step == step:
            return exact.digest
        if exact and _least(exact.step, step) == step:
            digest = exact.digest
        kept = digest and digest.up_to(step)
        if kept and not kept.is_exact:
            self._doubtful.setdefault(name, []).append(attempt.id)
        return kept

    def _goes_on_from(self, attempt: AttemptFacts, earlier: Sequence[AttemptFacts]) -> int | None:
        """The step before its first points, if it replaces an attempt on another disk."""
        if not earlier or earlier[-1].state in _ENDED_WELL or attempt.number > 1:
            return None
        own = attempt.metrics or {}
        shared = (name for name in own.keys() & self.metrics.keys() if not is_system(name))
        return min((own[name].first - 1 for name in shared), default=None)

    def _note_gap(self) -> None:
        self.has_gap = self.lacks_points = True
        self.metrics = {name: d._replace(has_last=False) for name, d in self.metrics.items()}

    def _ends_short(
        self, step: int, attempt: AttemptFacts, earlier: Sequence[AttemptFacts]
    ) -> bool:
        """Whether points up to the resume step are missing, judged by when the next were due."""
        same_disk = bool(earlier) and earlier[-1].number + 1 == attempt.number
        is_whole = same_disk or not earlier or earlier[-1].state != "running"
        if self._reached > step or (self._reached == step and is_whole):
            return False
        own = attempt.metrics or {}
        for name, digest in self.metrics.items():
            # Without a stride that time is a guess, which must not cast doubt on a journal.
            is_guess = not digest.stride or digest.points < 3
            if is_guess and (same_disk or self._reached == step):
                continue
            due = digest.top + digest.pace
            is_next = name in own and own[name].first <= due
            if digest.top < due and self._reached <= due <= step and not is_next:
                return not is_system(name) or self._reached < step - 1
        if self.metrics and self._reached > self._fork_step:
            return False
        return not same_disk and step > self._reached + bool(self.metrics)

    def _take(self, base: Base, cutoff: Cutoff) -> None:
        """For each name, keep the better of the attempts' own facts and `base`."""
        for name, whole in base.metrics.items():
            if (based := whole.up_to(step := cutoff.of(name))) is None:
                continue
            own = self.metrics.get(name)
            if own is None or (
                (not base.has_gap, based.is_exact, based.points)
                > (not self.has_gap, own.is_exact, own.points)
            ):
                self.lacks_points |= own is None or (own.is_counted and own.points < based.points)
                if own and base.is_loaded and not self.has_gap:
                    # A checkpoint lacks what was logged at its step after it was saved.
                    may_lack = based.top != step if not own.is_counted else own.top > based.top
                    self._disputed.update([name] if may_lack else [])
                for point in own.known_points() if own else ():
                    based = based.then(_single(point)) if point.step > based.top else based
                self.metrics[name] = based
        self.has_gap &= base.has_gap


def _single(point: Point) -> Digest:
    finite = point if math.isfinite(point.value) else None
    return Digest(1, point, finite, finite, point.step, point.step, point.step, point.step)


def _least(one: int | None, other: int | None) -> int | None:
    return other if one is None else one if other is None else min(one, other)
