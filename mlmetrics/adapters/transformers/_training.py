"""The state of one call of `Trainer.train`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from mlmetrics._host.patches import MethodPatch
from mlmetrics.adapters._common.adapter_options import AdapterOptions
from mlmetrics.adapters._common.batch import batch_size
from mlmetrics.adapters._common.gloo import connect
from mlmetrics.adapters._common.means import to_float
from mlmetrics.adapters._common.torch_rates import learning_rates
from mlmetrics.adapters._common.tracker import EpochTracker
from mlmetrics.adapters.transformers import _checkpoints
from mlmetrics.adapters.transformers._description import describe
from mlmetrics.alerts._gradients import time_gradients


class Training:
    """Takes each batch's loss from `training_step`, because callbacks get only an unweighted mean
    since the last log, with NaN hidden."""

    def __init__(
        self, options: AdapterOptions, args: Any, state: Any, model: Any, call: Mapping[str, Any]
    ) -> None:
        """`call` holds the locals of `Trainer.train`, if it is among the callers."""
        trainer = call.get("self")
        self.trainer: Any = trainer
        self._rates: dict[str, Any] = {}
        self._losses: list[Any] = []
        self._samples = 0
        ranks = connect()
        self.tracker = tracker = EpochTracker(rates=partial(_distinct, self._rates), **options)
        tracker.epoch = int(state.epoch or 0)
        self._is_midway = not float(state.epoch or 0).is_integer()
        tracker.tokens = self._tokens = state.num_input_tokens_seen
        tracker.start(
            state.global_step,
            gather=ranks.gather if ranks else None,
            model=model,
            within="_inner_training_loop",
            state=_checkpoints.load(tracker, call.get("resume_from_checkpoint")),
        )
        with tracker.guard:
            describe(tracker, args, state, model, trainer)
        if trainer is None:
            tracker.warn(
                "The training loss is not recorded: no Trainer.train() is among the callers."
            )
            return
        step = MethodPatch(trainer, "training_step", self._after_batch, on_error=tracker.fail)
        save = partial(_checkpoints.save, tracker, trainer)
        for patch in (step, MethodPatch(trainer, "save_model", save, compiled=False)):
            tracker.at_close(patch.remove)
        with tracker.guard:
            self._time_steps(model, args.world_size)

    def _time_steps(self, model: Any, world_size: int) -> None:
        tracker, timer = self.tracker, self.tracker.timer
        # Counting the batches' items may wait for the other ranks, which is no wait for data.
        hooks = {"get_batch_samples": timer.begin_fetch, "_get_num_items_in_batch": timer.end_fetch}
        for name, before in hooks.items():
            if hasattr(self.trainer, name):
                patch = MethodPatch(
                    self.trainer,
                    name,
                    lambda *_, **__: timer.end_fetch(),
                    before=before,
                    compiled=False,
                )
                tracker.at_close(patch.remove)
        if world_size > 1:
            tracker.at_close(time_gradients(timer, model.parameters()))

    def on_error(self, function: Callable[[BaseException], None]) -> None:
        """Close as soon as an exception ends training, on any Python, and tell `function`."""

        def close(error: BaseException) -> None:
            self.tracker.close(error=error)
            function(error)

        # Transformers 4 has no method around a whole epoch.
        parts = ["training_step", "get_batch_samples", "_maybe_log_save_evaluate"]
        for name in ["_run_epoch"] if hasattr(self.trainer, "_run_epoch") else parts:
            if hasattr(self.trainer, name):
                patch = MethodPatch(self.trainer, name, on_error=close, compiled=False)
                self.tracker.at_close(patch.remove)

    def begin_step(self) -> None:
        self.tracker.end_pass(complete=False)  # if an evaluation that was due did not happen
        if not self.tracker.in_epoch:
            self.tracker.begin_epoch(midway=self._is_midway)
            self._is_midway = False

    def end_step(self, state: Any) -> None:
        losses, samples, self._losses, self._samples = self._losses, self._samples, [], 0
        with self.tracker.guard:
            if losses:  # each is already scaled to its share of the step
                self.tracker.add({"loss": sum(losses[1:], losses[0])}, samples or 1)
            # The Trainer has summed them over the ranks.
            if state.num_input_tokens_seen != self._tokens and state.is_world_process_zero:
                self.tracker.count_tokens(state.num_input_tokens_seen - self._tokens)
                self._tokens = state.num_input_tokens_seen
        self.tracker.advance(state.global_step, samples or None)

    def _after_batch(self, loss: Any, model: Any, inputs: Any, *_: Any, **__: Any) -> None:
        self.tracker.timer.end_wait()
        with self.tracker.guard:
            self._losses.append(loss.detach().float())
            self._samples += batch_size(inputs) or 0
            self._rates.update(learning_rates([(None, self.trainer.optimizer)], 0))


def _distinct(rates: dict[str, Any]) -> dict[str, Any]:
    # The Trainer's own groups differ in weight decay alone.
    alike = len({to_float(rate) for rate in rates.values()}) == 1
    return dict(list(rates.items())[:1]) if alike else rates
