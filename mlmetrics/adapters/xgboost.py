"""Metrics from XGBoost's `train`, `cv` and scikit-learn estimators."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

from mlmetrics._util.log import needs
from mlmetrics.adapters._common.boosting import NUMBERED, BoostingCallback, Rounds
from mlmetrics.adapters._common.callers import xgboost_training_sets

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
        rounds = self._begin(self._first, timed_from=self._first)
        if hasattr(model, "cvfolds"):  # in cv(), "test" is the fold that is held out
            rounds.sets.setdefault("test", "val")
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
        if self._step == self._first:
            with self._training.tracker.guard:
                _name_training_sets(self._training, evals_log)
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
        # When an earlier callback stops training, XGBoost skips the others for that round.
        log, self._log = self._log, {}
        done = max((len(v) for metrics in log.values() for v in metrics.values()), default=0)
        if self._first + done > self._step:
            self.after_iteration(model, done - 1, log)
        self._close()
        return model


def _name_training_sets(rounds: Rounds, names: _Log) -> None:
    if unnamed := [name for name in names if NUMBERED.fullmatch(name) and name not in rounds.sets]:
        if (training := xgboost_training_sets()) is None:
            rounds.tracker.binding.warn(
                f"This XGBoost does not show which of {', '.join(unnamed)} is the training set, so "
                'all count as validation. Name it, as in sets={"validation_0": "train"}.'
            )
        rounds.sets.update({name: "train" for name in training or () if name in unnamed})
