"""What a comparison assumed or left out."""

from __future__ import annotations

import math
import statistics
from collections import Counter
from collections.abc import Iterator, Sequence

from mlmetrics._model import COMMIT
from mlmetrics._model.measures import words
from mlmetrics._model.ranking import Ranking
from mlmetrics._model.values import param_key
from mlmetrics.analysis._folds import Overlap
from mlmetrics.analysis._grouping import fixed_seeds, is_fold
from mlmetrics.analysis._results import MOST_SEEDS, Findings, Group
from mlmetrics.analysis._samples import Samples
from mlmetrics.analysis._wording import correction, count, joined

# A task dominates if its scale is above that of all others together, and so many times their mean.
_DOMINANT = 4
_TASK_WORDS = {"task", "dataset", "env", "environment", "game", "benchmark"}


def notes(
    comparison: Findings, samples: Samples, overlap: Overlap, *, pooled: bool
) -> Iterator[str]:
    rankings = (comparison.objective, comparison.at)
    if caveats := dict.fromkeys(each.caveat for each in rankings if each and each.caveat):
        yield " ".join(caveats)
    yield from filter(None, _about_groups(comparison, samples, pooled))
    yield from _left_out(comparison)
    yield from _about_units(comparison, samples, overlap)
    if corrected := correction(comparison):
        yield corrected
    if comparison.tasks:
        yield from _about_tasks(comparison, samples)
    if (needed := comparison.seeds_needed) is None:
        return
    if all(group.interval is None for group in comparison.groups):
        yield f"With {needed} seeds each, the noise could be measured."
    elif needed >= MOST_SEEDS:
        yield f"The gap is so small that even {needed:,} seeds each would hardly settle it."
    else:
        yield f"If gaps and noise are as measured, {needed} seeds each would likely settle it."


def folds_note(names: Sequence[str]) -> str:
    if fold := next(filter(is_fold, names), None):
        return f"{fold} counts as a setting here. To average over the folds, give --over {fold}."
    return ""


def ignored_note(names: Sequence[str]) -> str:
    what = "only names a run, and is" if len(names) == 1 else "only name a run, and are"
    return f"{joined(names)} {what} ignored." if names else ""


def nothing_counts(samples: Samples, at: Ranking | None) -> str:
    found = Counter(entry.left_out for row in samples.entries for entry in row)
    reasons = {each: each for each in ("failed", "diverged", "incomplete", "pruned")}
    reasons |= {"running": "still running", "missing": "without one"}
    counts = [f"{found[reason]:,} {text}" for reason, text in reasons.items() if found[reason]]
    return f"no run that ended well has a {_value_name(samples.objective, at)}: {joined(counts, 6)}"


def _about_groups(comparison: Findings, samples: Samples, pooled: bool) -> Iterator[str]:
    groups = comparison.groups
    if comparison.ignored and pooled:
        ignored = joined(comparison.ignored)
        yield f"Runs in a group may also differ in {ignored}, which counts as noise."
    if not pooled:
        yield ignored_note(comparison.ignored)
        yield folds_note(comparison.group_by)
        yield from _doubts_about_repeats(comparison)
    if own := samples.grouping.of_task:
        yield f"Set for each task, and so no part of a configuration: {joined(own)}."
    task = next((name for name in comparison.group_by if _is_task(name)), None)
    if task and not comparison.tasks and len(comparison.group_by) > 1:
        yield f"{task} counts as a setting here. To compare on each one, give --tasks {task}."
    is_bare = not (comparison.over or pooled or comparison.tasks)
    if is_bare and len(groups) == 1 and len(groups[0].runs) > 1:
        yield (
            "No param tells these runs apart, so they count as repeats. Record params in init(), "
            "or give --group-by run."
        )
    if comparison.group_by == ("run",) and any(len(group.runs) > 1 for group in groups):
        yield "No param tells these runs apart, so they are grouped by their ids, less the number."
    commits = {(run.provenance or {}).get(COMMIT) for group in groups for run in group.runs}
    if len(commits := commits - {None}) > 1 and COMMIT not in comparison.group_by:
        yield f"The runs come from {len(commits):,} commits, so their code may differ too."


def _is_task(name: str) -> bool:
    found = [word for word in words(name) if word not in ("id", "name")]
    return bool(found) and found[-1] in _TASK_WORDS


