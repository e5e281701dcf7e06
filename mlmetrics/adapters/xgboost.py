"""Metrics from XGBoost's `train`, `cv` and scikit-learn estimators."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from mlmetrics._host.patches import MethodPatch
from mlmetrics._model.scalars import flatten_values
from mlmetrics._util.log import needs
from mlmetrics.adapters._common.boosting import NUMBERED, BoostingCallback, Result, Rounds
from mlmetrics.adapters._common.callers import caller_locals, xgboost_training_sets
from mlmetrics.adapters._common.options import TrackerConfig
from mlmetrics.adapters._common.ranks import refuse_timed_decisions, set_rank
from mlmetrics.adapters._common.versions import warn_if_old

with needs("xgboost", "xgboost", __name__):
    import xgboost

__all__ = ["MetricsCallback"]

warn_if_old(xgboost)

_Log = Mapping[str, Mapping[str, Sequence[Any]]]
_RATE = re.compile(r'"learning_rate": ?"([^"]+)"')


class MetricsCallback(BoostingCallback, xgboost.callback.TrainingCallback):
    """Records each round's evaluation as `train/<m>`, `val/<m>` or `val/<set>/<m>`.

    `sets` renames data sets, as in `{"validation_1": "holdout"}`. docs/metrics.md describes the
    options that all adapters share.
    """

    def before_training(self, model: Any) -> Any:
        self._thread.training = _Training(self._new_rounds(), model, self._options)
        return model

    def before_iteration(self, model: Any, epoch: int, evals_log: _Log) -> bool:
        # Stopping after a round would hide that round from XGBoost's own early stopping and
        # checkpoints, and makes cv() fail for want of a best iteration.
        return bool(self._thread.training.begin_round(model, epoch, evals_log))

    def after_iteration(self, model: Any, epoch: int, evals_log: _Log) -> bool:
        self._thread.training.end_round(epoch, evals_log)
        return False

    def after_training(self, model: Any) -> Any:
        training, self._thread.training = self._thread.training, None
        training.close()
        return model


class _Training:
    """One call of `train` or `cv`."""

    def __init__(self, rounds: Rounds, model: Any, options: TrackerConfig) -> None:
        self.rounds = rounds
        self._log: _Log = {}
        self._seen: dict[tuple[str, str], int] = {}  # the length of each list in the log
        self._patches: list[MethodPatch] = []
        self._update: MethodPatch | None = None
        ranks = xgboost.collective.get_world_size() if hasattr(xgboost, "collective") else 1
        if ranks > 1:
            set_rank(options, xgboost.collective.get_rank(), ranks)
            refuse_timed_decisions("XGBoost", rounds.tracker.binding.choose_run(), options)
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
        rounds.start(
            model,
            {**dict(caller.get("params") or {}), "num_boost_round": count},
            range(self._first, self._first + (count or 0)),
            timed_from=self._first,
            within=("cv" if is_cv else "train") if caller else None,
            reduced=ranks > 1,
        )
        if refused:
            rounds.close(refused)
            raise refused
        if callbacks := caller_locals("xgboost", "before_training").get("self"):
            self._patches = [
                self._watch(callbacks, "before_iteration"),
                self._watch(callbacks, "after_iteration", self._after_callbacks),
            ]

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
            # Only for this call, as a checkpoint must not hold the patch.
            self._update = self._watch(model, "update", self._after_update)
        return False

    def end_round(self, epoch: int, log: _Log) -> None:
        """Record what is new in the log."""
        with self.rounds.tracker.guard:
            if self._step == self._first:
                _name_training_sets(self.rounds, log)
            self._step, self._log = self._first + epoch + 1, log
            self.rounds.record(self._step, list(self._new_results(log)))

    def close(self, error: BaseException | None = None) -> None:
        self._after_update()
        while self._patches:
            self._patches.pop().remove()
        with self.rounds.tracker.guard:
            if results := list(self._new_results(self._log)):  # of a round that was cut short
                self.rounds.record(max(self._step, self._first + max(self._seen.values())), results)
        self.rounds.close(error)

    def _watch(self, owner: Any, method: str, *listen: Any) -> MethodPatch:
        return MethodPatch(owner, method, *listen, on_error=self.close, compiled=False)

    def _after_update(self, *_: object, **__: object) -> None:
        if self._update:
            self._update.remove()
            self._update = None

    def _after_callbacks(self, stop: bool, model: Any, epoch: int, *_: object) -> None:
        # A later callback may have added values, and an earlier one that stops skips the others.
        self.end_round(epoch, self._log)

    def _new_results(self, log: _Log) -> Iterator[Result]:
        for name, metrics in log.items():
            for metric, values in flatten_values(metrics):
                if not isinstance(values, list):  # as only a callback of the user's sets it
                    values = [values] * (self._step - self._first)
                if len(values) > self._seen.get((name, metric), 0):
                    self._seen[name, metric], last = len(values), values[-1]
                    yield Result(name, metric, *(last[:2] if isinstance(last, tuple) else [last]))


def _name_training_sets(rounds: Rounds, names: _Log) -> None:
    if unnamed := [name for name in names if NUMBERED.fullmatch(name) and name not in rounds.sets]:
        if (training := xgboost_training_sets()) is None:
            rounds.tracker.binding.warn(
                f"This XGBoost does not show which of {', '.join(unnamed)} is the training set, so "
                'all count as validation. Name it, as in sets={"validation_0": "train"}.'
            )
        rounds.sets.update({name: "train" for name in training or () if name in unnamed})
