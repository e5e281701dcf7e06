"""Metrics from Hugging Face Transformers' `Trainer` and its subclasses."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from mlmetrics._util.log import needs
from mlmetrics.adapters._common.batch import batch_size
from mlmetrics.adapters._common.callers import calling_trainer
from mlmetrics.adapters._common.means import to_float
from mlmetrics.adapters._common.names import EVALUATION_WORDS
from mlmetrics.adapters._common.options import TrackerConfig
from mlmetrics.adapters._common.picklable import PicklableCallback
from mlmetrics.adapters._common.ranks import connect
from mlmetrics.adapters._common.torch_rates import learning_rates
from mlmetrics.adapters._common.tracker import EpochTracker

_PACKAGE = '"transformers[torch]"'
with needs("transformers", _PACKAGE, __name__), needs("torch", _PACKAGE, __name__):
    from transformers import TrainerCallback

    from mlmetrics.adapters._common.method_patch import MethodPatch

__all__ = ["MetricsCallback"]

_PHASES = {**EVALUATION_WORDS, "predict": "test"}
_TIMINGS = ("runtime", "samples_per_second", "steps_per_second", "model_preparation_time")
# Logged by the Trainer, and recorded here by the common definitions instead.
_STANDARD = ("loss", "learning_rate", "epoch", "train_runtime")


class MetricsCallback(PicklableCallback, TrainerCallback):
    """Records the standard metrics, whatever the Trainer's `logging_steps`.

    `evaluate` gives `val/<m>` and `predict` gives `test/<m>`. docs/metrics.md describes the options
    that all adapters share.
    """

    _training: _Training | None

    def on_train_begin(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        self._close(failed=True)  # if an exception ended the previous `train`
        self._training = _Training(self._options, state)

    def on_step_begin(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        if self._training:
            self._training.begin_step()

    def on_step_end(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        if training := self._training:
            training.end_step(state.global_step)
            # Now, before evaluation and the checkpoint.
            if state.epoch and float(state.epoch).is_integer():
                training.tracker.end_epoch()
            if control.should_evaluate:  # no event says that it begins
                training.tracker.begin_pass("val")
            self._stop_if_due(control)

    def on_epoch_end(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        if self._training:  # still open if it was cut short, or its data has no length
            cut = control.should_training_stop or control.should_epoch_stop
            self._training.tracker.end_epoch(complete=not cut)
            self._stop_if_due(control)

    def on_train_end(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        self._close()

    def on_log(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        logs = given.get("logs") or {}
        # What has a runtime but no loss is an evaluation, or the summary of all training.
        if self._training and ("loss" in logs or _prefix(logs) is None):
            values = {
                k: v for k, v in logs.items() if k not in _STANDARD and to_float(v) is not None
            }
            self._training.tracker.log(values)
            self._stop_if_due(control)

    def on_evaluate(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        self._record_pass("val", state, given.get("metrics") or {})
        self._stop_if_due(control)

    def on_predict(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        self._record_pass("test", state, given.get("metrics") or {})

    def _record_pass(self, phase: str, state: Any, metrics: Mapping[str, Any]) -> None:
        if self._training and self._training.has_failed():
            self._close(failed=True)
        prefix = _prefix(metrics) or ("eval" if phase == "val" else "test")
        first, _, rest = prefix.partition("_")
        phase, name = (_PHASES[first], rest) if first in _PHASES else (phase, prefix)
        values = {
            key.removeprefix(prefix + "_"): value
            for key, value in metrics.items()
            # compute_metrics may also give a report or a matrix.
            if key.startswith(prefix + "_") and to_float(value) is not None
        }
        tracker = self._training.tracker if self._training else EpochTracker(**vars(self._options))
        if not self._training:
            tracker.start(state.global_step, training=False, reduced=True)
        tracker.begin_pass(phase, name or None)
        tracker.end_pass({key: value for key, value in values.items() if key not in _TIMINGS})
        if not self._training:
            tracker.close()

    def _stop_if_due(self, control: Any) -> None:
        if self._training and self._training.tracker.should_stop():
            control.should_training_stop = True


class _Training:
    """One call of `train`. It takes each batch's loss from `training_step`, because callbacks get
    only an unweighted mean since the last log, with NaN hidden."""

    def __init__(self, options: TrackerConfig, state: Any) -> None:
        self._rates: dict[str, Any] = {}
        self._losses: list[Any] = []
        self._samples = 0
        ranks = connect()
        self.tracker = EpochTracker(rates=self._distinct_rates, **vars(options))
        self.tracker.epoch = int(state.epoch or 0)
        self.tracker.start(state.global_step, gather=ranks.gather if ranks else None)
        self._trainer = calling_trainer(state)
        self._patch = self._trainer and MethodPatch(
            self._trainer, "training_step", self._after_batch
        )
        if not self._patch:
            self.tracker.binding.warn(
                "The training loss is not recorded: no Trainer.train() is among the callers."
            )

    def begin_step(self) -> None:
        self.tracker.end_pass(complete=False)  # if an evaluation that was due did not happen
        if not self.tracker.in_epoch:
            self.tracker.begin_epoch()

    def end_step(self, step: int) -> None:
        losses, samples, self._losses, self._samples = self._losses, self._samples, [], 0
        with self.tracker.guard:
            if losses:  # each is already scaled to its share of the step
                self.tracker.add({"loss": sum(losses[1:], losses[0])}, samples or 1)
        self.tracker.advance(step, samples or None)

    def has_failed(self) -> bool:
        """Whether `train` has raised. No event says so, but it is then no longer a caller."""
        return bool(self._patch) and calling_trainer(self._trainer.state) is None

    def close(self, *, failed: bool) -> None:
        if self._patch:
            self._patch.remove()
        self.tracker.close(failed=failed)

    def _after_batch(self, loss: Any, model: Any, inputs: Any, *_: Any, **__: Any) -> None:
        with self.tracker.guard:
            self._losses.append(loss.detach().float())
            self._samples += batch_size(inputs) or 0
            self._rates = learning_rates([(None, self._trainer.optimizer)], 0)

    def _distinct_rates(self) -> dict[str, Any]:
        # The Trainer's own groups differ in weight decay alone.
        alike = len({to_float(rate) for rate in self._rates.values()}) == 1
        return dict(list(self._rates.items())[:1]) if alike else self._rates


def _prefix(metrics: Mapping[str, Any]) -> str | None:
    """The `metric_key_prefix` of an evaluation. Its timings come after the user's metrics."""
    names = (key for key in reversed(list(metrics)) if str(key).endswith("_runtime"))
    return next((name.removesuffix("_runtime") for name in names), None)
