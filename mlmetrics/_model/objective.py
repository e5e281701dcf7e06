"""What a set of runs is judged by: what was asked for, else declared, else guessed from a name."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from mlmetrics._model import NotFound, Objective, RunInfo, listing
from mlmetrics._model.measures import is_bookkeeping, mode_from_name, objective_candidates
from mlmetrics._model.ranking import Ranking
from mlmetrics._util.checks import checked_mode


class NoObjective(LookupError):
    """Raised when the runs do not say, or disagree on, what makes one better than another."""


class ConflictingObjectives(NoObjective):
    """Raised when runs that are to be compared declare different objectives."""


def objective_of(
    runs: Sequence[RunInfo], metric: str | None = None, mode: str | None = None, by: str = "best"
) -> Ranking:
    """How to rank `runs`. Whichever of `metric` and `mode` is None is found from the runs."""
    mode = None if mode is None else checked_mode(mode)
    if metric is None:
        if declared := _declared(runs):
            return Ranking(declared.metric, mode or declared.mode, by)
        metric = _guess(runs, mode)
        return Ranking(metric, mode or mode_from_name(metric) or "", by, guessed="metric")
    if mode is not None:
        return Ranking(metric, mode, by)
    if declared := _declared(runs, metric):
        return Ranking(metric, declared.mode, by)
    if guess := mode_from_name(metric):
        return Ranking(metric, guess, by, guessed="mode")
    check_logged(runs, metric)
    raise NoObjective(
        f"the name {metric!r} does not say whether less or more is better; "
        "give the mode, min or max"
    )


def mode_of(metric: str, runs: Sequence[RunInfo] = ()) -> str | None:
    """The mode that the runs declare for a metric, or else that of its name, if it has one."""
    declared = _declared(runs, metric)
    return declared.mode if declared else mode_from_name(metric)


def split_mode(text: str) -> tuple[str, str | None]:
    """The metric and the mode of `val/loss:min`. The mode is None if the text ends in neither."""
    metric, _, mode = text.rpartition(":")
    return (metric, mode.lower()) if metric and mode.lower() in ("min", "max") else (text, None)


def check_logged(runs: Sequence[RunInfo], metric: str) -> None:
    if runs and all(metric not in run.metrics for run in runs):
        raise NotFound("metric", metric, (name for run in runs for name in run.metrics))


def _declared(runs: Iterable[RunInfo], metric: str | None = None) -> Objective | None:
    """The one objective that the runs declare, of those about `metric` if it is given."""
    holders = defaultdict(list)
    for run in runs:
        if run.objective and metric in (None, run.objective[0]):
            holders[Objective(*run.objective)].append(run.run_id)
    if len(holders) > 1:
        each = (
            f"{objective.metric}:{objective.mode} ({_some(ids)})"
            for objective, ids in list(holders.items())[:5]
        )
        raise ConflictingObjectives(
            f"the runs declare different objectives: {', '.join(each)}; "
            "give the metric and the mode, or choose the runs of one objective"
        )
    return next(iter(holders), None)


def _some(ids: Sequence[str]) -> str:
    return ", ".join(ids[:3]) + (f" and {len(ids) - 3:,} more" if len(ids) > 3 else "")


def _guess(runs: Sequence[RunInfo], mode: str | None) -> str:
    runs_with = Counter(name for run in runs for name in run.metrics)
    names = [n for n in objective_candidates(runs_with) if mode in (None, mode_from_name(n))]
    if names:
        commonest = max(runs_with[name] for name in names)
        return next(name for name in names if runs_with[name] * 4 >= commonest)
    others = [name for name in runs_with if not is_bookkeeping(name)]
    if mode and len(others) == 1:
        return others[0]
    raise NoObjective(
        "no run declares an objective, and no metric's name makes it a sure one; give the metric, "
        f"or pass objective= to init(); {listing('metric', '', runs_with)}"
    )
