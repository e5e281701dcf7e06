"""Compares configurations over their seeds: which is the best, and which cannot be ruled out."""

from __future__ import annotations

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from typing import Any

from mlmetrics._model.objective import check_logged, objective_of
from mlmetrics._model.ranking import Ranking
from mlmetrics._model.values import param_key
from mlmetrics._util.checks import finite, one_of
from mlmetrics.analysis import _extra, _verdict
from mlmetrics.analysis._comparison import Comparison, Estimate, Group
from mlmetrics.analysis._grouping import Configuration, Grouping, fixed_seeds, group_runs, is_seed
from mlmetrics.analysis._outcome import outcome, trials, without_searches
from mlmetrics.analysis._overview import rankings
from mlmetrics.readers import RunView

STATS = ("mean", "iqm")
CONFIDENCE = 0.95


def compare(
    runs: Iterable[RunView],
    metric: str | None = None,
    mode: str | None = None,
    *,
    over: str | Iterable[str] = "seed",
    group_by: str | Iterable[str] | None = None,
    by: str = "best",
    stat: str = "mean",
    confidence: float = CONFIDENCE,
    at: str | None = None,
) -> Comparison:
    """Group the runs that differ only in `over`, and find which groups could be the best.

    `metric` and `mode` default to the runs' objective. A run's value is its best, its last
    (`by="last"`), or that at the step where the metric `at` was best. `group_by` names the params
    that make a configuration. `stat` is "mean" or "iqm", the interquartile mean.
    """
    views, stat = without_searches(trials(runs)), one_of(stat, "stat", STATS)
    if not 0.5 <= (confidence := finite(confidence, "confidence")) < 1:
        raise ValueError(
            f"confidence must be from 0.5 to below 1, such as 0.95, not {confidence:g}"
        )
    if not views:
        raise LookupError("there are no runs to compare")
    if stat == "iqm":
        _extra.require("scipy", "The interquartile mean")
    if at is None:
        objective, selector = objective_of(views, metric, mode, by), None
    else:
        objective, selector = rankings(views, metric, mode, by, at)
    check_logged(views, objective.metric)
    grouping = group_runs(without_searches(views, objective.metric), over, group_by)
    samples = [_collect(each, grouping, objective, selector) for each in grouping.configurations]
    groups = [_group(sample, stat) for sample in samples]
    if not any(group.n for group in groups):
        raise LookupError(_verdict.nothing_counts(groups, objective, selector))
    blocks = tuple(name for name in grouping.over if not is_seed(name))
    uneven = blocks if _are_uneven(samples, blocks) else ()
    if not (find_spec("scipy") and stat == "mean" and _can_pair(samples, blocks)):
        blocks = ()
    if find_spec("scipy"):
        groups = _judged(groups, samples, blocks, objective.mode, stat, confidence)
    sign = 1 if objective.mode == "min" else -1
    groups.sort(key=lambda group: math.inf if group.mean is None else sign * group.mean)
    comparison = Comparison(
        objective=objective,
        at=selector,
        stat=stat,
        confidence=confidence,
        group_by=grouping.by,
        over=grouping.over,
        ignored=grouping.ignored,
        paired=bool(blocks),
        groups=tuple(groups),
    )
    return replace(
        comparison,
        notes=tuple(_verdict.notes(comparison, pooled=group_by is not None, uneven=uneven)),
        verdict=_verdict.verdict(comparison),
    )


@dataclass
class _Sample:
    """A configuration's runs that count, their values, and why the others do not count."""

    configuration: Configuration
    runs: list[RunView] = field(default_factory=list)
    values: list[float] = field(default_factory=list)
    others: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    left_out: Counter[str] = field(default_factory=Counter)


def _collect(
    configuration: Configuration, grouping: Grouping, objective: Ranking, selector: Ranking | None
) -> _Sample:
    sample, seen = _Sample(configuration), set()
    seeded = grouping.over or fixed_seeds(configuration.runs, grouping.over)
    for run in configuration.runs:
        if (state := outcome(run, objective.metric)) != "completed":
            sample.left_out[state] += 1
            continue
        readings = _readings(run, objective, selector)
        if (value := readings.pop(objective.metric, None)) is None:
            sample.left_out["missing"] += 1
            continue
        # The same seed with the same result again says nothing more about the noise.
        repeat = (*(param_key(run.params.get(name)) for name in grouping.over), value)
        if seeded and repeat in seen and not grouping.pools:
            sample.left_out["duplicates"] += 1
            continue
        seen.add(repeat)
        sample.runs.append(run)
        sample.values.append(value)
        for name, other in readings.items():
            sample.others[name].append(other)
    return sample


