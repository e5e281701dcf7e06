"""A comparison in words."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from mlmetrics._model import COMMIT
from mlmetrics._model.ranking import Ranking
from mlmetrics._model.values import param_key
from mlmetrics.analysis._comparison import Comparison, Group
from mlmetrics.analysis._extra import INSTALL
from mlmetrics.analysis._grouping import fixed_seeds, is_fold
from mlmetrics.analysis._wording import configuration, count, distinct, joined, number

_FEW_FOR_A_BOOTSTRAP = 10


def lead(comparison: Comparison) -> str:
    """The verdict in a word: "clear", "noise", "unknown", or "alone" if only one has a result."""
    leader, *rest = (group for group in comparison.groups if group.n)
    if not rest:
        return "alone"
    if leader.n == 1 or leader.contender is None:
        return "unknown"
    if any(group.contender and group.n > 1 for group in rest):
        return "noise"
    return "unknown" if any(group.n == 1 for group in rest) else "clear"


def verdict(comparison: Comparison) -> str:
    """One sentence: which configuration leads, and whether that is more than noise."""
    leader, *rest = (group for group in comparison.groups if group.n)
    assert leader.mean is not None
    objective = comparison.objective
    single = all(group.n < 2 for group in comparison.groups)
    stat = "" if single else "interquartile mean " if comparison.stat == "iqm" else "mean "
    what = f"{stat}{'last ' if objective.by == 'last' else ''}{objective.metric}"
    if len(comparison.groups) == 1:
        noise = "and with one run the noise is unknown" if single else "so nothing is compared"
        return f"There is one configuration, whose {what} is {number(leader.mean)}, {noise}."
    name = (
        configuration(leader.params) or f"The configuration without {joined(comparison.group_by)}"
    )
    lost = leader.failed + leader.diverged
    but = f", though {lost} of its {len(leader.runs)} runs failed or diverged" if lost else ""
    if not rest:
        return f"Only {name} has a result, a {what} of {number(leader.mean)}{but}."
    assert rest[0].mean is not None
    extreme = "lowest" if objective.mode == "min" else "highest"
    values = " against ".join(distinct(leader.mean, rest[0].mean))
    leads = f"{name} has the {extreme} {what} ({values}{but})"
    if leader.mean == rest[0].mean:
        leads = f"{name} ties for the {extreme} {what} ({number(leader.mean)}{but})"
    if single:
        return f"{leads}, but with one seed each the noise is unknown, so this may be luck."
    if leader.n == 1:
        return f"{leads}, but with one seed its noise is unknown, so this may be luck."
    if leader.contender is None:
        return f"{leads}; to learn whether that is more than noise, {INSTALL}."
    close = [group for group in rest if group.contender and group.n > 1]
    untested = sum(group.n == 1 for group in rest)
    level = f"at {100 * comparison.confidence:g}% confidence"
    if lead(comparison) == "noise":
        rivals = count(len(close) + untested, "other configuration")
        if len(close) + untested == 1 and close[0].params:
            rivals = configuration(close[0].params)
        return f"{leads}, but that may be noise: {rivals} cannot be ruled out {level}."
    if lead(comparison) == "unknown":
        beats = f"and beats the other repeated ones {level}, " if len(rest) > untested else ""
        unknown = count(untested, "configuration")
        return f"{leads}, {beats}but the noise is unknown for {unknown} with one seed."
    return f"{leads}, and that is more than noise: it is the best {level}."


def notes(comparison: Comparison, *, pooled: bool, uneven: Sequence[str]) -> Iterator[str]:
    """What was assumed or left out."""
    groups = comparison.groups
    rankings = (comparison.objective, comparison.at)
    if caveats := dict.fromkeys(each.caveat for each in rankings if each and each.caveat):
        yield " ".join(caveats)
    ignored = joined(comparison.ignored)
    if ignored and pooled:
        yield f"Runs in a group may also differ in {ignored}, which counts as noise."
    elif ignored:
        yield ignored_note(comparison.ignored)
    if not pooled:
        yield from filter(None, [folds_note(comparison.group_by)])
        yield from _doubts_about_repeats(comparison)
    if uneven:
        yield (
            f"Not every configuration has a result for each {joined(uneven)}, so one may lead only "
            "for having had the easier ones."
        )
    if len(groups) == 1 and len(groups[0].runs) > 1 and not comparison.over and not pooled:
        yield (
            "No param tells these runs apart, so they count as repeats. Record params in init(), "
            "or give --group-by run."
        )
    if comparison.group_by == ("run",) and any(len(group.runs) > 1 for group in groups):
        yield "No param tells these runs apart, so they are grouped by their ids, less the number."
    commits = {(run.provenance or {}).get(COMMIT) for group in groups for run in group.runs}
    if len(commits := commits - {None}) > 1 and COMMIT not in comparison.group_by:
        yield f"The runs come from {len(commits):,} commits, so their code may differ too."
    if duplicates := sum(group.duplicates for group in groups):
        yield f"Left out for repeating another's seed and result: {count(duplicates, 'run')}."
    if running := sum(group.running for group in groups):
        yield f"Left out while still running: {count(running, 'run')}."
    if missing := sum(group.missing for group in groups):
        lacked = _value_name(comparison.objective, comparison.at)
        yield f"Left out for having no {lacked}: {count(missing, 'run')}."
    if comparison.paired:
        yield f"Runs are compared in pairs that have the same {joined(comparison.over)}."
    if comparison.stat == "iqm" and any(1 < group.n < _FEW_FOR_A_BOOTSTRAP for group in groups):
        yield f"With under {_FEW_FOR_A_BOOTSTRAP} runs, a bootstrap interval is too narrow."


def _doubts_about_repeats(comparison: Comparison) -> Iterator[str]:
    repeated = [group for group in comparison.groups if group.n > 1]
    if any(_repeats_a_seed(group, comparison.over) for group in repeated):
        yield (
            f"Some runs of one configuration have the same {joined(comparison.over)}. If they "
            "differ in more than that, name the params to group by."
        )
    if fixed := fixed_seeds([run for group in repeated for run in group.runs], comparison.over):
        yield f"All repeats have the same {joined(fixed)}, so the noise over seeds may be greater."
    if repeated and not any(group.sd for group in repeated):
        yield (
            "Repeats gave exactly the same value, so the noise counts as zero. "
            "Check that the seed reaches the training."
        )


def folds_note(names: Sequence[str]) -> str:
    if fold := next(filter(is_fold, names), None):
        return f"{fold} counts as a setting here. To average over the folds, give --over {fold}."
    return ""


def ignored_note(names: Sequence[str]) -> str:
    what = "only names a run, and is" if len(names) == 1 else "only name a run, and are"
    return f"{joined(names)} {what} ignored." if names else ""


def nothing_counts(groups: Sequence[Group], objective: Ranking, at: Ranking | None) -> str:
    reasons = {
        "failed": sum(group.failed for group in groups),
        "diverged": sum(group.diverged for group in groups),
        "still running": sum(group.running for group in groups),
        "without one": sum(group.missing for group in groups),
    }
    counts = [f"{amount:,} {reason}" for reason, amount in reasons.items() if amount]
    return f"no run that ended well has a {_value_name(objective, at)}: {joined(counts)}"


def _value_name(objective: Ranking, at: Ranking | None) -> str:
    where = f" at the step of its best {at.metric}" if at and at.metric != objective.metric else ""
    return f"value of {objective.metric}{where}"


def _repeats_a_seed(group: Group, over: Sequence[str]) -> bool:
    seeds = {tuple(param_key(run.params.get(name)) for name in over) for run in group.runs}
    return bool(over) and len(seeds) < group.n
