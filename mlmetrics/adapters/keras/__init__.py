"""Metrics from `model.fit` and `model.evaluate`, in Keras 3 on any backend and in Keras 2."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any, Literal

from typing_extensions import Self, Unpack

from mlmetrics._moved.adapters import LoadsOldKerasPickles
from mlmetrics._util.log import needs
from mlmetrics.adapters._common.options import AdapterOptions
from mlmetrics.adapters._common.picklable import PicklableCallback
from mlmetrics.adapters._common.tracker import EpochTracker
from mlmetrics.adapters._common.versions import warn_if_old

with needs("keras", "keras", __name__):
    import keras

    from mlmetrics.adapters.keras._evaluation import Evaluation
    from mlmetrics.adapters.keras._fit import Fit
    from mlmetrics.adapters.keras._model import is_stock
    from mlmetrics.adapters.keras._progress import start_evaluation
    from mlmetrics.adapters.keras._step import ON_JAX
    from mlmetrics.adapters.keras._tuner import tuner_trial

__all__ = ["MetricsCallback"]

warn_if_old(keras, None if hasattr(keras, "ops") else "2.15")

Logs = Mapping[str, Any] | None


class MetricsCallback(LoadsOldKerasPickles, PicklableCallback, keras.callbacks.Callback):
    """Records the standard metrics. Put it first among the callbacks.

    Validation in `fit` gives `val/<m>`. `evaluate` gives `test/<m>`, or `val/<m>` with
    `phase="val"`. `name` names the set for both. docs/metrics.md describes the options that all
    adapters share.
    """

    _training: Fit | None
    _evaluation: Evaluation | None = None
    _new_call = False

    def __init__(
        self,
        *,
        phase: Literal["val", "test"] = "test",
        name: str | None = None,
        **options: Unpack[AdapterOptions],
    ) -> None:
        if phase not in ("val", "test"):
            raise ValueError(f'phase must be "val" or "test", not {phase!r}.')
        super().__init__(**options)
        self._supports_tf_logs = True  # or Keras 2 copies every batch's logs from the device
        self._phase, self._name = phase, name

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        state.pop("on_test_batch_end", None)
        return state | dict.fromkeys(state.keys() & {"_evaluation", "_model", "model"})

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        # KerasTuner copies callbacks as a trial begins. One whose model cannot be built, and which
        # so has no event, gets its run here.
        tuner_trial(self._options)
        twin: Self = type(self).__new__(type(self))
        memo[id(self)] = twin
        twin.__setstate__(copy.deepcopy(self.__getstate__(), memo))
        return twin

    def set_model(self, model: Any) -> None:
        super().set_model(model)
        self._new_call = True  # validation in `fit` keeps the callbacks as they are
        # Not a method, as that alone makes Keras wait for each batch of every evaluation.
        if not is_stock(self.model, "test_step"):
            self.on_test_batch_end = self._keep_test_logs

    def on_train_begin(self, logs: Logs = None) -> None:
        self._close(failed=True)  # if an exception ended the previous `fit`
        self._new_call = False
        params = getattr(self, "params", None) or {}
        self._training = Fit(lambda: self.model, self._options, self._name, params)

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        if self._training:
            self._training.begin_epoch(epoch)

    def on_train_batch_begin(self, batch: int, logs: Logs = None) -> None:
        if self._training:
            self._training.begin_batch(batch)

    # Given this hook, Keras waits for each step's results before it prepares the next. JAX would
    # otherwise do both at once, even on a CPU.
    if not ON_JAX:

        def on_train_batch_end(self, batch: int, logs: Logs = None) -> None:
            if self._training:
                self._training.end_batch(batch, logs or {})

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        if self._training:
            self._training.end_epoch({} if logs is None else logs)

    def on_train_end(self, logs: Logs = None) -> None:
        self._close()

    def on_test_begin(self, logs: Logs = None) -> None:
        alone, self._new_call, self._evaluation = self._new_call, False, None
        if self._training and not alone:
            self._evaluation = self._training.begin_validation()
            return
        tracker = EpochTracker(**vars(self._options))
        with tracker.guard:
            start_evaluation(tracker, self.model)
            self._evaluation = Evaluation(tracker, self._phase, self._name)

    def on_test_end(self, logs: Logs = None) -> None:
        evaluation, self._evaluation = self._evaluation, None
        if evaluation is None:
            return
        evaluation.end(self.model, logs or {})
        if self._training and evaluation.tracker is self._training.tracker:
            self._training.end_validation(logs or {})
        else:
            evaluation.tracker.close()

    def _keep_test_logs(self, batch: int, logs: Logs = None) -> None:
        kind: Any = type(self)
        kind.on_test_batch_end(self, batch, logs)  # a subclass's
        if self._evaluation:
            self._evaluation.batches.append(logs or {})
