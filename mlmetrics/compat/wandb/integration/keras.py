"""wandb's callbacks for Keras."""

from __future__ import annotations

from typing import Any

import keras

from mlmetrics.compat import wandb

__all__ = ["WandbMetricsLogger", "WandbModelCheckpoint"]

# wandb's also uploads each checkpoint.
WandbModelCheckpoint = keras.callbacks.ModelCheckpoint


class WandbMetricsLogger(keras.callbacks.Callback):
    """Logs Keras's `logs` as `epoch/<name>`, and every `log_freq` batches as `batch/<name>`."""

    def __init__(self, log_freq: str | int = "epoch", initial_global_step: int = 0) -> None:
        super().__init__()
        self._every = {"epoch": 0, "batch": 1}[log_freq] if isinstance(log_freq, str) else log_freq
        self._batch_step = 0
        if self._every:
            wandb.define_metric("batch/*", step_metric="batch/batch_step")
        else:
            wandb.define_metric("epoch/*", step_metric="epoch/epoch")

    def on_epoch_end(self, epoch: int, logs: dict[str, Any] | None = None) -> None:
        self._log("epoch", {**(logs or {}), "epoch": epoch})

    def on_train_batch_end(self, batch: int, logs: dict[str, Any] | None = None) -> None:
        if self._every and batch % self._every == 0:
            self._log("batch", {**(logs or {}), "batch_step": self._batch_step})
            self._batch_step += self._every

    def _log(self, prefix: str, values: dict[str, Any]) -> None:
        values["learning_rate"] = getattr(self.model.optimizer, "learning_rate", None)
        wandb.log({f"{prefix}/{name}": value for name, value in values.items()})
