"""How a run turned out: whether it diverged, and whether its values count."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from mlmetrics._model import is_other_rank
from mlmetrics._model.measures import is_timing
from mlmetrics._model.outcome import is_complete, nonfinite_metrics, outcome_of, stopped_as_diverged
from mlmetrics._model.values import differing_params
from mlmetrics.readers import NoHistory, RunView
from mlmetrics.readers._view import chunks


@dataclass(frozen=True)
class Divergence:
    """The step since which a metric is NaN or infinite. Unless `exact`, it may be earlier."""

    metric: str
    step: int
    exact: bool = True

    def __str__(self) -> str:
        return f"diverged {'at' if self.exact else 'by'} step {self.step}"


def divergence(run: RunView, metric: str | None = None, *, load: bool = True) -> Divergence | None:
    """Whether the last value of a loss, the objective or `metric` is NaN or infinite.

    A run that the Diverged rule stopped has diverged too. The step comes from the history, which
    is read only for a run that has diverged, and not at all without `load`.
    """
    found = [_since(run, name, load) for name in nonfinite_metrics(run, metric)]
    if by_rule := stopped_as_diverged(run):
        found.append(Divergence(*by_rule))
    return min(found, key=lambda each: (each.step, not each.exact), default=None)


def _since(run: RunView, name: str, load: bool) -> Divergence:
    with suppress(NoHistory):
        since = None
        for part in filter(None, (c.get(name) for c in chunks(run, [name]))) if load else ():
            first = len(part)
            while first and not math.isfinite(part[first - 1].value):
                first -= 1
            if first or since is None:
                since = part[first].step if first < len(part) else None
        if since is not None:
            return Divergence(name, since)
    return Divergence(name, run.metrics[name].step, exact=run.metrics[name].count == 1)


def outcome(run: RunView, metric: str | None = None) -> str:
    """One of "diverged", "failed", "pruned", "running" and "completed"."""
    if is_complete(run, metric):
        return "completed"
    found = outcome_of(run, metric)
    return found if found in ("diverged", "running", "pruned") else "failed"


def trials(runs: Iterable[RunView]) -> list[RunView]:
    """One view for each training: none for other ranks, nor for a run that two sources hold."""
    runs = list(runs) if isinstance(runs, Iterable) else [runs]
    if not all(isinstance(run, RunView) for run in runs):
        raise TypeError("runs must be a list of runs, as mlmetrics.read().runs() gives")
    unique: dict[object, RunView] = {}
    for run in runs:
        if not is_other_rank(run):
            unique.setdefault((run.job, run.run_id, round(run.start_time, 2)), run)
    return list(unique.values())


def without_searches(runs: Sequence[RunView], metric: str | None = None) -> list[RunView]:
    """Less the run around a search, unless it has `metric` and all that its trials differ in.

    Not every tuner labels its trials with that run. Without a label, it is one that has logged no
    result, and has none of the params in which those with results differ.
    """
    parents = {(run.job, run.labels.get("parent")) for run in runs}
    empty = {id(run) for run in runs if all(map(is_timing, run.metrics))}
    others = [r for r in runs if id(r) not in empty and (r.job, r.run_id) not in parents]
    if len(others) == len(runs):
        return others
    searched = set(differing_params(others))
    shared = searched.intersection(*(run.params for run in others))

    def is_search(run: RunView) -> bool:
        if (run.job, run.run_id) in parents:
            has_result = metric in run.metrics if metric else id(run) not in empty
            return not (has_result and shared.issubset(run.params))
        # A trial may fail before it has recorded its params.
        is_bare = id(run) in empty and bool(searched) and searched.isdisjoint(run.params)
        return is_bare and run.state not in ("failed", "terminated", "lost")

    return [run for run in runs if not is_search(run)]
