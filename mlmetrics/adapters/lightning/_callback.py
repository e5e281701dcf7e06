"""Lightning's callback."""

from __future__ import annotations

from typing import Any, NamedTuple

from torch.multiprocessing.spawn import ProcessRaisedException

import mlmetrics
from mlmetrics._host.patches import MethodPatch
from mlmetrics.adapters._common.adapter_options import AdapterOptions
from mlmetrics.adapters._common.torch_rates import learning_rates
from mlmetrics.adapters._common.tracker import EpochTracker
from mlmetrics.adapters.lightning._description import describe_hyperparameters
from mlmetrics.adapters.lightning._fit_tracker import FitTracker
from mlmetrics.adapters.lightning._launch import Launched
from mlmetrics.adapters.lightning._packages import Callback, locals_of

# In a module's notes: the checkpoint that it has its weights from, until it trains.
_LOADED = "checkpoint"


class _Checkpoint(NamedTuple):
    step: int | None
    state: Any  # the tracker's


class MetricsCallback(Launched, Callback):
    """Records the standard metrics, from what the module gives to `self.log`.

    `on_step`, `on_epoch`, `sync_dist` and the Trainer's `logger` make no difference to a mean.
    docs/guide/metrics.md describes the options that all adapters share.

    The hook that logs gives the prefix, and the same word in the name is dropped unless the result
    is taken: `val_loss` and `loss/val` are both `val/loss`. A validation is recorded even if a
    pruner raises at its end. `validate` and `test` with `ckpt_path=` record at the checkpoint's
    step, and otherwise at the run's last.

    The params are those of `save_hyperparameters()`, the Trainer's limits and precision, the batch
    size, the seed and the optimizer's settings. The objective is what `ModelCheckpoint`, or else
    `EarlyStopping`, monitors.
    """

    # Lightning gives every callback the module's two logging methods.
    _UNDER_WAY = ("_training", "_fitted", "log", "log_dict")
    _training: FitTracker | None
    _fitted: EpochTracker | None = None  # kept for a checkpoint that is saved after `fit`
    # With manual optimization, Lightning's step also counts the updates of further optimizers.
    _further = 0

    def setup(self, trainer: Any, module: Any, stage: str) -> None:
        # The run must exist before Lightning sets its SIGTERM handler, which then calls the run's.
        if stage == "predict":
            return
        prepare_run(self._options, trainer)
        if stage == "fit":
            self._fitted = None
            self._notes(module).clear()
        if _checkpoint_path():
            self._note_next_checkpoint(module)

    def on_save_checkpoint(self, trainer: Any, module: Any, checkpoint: dict[str, Any]) -> None:
        if self._further:
            checkpoint["mlmetrics_further_steps"] = self._further
        if self._fitted:
            states = checkpoint.setdefault("mlmetrics", {})
            states[self._options["prefix"]] = self._fitted.state_dict()

    def on_load_checkpoint(self, trainer: Any, module: Any, checkpoint: dict[str, Any]) -> None:
        if trainer.state.fn == "fit":
            self._further = checkpoint.get("mlmetrics_further_steps", 0)

    def on_train_start(self, trainer: Any, module: Any) -> None:
        loaded = self._notes(module).pop(_LOADED, None)
        step, state = self._step(trainer), loaded and loaded.state
        self._training = FitTracker(self._options, trainer, module, self, step, state)
        self._fitted = self._training.tracker

    def on_train_batch_start(self, trainer: Any, module: Any, batch: Any, index: int) -> None:
        if self._training:
            self._training.begin_batch(batch, index)

    def on_before_optimizer_step(self, trainer: Any, module: Any, optimizer: Any) -> None:
        if fit := self._training:
            fit.tracker.timer.end_wait()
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
            self._begin_pass(trainer, module, "val", trainer.val_dataloaders)

    def on_test_start(self, trainer: Any, module: Any) -> None:
        self._begin_pass(trainer, module, "test", trainer.test_dataloaders)

    def on_validation_batch_start(
        self, trainer: Any, module: Any, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        if self._training:
            self._training.begin_evaluation_batch(batch)

    def on_validation_epoch_end(self, trainer: Any, module: Any) -> None:
        if self._training:
            self._training.has_all_batches = True

    def on_validation_end(self, trainer: Any, module: Any) -> None:
        if self._training:
            self._training.end_pass()
            if self._training.train_values is None:
                self._close()

    on_test_batch_start = on_validation_batch_start
    on_test_epoch_end = on_validation_epoch_end
    on_test_end = on_validation_end

    def on_exception(self, trainer: Any, module: Any, exception: BaseException) -> None:
        if self._training:
            self._close(exception)
        elif trainer.state.fn != "predict":
            fail_run(self._options, trainer, exception)

    def _step(self, trainer: Any) -> int:
        if self._further > trainer.global_step:  # of another Trainer
            self._further = 0
        return int(trainer.global_step - self._further)

    def _notes(self, module: Any) -> dict[str, Any]:
        return EpochTracker(**self._options).notes(module)

    def _note_next_checkpoint(self, module: Any) -> None:
        """The module is shown every checkpoint. A callback is not, if it holds only weights."""

        def note(_: None, saved: dict[str, Any]) -> None:
            patch.remove()
            step, further = saved.get("global_step"), saved.get("mlmetrics_further_steps", 0)
            state = saved.get("mlmetrics", {}).get(self._options["prefix"])
            notes[_LOADED] = _Checkpoint(step and step - further, state)

        notes = self._notes(module)
        patch = MethodPatch(module, "on_load_checkpoint", note, compiled=False)

    def _begin_pass(self, trainer: Any, module: Any, phase: str, loaders: Any) -> None:
        if not self._training:
            step, state = self._notes(module).get(_LOADED) or (self._step(trainer) or None, None)
            self._training = FitTracker(self._options, trainer, module, self, step, state)
        self._training.begin_pass(phase, loaders)

    def _close(self, error: BaseException | None = None) -> None:
        fit, self._training = self._training, None
        if fit:
            fit.close(error)


def has_callback(trainer: Any, prefix: str | None) -> bool:
    ours = (each for each in trainer.callbacks if isinstance(each, MetricsCallback))
    return any(each._options["prefix"] == prefix for each in ours)


def prepare_run(options: AdapterOptions, trainer: Any) -> mlmetrics.Run:
    """The run for the call that begins. A logger must name it before any step is known."""
    tracker = EpochTracker(**options)
    if trainer.world_size > 1:
        tracker.set_rank(trainer.global_rank, trainer.world_size)
    return tracker.run_for(trainer.lightning_module, from_scratch=_is_new_fit(trainer))


def fail_run(options: AdapterOptions, trainer: Any, error: BaseException) -> None:
    """For an exception outside training and evaluation, as in `setup` or the sanity check."""
    tracker = EpochTracker(**options)
    with tracker.guard:
        tracker.start(None, training=False, reduced=True)
        if _is_new_fit(trainer) and not trainer.ckpt_path:
            describe_hyperparameters(tracker, trainer, trainer.lightning_module)
        # That one holds a rank's traceback as text.
        tracker.close(error=str(error) if isinstance(error, ProcessRaisedException) else error)


def _checkpoint_path() -> Any:
    """Of the call that is being set up. `Trainer.ckpt_path` is set only afterwards."""
    return locals_of("_run").get("ckpt_path")


def _is_new_fit(trainer: Any) -> bool:
    return trainer.state.fn == "fit" and not trainer.global_step and not _checkpoint_path()
