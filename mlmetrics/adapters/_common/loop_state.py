"""A `Loop` apart from its iterables: its position, its copies, and its link to a run."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from mlmetrics._core.handle import live_of
from mlmetrics._moved.adapters import LoadsOldPickles
from mlmetrics._util.checks import whole
from mlmetrics.adapters._common import ranks
from mlmetrics.adapters._common.passes import Cycle, PassState
from mlmetrics.adapters._common.tracker import EpochTracker
from mlmetrics.adapters._common.trainings import trainings_of

_UNDER_WAY = ("_rates", "_tracker", "_binding", "_ranks", "_open", "_cycle", "_updates")


class LoopState(LoadsOldPickles):
    _distributed: bool
    _loaded: Mapping[str, Any] | None = None  # the run's state in the checkpoint to resume from

    def _set_up(self, options: Any, step: int, epoch: int, tokens: int) -> None:
        self._rates: dict[str, Any] = {}
        self._tracker = EpochTracker(rates=self._rates.copy, **options)
        self._binding = self._tracker.binding
        self._move_to(step, epoch, tokens)
        self._ranks: ranks.Ranks | None = None
        self._open: list[PassState] = []  # a training pass, an evaluation, or one inside the other
        self._cycle = Cycle()
        self._in_epochs = self._left_early = False
        self._epochs_left: int | None = None
        self._total = 0  # the steps that the run has been told to expect

    def _move_to(self, step: int, epoch: int, tokens: int) -> None:
        self._binding.step = whole(step, "step", 0)
        self._tracker.epoch = whole(epoch, "epoch", 0)
        self._tracker.tokens = whole(tokens, "tokens", 0)
        self._lacks_tokens = self.step > 0 and not tokens

    def __getstate__(self) -> dict[str, Any]:
        """A copy has the settings and the position, but not a training under way."""
        kept = {name: value for name, value in vars(self).items() if name not in _UNDER_WAY}
        return kept | {"_saved": (self._binding.options, self.step, self.epoch, self.tokens)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        saved = vars(self).pop("_saved", None)
        options, *position = saved or (self._binding.options, self.step, self.epoch, 0)
        self._set_up(vars(options), *position)

    @property
    def step(self) -> int:
        """Optimizer updates completed. Save it with a checkpoint."""
        return self._binding.step

    @property
    def epoch(self) -> int:
        """Epochs completed. Save it with a checkpoint."""
        return self._tracker.epoch

    @property
    def tokens(self) -> int:
        """Tokens given to `count_tokens`, on all ranks."""
        return self._tracker.tokens

    def state_dict(self) -> dict[str, Any]:
        """What to save with a checkpoint. It is small, and JSON-serialisable."""
        state = self._loaded or (self._binding.last_run and self._tracker.state_dict())
        return {"step": self.step, "epoch": self.epoch, "tokens": self.tokens, "run": state}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Resume from what `state_dict` gave. The run then goes on even on an empty disk."""
        if not self._open:
            self._binding.release()
            self._loaded = state.get("run")
        self._move_to(state["step"], state["epoch"], state["tokens"])

    def _leave_ended_run(self) -> None:
        """Release a run that has finished: without `epochs()`, nothing else ends a training."""
        if self._binding.ended and not self._open:
            self._binding.release()

    def _wait_for_ranks(self) -> None:
        if self._ranks:
            self._ranks.join()

    def _start(self, *, training: bool) -> None:
        self._wait_for_ranks()
        self._leave_ended_run()
        if self._binding.bound and (self._binding.training or not training):
            return
        if (group := ranks.torch_distributed()) and group.get_world_size() > 1:
            ranks.set_rank(self._binding.options, group.get_rank(), group.get_world_size())
        self._ranks = ranks.connect() if self._distributed else None
        advice = (
            "Call torch.distributed.init_process_group() before the loop."
            if self._distributed
            else "Pass distributed=True to Loop."
        )
        gather = self._ranks.gather if self._ranks else None
        model, state = self._model(), self._loaded
        step: int | None = self.step
        if not (training or step):
            # With an optimizer this is a baseline, of a training that is still to come.
            binding = self._binding
            run = binding.choose_run() if model is self else binding.run_for_new_training(model)
            step = None if binding.options.prefix in trainings_of(run).latest else 0
        self._tracker.start(
            step, training=training, gather=gather, advice=advice, model=model, state=state
        )
        if self._ranks:
            self._binding.on_finish = self._ranks.before_finish
        if training:
            self._total, self._loaded = 0, None
            with self._tracker.guard:
                self._describe()

    def _model(self) -> object:
        """What is trained, as far as that is known. It tells one training from another."""
        return self

    def _describe(self) -> None:
        """For a subclass that knows of hyper-parameters."""

    def _should_stop(self) -> bool:
        return self._tracker.should_stop() and not (self._ranks and self._ranks.lost)

    def _close(self) -> None:
        self._wait_for_ranks()
        self._should_stop()  # so that a rule that fires on the last epoch counts too
        self._tracker.close()

    def _leave(self) -> None:
        """After a `break` or an exception, when other ranks may not answer."""
        if not self._open:
            if self._ranks:
                self._ranks.before_finish()
            self._binding.release()

    def _fail(self, error: BaseException) -> None:
        """An exception has left the outermost of the loop's iterables."""
        with self._tracker.guard:
            binding, run = self._binding, live_of(self._binding.run)
            training = trainings_of(binding.run).latest.get(binding.options.prefix)
            if training and training.trains(self._model()):
                training.fail(run, error)
            else:
                run.outcome.fail(error)
            self._leave()

    def _recover(self) -> None:
        """Without `epochs()` nothing ends a training, so a whole epoch counts as a success."""
        with self._tracker.guard:
            if (run := live_of(self._binding.run)).outcome.failure:
                run.outcome.recover()

    def _expect(self, total: int) -> None:
        if total and total != self._total:
            self._total = total
            self._binding.describe(total_steps=total)
