"""A comparison in one sentence."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from mlmetrics._model.identity import distinct_name
from mlmetrics._model.outcome import is_complete
from mlmetrics.analysis._extra import INSTALL
from mlmetrics.analysis._results import Findings, Group, difference
from mlmetrics.analysis._wording import correction, count, distinct, joined, number
from mlmetrics.readers import RunView


def lead(comparison: Findings) -> str:
    """The leader's lead: "clear", "noise", "unknown", or "alone" if no other has a result."""
    leader, *rest = comparison.ranked
    if not (rivals := [group for group in rest if group.contender is not False]):
        return "clear" if rest else "alone"
    return "noise" if leader.interval and any(g.interval for g in rivals) else "unknown"


def open_question(comparison: Findings) -> tuple[Group, list[Group]]:
    """The leader or the baseline, and the groups that the verdict cannot yet tell from it."""
    leader, *rest = comparison.ranked
    if (baseline := comparison.baseline) is None or not rest:
        return leader, [group for group in rest if group.contender is not False]
    challenger = _challenger(comparison)
    asked = [challenger] if _gain(comparison, challenger) > 0 else comparison.ranked
    return baseline, [g for g in asked if g is not baseline and not _differs(g)]


def verdict(comparison: Findings) -> str:
    """Which configuration leads or beats the baseline, and whether that is more than noise."""
    leader, *rest = comparison.ranked
    assert leader.mean is not None
    if len(comparison.groups) == 1:
        noise = (
            "so nothing is compared" if leader.n > 1 else "and with one run the noise is unknown"
        )
        claim = f"There is one configuration, whose {_what(comparison)} is {number(leader.mean)}, "
        claim += noise
    elif not rest:
        claim = f"Only {leader.name} has a result, a {_what(comparison)} of {number(leader.mean)}"
        claim += _though(leader)
    else:
        claim = _against_baseline(comparison) if comparison.baseline else _of_leader(comparison)
    return "; ".join([claim, *_doubts(comparison)]) + "."


def _what(comparison: Findings) -> str:
    objective, tasks = comparison.objective, comparison.tasks
    stat = "interquartile mean " if comparison.stat == "iqm" else "mean "
    if all(group.n < 2 for group in comparison.groups):
        stat = ""
    over = f" over {count(len(tasks), 'task')}" if tasks else ""
    return f"{stat}{'last ' if objective.by == 'last' else ''}{objective.metric}{over}"


def _level(comparison: Findings) -> str:
    return f"at {100 * comparison.confidence:g}% confidence"


def _of_leader(comparison: Findings) -> str:
    leader, *rest = comparison.ranked
    assert leader.mean is not None and rest[0].mean is not None
    what, level, though = _what(comparison), _level(comparison), _though(leader)
    extreme = "lowest" if comparison.objective.mode == "min" else "highest"
    values = " against ".join(distinct(leader.mean, rest[0].mean))
    leads = f"{leader.name} has the {extreme} {what} ({values}{though})"
    if not difference(leader.mean, rest[0].mean):
        leads = f"{leader.name} ties for the {extreme} {what} ({number(leader.mean)}{though})"
    if all(group.sd is None for group in comparison.ranked):
        return f"{leads}, but with one seed each the noise is unknown, so this may be luck"
    if leader.contender is None and leader.sd is not None:
        return f"{leads}; to learn whether that is more than noise, {INSTALL}"
    if leader.interval is None:
        return f"{leads}, but with one seed its noise is unknown, so this may be luck"
    rivals = open_question(comparison)[1]
    if lead(comparison) == "noise":
        named = count(len(rivals), "other configuration") if rivals[1:] else rivals[0].name
        return f"{leads}, but that may be noise: {named} cannot be ruled out {level}"
    if rivals:
        beats = f"and beats the other repeated ones {level}, " if len(rest) > len(rivals) else ""
        unknown = count(len(rivals), "configuration")
        return f"{leads}, {beats}but the noise is unknown for {unknown} with one seed"
    return f"{leads}, and that is more than noise: it is the best {level}"


def _against_baseline(comparison: Findings) -> str:
    baseline, group = comparison.baseline, _challenger(comparison)
    assert baseline is not None
    gain, level = _gain(comparison, group), _level(comparison)
    others = [g for g in comparison.ranked if g is not baseline and g is not group]
    if gain > 0:
        relation = "beats" if _differs(group) else "is ahead of"
    else:
        relation = "is behind" if gain else "ties with"
    name = f"{group.name}, the best of the others," if others and gain <= 0 else group.name
    details = f"gap {_signed(group.gap or 0)}"
    if group.gap_interval:
        interval = " to ".join(map(_signed, group.gap_interval))
        corrected = "corrected " if correction(comparison) else ""
        details += f", {corrected}{100 * comparison.confidence:g}% interval {interval}"
    details += _though(group) + _though(baseline, "the baseline's")
    claim = f"{name} {relation} the baseline {baseline.name} in {_what(comparison)} ({details})"
    if group.contender is None and None not in (group.sd, baseline.sd):
        return f"{claim}; to learn whether that is more than noise, {INSTALL}"
    if group.gap_interval is None:
        return f"{claim}, but with one seed the noise is unknown, so this may be luck"
    if not _differs(group):
        return f"{claim}, but that may be noise"
    claim += ", and that is more than noise"
    if gain > 0:
        also = [g.name for g in others if _gain(comparison, g) > 0 and _differs(g)]
        return f"{claim}, as it is for {joined(also, 3)}" if also else claim
    if unsure := [g.name for g in open_question(comparison)[1]]:
        return f"{claim}, but {joined(unsure, 3)} cannot be told from the baseline {level}"
    return f"{claim}: the baseline is the best {level}"


