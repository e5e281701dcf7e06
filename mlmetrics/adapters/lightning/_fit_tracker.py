"""The state of one call of Lightning's `fit`, `validate` or `test`."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from mlmetrics.adapters._common.adapter_options import AdapterOptions
from mlmetrics.adapters._common.batch import batch_size
from mlmetrics.adapters._common.gloo import connect
from mlmetrics.adapters._common.tracker import EpochTracker
from mlmetrics.adapters.lightning._description import describe, monitored
from mlmetrics.adapters.lightning._logged_values import DirectValues, LoggedValues
from mlmetrics.adapters.lightning._timing import time_fit


class FitTracker:
    """Passes Lightning's events, and what the module logs, to an EpochTracker."""

    def __init__(
        self,
        options: AdapterOptions,
        trainer: Any,
        module: Any,
        callback: Any,
        step: int | None,
        state: Any,
    ) -> None:
        self.rates: dict[str, Any] = {}
        self.tracker = EpochTracker(rates=self.rates.copy, **options)
        self._trainer, self._callback = trainer, callback
        ranks = connect() if trainer.world_size > 1 else None
        gather = ranks.gather if ranks else None
        self.tracker.epoch = trainer.current_epoch
        self.tracker.start(
            step, training=trainer.training, gather=gather, model=module, state=state
        )
        self._monitored = None
        if trainer.training:
            with self.tracker.guard:
                describe(self.tracker, trainer, module)
                self._monitored = monitored(trainer)
                time_fit(self.tracker, trainer, module)
        self._direct = DirectValues(trainer, self.tracker)
        self.train_values = self._listen("train/") if trainer.training else None
        self._evaluation: LoggedValues | None = None
        self._at_last_batch = self._is_midway = False
        # Lightning resumes a validation with only as many batches as were left of it.
        self._may_be_cut = bool(trainer.training)
        self._pass_batches = 0
        self.has_all_batches = False  # of the open pass, whose closing hooks are being called

    def begin_batch(self, batch: Any, index: int) -> None:
        assert self.train_values
        with self.tracker.guard:
            if not self.tracker.in_epoch:  # no hook begins an epoch that is resumed midway
                self.tracker.epoch = self._trainer.current_epoch
                self._is_midway, self._may_be_cut = index > 0, False
                self.tracker.begin_epoch(midway=self._is_midway)
            self.train_values.size = batch_size(batch)

    def end_batch(self, outputs: Any, index: int, step: int) -> None:
        assert self.train_values
        trainer, size = self._trainer, self.train_values.size
        self._at_last_batch = trainer.is_last_batch or index + 1 == trainer.num_training_batches
        with self.tracker.guard:
            if isinstance(outputs, Mapping) and outputs.get("loss") is not None:
                self.train_values.returned(outputs["loss"])
        self.tracker.advance(step, size)
        self._stop_if_due()

    def end_epoch(self) -> None:
        assert self.train_values
        trainer = self._trainer
        cut = trainer.should_stop or 0 <= trainer.max_steps <= trainer.global_step
        complete = self._at_last_batch or (self.tracker.in_epoch and not cut)
        self._at_last_batch = False
        self.tracker.end_epoch(complete=complete)
        self.train_values.log_reduced(complete=complete and not self._is_midway)
        self._find_objective(self.train_values)
        self._stop_if_due()

    def begin_pass(self, phase: str, loaders: Any) -> None:
        if self._at_last_batch:  # Lightning ends an epoch only after its validation
            self.tracker.end_epoch()
        self._phase, self._pass_batches, self.has_all_batches = phase, 0, False
        self._set_names = list(loaders) if isinstance(loaders, Mapping) else []
        self.tracker.begin_pass(phase)
        self._evaluation = self._listen(f"{phase}/")

    def begin_evaluation_batch(self, batch: Any) -> None:
        if (logs := self._evaluation) is None:  # the sanity check
            return
        with self.tracker.guard:
            logs.size = batch_size(batch)
            self._pass_batches += 1
            if (index := logs.loader) is not None:
                name = str(self._set_names[index] if index < len(self._set_names) else index)
                if logs.scope != (scope := f"{self._phase}/{name}/"):
                    logs.scope = scope
                    self.tracker.end_pass()
                    self.tracker.begin_pass(self._phase, name)

    def end_pass(self) -> None:
        logs, self._evaluation = self._evaluation, None
        if logs:
            logs.close()
            complete = not self._is_cut_by_resume()
            logs.log_reduced(complete=complete)
            self.tracker.end_pass(complete=complete)
            self._find_objective(logs)
            self._stop_if_due()

    def close(self, error: BaseException | None = None) -> None:
        # A pruner raises in the hooks that end a pass or an epoch, before this callback has them.
        if error is not None and self._trainer.world_size == 1:
            with self.tracker.guard:
                if self.has_all_batches:
                    self.end_pass()
                if self._at_last_batch:
                    self.tracker.end_epoch()
        self._direct.close()
        for logs in filter(None, (self.train_values, self._evaluation)):
            logs.close()
        self.tracker.close(error=error)

    def _is_cut_by_resume(self) -> bool:
        may_be_cut, self._may_be_cut = self._may_be_cut, False
        if not (may_be_cut and self._trainer.ckpt_path):
            return False
        return bool(self._pass_batches < sum(self._trainer.num_val_batches) < math.inf)

    def _listen(self, scope: str) -> LoggedValues:
        return LoggedValues(self._trainer, self._callback, self.tracker, scope, self._stop_if_due)

    def _find_objective(self, logs: LoggedValues) -> None:
        """Only the hook that logs the monitored value shows which name it gets."""
        if self._monitored and (place := logs.places.get(self._monitored[0])):
            (scope, metric), mode, self._monitored = place, self._monitored[1], None
            self.tracker.describe(objective=(self.tracker.name_of(metric, scope=scope), mode))

    def _stop_if_due(self) -> None:
        if self.train_values and self.tracker.should_stop():
            self._trainer.should_stop = True
