"""Runs at a glance: which metrics matter most, and which single run leads."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from mlmetrics._model import Metrics, is_other_rank
from mlmetrics._model.history import History, RunningSummary
from mlmetrics._model.identity import distinct_name
from mlmetrics._model.measures import is_bookkeeping, mode_from_name, words
from mlmetrics._model.names import PHASES
from mlmetrics._model.objective import (
    ConflictingObjectives,
    NoObjective,
    check_logged,
    objective_of,
    split_mode,
)
from mlmetrics._model.outcome import may_lead, outcome_of, step_of
from mlmetrics._model.ranking import Ranking
from mlmetrics._model.values import differing_params
from mlmetrics.analysis._grouping import Grouping, group_runs, is_fold
from mlmetrics.analysis._outcome import trials
from mlmetrics.analysis._wording import fate
from mlmetrics.readers import RunView

__all__ = [
    "Standings",
    "headline",
    "interest",
    "luck_note",
    "metric_names",
    "rankings",
    "standings",
    "step_of",
    "telling_params",
]


def interest(name: str) -> tuple[object, ...]:
    """A sort key: validation before training, epochs before batches, and a loss first."""
    found = words(name)
    phases = set(map(PHASES.get, found))
    return (
        is_bookkeeping(name),
        mode_from_name(name) is None,
        bool({"batch", "step", "iterations"}.intersection(found)),
        "val" not in phases,
        "test" in phases,
        not any(word.endswith("loss") for word in found),
        name,
    )


def metric_names(runs: Iterable[RunView]) -> list[str]:
    """Every metric of the runs, the most informative first."""
    return sorted({name for run in runs for name in run.metrics}, key=interest)


def is_moment(run: RunView, name: str) -> bool:
    """Whether the metric, such as `weights/std`, is a figure of one of the run's histograms."""
    return bool(run.media) and run.media.get(name.rpartition("/")[0]) == "histogram"


def headline(runs: Sequence[RunView], most: int) -> list[str]:
    """The few metrics to show unasked: the objective first, and late one that most runs lack."""
    runs_with = Counter(name for run in runs for name in run.metrics)
    names = sorted(runs_with, key=interest)
    moments = {name for run in runs if run.media for name in run.metrics if is_moment(run, name)}
    names = [name for name in names if not (is_bookkeeping(name) or name in moments)] or names
    commonest = max((runs_with[name] for name in names), default=0)
    names.sort(key=lambda name: runs_with[name] * 4 < commonest)
    first = [run.objective[0] for run in runs if run.objective]
    with suppress(NoObjective):
        first = first or [objective_of(runs).metric]
    return [name for name in dict.fromkeys([*first, *names]) if name in runs_with][:most]


def telling_params(runs: Sequence[RunView], grouping: Grouping) -> list[str]:
    """The params that differ: those of the configuration, then seeds, then mere names."""
    names = differing_params(runs)
    return sorted(names, key=lambda name: (name in grouping.ignored, name in grouping.over))


@dataclass(frozen=True, kw_only=True)
class Standings:
    """How single runs rank, if anything says so, and `notes` on what was guessed or is unknown.

    With `at`, each of `runs` has only the points of the step at which that metric was best.
    """

    runs: Sequence[RunView]
    ranking: Ranking | None
    at: Ranking | None
    leader: RunView | None
    notes: tuple[str, ...]


def standings(
    runs: Sequence[RunView],
    metric: str | None = None,
    mode: str | None = None,
    *,
    by: str = "best",
    at: str | None = None,
) -> Standings:
    """Rank by `metric`, or else the objective. A run that went wrong cannot lead."""
    ranking = selector = leader = None
    notes: list[str] = []
    given = runs
    if at is not None:
        ranking, selector = rankings(runs, metric, mode, by, at)
        runs = [_at_best(run, selector) for run in runs]
    elif any(run.metrics for run in runs):
        try:
            ranking = objective_of(runs, metric, mode, by)
        except ConflictingObjectives as error:
            notes.append(f"No run is marked as the best: {error}.")
        except (NoObjective, KeyError):
            what = "what to judge by" if metric is None else f"if less or more {metric} is better"
            notes.append(f"No run is marked as the best, since nothing says {what}.")
    if ranking:
        whole = dict(zip(map(id, runs), given, strict=True))
        notes += dict.fromkeys(r.caveat for r in (ranking, selector) if r and r.caveat)
        entered = [run for run in runs if not is_other_rank(run)]
        able = [run for run in entered if may_lead(whole[id(run)], ranking.metric)]
        leader = ranking.best(able)
        if (best := ranking.best(entered)) is None:
            notes.append(f"No run has a finite value of {ranking.metric}.")
        elif leader is None or ranking.score(best) != ranking.score(leader):
            ending = fate(outcome_of(whole[id(best)], ranking.metric))
            notes.append(f"{distinct_name(best, runs)} would lead, but it {ending}.")
        if leader and (doubt := ranking.doubt(leader, able, at=selector not in (None, ranking))):
            notes.append(doubt)
    return Standings(runs=runs, ranking=ranking, at=selector, leader=leader, notes=tuple(notes))


def rankings(
    runs: Sequence[RunView], metric: str | None, mode: str | None, by: str, at: str
) -> tuple[Ranking, Ranking]:
    """What the runs are judged by, and what selects the step at which that is read."""
    if by != "best":
        raise ValueError("a run's value is either its last or that at another metric's best")
    at, at_mode = split_mode(at)
    check_logged(runs, at)
    if metric is None and not any(run.objective for run in runs):
        metric, mode = at, mode or at_mode
    # `--at flux:max` also says which way flux is better where it is the metric.
    objective = objective_of(runs, metric, mode or (at_mode if metric == at else None))
    if at == objective.metric and at_mode is None:
        return objective, objective
    return objective, objective_of(runs, at, at_mode)


def _at_best(run: RunView, selector: Ranking) -> RunView:
    points = {} if selector.score(run) is None else run.at_best(selector.metric, selector.mode)
    summaries = {name: RunningSummary.of(History([p])).summary() for name, p in points.items()}
    return replace(run, metrics=Metrics(summaries))


def luck_note(runs: Sequence[RunView], grouping: Grouping) -> str:
    """What to do if configurations were repeated, so that the best run may be a lucky one."""
    if len(distinct := trials(runs)) < len(runs):
        grouping = group_runs(distinct)
    if fold := next(filter(is_fold, grouping.by), None):
        return f"The best run may have the easiest fold: use `mlmetrics compare --over {fold}`."
    seeded = bool(grouping.over) or grouping.by == ("run",)
    if seeded and any(len(each.runs) > 1 for each in grouping.configurations):
        return "The best of several seeds may be luck: `mlmetrics compare` tests that."
    return ""
