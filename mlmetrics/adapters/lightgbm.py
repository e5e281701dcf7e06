"""Metrics from LightGBM's `train`, `cv` and scikit-learn estimators."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import Any

from mlmetrics._host.frames import caller_locals
from mlmetrics._host.patches import watch_functions
from mlmetrics._util.log import needs
from mlmetrics.adapters._common.boosting import BoostingCallback, Result, Rounds
from mlmetrics.adapters._common.means import to_float
from mlmetrics.adapters._common.versions import warn_if_old

with needs("lightgbm", "lightgbm", __name__):
    import lightgbm

__all__ = ["MetricsCallback"]

warn_if_old(lightgbm)

_RATE_NAMES = ("learning_rate", "shrinkage_rate", "eta")
_DEFAULT_RATE = 0.1


class MetricsCallback(BoostingCallback):
    """Records each round's evaluation as `train/<m>`, `val/<m>` or `val/<set>/<m>`.

    `sets` renames data sets, as in `{"valid_1": "holdout"}`. docs/guide/metrics.md describes the
    options that all adapters share.
    """

    @property
    def order(self) -> int:
        """After LightGBM's own records (20), and before its early stopping (30)."""
        # A callback is called before rounds or after them, and this one needs both. LightGBM asks
        # for the order just after it has listed the first kind.
        before = caller_locals("lightgbm", "train", "cv").get("callbacks_before_iter")
        if isinstance(before, list) and self._begin not in before:
            before.append(self._begin)
        return 25

    def _begin(self, env: Any) -> _Training:
        training: _Training | None = self._thread.get("training")
        if training is None or training.model() is not env.model:
            training = _Training(Rounds(self._options, self._sets), env, self)
            self._thread["training"] = training
        return training

    def __call__(self, env: Any) -> None:
        # LightGBM calls it after each round, and has no event for the start or the end.
        training = self._begin(env)
        training.end_round(env)
        if (tracker := training.rounds.tracker).should_stop():
            tracker.close()
            results = env.evaluation_result_list or []
            raise lightgbm.callback.EarlyStopException(env.iteration, results)
        if env.iteration + 1 == env.end_iteration:
            tracker.close()


class _Training:
    """One call of `train` or `cv`."""

    def __init__(self, rounds: Rounds, env: Any, callback: MetricsCallback) -> None:
        self.rounds, self.model = rounds, weakref.ref(env.model)
        self._step = env.iteration
        # Early stopping ends training by an exception, which other callbacks never see.
        callbacks = caller_locals("lightgbm", "train", "cv").get("callbacks_after_iter") or []
        watch_functions(callbacks, self._callback_raised, but=callback)
        function = "cv" if isinstance(env.model, lightgbm.CVBooster) else "train"
        to_add = range(env.iteration, env.end_iteration)
        rounds.start(env.model, env.params, to_add, within=function if callbacks else None)

    def end_round(self, env: Any) -> None:
        self._step = env.iteration + 1
        given = (env.params[name] for name in _RATE_NAMES if env.params.get(name) is not None)
        if (rate := to_float(next(given, _DEFAULT_RATE))) is not None:
            self.rounds.rates["learning_rate"] = rate
        self.rounds.record(self._step, map(_result, env.evaluation_result_list or []))

    def _callback_raised(self, error: BaseException, env: Any) -> None:
        if self._step <= env.iteration:  # it comes before this package's
            self.end_round(env)
        if not isinstance(error, lightgbm.callback.EarlyStopException):
            self.rounds.tracker.fail(error)
        self.rounds.tracker.close()


def _result(result: Sequence[Any]) -> Result:
    data, metric = result[:2]
    if data == "cv_agg":  # before LightGBM 4.6, with the data set in the metric's name
        data, metric = metric.split(" ", 1) if " " in metric else ("valid", metric)
    return Result(data, metric, result[2], *result[4:5])
