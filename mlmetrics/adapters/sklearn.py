"""Turns a fitted scikit-learn search, or the result of `cross_validate`, into runs."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import mlmetrics
from mlmetrics._model.measures import mode_from_name
from mlmetrics._model.params import flatten
from mlmetrics.adapters._common.folds import fold_labels
from mlmetrics.adapters._common.searches import estimator_params
from mlmetrics.adapters._common.trials import inherited_arguments

__all__ = ["log_search"]

_COLUMN = re.compile(r"(?:split(\d+)_)?(test|train)_(.+)")
_SCOPES = {"test": "val/", "train": "train/"}


@dataclass
class _Fit:
    """One candidate on one fold. A halving search gives it `scores` at several steps."""

    candidate: int
    fold: int
    params: Mapping[str, Any]
    # By step, and then by scope and scorer.
    scores: dict[int, dict[tuple[str, str], float]] = field(default_factory=dict)
    times: Mapping[str, float] = field(default_factory=dict)


def log_search(
    search: Any, job: str | None = None, *, estimator: Any = None, **init_arguments: Any
) -> list[str]:
    """Record a run for each candidate and fold, and return their ids.

    `search` is a fitted search such as `GridSearchCV`, its `cv_results_`, or what `cross_validate`
    or `cross_val_score` returned. Those do not say what was fitted, so give `estimator` or
    `params`. The other arguments are those of `mlmetrics.init`, and apply to every run. The
    job, directory, labels, sinks and params default to the current run's.

    A run's params are the candidate, `fold` (from 0), `estimator` and that one's other settings.
    An unnamed scorer is `score`, and `{"mse": "neg_mean_squared_error"}` gives `val/neg_mse`. The
    objective is the scorer of `refit`, else the first. A fit whose scores are all NaN is `failed`.
    In a halving search the step is the round, earlier rounds' scores are `val/halving/<scorer>`,
    and an eliminated candidate is `stopped`.
    """
    if "run_id" in init_arguments:
        raise TypeError("log_search makes a run for each fit, so it takes no run_id.")
    table = _table(search)
    fits = _of_search(table, search) if "params" in table else _of_one_candidate(table)
    if not fits:
        raise ValueError(
            "log_search found no scores of single folds, such as split0_test_score or test_score, "
            f"among {', '.join(map(str, table))}."
        )
    if estimator is None:
        estimator = getattr(search, "estimator", next(iter(table.get("estimator", ())), None))
    arguments = inherited_arguments()
    outer_params = arguments.pop("params")
    arguments |= {**init_arguments, **({"job": job} if job else {})}
    given, name = dict(flatten(arguments.pop("params", None))), arguments.get("name")
    tag = os.urandom(3).hex()
    if estimator is None and not given and "params" not in table:
        given = {"estimator": name or f"unnamed-{tag}"}  # or two results would be one group
    names = _names(fits, getattr(search, "scoring", None))
    refit = getattr(search, "refit", None)
    goal = "val/" + names.get(refit if isinstance(refit, str) else "", next(iter(names.values())))
    # A search takes the greatest, whatever the name suggests.
    mode = "max" if "params" in table else mode_from_name(goal) or "max"
    last, ids = max(max(fit.scores) for fit in fits), []
    labels, of_fold = arguments.get("labels") or {}, fold_labels(search)
    for fit in fits:
        arguments["labels"] = {**of_fold.get(fit.fold, {}), **labels}
        ids.append(f"search-{tag}-{fit.candidate}-fold-{fit.fold}")
        params = {**outer_params, **given, **fit.params, "fold": fit.fold}
        with mlmetrics.Run(run_id=ids[-1], params=params, **arguments) as run:
            defaults = None if estimator is None else estimator_params(estimator, fit.params)
            run.describe(objective=(goal, mode), params=defaults, default=True)
            _record(run, fit, names, last)
    return ids


def _record(run: mlmetrics.Run, fit: _Fit, names: Mapping[str, str], last: int) -> None:
    for step, scores in fit.scores.items():
        if all(map(math.isnan, scores.values())):  # as scikit-learn marks a fit that raised
            run.finish("failed")
            return
        # A halving search chooses among its last candidates. Scores on less data must not win.
        stage = "" if step == last else "halving/"
        values = {scope + stage + names[scorer]: v for (scope, scorer), v in scores.items()}
        run.log_many({**values, **fit.times}, step)
    if step != last:
        run.stop(f"scikit-learn: eliminated after round {step} of {last}")


def _table(search: Any) -> dict[str, Sequence[Any]]:
    # From scikit-learn 1.10, a halving search's cv_results_ hold only its last round.
    results = getattr(search, "all_cv_results_", None) or getattr(search, "cv_results_", search)
    if hasattr(results, "items") and getattr(results, "ndim", 2) == 2:  # a dict or a DataFrame
        return {name: list(column) for name, column in results.items()}
    if getattr(results, "ndim", None) == 1 or isinstance(results, list):
        return {"test_score": list(results)}
    if hasattr(search, "fit"):
        raise ValueError(
            f"This {type(search).__name__} has no cv_results_. Give log_search a search that has "
            "been fitted, or the result of cross_validate."
        )
    raise TypeError(
        "log_search takes a fitted search or the result of cross_validate, "
        f"not a {type(search).__name__}."
    )


def _of_search(table: Mapping[str, Sequence[Any]], search: Any) -> list[_Fit]:
    columns = [m for name in table if (m := _COLUMN.fullmatch(name)) and m[1]]
    halving = "iter" in table and "n_resources" in table
    resource = getattr(search, "resource", None)
    numbers: dict[object, int] = {}
    fits: dict[tuple[int, int], _Fit] = {}
    for row, params in enumerate(table["params"]):
        if not isinstance(params, Mapping):
            raise ValueError(
                "The column params holds no mappings, as in a table that was read from a file. "
                "Give log_search the search itself."
            )
        same = repr({k: v for k, v in params.items() if k != resource}) if halving else row
        candidate = numbers.setdefault(same, len(numbers))
        step = int(table["iter"][row]) + 1 if halving else 1
        for column in columns:
            fold = int(column[1])
            fit = fits.setdefault((candidate, fold), _Fit(candidate, fold, params))
            fit.params = params
            score = float(table[column[0]][row])
            fit.scores.setdefault(step, {})[_SCOPES[column[2]], column[3]] = score
    return list(fits.values())


def _of_one_candidate(table: Mapping[str, Sequence[Any]]) -> list[_Fit]:
    columns = [m for name in table if (m := _COLUMN.fullmatch(str(name))) and not m[1]]
    return [
        _Fit(
            0,
            fold,
            {},
            {1: {(_SCOPES[m[2]], m[3]): float(table[m[0]][fold]) for m in columns}},
            {f"perf/{k}": table[k][fold] for k in ("fit_time", "score_time") if k in table},
        )
        for fold in range(len(table[columns[0][0]]) if columns else 0)
    ]


def _names(fits: Iterable[_Fit], scoring: object) -> dict[str, str]:
    """The name to record for each scorer."""
    scores: dict[str, list[float]] = {}
    for fit in fits:
        for at_step in fit.scores.values():
            for (_, scorer), score in at_step.items():
                scores.setdefault(scorer, []).append(score)
    names = {}
    for scorer, values in scores.items():
        name = scoring if isinstance(scoring, str) else scorer
        # As in scoring={"mse": "neg_mean_squared_error"}, where less would be taken for better.
        negated = mode_from_name(name) == "min" and not any(value > 0 for value in values)
        names[scorer] = f"neg_{name}" if negated else name
    return names
