"""Metrics from Hugging Face Transformers' `Trainer` and its subclasses.

Importing this module also makes `TrainingArguments(report_to="mlmetrics")` work.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

from mlmetrics._host import calls, frames
from mlmetrics._util.log import needs
from mlmetrics.adapters._common.picklable import Picklable
from mlmetrics.adapters._common.tracker import EpochTracker
from mlmetrics.adapters._common.versions import warn_if_old
from mlmetrics.adapters.transformers import _checkpoints
from mlmetrics.adapters.transformers._logs import Logs
from mlmetrics.adapters.transformers._search import SearchTrial
from mlmetrics.adapters.transformers._training import Training

_PACKAGE = '"transformers[torch]"'
with needs("transformers", _PACKAGE, __name__), needs("torch", _PACKAGE, __name__):
    import torch  # noqa: F401
    import transformers
    from transformers import TrainerCallback
    from transformers.integrations.integration_utils import INTEGRATION_TO_CALLBACK

__all__ = ["MetricsCallback"]

warn_if_old(transformers)


class MetricsCallback(Picklable, TrainerCallback):
    """Records the standard metrics, whatever the Trainer's `logging_steps`.

    `evaluate` gives `val/<m>` and `predict` gives `test/<m>`. docs/guide/metrics.md describes the
    options that all adapters share.

    The params are the usual training arguments and any other that is not at its default, the
    model's config as `model.<key>`, and a PEFT config as `peft.<key>`. `run_name` is the run's
    name, and `metric_for_best_model` its objective.

    Weights from `load_best_model_at_end`, or from one of the run's checkpoints, are evaluated at
    that checkpoint's step. A retry by `auto_find_batch_size` supersedes the try before it.
    """

    _UNDER_WAY = ("_training", "_logs", "_trial")
    _training: Training | None
    _logs: Logs | None = None
    _trial: SearchTrial | None = None

    def on_init_end(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        if args.world_size > 1:
            EpochTracker(**self._options).set_rank(args.process_index, args.world_size)

    def on_train_begin(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        calls.poll()  # for an exception that ended the previous `train`
        if self._is_redundant():
            return
        self.on_init_end(args, state, control)  # which a callback that was added later has missed
        call = _call_of_train(state)
        trainer = call.get("self")
        trial = SearchTrial.join(self, self._options["run"], trainer, call.get("trial"))
        self._training = Training(self._options, args, state, given.get("model"), call)
        self._training.tracker.at_close(self._forget)
        self._trial, self._logs = trial, Logs(state)
        if trial:  # Its run must not stay the current one.
            self._training.on_error(partial(trial.after_error, self, trainer))

    def on_step_begin(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        if self._training:
            self._record_additions()
            self._training.begin_step()

    def on_step_end(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        if training := self._training:
            training.end_step(state)
            # Now, before evaluation and the checkpoint.
            if state.epoch and float(state.epoch).is_integer():
                training.tracker.end_epoch()
            if control.should_evaluate:  # no event says that it begins
                training.tracker.begin_pass("val")
            self._stop_if_due(control)

    def on_epoch_end(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        if self._training:  # still open if it was cut short, or its data has no length
            self._record_additions()
            cut = control.should_training_stop or control.should_epoch_stop
            self._training.tracker.end_epoch(complete=not cut)
            self._stop_if_due(control)

    def on_train_end(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        self._record_additions()
        if training := self._training:
            training.tracker.close()
            if self._trial:
                self._trial.after_training(self, training.trainer)

    def on_save(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        if self._training:
            self._training.tracker.timer.exclude()

    def on_log(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        self._record(args, state, given.get("model"), given.get("logs") or {}, None)
        self._stop_if_due(control)

    def on_evaluate(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        self._record(args, state, given.get("model"), given.get("metrics") or {}, "val")
        if training := self._training:
            # Only now, when every rank is here: a user may call `log` on one of them.
            training.tracker.begin_pass("val")
            training.tracker.end_pass()
            self._stop_if_due(control)
        elif self._trial:
            self._trial.after_evaluation(self)

    def on_predict(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        self._record(args, state, given.get("model"), given.get("metrics") or {}, "test")
        self._stop_if_due(control)

    def _record(
        self, args: Any, state: Any, model: Any, values: Mapping[Any, Any], phase: str | None
    ) -> None:
        calls.poll()  # for an exception that ended the previous `train`
        if not self._training and self._is_redundant():
            return
        if self._logs is None or self._logs.state is not state:
            self._logs = Logs(state)
        with self._tracker(args, state, model) as tracker, tracker.guard:
            self._logs.record(tracker, values, phase)

    def _forget(self) -> None:
        """A callback that outlasts its Trainer must not keep that in memory."""
        self._training = None

    def _record_additions(self) -> None:
        if self._training and self._logs:
            with self._training.tracker.guard:
                self._logs.record_additions(self._training.tracker)

    @contextmanager
    def _tracker(self, args: Any, state: Any, model: Any) -> Iterator[EpochTracker]:
        """The training's tracker or, outside training, one at the step of the model's weights."""
        if self._training:
            yield self._training.tracker
            return
        self.on_init_end(args, state, None)
        tracker = EpochTracker(**self._options)
        step, saved = _checkpoints.origin_of_weights(tracker, args, state, model)
        tracker.start(step, training=False, reduced=True, model=model, state=saved)
        try:
            yield tracker
        finally:
            tracker.close()

    def _stop_if_due(self, control: Any) -> None:
        if self._training and self._training.tracker.should_stop():
            control.should_training_stop = True

    def _is_redundant(self) -> bool:
        """Whether `report_to` added this callback beside one of the user's with the same names."""
        if not isinstance(self, MlmetricsCallback):
            return False
        handler = frames.caller_locals("transformers", "call_event").get("self")
        return any(
            isinstance(other, MetricsCallback)
            and not isinstance(other, MlmetricsCallback)
            and not other._options["prefix"]
            for other in getattr(handler, "callbacks", ())
        )


def _call_of_train(state: Any) -> Mapping[str, Any]:
    """The locals of the `Trainer.train` that is under way. A callback is given only its state."""
    call = frames.caller_locals("transformers", "train", having="resume_from_checkpoint")
    return call if getattr(call.get("self"), "state", None) is state else {}


class MlmetricsCallback(MetricsCallback):
    """The callback that `report_to` adds."""


INTEGRATION_TO_CALLBACK["mlmetrics"] = MlmetricsCallback
