"""A run for each trial of `Trainer.hyperparameter_search`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from mlmetrics import Run
from mlmetrics._host import frames
from mlmetrics.adapters._common.trials import Trial


class SearchTrial(Trial):
    """A trial's run. No event ends it: a search evaluates afterwards if training has not.

    A Trainer's callbacks share it, and the last that is done ends it.
    """

    def __init__(self, parent: Run | None, theirs: Any, state: Any) -> None:
        number = getattr(theirs, "number", None)
        name = state.trial_name or (None if number is None else f"trial-{number}")
        super().__init__(state.trial_params, parent=parent, name=name)
        self._theirs = theirs
        self._evaluations_left: dict[int, int] = {}  # by the id of each callback that uses it

    @staticmethod
    def join(callback: object, parent: Run | None, trainer: Any, theirs: Any) -> SearchTrial | None:
        """The trial of the training that begins. It goes on if that tries a smaller batch."""
        trial = Trial.current()
        if not (isinstance(trial, SearchTrial) and trial._theirs is theirs):
            if theirs is None or getattr(trainer, "hp_search_backend", None) is None:
                if isinstance(trial, SearchTrial):
                    trial.end()
                return None
            trial = SearchTrial(parent, theirs, trainer.state)
        trial._evaluations_left[id(callback)] = 0
        return trial

    def after_training(self, callback: object, trainer: Any) -> None:
        if frames.caller("transformers", "_report_to_hp_search"):
            self.run.stop("Optuna: pruned")
        sets = trainer.eval_dataset
        self._evaluations_left[id(callback)] = len(sets) if isinstance(sets, Mapping) else 1
        if getattr(trainer, "objective", None) is not None:
            self._leave(callback)

    def after_evaluation(self, callback: object) -> None:
        if id(callback) in self._evaluations_left:
            self._evaluations_left[id(callback)] -= 1
            if self._evaluations_left[id(callback)] <= 0:
                self._leave(callback)

    def after_error(self, callback: object, trainer: Any, error: BaseException) -> None:
        from accelerate.utils.memory import should_reduce_batch_size

        if not (trainer.args.auto_find_batch_size and should_reduce_batch_size(error)):
            self._leave(callback)

    def _leave(self, callback: object) -> None:
        self._evaluations_left.pop(id(callback), None)
        if not self._evaluations_left:
            self.end()
