"""A run for each trial of `Trainer.hyperparameter_search`."""

from __future__ import annotations

import weakref
from collections.abc import Mapping
from typing import Any

from mlmetrics.adapters._common.callers import caller_locals, calling_trainer
from mlmetrics.adapters._common.options import TrackerConfig
from mlmetrics.adapters._common.trials import Trial, open_trial

# A Trainer's callbacks share one run for a trial, and the last that is done ends it.
_sharing: weakref.WeakKeyDictionary[Trial, weakref.WeakSet[SearchTrial]]
_sharing = weakref.WeakKeyDictionary()


class SearchTrial:
    """A trial's run. No event ends it: a search evaluates afterwards if training has not."""

    def __init__(self, options: TrackerConfig, trainer: Any, theirs: Any, state: Any) -> None:
        self._trainer, self._theirs = trainer, theirs
        self._evaluations_left = 0
        trial = open_trial()
        if not (trial and any(other._theirs is theirs for other in _sharing.get(trial, ()))):
            number = getattr(theirs, "number", None)
            name = state.trial_name or (None if number is None else f"trial-{number}")
            trial = Trial(options, state.trial_params, name=name)
        self._trial = trial
        _sharing.setdefault(trial, weakref.WeakSet()).add(self)

    @classmethod
    def follow(
        cls, previous: SearchTrial | None, options: TrackerConfig, state: Any
    ) -> SearchTrial | None:
        """The trial of the training that begins. It is `previous` if that tries a smaller batch."""
        theirs = caller_locals("transformers", "train").get("trial")
        if previous and previous._theirs is theirs:
            return previous
        if previous:
            previous._end()
        trainer = calling_trainer(state)
        if theirs is None or getattr(trainer, "hp_search_backend", None) is None:
            return None
        return cls(options, trainer, theirs, state)

    def after_training(self) -> None:
        if caller_locals("transformers", "_report_to_hp_search"):
            self._trial.run.stop("Optuna: pruned")
        if getattr(self._trainer, "objective", None) is not None:
            self._end()
        sets = self._trainer.eval_dataset
        self._evaluations_left = len(sets) if isinstance(sets, Mapping) else 1

    def after_evaluation(self) -> None:
        self._evaluations_left -= 1
        if self._evaluations_left <= 0:
            self._end()

    def after_error(self, error: BaseException) -> None:
        from accelerate.utils.memory import should_reduce_batch_size

        if not (self._trainer.args.auto_find_batch_size and should_reduce_batch_size(error)):
            self._end()

    def _end(self) -> None:
        _sharing[self._trial].discard(self)
        if not _sharing[self._trial]:
            self._trial.end()
