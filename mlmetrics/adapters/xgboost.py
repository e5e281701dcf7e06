"""Metrics from XGBoost's `train`, `cv` and scikit-learn estimators."""

from __future__ import annotations

import inspect
import re
import traceback
from collections.abc import Mapping, Sequence
from typing import Any

from mlmetrics._util.log import needs
from mlmetrics.adapters._common.boosting import NUMBERED, BoostingCallback

with needs("xgboost", "xgboost", __name__):
    import xgboost

__all__ = ["MetricsCallback"]

_Log = Mapping[str, Mapping[str, Sequence[Any]]]
_RATE = re.compile(r'"learning_rate": ?"([^"]+)"')


class MetricsCallback(BoostingCallback, xgboost.callback.TrainingCallback):
    """Records each round's evaluation as `train/<m>`, `val/<m>` or `val/<set>/<m>`.

    `sets` renames data sets, as in `{"validation_1": "holdout"}`. docs/metrics.md describes the
    options that all adapters share.
    """

    def before_training(self, model: Any) -> Any:
        # XGBoost's `epoch` starts from 0 again when it continues a model.
        self._first = self._step = model.num_boosted_rounds()
        # In cv(), "test" is the fold that is held out.
        sets = {"test": "val"} if hasattr(model, "cvfolds") else _unnamed_training_sets()
        self._begin(self._first, sets).start_timing(self._first)
        self._log: _Log = {}
        self._stopping = False
        return model

    def before_iteration(self, model: Any, epoch: int, evals_log: _Log) -> bool:
        assert self._training
        # Stopping after a round would hide that round from XGBoost's own early stopping and
        # checkpoints, and makes cv() fail for want of a best iteration.
        if self._stopping:
            return True
        self._log = evals_log
        with self._training.tracker.guard:
            # Read now: after the round, a scheduler has set the next one's rate.
            booster = model.cvfolds[0].bst if hasattr(model, "cvfolds") else model
            if rate := _RATE.search(booster.save_config()):
                self._training.rates["learning_rate"] = float(rate[1])
        return False

    def after_iteration(self, model: Any, epoch: int, evals_log: _Log) -> bool:
        assert self._training
        self._step = self._first + epoch + 1
        results = (
            # cv() gives (mean, standard deviation).
            (name, metric, values[-1][0] if isinstance(values[-1], tuple) else values[-1])
            for name, metrics in evals_log.items()
            for metric, values in metrics.items()
        )
        self._stopping = self._training.finish_round(self._step, results)
        return False

    def after_training(self, model: Any) -> Any:
        # When a callback ahead of this one stops training, XGBoost keeps that round from the rest.
        log, self._log = self._log, {}
        done = max((len(v) for metrics in log.values() for v in metrics.values()), default=0)
        if self._first + done > self._step:
            self.after_iteration(model, done - 1, log)
        self._end()
        return model


def _unnamed_training_sets() -> dict[str, str]:
    """An estimator calls its training set `validation_N` too. Only `train` can tell them apart."""
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        if frame.f_globals.get("__name__") == "xgboost.training":
            training, sets = frame.f_locals.get("dtrain"), frame.f_locals.get("evals") or ()
            return {n: "train" for data, n in sets if data is training and NUMBERED.fullmatch(n)}
    return {}
