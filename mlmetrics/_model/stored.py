"""Attempts as a store holds them, each under its own key, and the run that they make."""

from __future__ import annotations

import json
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

from mlmetrics._model.attempts import Totals, add_up
from mlmetrics._model.digest import digest_of, digest_of_summary
from mlmetrics._model.facts import AttemptFacts, Base, ExactCut, last_step_of, with_time_trained
from mlmetrics._model.history import History
from mlmetrics._model.run import RunInfo, fields_of_totals

# The most points that are fetched of one run, to settle doubts or for its stop rules.
MOST_POINTS = 200_000
# A store cuts longer params, so they would seem changed.
_LONGEST_PARAM = 300
_INHERITED = ("name", "note", "objective", "total_steps", "parent")

# Gives an attempt's points of these names, superseded ones too.
Fetch = Callable[[AttemptFacts, Collection[str]], Mapping[str, History]]


class StoredAttempt(NamedTuple):
    """An attempt's facts, and the run's state, params and description as that attempt gave them."""

    run: RunInfo
    facts: AttemptFacts


def as_one_attempt(run: RunInfo) -> StoredAttempt:
    """A run of which only the whole is known, as the facts of its last attempt."""
    end = run.liveness.heartbeat if run.end_time is None else run.end_time
    *earlier, last = mentions_of(run) or [AttemptFacts(id=0, start=run.start_time, end=end)]
    if (order := run.order) and not run.attempts:  # Only the time of the earlier ones is known.
        last = replace(last, start=order.start / 1000, resume_step=order.step or None)
        earlier = with_time_trained([], run.start_time, last.start - run.start_time - order.idle)
        last = last if earlier else replace(last, start=run.start_time)
    known = [last.after, *(each.order for each in earlier)]
    metrics = {name: digest_of_summary(summary) for name, summary in run.metrics.items()}
    facts = replace(
        last,
        id=order.start if order else last.id or int(last.start * 1000),
        after=max([*known, order.value - 1] if order and order.value > order.start else known),
        end=end,
        state="running" if run.state == "lost" else run.state,
        error=run.error,
        last_step=last_step_of(metrics),
        metrics=metrics,
        is_cumulative=True,
        base=Base({}, has_gap=True) if run.partial else None,
        earlier=tuple(earlier),
    )
    return StoredAttempt(run, facts)


def mentions_of(run: RunInfo) -> list[AttemptFacts]:
    """The run's attempts, each after the one before."""
    if run.totals:
        numbered = enumerate(run.totals.facts, 1)
        return [replace(each.mention(), number=number) for number, each in numbered]
    found: list[AttemptFacts] = []
    for each in run.attempts:
        key = each.id or int(each.start * 1000)
        while any(known.id == key for known in found):
            key += 1
        facts = AttemptFacts(
            id=key,
            after=found[-1].order if found else 0,
            number=each.number,
            start=each.start,
            end=each.end,
            state=each.state if each.state and each.state != "lost" else "running",
            error=each.error,
            resume_step=each.resume_step,
            last_step=each.last_step,
        )
        found.append(facts)
    return found


def own_attempts(run: RunInfo) -> list[StoredAttempt]:
    """The attempts of the journal that gave `run`. The last also tells what came before it."""
    if (totals := run.totals) is None:
        return []
    *earlier, last = totals.facts
    found = []
    for each in (each for each in earlier if each.has_points):
        then = replace(
            run,
            state=each.state,
            order=None,
            end_time=None if each.state == "running" else each.end,
            stop_reason=None,
            error=each.error,
            liveness=run.liveness._replace(heartbeat=each.end),
        )
        found.append(StoredAttempt(then, each))
    has_base = earlier or last.base
    last = replace(
        last,
        state="running" if run.state == "lost" else run.state,
        end=run.liveness.heartbeat if run.end_time is None else last.end,
        base=totals.base if has_base else None,
        earlier=tuple(each.mention() for each in earlier),
    )
    return [*found, StoredAttempt(run, last)]


def added_up(stored: Sequence[StoredAttempt], fetch: Fetch | None = None) -> Totals:
    """With `fetch`, doubts are settled from the points."""
    ordered = sorted(stored, key=lambda each: each.facts.order)
    facts = [ordered[0].facts]
    for before, (run, each) in pairwise(ordered):
        is_other = each.resume_step is None and differ(before.run.params, run.params)
        facts.append(replace(each, has_other_params=True) if is_other else each)
    fork_step = max((each.run.parent.step for each in stored if each.run.parent), default=0)
    totals = add_up(facts, fork_step=fork_step)
    if fetch and (cuts := exact_cuts(totals, fetch)):
        facts = [replace(each, cuts={**each.cuts, **cuts.get(each.id, {})}) for each in facts]
        totals = add_up(facts, fork_step=fork_step)
    return totals


def whole_run(stored: Sequence[StoredAttempt], totals: Totals, *, has_history: bool) -> RunInfo:
    """The newest attempt's state, with the summaries of all. It inherits what it has not set."""
    place = {each.id: index for index, each in enumerate(totals.facts)}
    runs = [each.run for each in sorted(stored, key=lambda each: place[each.facts.id])]
    given = fields_of_totals(totals, has_history=has_history)
    given["attempts"] = tuple(replace(each, in_journal=None) for each in totals.attempts)
    if len(stored) == 1:  # Its own times hold what the facts of a whole run cannot.
        given.update(start_time=runs[0].start_time, end_time=runs[0].end_time)
    alerts = {(each.kind, each.time): each for run in runs for each in run.alerts}
    given["alerts"] = tuple(sorted(alerts.values(), key=lambda each: each.time))
    for key in _INHERITED:
        given[key] = next((value for run in runs[::-1] if (value := getattr(run, key))), None)
    return replace(
        runs[-1],
        params={key: value for run in runs for key, value in run.params.items()},
        labels={key: value for run in runs for key, value in run.labels.items()},
        totals=None,
        **given,
    )


def exact_cuts(
    totals: Totals, fetch: Fetch, skip: Collection[tuple[int, str, int | None]] = ()
) -> dict[int, dict[str, ExactCut]]:
    """For each attempt's id, the digests that settle doubts. The shortest metrics come first."""
    found, left = {}, MOST_POINTS
    for facts in reversed(totals.facts):
        known, wanted = facts.metrics or {}, totals.wanted.get(facts.id, {})
        due = (n for n, step in wanted.items() if n in known and (facts.id, n, step) not in skip)
        names = within_budget({name: known[name].points for name in due}, left)
        left -= sum(known[name].points for name in names)
        cuts = {}
        for name, history in (fetch(facts, names) if names else {}).items():
            # One that lacks points would give less than the digest does.
            if name in names and len(history) >= known[name].points:
                step = wanted[name]
                kept = History(point for point in history if step is None or point.step <= step)
                cuts[name] = ExactCut(step, digest_of(kept, known[name].mode) if kept else None)
        if cuts:
            found[facts.id] = cuts
    return found


def within_budget(counts: Mapping[str, int], budget: int = MOST_POINTS) -> list[str]:
    """As many names as have `budget` points together."""
    names = []
    for name in sorted(counts, key=counts.__getitem__):
        if (budget := budget - counts[name]) >= 0:
            names.append(name)
    return names


def differ(earlier: Mapping[str, Any], later: Mapping[str, Any]) -> bool:
    """Whether a param that both have has changed."""
    pairs: Iterable[tuple[str, str]] = (
        (json.dumps(earlier[key]), json.dumps(later[key])) for key in earlier.keys() & later.keys()
    )
    return any(a != b and max(len(a), len(b)) < _LONGEST_PARAM for a, b in pairs)
