"""Metrics from XGBoost's `train`, `cv` and scikit-learn estimators."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from mlmetrics._host.frames import caller_locals
from mlmetrics._host.patches import MethodPatch
from mlmetrics._model.scalars import flatten_values
from mlmetrics._util.log import needs
from mlmetrics.adapters._common.boosting import NUMBERED, BoostingCallback, Result, Rounds
from mlmetrics.adapters._common.ranks import refuse_timed_decisions
from mlmetrics.adapters._common.versions import warn_if_old

with needs("xgboost", "xgboost", __name__):
    import xgboost

__all__ = ["MetricsCallback"]

warn_if_old(xgboost)

_Log = Mapping[str, Mapping[str, Sequence[Any]]]
_RATE = re.compile(r'"learning_rate": ?"([^"]+)"')


class MetricsCallback(BoostingCallback, xgboost.callback.TrainingCallback):
    """Records each round's evaluation as `train/<m>`, `val/<m>` or `val/<set>/<m>`.

    `sets` renames data sets, as in `{"validation_1": "holdout"}`. docs/guide/metrics.md describes
    the options that all adapters share.
    """

    def before_training(self, model: Any) -> Any:
        self._thread["training"] = _Training(Rounds(self._options, self._sets), model)
        return model

    def before_iteration(self, model: Any, epoch: int, evals_log: _Log) -> bool:
        # Stopping after a round would hide that round from XGBoost's own early stopping and
        # checkpoints, and makes cv() fail for want of a best iteration.
        return bool(self._thread["training"].begin_round(model, epoch, evals_log))

    def after_iteration(self, model: Any, epoch: int, evals_log: _Log) -> bool:
        self._thread["training"].end_round(epoch, evals_log)
        return False

    def after_training(self, model: Any) -> Any:
        self._thread.pop("training").rounds.tracker.close()
        return model


class _Training:
    """One call of `train` or `cv`."""

    def __init__(self, rounds: Rounds, model: Any) -> None:
        self.rounds, tracker = rounds, rounds.tracker
        self._log: _Log = {}
        self._seen: dict[tuple[str, str], int] = {}  # the length of each list in the log
        ranks = xgboost.collective.get_world_size() if hasattr(xgboost, "collective") else 1
        if ranks > 1:
            tracker.set_rank(xgboost.collective.get_rank(), ranks)
            refuse_timed_decisions("XGBoost", tracker)
        is_cv = hasattr(model, "cvfolds")
        if is_cv:  # "test" is the fold that is held out
            rounds.sets.setdefault("test", "val")
        refused = None
        try:
            # XGBoost's `epoch` starts from 0 again when it continues a model.
            self._first = self._step = model.num_boosted_rounds()
        except xgboost.core.XGBoostError as error:  # It checks the params on their first use.
            self._first, self._step, refused = 0, 0, error
        caller = caller_locals("xgboost", "train", "cv")
        count = caller.get("num_boost_round")
        # An estimator names all its evaluation sets `validation_N`, also the training data.
        self._training_sets = None
        if "dtrain" in caller and "evals" in caller:
            self._training_sets = [n for d, n in caller["evals"] or () if d is caller["dtrain"]]
        rounds.start(
            model,
            {**dict(caller.get("params") or {}), "num_boost_round": count},
            range(self._first, self._first + (count or 0)),
            within=("cv" if is_cv else "train") if caller else None,
            reduced=ranks > 1,
        )
        if refused:
            tracker.close(error=refused)
            raise refused
        tracker.at_close(self._record_the_rest)
        if callbacks := caller_locals("xgboost", "before_training").get("self"):
            patch = MethodPatch(callbacks, "after_iteration", self._after_callbacks, compiled=False)
            tracker.at_close(patch.remove)

    def begin_round(self, model: Any, epoch: int, log: _Log) -> bool:
        """Returns whether training should stop."""
        self._log = log
        if epoch and self.rounds.tracker.should_stop():
            return True
        with self.rounds.tracker.guard:
            # Read now: after the round, a scheduler has set the next one's rate.
            booster = model.cvfolds[0].bst if hasattr(model, "cvfolds") else model
            if rate := _RATE.search(booster.save_config()):
                self.rounds.rates["learning_rate"] = float(rate[1])
        return False

    def end_round(self, epoch: int, log: _Log) -> None:
        """Record what is new in the log."""
        with self.rounds.tracker.guard:
            if self._step == self._first:
                self._name_training_sets(log)
            self._step, self._log = self._first + epoch + 1, log
            self.rounds.record(self._step, list(self._new_results(log)))

    def _record_the_rest(self) -> None:
        if results := list(self._new_results(self._log)):  # of a round that was cut short
            self.rounds.record(max(self._step, self._first + max(self._seen.values())), results)

    def _after_callbacks(self, stop: bool, model: Any, epoch: int, *_: object) -> None:
        # A later callback may have added values, and an earlier one that stops skips the others.
        self.end_round(epoch, self._log)

    def _name_training_sets(self, log: _Log) -> None:
        sets = self.rounds.sets
        unnamed = [name for name in log if NUMBERED.fullmatch(name) and name not in sets]
        if unnamed and self._training_sets is None:
            self.rounds.tracker.warn(
                f"This XGBoost does not show which of {', '.join(unnamed)} is the training set, so "
                'all count as validation. Name it, as in sets={"validation_0": "train"}.'
            )
        sets.update({name: "train" for name in self._training_sets or () if name in unnamed})

    def _new_results(self, log: _Log) -> Iterator[Result]:
        for name, metrics in log.items():
            for metric, values in flatten_values(metrics):
                if not isinstance(values, list):  # as only a callback of the user's sets it
                    values = [values] * (self._step - self._first)
                if len(values) > self._seen.get((name, metric), 0):
                    self._seen[name, metric], last = len(values), values[-1]
                    yield Result(name, metric, *(last[:2] if isinstance(last, tuple) else [last]))
