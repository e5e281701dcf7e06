"""A run for each trial of a KerasTuner search."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Mapping
from typing import Any

from mlmetrics import Run
from mlmetrics._host.frames import caller_locals
from mlmetrics._host.patches import MethodPatch
from mlmetrics._util.log import guard, logger
from mlmetrics.adapters._common.means import to_float
from mlmetrics.adapters._common.trials import Trial
from mlmetrics.adapters._common.versions import warn_if_old

_SCORE = "tuner/score"
_open: dict[int, TunerTrial] = {}  # by the tuner's id


def tuner_trial(parent: Run | None) -> TunerTrial | None:
    """The trial that is calling, if any. Its run is current from the first call to its end."""
    with guard("following a KerasTuner search"):
        variables = caller_locals("keras_tuner", "_try_run_and_update_trial")
        if not variables:
            return None
        tuner, trial = variables["self"], variables["trial"]
        if (known := _open.get(id(tuner))) and known.trial is not trial:
            known.end()
        if id(tuner) not in _open:
            _open[id(tuner)] = TunerTrial(parent, tuner, trial)
        if not isinstance(tuner.on_trial_end, MethodPatch):
            _follow_search(parent, tuner)
        return _open[id(tuner)]
    return None


def _follow_search(parent: Run | None, tuner: Any) -> None:
    def end_trial(_: None, trial: Any) -> None:
        with guard("ending a KerasTuner trial"):
            # One whose model could not be built has never reached the callback.
            (_open.get(id(tuner)) or TunerTrial(parent, tuner, trial)).end()

    def end_search(*_: object) -> None:
        for patch in patches:
            patch.remove()
        if known := _open.get(id(tuner)):
            known.end()

    patches = [
        MethodPatch(tuner, "on_trial_end", end_trial, on_error=end_search, compiled=False),
        MethodPatch(tuner, "on_search_end", end_search, compiled=False),
    ]


class TunerTrial:
    """Records a trial's hyper-parameters and objective, and at its end the tuner's score."""

    def __init__(self, parent: Run | None, tuner: Any, trial: Any) -> None:
        warn_if_old(sys.modules["keras_tuner"])
        self._tuner, self.trial = tuner, trial
        self._objective = tuner.oracle.objective
        self._recorded = dict(trial.hyperparameters.values)
        self._name: str | None = None  # of the curve whose best is the score
        self._curve: list[float] = []
        self._run = Trial(
            self._recorded,
            parent=parent,
            name=f"trial-{trial.trial_id}",
            labels={"trial": trial.trial_id},
        )

    def saw_epoch(self, logs: Mapping[str, Any], name_of: Callable[..., str]) -> None:
        key = self._objective.name
        # Of several executions the score is a mean, which no curve holds.
        if key not in logs or getattr(self._tuner, "executions_per_trial", 1) > 1:
            return
        if self._name is None:
            self._name = name_of(key, logs)
            self._run.run.describe(objective=(self._name, self._objective.direction), default=True)
        if (value := to_float(logs[key])) is not None and not math.isnan(value):
            self._curve.append(value)

    def end(self) -> None:
        _open.pop(id(self._tuner), None)
        error = None
        with guard("ending a KerasTuner trial"):
            # `fit` may have drawn more of them.
            values = self.trial.hyperparameters.values
            self._run.run.log_params({k: v for k, v in values.items() if k not in self._recorded})
            metrics = self._tuner.oracle.get_trial(self.trial.trial_id).metrics
            if self.trial.status != "COMPLETED" and self.trial.message:
                error = self.trial.message
            elif metrics.exists(self._objective.name):
                self._record_score(float(metrics.get_best_value(self._objective.name)))
        self._run.end(error)

    def _record_score(self, score: float) -> None:
        run, mode = self._run.run, self._objective.direction
        run.log(_SCORE, score, self._run.step)
        if self._name is None:
            run.describe(objective=(_SCORE, mode), default=True)
        elif self._curve:
            best = min(self._curve) if mode == "min" else max(self._curve)
            if not math.isclose(best, score, rel_tol=1e-5):
                logger.warning(
                    "KerasTuner scores trial %s %g, but its best %s is %g. To rank the runs as "
                    "the tuner does, use the metric %s.",
                    *(self.trial.trial_id, score, self._name, best, _SCORE),
                )