def _doubts_about_repeats(comparison: Findings) -> Iterator[str]:
    cells = [cell for g in comparison.groups for cell in (g.tasks.values() if g.tasks else [g])]
    repeated = [group for group in cells if group.n > 1]
    if any(_repeats_a_seed(group, comparison.over) for group in repeated):
        yield (
            f"Some runs of one configuration have the same {joined(comparison.over)}. If they "
            "differ in more than that, name the params to group by."
        )
    runs = [run for group in repeated for run in group.runs]
    if fixed := fixed_seeds(runs, comparison.over):
        yield f"All repeats have the same {joined(fixed)}, so the noise over seeds may be greater."
    if repeated and not any(group.sd for group in repeated):
        yield (
            "Repeats gave exactly the same value, so the noise counts as zero. "
            "Check that the seed reaches the training."
        )


def _repeats_a_seed(group: Group, over: Sequence[str]) -> bool:
    seeds = {tuple(param_key(run.params.get(name)) for name in over) for run in group.runs}
    return bool(over) and len(seeds) < group.n


def _left_out(comparison: Findings) -> Iterator[str]:
    reasons = {
        "duplicates": "for repeating another's seed and result",
        "running": "while still running",
        "pruned": "as pruned before the end",
        "incomplete": "for a log that ends early",
        "missing": f"for having no {_value_name(comparison.objective, comparison.at)}",
    }
    for reason, text in reasons.items():
        if amount := sum(getattr(group, reason) for group in comparison.groups):
            yield f"Left out {text}: {count(amount, 'run')}."


def _value_name(objective: Ranking, at: Ranking | None) -> str:
    where = f" at the step of its best {at.metric}" if at and at.metric != objective.metric else ""
    return f"value of {objective.metric}{where}"


def _about_units(comparison: Findings, samples: Samples, overlap: Overlap) -> Iterator[str]:
    blocks = samples.grouping.blocks
    counted = [[entry for entry in row if not entry.left_out] for row in samples.entries]
    held = [frozenset(entry.unit for entry in row) for row in counted if row]
    every = frozenset().union(*held)
    is_uneven = len(set(held)) > 1 and len(every) < sum(map(len, held))
    if blocks and is_uneven:
        yield (
            f"Not every configuration has a result for each {joined(blocks)}, so one may lead only "
            "for having had the easier ones."
        )
    if comparison.paired:
        some = ", where there are enough of those" if is_uneven else ""
        shared = joined(blocks or comparison.over)
        yield f"Runs are compared in pairs that have the same {shared}{some}."
    if overlap.assumed:
        yield (
            "The folds' sizes are unknown, so intervals are as wide as if each tested on half of "
            "the data. Give --test-train-ratio, such as 0.25 for five folds."
        )
    elif len(blocks) == 1 and not overlap.ratio and max(map(len, counted)) > len(every):
        yield (
            f"The test has only {count(len(every), blocks[0])}, taken as a sample of all, and more "
            f"seeds cannot help that. For a verdict on just these, give --tasks {blocks[0]}."
        )


def _about_tasks(comparison: Findings, samples: Samples) -> Iterator[str]:
    tasks, groups = comparison.tasks, comparison.groups
    if unused := [task for task in samples.grouping.task_names if task not in tasks]:
        who = "the baseline has no" if comparison.baseline else "no run has a"
        yield f"Left out, as {who} result there: {joined(unused)}."
    if lacking := [group for group in groups if group.n and group.mean is None]:
        lacked = [task for task in tasks if any(not group.tasks[task].n for group in lacking)]
        names = joined([group.name for group in lacking], 3)
        yield f"Not ranked, for having no result on {joined(lacked)}: {names}."
    if len(tasks) == 1:
        return
    if any(group.interval for group in groups):
        yield (
            f"The intervals are for these {len(tasks)} tasks, so more seeds narrow them. They say "
            "nothing of other tasks."
        )
    scales = {task: _scale([g.tasks[task] for g in comparison.ranked]) for task in tasks}
    largest = max(scales, key=scales.__getitem__)
    rest = sum(scales.values()) - scales[largest]
    if scales[largest] > rest * max(1, _DOMINANT / (len(tasks) - 1)):
        yield (
            f"The scale of {largest} dominates the mean: it has "
            f"{scales[largest] / sum(scales.values()):.0%} of the differences and noise. Read the "
            "tasks one by one, or log a normalised score."
        )


def _scale(groups: Sequence[Group]) -> float:
    """How far results on one task lie apart."""
    means = [group.mean or 0 for group in groups]
    return math.hypot(max(means) - min(means), statistics.mean(g.sd or 0 for g in groups))
