"""Compares configurations over their seeds: which is the best, and which cannot be ruled out."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from importlib.util import find_spec

from mlmetrics._model import where
from mlmetrics._model.objective import check_logged, objective_of
from mlmetrics._util.checks import finite, one_of
from mlmetrics.analysis import _extra, _folds, _notes, _verdict
from mlmetrics.analysis._comparison import Comparison
from mlmetrics.analysis._grouping import group_runs
from mlmetrics.analysis._outcome import trials, without_searches
from mlmetrics.analysis._overview import rankings
from mlmetrics.analysis._results import Group, difference
from mlmetrics.analysis._samples import Samples, collect
from mlmetrics.analysis._wording import joined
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
    tasks: str | None = None,
    baseline: str | Iterable[str] | None = None,
    test_train_ratio: float | None = None,
) -> Comparison:
    """Group the runs that differ only in `over`, and find which groups could be the best.

    `metric` and `mode` default to the runs' objective. A run's value is its best, its last
    (`by="last"`), or that at the step where the metric `at` was best (`"name:max"` gives its mode).
    `stat` is "mean" or "iqm", the interquartile mean. `group_by` names the params, labels, "job"
    or "git.commit" that make a configuration; any other difference then counts as noise.

    `tasks` names the param, label or "job" that says which task a run solved. Configurations are
    then compared on each task, and by their mean over the tasks. `baseline` holds tests such as
    "method=baseline" that choose the configuration from which each `gap` is measured.

    `test_train_ratio` is a fold's test size over its training size: 1/4 for five folds. It
    defaults to the runs' label of that name, and for folds without one to a cautious 1.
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
    views = without_searches(views, objective.metric)
    grouping = group_runs(views, over, group_by, tasks)
    samples = collect(grouping, objective, selector, stat)
    if not any(not entry.left_out for row in samples.entries for entry in row):
        raise LookupError(_notes.nothing_counts(samples, selector))
    overlap = _folds.overlap(samples, test_train_ratio)
    reference = _baseline(samples, views, baseline)
    used = _tasks(samples, reference)
    comparison = Comparison(
        objective=objective,
        at=selector,
        stat=stat,
        confidence=confidence,
        group_by=grouping.by if group_by else tuple(dict.fromkeys(grouping.named_by + grouping.by)),
        over=grouping.over,
        ignored=grouping.ignored,
        paired=False,
        groups=(),
        tasks=tuple(used) if tasks is not None else (),
    )
    result = _judged(comparison, samples, used, reference, overlap.ratio)
    if comparison.tasks:
        each = {
            task: _judged(comparison, samples, [task], reference, overlap.ratio).groups
            for task in used
        }
        groups = (
            replace(group, tasks={task: each[task][index] for task in used})
            for index, group in enumerate(result.groups)
        )
        result = replace(result, groups=tuple(groups))
    result = _best_first(result)
    notes = _notes.notes(result, samples, overlap, pooled=group_by is not None)
    return replace(result, notes=tuple(notes), verdict=_verdict.verdict(result))


def _judged(
    blank: Comparison, samples: Samples, tasks: Sequence[str], baseline: int | None, overlap: float
) -> Comparison:
    """The comparison on these tasks, with its groups in the order of `samples`."""
    samples = samples.of_tasks(tasks)
    groups = _with_gaps(samples.groups(tasks), baseline)
    if not find_spec("scipy"):
        return replace(blank, groups=tuple(groups))
    from mlmetrics.analysis._judging import Judge
    from mlmetrics.analysis._statistics import Method

    has_blocks = bool(samples.grouping.blocks)
    method = Method(
        stat=blank.stat, confidence=blank.confidence, overlap=overlap, always_pairs=has_blocks
    )
    judge = Judge(samples, groups, method)
    result = replace(blank, groups=tuple(judge.groups()), paired=judge.paired)
    # More seeds do not make up for few folds, or for the data that they share.
    if not (has_blocks or overlap):
        reference, rivals = _verdict.open_question(_best_first(result))
        if rivals:
            places = {id(group): index for index, group in enumerate(result.groups)}
            needed = judge.seeds_needed(places[id(reference)], [places[id(g)] for g in rivals])
            result = replace(result, seeds_needed=needed)
    return result


def _best_first(comparison: Comparison) -> Comparison:
    sign = 1 if comparison.objective.mode == "min" else -1
    best = min(sign * (group.mean or 0) for group in comparison.ranked)

    def behind(group: Group) -> tuple[float, float]:
        """Those that tie for the lead keep their order, however they were rounded."""
        mean = math.inf if group.mean is None else sign * group.mean
        return (1, mean) if difference(mean, best) else (0, 0)

    return replace(comparison, groups=tuple(sorted(comparison.groups, key=behind)))


def _with_gaps(groups: list[Group], baseline: int | None) -> list[Group]:
    if baseline is None:
        return groups
    zero = groups[baseline].mean or 0
    found = [g if g.mean is None else replace(g, gap=difference(g.mean, zero)) for g in groups]
    found[baseline] = replace(groups[baseline], is_baseline=True)
    return found


def _baseline(
    samples: Samples, views: Sequence[RunView], tests: str | Iterable[str] | None
) -> int | None:
    """The index of the one configuration that has a run which passes the tests."""
    if tests is None or not (parsed := where.parse(tests)):
        return None
    passed = set(map(id, where.select(views, parsed)))
    found = [i for i, row in enumerate(samples.entries) if any(id(e.run) in passed for e in row)]
    names = [group.name for group in samples.groups([""])]
    asked = f"the baseline {' and '.join(map(str, parsed))}"
    if not found:
        raise LookupError(f"no run is of {asked}; the configurations are {_listed(names)}")
    if found[1:]:
        raise LookupError(
            f"{asked} fits {len(found):,} configurations, {_listed([names[i] for i in found])}; "
            "add a test that tells them apart"
        )
    if all(entry.left_out for entry in samples.entries[found[0]]):
        reasons = sorted({str(entry.left_out) for entry in samples.entries[found[0]]})
        raise LookupError(f"{asked} has no run that counts, only {joined(reasons)} ones")
    return found[0]


def _listed(names: Sequence[str]) -> str:
    return joined([f"({name})" if ", " in name else name for name in names])


def _tasks(samples: Samples, baseline: int | None) -> list[str]:
    """The tasks that have a result, of the baseline if there is one. Some group must have all."""
    held = [{entry.task for entry in row if not entry.left_out} for row in samples.entries]
    wanted = set().union(*held) if baseline is None else held[baseline]
    if not any(tasks >= wanted for tasks in held):
        raise LookupError(
            "no configuration has a result on every task; name the params that make a method "
            "with --group-by, or leave out a task with --where"
        )
    return [task for task in samples.grouping.task_names if task in wanted]