def _challenger(comparison: Findings) -> Group:
    """The best group that surely beats the baseline, or else the best of all but the baseline."""
    others = [group for group in comparison.ranked if not group.is_baseline]
    return max(
        others, key=lambda g: (_gain(comparison, g) > 0 and _differs(g), _gain(comparison, g))
    )


def _gain(comparison: Findings, group: Group) -> float:
    return (group.gap or 0) * (1 if comparison.objective.mode == "max" else -1)


def _differs(group: Group) -> bool:
    """Whether its gap to the baseline is more than noise."""
    return group.gap_interval is not None and (
        group.gap_interval[0] > 0 or group.gap_interval[1] < 0
    )


def _signed(value: float) -> str:
    return f"{'+' if value > 0 else ''}{number(value)}"


def _though(group: Group, whose: str = "its") -> str:
    """A mean is that of the runs that ended well, so it flatters a group with others."""
    parts = [
        (amount, ending.format("was" if amount == 1 else "were"))
        for amount, ending in (
            (group.failed + group.diverged, "failed or diverged"),
            (group.pruned, "{} pruned"),
            (group.incomplete, "{} incomplete"),
        )
        if amount
    ]
    if not parts:
        return ""
    first = f"{parts[0][0]} of {whose} {len(group.runs)} runs {parts[0][1]}"
    return f", though {joined([first, *(f'{amount} {text}' for amount, text in parts[1:])])}"


def _doubts(comparison: Findings) -> Iterator[str]:
    """What could overturn the claim, beside noise."""
    leader, *rest = comparison.ranked
    named = [leader]
    if rest and (baseline := comparison.baseline):
        named = [_challenger(comparison), baseline]
    if rest and (disagreement := _about_tasks(comparison, named[0], [*named, *rest][1])):
        yield disagreement
    # A group that its finished runs rule out would do no better for finishing the worse ones.
    others = [group for group in comparison.groups if all(group is not each for each in named)]
    if cut := [g for g in others if g.pruned and (g.mean is None or g.contender is not False)]:
        whose = count(len(cut), "other configuration") if cut[1:] else cut[0].name
        yield f"runs of {whose} were pruned, and might have caught up"
    unsure = [run for g in comparison.groups for run in _partial(comparison, g, [leader, *named])]
    if unsure and len(comparison.groups) > 1:
        name = distinct_name(unsure[0], [run for g in comparison.groups for run in g.runs])
        more = f" and {len(unsure) - 1:,} more are" if unsure[1:] else " is"
        yield f"run {name}{more} partial, and the lost points could change this"


def _partial(comparison: Findings, group: Group, named: Sequence[Group]) -> list[RunView]:
    """The group's runs whose lost points could take it past one that the verdict names."""
    ranking, at = comparison.objective, comparison.at
    runs = [run for run in group.runs if run.partial and is_complete(run, ranking.metric)]
    if at is not None and (at.metric, at.mode) != (ranking.metric, ranking.mode):
        return runs
    runs = [run for run in runs if ranking.possible_gain(run)]
    if not runs or ranking.by == "last" or group.mean is None:
        return runs
    # A value weighs most where its task has the fewest, and up to twice that in a trimmed mean.
    fewest = min(each.n for each in group.tasks.values() or [group])
    weight = (2 if comparison.stat == "iqm" else 1) / fewest / max(len(group.tasks), 1)
    reach, sign = weight * sum(map(ranking.possible_gain, runs)), 1 if ranking.mode == "max" else -1
    leads = (
        sign * difference(other.mean or 0, group.mean) for other in named if other is not group
    )
    return runs if any(0 <= lead <= reach for lead in leads) else []


def _about_tasks(comparison: Findings, group: Group, reference: Group) -> str:
    """Whether `group` fares against `reference` on each task as it does in the mean."""
    sign = 1 if comparison.objective.mode == "max" else -1

    def gain(own: Group, other: Group) -> float:
        if own.gap is not None:
            return sign * own.gap
        return sign * difference(own.mean or 0, other.mean or 0)

    pairs = {task: (group.tasks[task], reference.tasks[task]) for task in comparison.tasks}
    ahead = [task for task, pair in pairs.items() if gain(*pair) > 0]
    behind = [task for task, pair in pairs.items() if gain(*pair) < 0]
    if not (ahead and behind):
        return ""
    is_ahead = gain(group, reference) > 0
    contrary = behind if is_ahead else ahead
    if comparison.baseline:
        sure = [task for task in contrary if _differs(pairs[task][0])]
    else:
        sure = [task for task in contrary if pairs[task][0].contender is False]
    if sure:
        side = "behind" if is_ahead else "ahead"
        return f"the tasks disagree, as it is {side} on {joined(sure)} by more than noise"
    return f"it is ahead on {len(ahead)} of {count(len(pairs), 'task')}"
