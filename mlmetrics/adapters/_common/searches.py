"""A run for each fit of a scikit-learn search over an estimator that holds a callback.

scikit-learn tells the estimator nothing of the search, so this reads the locals of the function
that fits and scores one candidate on one fold.
"""

from __future__ import annotations

import numbers
import re
import threading
import weakref
import zlib
from collections.abc import Collection, Mapping
from typing import Any

from mlmetrics._core.handle import existing_run
from mlmetrics._util.log import guard
from mlmetrics.adapters._common.callers import caller_locals
from mlmetrics.adapters._common.options import TrackerConfig
from mlmetrics.adapters._common.trainings import trainings_of
from mlmetrics.adapters._common.trials import Trial

# They change how a fit is run or shown, but not its result.
NOT_HYPERPARAMETERS = frozenset(
    ("n_jobs", "nthread", "num_threads", "verbose", "verbosity", "silent")
)
_MARK = "_mlmetrics_fit"
_PRINTED = re.compile(r"^(?:[\w<>]+\.)*(\w+)(?:: (.*)|\n\Z)", re.M | re.S)
_thread = threading.local()


class _Mark:
    """Kept among the function's locals, and so collected as the function returns."""

    def __init__(self, fit: _SearchFit) -> None:
        self.fit = fit
        weakref.finalize(self, fit.end).atexit = False


class _SearchFit:
    """The run of one candidate on one fold, which ends with the fold's score."""

    def __init__(self, options: TrackerConfig, variables: Mapping[str, Any]) -> None:
        searched, progress = variables.get("parameters") or {}, variables.get("split_progress")
        # cross_validate does not number its folds, so the held-out samples name them.
        fold = progress[0] if progress else f"split-{zlib.crc32(variables['test'].tobytes()):08x}"
        self._result: Mapping[str, Any] = variables.get("result", {})  # filled in after the fit
        self._trial: Trial | None = Trial(options, {**searched, "fold": fold})
        if options.describe:
            defaults = estimator_params(variables["estimator"], searched)
            self._trial.run.describe(params=defaults, default=True)

    def end(self) -> None:
        trial, self._trial = self._trial, None
        if trial is None:
            return
        error, scores = self._result.get("fit_error"), self._result.get("test_scores")
        with guard("ending a fit of a search"):
            if scores is not None and not error:
                named = isinstance(scores, Mapping)
                step = max(
                    (each.end for each in trainings_of(trial.run).latest.values()), default=0
                )
                trial.run.log_many({"cv": scores if named else {"score": scores}}, step)
                if not named:
                    trial.run.describe(objective=("cv/score", "max"), default=True)
            trial.end(printed_error(error) if error else None)


def join_search(options: TrackerConfig) -> None:
    """If a search or `cross_validate` is calling, make a run for this fit the current one."""
    with guard("following a scikit-learn search"):
        variables = caller_locals("sklearn", "_fit_and_score")
        if _MARK in variables:
            return
        if earlier := vars(_thread).pop("fit", None):
            earlier.end()  # if a traceback keeps its locals alive
        if not variables:
            return
        run = options.run or existing_run()
        # The folds of a tuner's trial belong to that trial.
        if variables.get("parameters") is not None or not (run and trainings_of(run).has_folds):
            _thread.fit = _SearchFit(options, variables)
            variables[_MARK] = _Mark(_thread.fit)


def refit_params() -> dict[str, Any]:
    """If a search is refitting its best candidate, the params that that candidate's runs have."""
    search: Any = caller_locals("sklearn", "fit", having="refit_start_time").get("self")
    if (best := getattr(search, "best_params_", None)) is None:
        return {}
    return {**estimator_params(search.best_estimator_, best), **best}


def printed_error(traceback: str) -> Exception:
    """An exception with the type name and message of one that a tuner has kept only as text."""
    found = _PRINTED.search(traceback.rpartition('\n  File "')[2].partition("\n")[2])
    kind: type[Exception] = type(found[1], (Exception,), {}) if found else Exception
    return kind(found[2] or "" if found else traceback)


def estimator_params(estimator: Any, searched: Collection[str] = ()) -> dict[str, Any]:
    """The class and plain settings of an estimator and its parts, less the `searched` ones."""
    params: dict[str, Any] = {"estimator": type(estimator).__name__}
    replaced = tuple(f"{name}__" for name in searched)
    for name, value in (estimator.get_params() if hasattr(estimator, "get_params") else {}).items():
        unused = name.rpartition("__")[2] in NOT_HYPERPARAMETERS
        if unused or name in searched or name.startswith(replaced):
            continue
        if hasattr(value, "get_params") and name != "estimator":
            params[name] = type(value).__name__
        elif all(map(_is_plain, value if isinstance(value, tuple | list) else [value])):
            params[name] = value
    return params


def _is_plain(value: object) -> bool:
    return isinstance(value, str | numbers.Real) and value == value  # XGBoost's `missing` is NaN
