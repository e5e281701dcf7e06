"""Which runs of a configuration count, and their values."""

from __future__ import annotations

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from mlmetrics._model.outcome import is_complete, is_live, may_be_pruned, outcome_of
from mlmetrics._model.ranking import Ranking
from mlmetrics._model.values import as_number, param_key
from mlmetrics.analysis._grouping import Grouping, fixed_seeds, is_seed
from mlmetrics.analysis._results import LEFT_OUT, Estimate, Group, difference
from mlmetrics.analysis._wording import configuration_names
from mlmetrics.readers import RunView


class Entry(NamedTuple):
    """A run in a comparison. It has `readings` unless there is a reason why it is `left_out`."""

    run: RunView
    task: str
    left_out: str | None
    readings: Mapping[str, float]
    # The seed or fold. Runs that share one are no independent draws, and can be paired.
    unit: Hashable = None
    # What tells it from the other runs of its unit.
    repeat: Hashable = None


@dataclass(frozen=True)
class Samples:
    """The entries of each configuration, and how their values are read."""

    grouping: Grouping
    objective: Ranking
    stat: str
    entries: Sequence[Sequence[Entry]]

    def of_tasks(self, tasks: Sequence[str]) -> Samples:
        return replace(self, entries=[[e for e in row if e.task in tasks] for row in self.entries])

    def groups(self, tasks: Sequence[str]) -> list[Group]:
        """Each configuration's counts, and its mean over `tasks`."""
        held = [each.params for each in self.grouping.configurations]
        names = configuration_names(held, self.grouping.named_by)
        return [
            Group(name=name, params=params, **self._summary(entries, tasks))
            for name, params, entries in zip(names, held, self.entries, strict=True)
        ]

    def _summary(self, entries: Sequence[Entry], tasks: Sequence[str]) -> dict[str, Any]:
        counted = [entry for entry in entries if not entry.left_out]
        names = dict.fromkeys(name for entry in counted for name in entry.readings)
        found = {name: _over_tasks(counted, name, tasks, self.stat) for name in names}
        own = found.pop(self.objective.metric, None)
        reasons = Counter(entry.left_out for entry in entries)
        return {
            "runs": tuple(entry.run for entry in entries),
            "values": tuple(entry.readings[self.objective.metric] for entry in counted),
            "n": len(counted),
            "mean": own and own.mean,
            "sd": own and own.sd,
            "others": {name: each for name, each in found.items() if each},
            **{reason: reasons[reason] for reason in (*LEFT_OUT, "duplicates")},
        }


def collect(grouping: Grouping, objective: Ranking, selector: Ranking | None, stat: str) -> Samples:
    """Each run's value or the reason why it has none, and its seed or fold."""
    furthest: Counter[str] = Counter()
    for run in (run for each in grouping.configurations for run in each.runs):
        if is_complete(run):
            task = grouping.task_of(run)
            furthest[task] = max(furthest[task], _evaluations(run, objective))

    def entry(run: RunView) -> Entry:
        task = grouping.task_of(run)
        if reason := _fault(run, objective, furthest[task]):
            return Entry(run, task, reason, {})
        readings = _readings(run, objective, selector)
        return Entry(run, task, None if objective.metric in readings else "missing", readings)

    entries = [
        _with_units(list(map(entry, each.runs)), grouping, objective.metric)
        for each in grouping.configurations
    ]
    return Samples(grouping, objective, stat, entries)


def _evaluations(run: RunView, objective: Ranking) -> int:
    return summary.count if (summary := run.metrics.get(objective.metric)) else 0


def _fault(run: RunView, objective: Ranking, furthest: int) -> str | None:
    if is_complete(run, objective.metric):
        return "pruned" if may_be_pruned(run) and _evaluations(run, objective) < furthest else None
    if (outcome := outcome_of(run, objective.metric)) in LEFT_OUT:
        return outcome
    return "running" if is_live(run) else "failed"


def _readings(run: RunView, objective: Ranking, selector: Ranking | None) -> dict[str, float]:
    """The run's finite values: of the objective, or of every metric at the selected step."""
    if selector is None:
        score = objective.score(run)
        return {} if score is None else {objective.metric: score}
    if selector.score(run) is None:
        return {}
    points = run.at_best(selector.metric, selector.mode)
    return {name: point.value for name, point in points.items() if math.isfinite(point.value)}


def _with_units(entries: Sequence[Entry], grouping: Grouping, metric: str) -> list[Entry]:
    seeds = list(filter(is_seed, grouping.over))
    is_seeded = bool(grouping.over or fixed_seeds([e.run for e in entries], grouping.over))
    seen: dict[object, list[float]] = defaultdict(list)
    found = []
    for entry in entries:
        block, seed = _key(entry.run, grouping.blocks), _key(entry.run, seeds)
        earlier = seen[entry.task, block, seed]
        if entry.left_out:
            found.append(entry)
        elif is_seeded and not grouping.pools and entry.readings[metric] in earlier:
            # The same seed with the same result again says nothing more about the noise.
            found.append(entry._replace(left_out="duplicates"))
        else:
            unit: Hashable = block or seed
            if not block and (set(seed) <= {"null"} or (grouping.pools and earlier)):
                unit = id(entry.run)
            found.append(entry._replace(unit=unit, repeat=(seed, len(earlier))))
            earlier.append(entry.readings[metric])
    return found


def _key(run: RunView, names: Iterable[str]) -> tuple[str, ...]:
    values = (run.params.get(name) for name in names)
    return tuple(param_key(v if (number := as_number(v)) is None else number) for v in values)


def _over_tasks(
    entries: Sequence[Entry], name: str, tasks: Sequence[str], stat: str
) -> Estimate | None:
    """The mean of the tasks' estimates. Without one of them it would mean something else."""
    rows = [[e for e in entries if e.task == task and name in e.readings] for task in tasks]
    if not all(rows):
        return None
    each = [_estimate([entry.readings[name] for entry in row], stat) for row in rows]
    if len(each) == 1:
        return each[0]
    by_seed = [{(e.unit, e.repeat): e.readings[name] for e in row} for row in rows]
    sd = None
    if all(held.keys() == by_seed[0].keys() for held in by_seed):
        sd = _estimate([statistics.mean(row[s] for row in by_seed) for s in by_seed[0]], stat).sd
    elif all(estimate.n > 1 for estimate in each):
        sd = math.hypot(*(estimate.sd or 0 for estimate in each)) / len(each)
    return Estimate(sum(map(len, rows)), statistics.mean(e.mean for e in each), sd)


def _estimate(values: Sequence[float], stat: str) -> Estimate:
    center = mean = statistics.mean(values)
    if stat == "iqm" and (cut := len(values) // 4):
        center = statistics.mean(sorted(values)[cut:-cut])
    # Not statistics.stdev, which before Python 3.11 overflows on a loss that has exploded.
    spread = math.hypot(*(value - mean for value in values))
    if not difference(max(values), min(values)):
        spread = 0.0
    return Estimate(
        len(values), center, spread / math.sqrt(len(values) - 1) if values[1:] else None
    )
