"""A run for each fit of a scikit-learn search over an estimator that holds a callback.

scikit-learn tells the estimator nothing of the search, so this reads the locals of the function
that fits and scores one candidate on one fold.
"""

from __future__ import annotations

import numbers
import threading
import zlib
from collections.abc import Collection, Mapping
from functools import partial
from typing import Any

from mlmetrics._host import calls, frames
from mlmetrics._util.log import guard
from mlmetrics.adapters._common import core
from mlmetrics.adapters._common.tracker import EpochTracker
from mlmetrics.adapters._common.trainings import Trainings
from mlmetrics.adapters._common.trials import Trial

# They change how a fit is run or shown, but not its result.
NOT_HYPERPARAMETERS = frozenset(
    ("n_jobs", "nthread", "num_threads", "verbose", "verbosity", "silent")
)
# Its `result` is that of the fit that has this thread's trial.
_thread = threading.local()


def join_search(tracker: EpochTracker) -> None:
    """If a search or `cross_validate` is calling, make a run for this fit the current one."""
    with guard("following a scikit-learn search"):
        calls.poll()
        if not (variables := frames.caller_locals("sklearn", "_fit_and_score")):
            return
        run = tracker.options["run"] or core.existing_run(for_trial=True)
        searched, progress = variables.get("parameters"), variables.get("split_progress")
        result = variables.get("result", {})  # filled in after the fit
        if getattr(_thread, "result", None) is result:
            return  # Another callback of the estimator has joined it.
        if searched is None and run and Trainings.of(run).has_folds:
            return  # The folds of a tuner's trial belong to that trial.
        # cross_validate does not number its folds, so the held-out samples name them.
        fold = progress[0] if progress else f"split-{zlib.crc32(variables['test'].tobytes()):08x}"
        trial = Trial({**(searched or {}), "fold": fold}, parent=tracker.options["run"])
        _thread.result = result
        calls.watch_caller("_fit_and_score", partial(_end_fit, trial, result))
        if tracker.options["describe"]:
            defaults = estimator_params(variables["estimator"], searched or ())
            trial.run.describe(params=defaults, default=True)


def _end_fit(trial: Trial, result: Mapping[str, Any], raised: BaseException | None) -> None:
    error, scores = raised or result.get("fit_error"), result.get("test_scores")
    with guard("ending a fit of a search"):
        vars(_thread).pop("result", None)  # It may hold the fitted estimator.
        if scores is not None and not error:
            named = isinstance(scores, Mapping)
            trial.run.log_many({"cv": scores if named else {"score": scores}}, trial.step)
            if not named:
                trial.run.describe(objective=("cv/score", "max"), default=True)
        trial.end(error or None)


def refit_params() -> dict[str, Any]:
    """If a search is refitting its best candidate, the params that that candidate's runs have."""
    search: Any = frames.caller_locals("sklearn", "fit", having="refit_start_time").get("self")
    if (best := getattr(search, "best_params_", None)) is None:
        return {}
    return {**estimator_params(search.best_estimator_, best), **best}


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
