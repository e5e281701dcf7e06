"""Which params matter: the share of the differences between runs that each one explains."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

from mlmetrics._model.objective import check_logged, objective_of
from mlmetrics._model.outcome import is_complete, outcome_of
from mlmetrics._model.ranking import Ranking
from mlmetrics._model.values import as_number, param_key
from mlmetrics._util.log import logger
from mlmetrics.analysis import _extra
from mlmetrics.analysis._grouping import group_runs
from mlmetrics.analysis._notes import folds_note, ignored_note
from mlmetrics.analysis._outcome import trials, without_searches
from mlmetrics.analysis._wording import count, joined
from mlmetrics.readers import RunView

_FEWEST_RUNS, _RUNS_PER_PARAM = 12, 5
# They bound the time, which grows with the square of a tree's leaves.
_TREES, _DEPTH = 32, 7


@dataclass(frozen=True, kw_only=True)
class Importances:
    """The `shares` of params, largest first, from `n` runs. `warnings` say why to doubt them."""

    objective: Ranking
    n: int
    shares: Mapping[str, float]
    notes: tuple[str, ...]
    warnings: tuple[str, ...]
    verdict: str


def importance(
    runs: Iterable[RunView],
    metric: str | None = None,
    mode: str | None = None,
    *,
    over: str | Iterable[str] = "seed",
    by: str = "best",
) -> Mapping[str, float]:
    """How much each param that varies decides the metric: shares that sum to 1, largest first.

    Seeds, `over` and params that only name a run are left out. Warns if the runs are too few.
    """
    result = assess(runs, metric, mode, over=over, by=by)
    if result.objective.guessed == "metric":
        logger.warning("%s", result.objective.caveat)
    for warning in result.warnings:
        logger.warning("%s", warning)
    return result.shares


def assess(
    runs: Iterable[RunView],
    metric: str | None = None,
    mode: str | None = None,
    *,
    over: str | Iterable[str] = "seed",
    by: str = "best",
) -> Importances:
    """`importance`, with its warnings and a verdict in the result."""
    for module in ("scipy", "sklearn", "optuna"):
        _extra.require(module, "Importance")
    from scipy.stats import rankdata

    if not (views := without_searches(trials(runs))):
        raise LookupError("there are no runs to learn from")
    objective = objective_of(views, metric, mode, by)
    check_logged(views, objective.metric)
    views = without_searches(views, objective.metric)
    grouping = group_runs(views, over)
    scored = [
        (configuration.params, badness)
        for configuration in grouping.configurations
        for run in configuration.runs
        if (badness := _badness(run, objective)) is not None
    ]
    columns = {name: _Levels.of(name, [params for params, _ in scored]) for name in grouping.by}
    columns = {name: column for name, column in columns.items() if column.count > 1}
    usable = f"the {count(len(scored), 'run')} that ended with a value of {objective.metric}"
    if not columns:
        raise LookupError(f"no param but seeds and names differs among {usable}")
    if len({badness for _, badness in scored}) == 1:
        raise LookupError(f"no param matters, since that value is the same in {usable}")
    # Ranks, so that one loss that exploded does not decide everything.
    ranks = [float(rank) for rank in rankdata([badness for _, badness in scored])]
    tied = _drop_followers(columns)
    shares = _fanova(columns, ranks)
    warnings = tuple(_doubts(columns, ranks, tied))
    first, share = next(iter(shares.items()))
    claim = f"{first} matters most to {objective.metric}, with a share of {share:.0%}"
    notes = [objective.caveat, ignored_note(grouping.ignored), folds_note(grouping.by)]
    if left_out := len(views) - len(scored):
        notes.append(f"Left out as failed, running or without a value: {count(left_out, 'run')}.")
    return Importances(
        objective=objective,
        n=len(scored),
        shares=shares,
        notes=tuple(filter(None, notes)),
        warnings=warnings,
        verdict=f"{claim}{', but these runs cannot show that for sure' if warnings else ''}.",
    )


def _badness(run: RunView, objective: Ranking) -> float | None:
    """Less is better. A run that diverged is the worst, as its params are likely the cause."""
    outcome, score = outcome_of(run, objective.metric), objective.score(run)
    if outcome == "diverged":
        return math.inf
    # Only ranks are used, and most of a pruned search's poor results are in its pruned runs.
    if score is None or not (outcome == "pruned" or is_complete(run, objective.metric)):
        return None
    return score if objective.mode == "min" else -score


@dataclass(frozen=True)
class _Levels:
    """A param as the index of each run's value among its `count` distinct values.

    Only the order of numbers is kept, so that a linear and a log scale give the same result.
    """

    indexes: list[int]
    count: int
    ordered: bool

    @classmethod
    def of(cls, name: str, configurations: Sequence[Mapping[str, Any]]) -> _Levels:
        values = [params.get(name) for params in configurations]
        numbers = [-math.inf if value is None else as_number(value) for value in values]
        ordered = all(number is not None and number == number for number in numbers)
        keys: list[Any] = numbers if ordered else [param_key(value) for value in values]
        index = {key: position for position, key in enumerate(sorted(set(keys)))}
        return cls([index[key] for key in keys], len(index), ordered or len(index) == 2)


def _fanova(columns: Mapping[str, _Levels], ranks: Sequence[float]) -> dict[str, float]:
    import optuna

    spaces = {
        name: optuna.distributions.FloatDistribution(-0.5, column.count - 0.5)
        for name, column in columns.items()
    }
    positions = {name: _positions(column, ranks) for name, column in columns.items()}
    storage = optuna.storages.InMemoryStorage()
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)  # It would announce the study.
    try:
        study = optuna.create_study(storage=storage)
    finally:
        optuna.logging.set_verbosity(verbosity)
    for row, rank in enumerate(ranks):
        params = {name: float(column[row]) for name, column in positions.items()}
        study.add_trial(optuna.trial.create_trial(params=params, distributions=spaces, value=rank))
    evaluator = optuna.importance.FanovaImportanceEvaluator(
        n_trees=_TREES, max_depth=_DEPTH, seed=0
    )
    shares = optuna.importance.get_param_importances(study, evaluator=evaluator)
    return {name: float(share) for name, share in shares.items()}


def _positions(column: _Levels, ranks: Sequence[float]) -> list[int]:
    """Categories are put in the order of their mean result, which is how a tree best splits them.

    Optuna would give each a dimension, and the time grows exponentially with their number.
    """
    if column.ordered:
        return column.indexes
    held = _ranks_by(column.indexes, ranks)
    order = sorted(held, key=lambda index: sum(held[index]) / len(held[index]))
    position = {index: place for place, index in enumerate(order)}
    return [position[index] for index in column.indexes]


def _ranks_by(indexes: Iterable[int], ranks: Sequence[float]) -> Mapping[int, list[float]]:
    held = defaultdict(list)
    for index, rank in zip(indexes, ranks, strict=True):
        held[index].append(rank)
    return held


def _drop_followers(columns: dict[str, _Levels]) -> list[str]:
    """Of params that only change together, keep one: a share split in two would rank too low."""
    tied = []
    for a, b in combinations(sorted(columns, key=len), 2):
        if a in columns and b in columns and _move_together(columns[a], columns[b]):
            del columns[b]
            tied.append(f"{a} with {b}")
    return tied


def _doubts(
    columns: Mapping[str, _Levels], ranks: Sequence[float], tied: Sequence[str]
) -> Iterator[str]:
    wanted = max(_FEWEST_RUNS, _RUNS_PER_PARAM * len(columns))
    if len(ranks) < wanted:
        yield (
            f"{count(len(ranks), 'run')} are too few to tell the importance of "
            f"{count(len(columns), 'param')}: it takes at least {wanted}."
        )
    elif min(_p_value(column, ranks) for column in columns.values()) > 0.05 / len(columns):
        yield "No param's effect stands out from the noise, so these shares may be chance."
    if sparse := [n for n, c in columns.items() if not c.ordered and 2 * c.count > len(ranks)]:
        yield f"There are too few runs for each value of {joined(sparse)} to tell its importance."
    if tied:
        yield (
            f"Some params only change together, so either may be the cause: {joined(tied)}. "
            "The first has the share of both."
        )


def _p_value(column: _Levels, ranks: Sequence[float]) -> float:
    """Kruskal and Wallis's test, over the categories or over four ranges of a number."""
    from scipy.stats import kruskal

    bins = min(column.count, 4) if column.ordered else column.count
    held = _ranks_by((index * bins // column.count for index in column.indexes), ranks)
    return float(kruskal(*held.values()).pvalue)


def _move_together(first: _Levels, second: _Levels) -> bool:
    if first.count != second.count:
        return False
    pairs = sorted(set(zip(first.indexes, second.indexes, strict=True)))
    if len(pairs) > first.count:
        return False
    # In a random search all values are unique, and only a common order ties two params.
    order = [index for _, index in pairs]
    in_step = order in (sorted(order), sorted(order, reverse=True))
    return in_step or not (first.ordered and second.ordered)
