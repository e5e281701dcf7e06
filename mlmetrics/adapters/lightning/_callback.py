"""Lightning's callback."""

from __future__ import annotations

import weakref
from typing import Any, NamedTuple

from torch.multiprocessing.spawn import ProcessRaisedException

import mlmetrics
from mlmetrics._host.patches import MethodPatch
from mlmetrics.adapters._common.options import TrackerConfig
from mlmetrics.adapters._common.picklable import PicklableCallback
from mlmetrics.adapters._common.ranks import set_rank
from mlmetrics.adapters._common.searches import printed_error
from mlmetrics.adapters._common.torch_rates import learning_rates
from mlmetrics.adapters._common.tracker import EpochTracker
from mlmetrics.adapters.lightning._description import describe_hyperparameters
from mlmetrics.adapters.lightning._fit_tracker import FitTracker
from mlmetrics.adapters.lightning._launch import Launched
from mlmetrics.adapters.lightning._packages import Callback, locals_of


class _Checkpoint(NamedTuple):
    step: int | None
    states: dict[str, Any]  # each tracker's, by its prefix


# The checkpoint that each module has its weights from, until it trains.
_loaded: weakref.WeakKeyDictionary[Any, _Checkpoint] = weakref.WeakKeyDictionary()


class MetricsCallback(PicklableCallback, Launched, Callback):
    """Records the standard metrics, from what the module gives to `self.log`.

    `on_step`, `on_epoch`, `sync_dist` and the Trainer's `logger` make no difference to a mean.
    docs/metrics.md describes the options that all adapters share.
    """

    _training: FitTracker | None
    _fitted: EpochTracker | None = None  # kept for a checkpoint that is saved after `fit`
    # With manual optimization, Lightning's step also counts the updates of further optimizers.
    _further = 0

    def __getstate__(self) -> dict[str, Any]:
        self._before_spawn()
        return {name: value for name, value in super().__getstate__().items() if name != "_fitted"}

    def setup(self, trainer: Any, module: Any, stage: str) -> None:
        # The run must exist before Lightning sets its SIGTERM handler, which then calls the run's.
        if stage != "predict":
            prepare_run(self._options, trainer)
        if stage == "fit":
            self._fitted = None
            _loaded.pop(module, None)
        if stage != "predict" and _checkpoint_path():
            _note_next_checkpoint(module)

    def on_save_checkpoint(self, trainer: Any, module: Any, checkpoint: dict[str, Any]) -> None:
        if self._further:
            checkpoint["mlmetrics_further_steps"] = self._further
        if self._fitted:
            checkpoint.setdefault("mlmetrics", {})[self._options.prefix] = self._fitted.state_dict()

    def on_load_checkpoint(self, trainer: Any, module: Any, checkpoint: dict[str, Any]) -> None:
        if trainer.state.fn == "fit":
            self._further = checkpoint.get("mlmetrics_further_steps", 0)

    def on_train_start(self, trainer: Any, module: Any) -> None:
        self._training = self._track(trainer, module, self._step(trainer))
        self._fitted = self._training.tracker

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
        _loaded.pop(module, None)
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

    def on_validation_end(self, trainer: Any, module: Any) -> None:
        if self._training:
            self._training.end_pass()
            if self._training.train_values is None:
                self._close()

    on_test_batch_start = on_validation_batch_start
    on_test_end = on_validation_end

    def on_exception(self, trainer: Any, module: Any, exception: BaseException) -> None:
        fit, self._training = self._training, None
        if fit:
            if fit.train_values:
                _loaded.pop(module, None)
            fit.close(failed=True, error=exception)
        elif trainer.state.fn != "predict":
            fail_run(self._options, trainer, exception)

    def _step(self, trainer: Any) -> int:
        if self._further > trainer.global_step:  # of another Trainer
            self._further = 0
        return int(trainer.global_step - self._further)

    def _track(self, trainer: Any, module: Any, step: int | None) -> FitTracker:
        states = _loaded[module].states if module in _loaded else {}
        state = states.get(self._options.prefix)
        return FitTracker(self._options, trainer, module, self, step, state)

    def _begin_pass(self, trainer: Any, module: Any, phase: str, loaders: Any) -> None:
        if not self._training:
            step = _loaded[module].step if module in _loaded else self._step(trainer) or None
            self._training = self._track(trainer, module, step)
        self._training.begin_pass(phase, loaders)


def has_callback(trainer: Any, prefix: str) -> bool:
    ours = (each for each in trainer.callbacks if isinstance(each, MetricsCallback))
    return any(each._options.prefix == prefix for each in ours)


def prepare_run(options: TrackerConfig, trainer: Any) -> mlmetrics.Run:
    """The run for the call that begins. A logger must name it before any step is known."""
    if trainer.world_size > 1:
        set_rank(options, trainer.global_rank, trainer.world_size)
    binding = EpochTracker(**vars(options)).binding
    if _is_new_fit(trainer):
        return binding.run_for_new_training(trainer.lightning_module)
    return binding.run_of(trainer.lightning_module)


def fail_run(options: TrackerConfig, trainer: Any, error: BaseException) -> None:
    """For an exception outside training and evaluation, as in `setup` or the sanity check."""
    tracker = EpochTracker(**vars(options))
    with tracker.guard:
        if isinstance(error, ProcessRaisedException):  # It holds a rank's traceback as text.
            error = printed_error(str(error))
        tracker.start(None, training=False, reduced=True)
        if _is_new_fit(trainer) and not trainer.ckpt_path:
            describe_hyperparameters(tracker.binding, trainer, trainer.lightning_module)
        tracker.close(error=error)


def _note_next_checkpoint(module: Any) -> None:
    """The module is shown every checkpoint. A callback is not, if it holds only weights."""

    def note(_: None, checkpoint: dict[str, Any]) -> None:
        patch.remove()
        step, further = checkpoint.get("global_step"), checkpoint.get("mlmetrics_further_steps", 0)
        _loaded[module] = _Checkpoint(step and step - further, checkpoint.get("mlmetrics", {}))

    patch = MethodPatch(module, "on_load_checkpoint", note, compiled=False)


def _checkpoint_path() -> Any:
    """Of the call that is being set up. `Trainer.ckpt_path` is set only afterwards."""
    return locals_of("_run").get("ckpt_path")


def _is_new_fit(trainer: Any) -> bool:
    return trainer.state.fn == "fit" and not trainer.global_step and not _checkpoint_path()
