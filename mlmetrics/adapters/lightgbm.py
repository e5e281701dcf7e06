"""Metrics from LightGBM's `train`, `cv` and scikit-learn estimators."""

from __future__ import annotations

from typing import Any

from mlmetrics._util.log import needs
from mlmetrics.adapters._common.boosting import BoostingCallback
from mlmetrics.adapters._common.means import to_float

with needs("lightgbm", "lightgbm", __name__):
    import lightgbm

__all__ = ["MetricsCallback"]

_RATE_NAMES = ("learning_rate", "shrinkage_rate", "eta")
_DEFAULT_RATE = 0.1


class MetricsCallback(BoostingCallback):
    """Records each round's evaluation as `train/<m>`, `val/<m>` or `val/<set>/<m>`.

    `sets` renames data sets, as in `{"valid_1": "holdout"}`. docs/metrics.md describes the options
    that all adapters share.
    """

    @property
    def order(self) -> int:
        """After LightGBM's own records (20), and before its early stopping (30)."""
        return 25

    def __call__(self, env: Any) -> None:
        # LightGBM calls it after each round, and has no event for the start or the end.
        step, results, rounds = env.iteration + 1, env.evaluation_result_list or [], self._training
        if rounds is None or env.iteration == env.begin_iteration:
            rounds = self._begin(env.iteration, timed_from=step)
        given = (env.params[name] for name in _RATE_NAMES if env.params.get(name) is not None)
        if (rate := to_float(next(given, _DEFAULT_RATE))) is not None:
            rounds.rates["learning_rate"] = rate
        stop = rounds.finish_round(step, (result[:3] for result in results))
        if stop or step == env.end_iteration:
            self._close()
        if stop:
            raise lightgbm.callback.EarlyStopException(env.iteration, results)
