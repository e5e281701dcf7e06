"""Metrics from `model.fit` and `model.evaluate`, in Keras 3 on any backend and in Keras 2."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal

from typing_extensions import Unpack

from mlmetrics._util.log import needs
from mlmetrics.adapters._common.adapter_options import AdapterOptions
from mlmetrics.adapters._common.picklable import Picklable
from mlmetrics.adapters._common.tracker import EpochTracker
from mlmetrics.adapters._common.versions import warn_if_old

with needs("keras", "keras", __name__):
    import keras

    from mlmetrics.adapters.keras._evaluation import Evaluation, start_evaluation
    from mlmetrics.adapters.keras._fit import Fit
    from mlmetrics.adapters.keras._model import is_stock
    from mlmetrics.adapters.keras._step import ON_JAX

__all__ = ["MetricsCallback"]

warn_if_old(keras, None if hasattr(keras, "ops") else "2.15")

Logs = Mapping[str, Any] | None


class MetricsCallback(Picklable, keras.callbacks.Callback):
    """Records the standard metrics. Put it first among the callbacks.

    Validation in `fit` gives `val/<m>`. `evaluate` gives `test/<m>`, or `val/<m>` with
    `phase="val"`. `name` names the set for both. docs/guide/metrics.md describes the options that
    all adapters share.

    The step goes on after a recompile. A model whose own optimizer is unused, such as a GAN, counts
    batches. `evaluate` knows the step of the weights by a checksum. Unknown weights are recorded at
    the last step, as `val/evaluated/<m>` if `val/<m>` has another value there.

    Batch values come from the growth of each `keras.metrics.Mean`. Keras sums in float32, which
    hides single batches after about 8,000 of them, or after a NaN. From then on the callback scales
    the sums down before each batch and restores them after it. That costs some time, and other
    callbacks see the same values as without it. Where it cannot be done, as on several replicas, a
    warning says that batch values are approximate.

    A `train_step` or `test_step` of your own may return the results of metrics in `model.metrics`,
    which are treated as above. Any other value counts as that batch's, and batches weigh the same.
    In long epochs, a step that reads a running mean sees one that is up to 1% closer to the batch's
    value.

    If another callback calls `evaluate` in mid-epoch, Keras resets its sums, and the batches since
    the last record are lost. In Keras 2, the evaluation's batches also enter the next record. Keras
    3.2 on TensorFlow hides an epoch's last batches if they do not fill `steps_per_execution`.
    """

    _UNDER_WAY = ("_training", "_evaluation", "on_test_batch_end", "_model", "model")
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

    def __setstate__(self, state: dict[str, Any]) -> None:
        keras.callbacks.Callback.__init__(self)
        super().__setstate__(state)

    def set_model(self, model: Any) -> None:
        super().set_model(model)
        self._new_call = True  # validation in `fit` keeps the callbacks as they are
        # Not a method, as that alone makes Keras wait for each batch of every evaluation.
        if not is_stock(self.model, "test_step"):
            self.on_test_batch_end = self._keep_test_logs

    def on_train_begin(self, logs: Logs = None) -> None:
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
        fit, self._training = self._training, None
        if fit:
            fit.tracker.close()

    def on_test_begin(self, logs: Logs = None) -> None:
        alone, self._new_call, self._evaluation = self._new_call, False, None
        if self._training and not alone:
            self._evaluation = self._training.begin_validation()
            return
        tracker = EpochTracker(**self._options)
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
