"""What differs between two runs: params, provenance, results, and where the curves part."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from mlmetrics._model import Parent
from mlmetrics._model.history import History, columns_of
from mlmetrics._model.measures import is_timing
from mlmetrics._model.objective import ConflictingObjectives, mode_of
from mlmetrics._model.ranking import Ranking
from mlmetrics._model.values import param_key
from mlmetrics._util.checks import finite
from mlmetrics.analysis._branches import common_fork
from mlmetrics.analysis._outcome import divergence
from mlmetrics.analysis._wording import count, distinct, joined
from mlmetrics.readers import NoHistory, RunView

# Enough for float32 rounding, which is all that an event file holds.
TOLERANCE = 1e-6


@dataclass(frozen=True)
class Change:
    """A value that differs between two runs. `only_in` is "a" or "b" if the other has none."""

    name: str
    a: Any
    b: Any
    only_in: str | None = None


@dataclass(frozen=True)
class Parting:
    """The first step at which both runs logged a metric with different values."""

    metric: str
    step: int
    a: float
    b: float


@dataclass(frozen=True, kw_only=True)
class MetricDiff:
    """A metric in two runs: its best values, or its last where it has no `mode`.

    `shared_steps` counts the steps that both logged it at, and is None without histories.
    """

    metric: str
    mode: str | None
    a: float | None
    b: float | None
    shared_steps: int | None
    parting: Parting | None


@dataclass(frozen=True, kw_only=True)
class RunDiff:
    """The differences between two runs. `parting` is the earliest of any metric.

    If one is a branch of the other, or both of a third, `fork` is the last step that they share.
    """

    outcome: tuple[Change, ...]
    params: tuple[Change, ...]
    labels: tuple[Change, ...]
    provenance: tuple[Change, ...]
    metrics: tuple[MetricDiff, ...]
    parting: Parting | None
    fork: Parent | None = None
    notes: tuple[str, ...]
    verdict: str


def diff(a: RunView, b: RunView, *, by: str = "best", tolerance: float = TOLERANCE) -> RunDiff:
    """Compare two runs. Values count as equal within the relative `tolerance`.

    Speeds and system metrics are left out of the curves, since no two runs have the same.
    """
    tolerance = checked_tolerance(tolerance)
    notes = [
        f"{run.run_id} has no provenance, so that is not compared."
        for run, other in ((a, b), (b, a))
        if not run.provenance and other.provenance
    ]
    curves: tuple[Mapping[str, History], ...] | None
    try:
        curves = a.histories(), b.histories()
    except NoHistory as error:
        curves = None
        notes.append(f"The curves are not compared: {error}")
    metrics = tuple(
        _metric(name, a, b, curves, by, tolerance) for name in sorted({*a.metrics, *b.metrics})
    )
    partings = (metric.parting for metric in metrics if metric.parting)
    parting = min(partings, key=lambda each: each.step, default=None)
    params = _changes(a.params, b.params)
    provenance = _changes(a.provenance, b.provenance) if a.provenance and b.provenance else ()
    causes = [
        f"{count(len(changes), noun)} ({joined([change.name for change in changes], 4)})"
        for noun, changes in (("param", params), ("provenance field", provenance))
        if changes
    ]
    setup = f"differ in {' and '.join(causes)}" if causes else "have the same params"
    if not causes and a.provenance and b.provenance:
        setup += " and provenance"
    if fork := common_fork(a, b):
        notes.insert(0, _relation(a, b, fork))
        setup = f"share their training up to step {fork.step}, {setup}"
    is_compared = curves and not (fork and not any(each.shared_steps for each in metrics))
    return RunDiff(
        fork=fork,
        outcome=_changes(_outcome(a), _outcome(b)),
        params=params,
        labels=_changes(a.labels, b.labels),
        provenance=provenance,
        metrics=metrics,
        parting=parting,
        notes=tuple(notes),
        verdict=f"The runs {setup}{_about_curves(metrics, parting) if is_compared else ''}.",
    )


def _relation(a: RunView, b: RunView, fork: Parent) -> str:
    branches = [run.run_id for run in (a, b) if (run.job, run.run_id) != (fork.job, fork.run_id)]
    verb = "are branches" if branches[1:] else "is a branch"
    return f"{joined(branches)} {verb} of {fork.run_id}. A branch's values count from its fork."


def checked_tolerance(tolerance: float) -> float:
    if (tolerance := finite(tolerance, "tolerance")) < 0:
        raise ValueError(f"tolerance must be 0 or more, not {tolerance:g}")
    return tolerance


def _outcome(run: RunView) -> dict[str, Any]:
    steps = [summary.step for name, summary in run.metrics.items() if not is_timing(name)]
    diverged = divergence(run)
    facts = {
        "state": run.outcome,
        "last step": max(steps, default=None),
        "stop reason": run.stop_reason,
        "error": run.error and str(run.error),
        "divergence": diverged and str(diverged),
    }
    return {name: fact for name, fact in facts.items() if fact is not None}


def _changes(a: Mapping[str, Any], b: Mapping[str, Any]) -> tuple[Change, ...]:
    return tuple(
        Change(
            name, a.get(name), b.get(name), "a" if name not in b else "b" if name not in a else None
        )
        for name in sorted({*a, *b})
        if name not in a or name not in b or param_key(a[name]) != param_key(b[name])
    )


def _metric(
    name: str,
    a: RunView,
    b: RunView,
    curves: tuple[Mapping[str, History], ...] | None,
    by: str,
    tolerance: float,
) -> MetricDiff:
    try:
        mode = mode_of(name, (a, b)) if by != "last" else None
    except ConflictingObjectives:
        mode = None
    ranking = Ranking(name, mode or "min", by if mode else "last")

    def value(run: RunView) -> float | None:
        best = ranking.score(run)
        return run.metrics[name].last if best is None and name in run.metrics else best

    shared = parting = None
    if curves and not is_timing(name):
        shared = 0
        for step, x, y in aligned(*(held.get(name) or History() for held in curves)):
            if x is not None and y is not None:
                shared += 1
                if parting is None and x != y and not is_close(x, y, tolerance):
                    parting = Parting(name, step, x, y)
    return MetricDiff(
        metric=name, mode=mode, a=value(a), b=value(b), shared_steps=shared, parting=parting
    )


def aligned(a: History, b: History) -> Iterator[tuple[int, float | None, float | None]]:
    """Each step that either has, in order, with each one's last value there or None."""
    own, other = (zip(*columns_of(each.by_step())[:2], strict=True) for each in (a, b))
    ahead = next(other, None)
    for step, value in own:
        while ahead and ahead[0] < step:
            yield ahead[0], None, ahead[1]
            ahead = next(other, None)
        if ahead and ahead[0] == step:
            yield step, value, ahead[1]
            ahead = next(other, None)
        else:
            yield step, value, None
    while ahead:
        yield ahead[0], None, ahead[1]
        ahead = next(other, None)


def is_close(a: float, b: float, tolerance: float) -> bool:
    return math.isclose(a, b, rel_tol=tolerance) or (math.isnan(a) and math.isnan(b))


def _about_curves(metrics: tuple[MetricDiff, ...], parting: Parting | None) -> str:
    if parting:
        values = " against ".join(distinct(parting.a, parting.b))
        return f", and their curves part at step {parting.step}, where {parting.metric} is {values}"
    if any(metric.shared_steps for metric in metrics):
        return ", and their curves agree at every step that both logged"
    return ", and their curves have no step in common"
