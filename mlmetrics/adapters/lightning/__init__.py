"""Metrics from Lightning's `Trainer`, as `lightning.pytorch` or as `pytorch_lightning`."""

from __future__ import annotations

import sys
from importlib import import_module
from importlib.util import find_spec
from multiprocessing.context import get_spawning_popen
from typing import TYPE_CHECKING, Any

import mlmetrics
from mlmetrics._util.log import needs
from mlmetrics.adapters._common.binding import warn_once_per_run
from mlmetrics.adapters._common.picklable import PicklableCallback
from mlmetrics.adapters._common.torch_rates import learning_rates

__all__ = ["MetricsCallback"]


def _callback_classes() -> tuple[type, ...]:
    """The Callback of each imported (else installed) package: a Trainer takes only its own."""
    packages = {"lightning": "lightning.pytorch", "pytorch_lightning": "pytorch_lightning"}
    chosen = list(filter(sys.modules.get, packages)) or list(filter(find_spec, packages))
    if not chosen:
        raise ModuleNotFoundError(name="lightning")
    return tuple(import_module(packages[name]).Callback for name in chosen)


with needs("lightning", "lightning", __name__):
    if TYPE_CHECKING:
        from lightning.pytorch import Callback
    else:
        Callback = type("Callback", _callback_classes(), {})

    from mlmetrics.adapters.lightning._fit_tracker import FitTracker


class MetricsCallback(PicklableCallback, Callback):
    """Records the standard metrics, from what the module gives to `self.log`.

    `on_step`, `on_epoch`, `sync_dist` and the Trainer's `logger` make no difference to a mean.
    docs/metrics.md describes the options that all adapters share.
    """

    _training: FitTracker | None
    # With manual optimization, Lightning's step also counts the updates of further optimizers.
    _further = 0

    def setup(self, trainer: Any, module: Any, stage: str) -> None:
        # The run must exist before Lightning sets its SIGTERM handler, which then calls the run's.
        if stage != "predict":
            run = self._options.run or mlmetrics.current_run()
            forked = getattr(trainer.strategy.launcher, "is_interactive_compatible", False)
            if forked and stage == "fit" and trainer.is_global_zero:
                self._warn_of_unused_rules(run)

    def __getstate__(self) -> dict[str, Any]:
        if get_spawning_popen():  # the only moment at which the launching process sees ddp_spawn
            self._warn_of_unused_rules(self._options.run or mlmetrics.current_run())
        return super().__getstate__()

    def on_save_checkpoint(self, trainer: Any, module: Any, checkpoint: dict[str, Any]) -> None:
        if self._further:
            checkpoint["mlmetrics_further_steps"] = self._further

    def on_load_checkpoint(self, trainer: Any, module: Any, checkpoint: dict[str, Any]) -> None:
        self._further = checkpoint.get("mlmetrics_further_steps", 0)

    def on_train_start(self, trainer: Any, module: Any) -> None:
        self._training = FitTracker(self._options, trainer, self._step(trainer))

    def on_train_batch_start(self, trainer: Any, module: Any, batch: Any, index: int) -> None:
        if self._training:
            self._training.begin_batch(batch)

    def on_before_optimizer_step(self, trainer: Any, module: Any, optimizer: Any) -> None:
        if fit := self._training:
            with fit.tracker.guard:
                index = next((i for i, o in enumerate(trainer.optimizers) if o is optimizer), 0)
                self._further += index > 0
                # Read now: by the end of the batch, a scheduler has set the next step's rates.
                fit.rates.update(learning_rates([(None, o) for o in trainer.optimizers], index))

    def on_train_batch_end(
        self, trainer: Any, module: Any, outputs: Any, batch: Any, index: int
    ) -> None:
        if self._training:
            self._training.end_batch(outputs, index, self._step(trainer))

    def on_train_epoch_end(self, trainer: Any, module: Any) -> None:
        if self._training:
            self._training.end_epoch()

    def on_train_end(self, trainer: Any, module: Any) -> None:
        self._close()

    def on_validation_start(self, trainer: Any, module: Any) -> None:
        if not trainer.sanity_checking:
            self._begin_pass(trainer, "val", trainer.val_dataloaders)

    def on_test_start(self, trainer: Any, module: Any) -> None:
        self._begin_pass(trainer, "test", trainer.test_dataloaders)

    def on_validation_batch_start(
        self, trainer: Any, module: Any, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        if self._training:
            self._training.begin_evaluation_batch(batch)

    def on_validation_end(self, trainer: Any, module: Any) -> None:
        if self._training:
            self._training.end_pass()
            if self._training.train_values is None:
                self._close()

    on_test_batch_start = on_validation_batch_start
    on_test_end = on_validation_end

    def on_exception(self, trainer: Any, module: Any, exception: BaseException) -> None:
        fit = self._training
        self._close(failed=True)
        # Lightning turns Ctrl-C into sys.exit(1), so the run would not learn of it.
        if fit and isinstance(exception, KeyboardInterrupt):
            fit.tracker.binding.run.finish("terminated")

    def _step(self, trainer: Any) -> int:
        if self._further > trainer.global_step:  # of another Trainer
            self._further = 0
        return int(trainer.global_step - self._further)

    def _begin_pass(self, trainer: Any, phase: str, loaders: Any) -> None:
        self._training = self._training or FitTracker(self._options, trainer, self._step(trainer))
        self._training.begin_pass(phase, loaders)

    def _warn_of_unused_rules(self, run: mlmetrics.Run) -> None:
        if run.rules:
            warn_once_per_run(
                run,
                "The stop rules will not end this training, since they stay in the process that "
                'launches it. Use strategy="ddp".',
            )