def _readings(run: RunView, objective: Ranking, selector: Ranking | None) -> dict[str, float]:
    """The run's finite values: of the objective, or of every metric at the selected step."""
    if selector is None:
        score = objective.score(run)
        return {} if score is None else {objective.metric: score}
    if selector.score(run) is None:
        return {}
    points = run.at_best(selector.metric, selector.mode)
    return {name: point.value for name, point in points.items() if math.isfinite(point.value)}


def _group(sample: _Sample, stat: str) -> Group:
    own = _estimate(sample.values, stat) if sample.values else None
    return Group(
        params=sample.configuration.params,
        runs=sample.configuration.runs,
        values=tuple(sample.values),
        n=len(sample.values),
        mean=own.mean if own else None,
        sd=own.sd if own else None,
        others={name: _estimate(values, stat) for name, values in sample.others.items()},
        failed=sample.left_out["failed"],
        diverged=sample.left_out["diverged"],
        running=sample.left_out["running"],
        missing=sample.left_out["missing"],
        duplicates=sample.left_out["duplicates"],
    )


def _estimate(values: Sequence[float], stat: str) -> Estimate:
    center = mean = statistics.mean(values)
    if stat == "iqm":
        from mlmetrics.analysis._statistics import interquartile_mean

        center = float(interquartile_mean(values))
    # Not statistics.stdev, which before Python 3.11 overflows on a loss that has exploded.
    spread = math.hypot(*(value - mean for value in values))
    return Estimate(
        len(values), center, spread / math.sqrt(len(values) - 1) if values[1:] else None
    )


def _can_pair(samples: Sequence[_Sample], names: Sequence[str]) -> bool:
    """Whether every repeated configuration has the same values of params such as `fold`."""
    held = {frozenset(_by_block(sample, names)) for sample in samples if len(sample.values) > 1}
    return len(held) == 1 and len(held.pop()) > 2


def _are_uneven(samples: Sequence[_Sample], names: Sequence[str]) -> bool:
    """Whether configurations share some values of such params, but not all."""
    held = [frozenset(_by_block(sample, names)) for sample in samples if sample.values]
    return len(set(held)) > 1 and len(frozenset().union(*held)) < sum(map(len, held))


def _by_block(sample: _Sample, names: Sequence[str]) -> Mapping[tuple[str, ...], list[float]]:
    values = defaultdict(list)
    for run, value in zip(sample.runs, sample.values, strict=True):
        values[tuple(param_key(run.params.get(name)) for name in names)].append(value)
    return dict(sorted(values.items()))


def _judged(
    groups: Sequence[Group],
    samples: Sequence[_Sample],
    blocks: Sequence[str],
    mode: str,
    stat: str,
    confidence: float,
) -> list[Group]:
    """With intervals and contenders. A single run rules out nothing, and is never ruled out."""
    from mlmetrics.analysis import _statistics

    judged = [replace(group, contender=group.n > 0) for group in groups]
    repeated = [index for index, group in enumerate(groups) if group.n > 1]
    beaten: Any = [False] * len(repeated)
    if len(repeated) > 1:
        sign = 1 if mode == "max" else -1
        if blocks:
            by_block = (_by_block(samples[index], blocks).values() for index in repeated)
            table = [[sign * statistics.mean(values) for values in row] for row in by_block]
            folds = any("fold" in name.lower() or "split" in name.lower() for name in blocks)
            matrix = _statistics.ruled_out_in_pairs(table, confidence, folds=folds)
        else:
            rows = ([sign * value for value in groups[index].values] for index in repeated)
            matrix = _statistics.ruled_out([_statistics.sample(r, stat) for r in rows], confidence)
        beaten = matrix.any(axis=1)
    for index, is_beaten in zip(repeated, beaten, strict=True):
        interval = _statistics.interval(groups[index].values, stat, confidence)
        judged[index] = replace(groups[index], interval=interval, contender=not is_beaten)
    return judged
