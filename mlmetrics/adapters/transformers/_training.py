"""The state of one call of `Trainer.train`."""

from __future__ import annotations

from functools import partial
from typing import Any

from mlmetrics._host.patches import MethodPatch
from mlmetrics.adapters._common.batch import batch_size
from mlmetrics.adapters._common.callers import calling_trainer
from mlmetrics.adapters._common.means import to_float
from mlmetrics.adapters._common.options import TrackerConfig
from mlmetrics.adapters._common.ranks import connect
from mlmetrics.adapters._common.torch_rates import learning_rates
from mlmetrics.adapters._common.tracker import EpochTracker
from mlmetrics.adapters.transformers import _checkpoints
from mlmetrics.adapters.transformers._description import describe
from mlmetrics.adapters.transformers._search import SearchTrial


class Training:
    """It takes each batch's loss from `training_step`, because callbacks get only an unweighted
    mean since the last log, with NaN hidden."""

    def __init__(
        self, options: TrackerConfig, args: Any, state: Any, model: Any, trial: SearchTrial | None
    ) -> None:
        self._rates: dict[str, Any] = {}
        self._losses: list[Any] = []
        self._samples = 0
        self._trial = trial
        self._trainer = trainer = calling_trainer(state)
        ranks = connect()
        self.tracker = EpochTracker(rates=self._distinct_rates, **vars(options))
        self.tracker.epoch = int(state.epoch or 0)
        self.tracker.tokens = self._tokens = state.num_input_tokens_seen
        self.tracker.start(
            state.global_step,
            gather=ranks.gather if ranks else None,
            model=model,
            within="_inner_training_loop",
            state=_checkpoints.resumed_state(self.tracker),
        )
        with self.tracker.guard:
            describe(self.tracker.binding, args, state, model, trainer)
        self._patches = self._patch(trainer) if trainer else []
        if not trainer:
            self.tracker.binding.warn(
                "The training loss is not recorded: no Trainer.train() is among the callers."
            )

    def begin_step(self) -> None:
        self.tracker.end_pass(complete=False)  # if an evaluation that was due did not happen
        if not self.tracker.in_epoch:
            self.tracker.begin_epoch()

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

    def has_failed(self) -> bool:
        """Whether `train` has raised. No event says so, but it is then no longer a caller."""
        return bool(self._patches) and calling_trainer(self._trainer.state) is None

    def close(self, *, failed: bool, error: BaseException | None = None) -> None:
        for patch in self._patches:
            patch.remove()
        self.tracker.close(failed=failed, error=error)

    def _patch(self, trainer: Any) -> list[MethodPatch]:
        save = partial(_checkpoints.save, self.tracker, trainer)
        patches = [
            MethodPatch(trainer, "training_step", self._after_batch),
            MethodPatch(trainer, "save_model", save, compiled=False),
        ]
        # No hook is told of an exception. Transformers 4 has no method around a whole epoch.
        parts = ["training_step", "get_batch_samples", "_maybe_log_save_evaluate"]
        for name in ["_run_epoch"] if hasattr(trainer, "_run_epoch") else parts:
            if hasattr(trainer, name):
                patches.append(MethodPatch(trainer, name, on_error=self._fail, compiled=False))
        return patches

    def _fail(self, error: BaseException) -> None:
        self.close(failed=True, error=error)
        if self._trial:
            self._trial.after_error(error)

    def _after_batch(self, loss: Any, model: Any, inputs: Any, *_: Any, **__: Any) -> None:
        with self.tracker.guard:
            self._losses.append(loss.detach().float())
            self._samples += batch_size(inputs) or 0
            self._rates = learning_rates([(None, self._trainer.optimizer)], 0)

    def _distinct_rates(self) -> dict[str, Any]:
        # The Trainer's own groups differ in weight decay alone.
        alike = len({to_float(rate) for rate in self._rates.values()}) == 1
        return dict(list(self._rates.items())[:1]) if alike else self._rates
