"""One call of `fit`."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import keras

from mlmetrics._host import calls
from mlmetrics._host.frames import caller_locals
from mlmetrics._host.patches import OneCall
from mlmetrics.adapters._common.adapter_options import AdapterOptions
from mlmetrics.adapters._common.means import per_class
from mlmetrics.adapters._common.ranks import refuse_timed_decisions
from mlmetrics.adapters._common.searches import join_search, refit_params
from mlmetrics.adapters._common.tracker import EpochTracker
from mlmetrics.adapters.keras._evaluation import Evaluation
from mlmetrics.adapters.keras._isolation import isolate_next_batch
from mlmetrics.adapters.keras._logs import EpochLogs
from mlmetrics.adapters.keras._means import RunningMeans, aliases
from mlmetrics.adapters.keras._model import (
    Optimizers,
    flat_logs,
    take_evaluated_flag,
    weights_checksum,
)
from mlmetrics.adapters.keras._settings import chosen_name, fit_params, global_rank
from mlmetrics.adapters.keras._step import ON_JAX, show_jax_state
from mlmetrics.adapters.keras._tuner import tuner_trial

_STEP = "train_function"


class Fit:
    """Follows a `fit`. `synced()` gives the model, and on JAX copies its state back each time."""

    def __init__(
        self,
        synced: Callable[[], Any],
        options: AdapterOptions,
        validation_set: str | None,
        params: Mapping[str, Any],
    ) -> None:
        self._synced, self._validation_set = synced, validation_set
        self._model = model = synced()
        if options.get("watch") is True:
            options = {**options, "watch": self._sync}
        self.tracker = EpochTracker(rates=self._rates, collect=self._collect, **options)
        self._length: int | None = params.get("steps")
        self._epochs: int | None = params.get("epochs")
        self._per_execution: int = model.steps_per_execution if hasattr(keras, "ops") else 1
        self._history = getattr(model, "history", None)
        self._means: RunningMeans | None = None
        self._state: Sequence[Any] | None = None  # JAX's, just after a step
        self._batches = self._previous_batches = 0
        self._added = EpochLogs(self.tracker, validation_set)
        self._epoch_logs: Mapping[str, Any] | None = None  # until all callbacks have had them
        self._is_started = False
        calls.poll()  # An interrupted fit must end while the running means are still its own.
        if rank := global_rank(model):
            self.tracker.set_rank(*rank)
        join_search(self.tracker)
        self._trial = tuner_trial(options["run"])
        refuse_timed_decisions("Keras", self.tracker)

    def begin_epoch(self, epoch: int) -> None:
        self._after_callbacks()
        with self.tracker.guard:
            if not self._is_started:  # not earlier: a callback may restore a backup
                self._is_started = True
                self._start(epoch)
            self._previous_batches, self._batches, self._collected = self._batches, 0, 0
            self._logs: Mapping[str, Any] = {}
            self._in_batch = self._remembered = False
            if self._means:
                self._means.reset()
            self.tracker.begin_epoch()
            self._stop_if_due()

    def begin_batch(self, batch: int) -> None:
        if ON_JAX and self._in_batch:
            OneCall.remove_all(self._model, _STEP)
            self.tracker.warn(
                "MetricsCallback missed a batch that did not go through model.train_function. For "
                "a JAX loop of your own, use mlmetrics.adapters.loop.Loop."
            )
        self._in_batch, self._first = True, batch
        with self.tracker.guard:
            evaluated = take_evaluated_flag(self._model)
            if self._means:
                self._note_further_keys(self._logs)
                if evaluated and self._batches:  # in mid-epoch, from another callback
                    self._sync()
                    self._means.skip()
                if self._means.can_isolate and self._means.imprecise:
                    isolate_next_batch(self._model, self._means)
            if ON_JAX or not calls.EXACT:  # in which case nothing else tells Ctrl-C from a crash
                OneCall(self._model, _STEP, self._run_step)

    def end_batch(self, batch: int, logs: Mapping[str, Any]) -> None:
        tracker = self.tracker
        with tracker.guard:
            self._in_batch, self._logs = False, logs
            # With steps_per_execution, early Keras 3 gives the first index in place of the last,
            # and the last may be past the end.
            batch = max(batch, self._first + self._per_execution - 1)
            done = min(batch + 1, self._length or sys.maxsize)
            batches, self._batches = done - self._batches, done
            self._optimizers.count(batches, single=batch == self._first, sync=self._sync)
            if self._means is None:
                self._means = self._classify_logs()
            if self._means.plain:
                tracker.add(self._pick(self._means.plain), batches)
            tracker.advance(self._skipped + self._optimizers.updates)
            if done == self._length:  # now, before another callback changes the learning rate
                self._end_training_pass()
            self._stop_if_due()

    def begin_validation(self) -> Evaluation:
        with self.tracker.guard:
            # Clear the flag, or the next batch would take this for a mid-epoch evaluate().
            take_evaluated_flag(self._model)
            self._end_training_pass()
            self._remember_weights()
        return Evaluation(self.tracker, "val", self._validation_set)

    def end_validation(self, logs: Mapping[str, Any]) -> None:
        with self.tracker.guard:
            self._added.from_model(logs, "val_")
            self._stop_if_due()

    def end_epoch(self, logs: Mapping[str, Any]) -> None:
        with self.tracker.guard:
            self._end_training_pass()
            self._remember_weights()
            if means := self._means:
                self._note_further_keys(self._logs)
                # For a custom step, Keras may give the epoch other values than its last batch.
                own = self._logs if means.stock else logs
                self._added.from_model({key: own.get(key) for key in means.keys})
            self._epoch_logs = logs
            self._stop_if_due()

    def _start(self, epoch: int) -> None:
        model, tracker = self._synced(), self.tracker
        optimizers = self._optimizers = Optimizers(model, tracker.warn)
        earlier, self._skipped, tracker.epoch = tracker.notes(model), 0, epoch
        if earlier and optimizers.updates:
            self._skipped = earlier["skipped"]  # steps that the optimizer does not know of
            if optimizers.updates >= earlier["updates"]:
                tracker.epoch = max(epoch, earlier["epochs"])
        elif not (earlier or optimizers.updates) and self._length:
            # Resumed with initial_epoch, from weights alone or with an optimizer that is unused.
            self._skipped = epoch * self._length // optimizers.batches_per_step
        step = self._skipped + optimizers.updates
        # A recompile begins a new count, and a GAN never has one.
        restart: Any = "continues" if earlier and not optimizers.updates else None
        follows = tracker.start(step, reduced=True, model=model, restart=restart, within="fit")
        self._notes = tracker.notes(model)
        tracker.at_close(self._close)
        self._add_last_callback()
        if self._length and self._epochs:
            steps = (self._epochs - epoch) * self._length // optimizers.batches_per_step
            tracker.describe(total_steps=step + steps or None)
        # A later fit makes only part of the curve.
        if tracker.options["describe"] and not (follows and tracker.run_step):
            is_fresh = tracker.is_first_step(step)
            params = fit_params(model, optimizers.named(), self._epochs, fresh=is_fresh)
            tracker.describe(name=chosen_name(model), params=params | refit_params())

    def _add_last_callback(self) -> None:
        """Later callbacks may add to the logs, and Keras has no event that follows them all."""
        callbacks = caller_locals("keras", "on_epoch_begin").get("self")
        if isinstance(callbacks, keras.callbacks.CallbackList):
            hooks: dict[str, Any] = {"on_epoch_end": lambda *_: self._after_callbacks()}
            if ON_JAX:  # where `end_batch` has the step's own result, and not the callbacks' copy
                hooks["on_train_batch_end"] = lambda _, logs: self._note_further_keys(logs)
            listed, last = callbacks.callbacks, keras.callbacks.LambdaCallback(**hooks)
            listed.append(last)
            self.tracker.at_close(lambda: listed.remove(last))

    def _close(self) -> None:
        OneCall.remove_all(self._model, _STEP)
        self._after_callbacks()
        updates, epochs = self._optimizers.updates, self.tracker.epoch
        self._notes.update(skipped=self._skipped, updates=updates, epochs=epochs)

    def _run_step(self, step: Callable[..., Any], *arguments: Any) -> Any:
        try:
            result = step(*arguments)  # arrays that JAX may still be computing
        except BaseException as error:
            # These two are how Keras learns that the data has run out.
            if not isinstance(error, StopIteration) and type(error).__name__ != "OutOfRangeError":
                self.tracker.close(error=error)
            raise
        if ON_JAX:
            try:
                with self.tracker.guard:
                    (logs, self._state), self._shown = result, False
                    self.end_batch(self._first, flat_logs(logs or {}))
            finally:
                self._state = None
        return result

    def _after_callbacks(self) -> None:
        logs, self._epoch_logs = self._epoch_logs, None
        if logs is not None:
            with self.tracker.guard:
                self._added.record(logs)
                if self._trial:
                    self._trial.saw_epoch(logs, self._added.name_of)
                self._stop_if_due()

    def _note_further_keys(self, logs: Mapping[str, Any]) -> None:
        if (means := self._means) and len(logs) > len(means.keys):
            self._added.from_batch({k: v for k, v in logs.items() if k not in means.keys})

    def _classify_logs(self) -> RunningMeans:
        model = self._sync()
        self.tracker.add_spellings(aliases(model, list(self._logs)))
        self.tracker.named(self._logs, scope="train/")  # all together, to see clashes
        return RunningMeans(model, self._logs)

    def _sync(self) -> Any:
        """The model, with readable variables. On JAX they are empty during an epoch."""
        if self._state is None:
            return self._synced()  # which fills them from the last step that Keras has seen
        if not self._shown:
            self._shown = True
            weights = (
                bool(self.tracker.options["functions"]) or self.tracker.options["watch"] is not None
            )
            show_jax_state(self._model, self._state, weights=weights)
        return self._model

    def _collect(self) -> None:
        batches, self._collected = self._batches - self._collected, self._batches
        if not self._means or not batches:
            return
        self._sync()
        if take_evaluated_flag(self._model) or not self._is_latest_fit():
            self._means.skip()
        for key, mean, weight in self._means.take(self._logs, batches):
            self.tracker.add({key: mean}, weight)
            if key == "loss" and self._means.stock:  # its weight is the number of samples
                ranks = self.tracker.run.world_size if self._means.local else 1
                self.tracker.count_samples(weight * ranks)
        if self._means.imprecise and not self._means.can_isolate:
            self.tracker.warn(
                "Keras's float32 running means no longer show single batches exactly, so "
                "train/batch_ values are approximate until the epoch ends. Shorter epochs "
                "(steps_per_epoch) avoid that."
            )

    def _is_latest_fit(self) -> bool:
        """False if an exception ended this `fit`, and the model has trained since."""
        history = getattr(self._model, "history", None)
        return history is self._history or not getattr(history, "epoch", None)

    def _rates(self) -> dict[str, float]:
        self._sync()
        return self._optimizers.rates()

    def _pick(self, keys: list[str]) -> dict[str, Any]:
        return {key: self._logs[key] for key in keys if key in self._logs}

    def _end_training_pass(self) -> None:
        if not self.tracker.in_epoch:
            return
        # stop_training may be EarlyStopping's, set after an epoch of unknown length had ended.
        expected = self._length or self._previous_batches
        ran_out = self._in_batch or not self._model.stop_training
        complete = self._batches > 0 and (ran_out or self._batches == expected)
        self._optimizers.end_epoch()
        self.tracker.step = self._skipped + self._optimizers.updates
        others = self._pick(self._means.others) if self._means else {}
        self.tracker.end_epoch(per_class(others), complete=complete)

    def _remember_weights(self) -> None:
        if not self._remembered:  # once, before a callback can restore others
            self._remembered = True
            if checksum := weights_checksum(self._synced()):
                self.tracker.mark_weights(checksum)

    def _stop_if_due(self) -> None:
        if self.tracker.should_stop():
            self._model.stop_training = True
