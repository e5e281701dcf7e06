"""Metrics from `model.fit` and `model.evaluate`, in Keras 3 on any backend and in Keras 2."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

from typing_extensions import Unpack

from mlmetrics._moved.adapters import LoadsOldPickles
from mlmetrics._util.log import needs
from mlmetrics.adapters._common.options import AdapterOptions, TrackerConfig
from mlmetrics.adapters._common.tracker import EpochTracker
from mlmetrics.stop import Budget, MedianStop

with needs("keras", "keras", __name__):
    import keras

    from mlmetrics.adapters.keras._isolation import isolate_next_batch
    from mlmetrics.adapters.keras._means import RunningMeans, aliases, find_sources
    from mlmetrics.adapters.keras._model import (
        Optimizers,
        Progress,
        flat_logs,
        is_stock,
        on_torch_ranks,
        progress_by_run,
        take_evaluated_flag,
    )
    from mlmetrics.adapters.keras._step import ON_JAX, StepWrapper, show_jax_state, unwrap

__all__ = ["MetricsCallback"]

Logs = Mapping[str, Any] | None


class MetricsCallback(LoadsOldPickles, keras.callbacks.Callback):
    """Records the standard metrics. Put it first among the callbacks.

    Validation in `fit` gives `val/<m>`. `evaluate` gives `test/<m>`, or `val/<m>` with
    `phase="val"`. `name` names the set for both. docs/metrics.md describes the options that all
    adapters share.
    """

    def __init__(
        self,
        *,
        phase: Literal["val", "test"] = "test",
        name: str | None = None,
        **options: Unpack[AdapterOptions],
    ) -> None:
        super().__init__()
        if phase not in ("val", "test"):
            raise ValueError(f'phase must be "val" or "test", not {phase!r}.')
        self._supports_tf_logs = True  # or Keras 2 copies every batch's logs from the device
        self._phase, self._name = phase, name
        self._options = TrackerConfig(options)
        self._tracker = EpochTracker(
            rates=self._rates, collect=self._collect, **vars(self._options)
        )
        self._evaluator = self._tracker
        self._fitting = self._new_call = False
        self._state: Sequence[Any] | None = None  # JAX's, just after a step
        self._test_logs: list[Mapping[str, Any]] = []

    def set_model(self, model: Any) -> None:
        super().set_model(model)
        self._new_call = True  # validation in `fit` keeps the callbacks as they are
        # Not a method, as that alone makes Keras wait for each batch of every evaluation.
        if not is_stock(self.model, "test_step"):
            self.on_test_batch_end = lambda batch, logs=None: self._test_logs.append(logs or {})

    def on_train_begin(self, logs: Logs = None) -> None:
        self._tracker.close()  # if an exception ended the previous `fit`
        self._fitting, self._new_call = True, False
        self._trained = self.model  # on JAX, each use of `self.model` copies the state back
        unwrap(self._trained)
        self._length: int | None = (getattr(self, "params", None) or {}).get("steps")
        self._means: RunningMeans | None = None
        self._batches = self._previous_batches = 0
        self._history = getattr(self._trained, "history", None)
        run = self._tracker.binding.choose_run()
        for progress in progress_by_run.get(run, ()):
            if progress.model() is self._trained and (earlier := progress.callback()):
                earlier._tracker.close()  # while the running means are still those of its `fit`
        rules = [r for r in run.rules if not (isinstance(r, Budget) and r.seconds is None)]
        timed = any(rule.metric is None or isinstance(rule, MedianStop) for rule in rules)
        if run.world_size > 1 and (timed or self._options.every_n_secs):
            raise ValueError(
                f"Keras cannot make {run.world_size} ranks agree on every_n_secs, Budget(seconds=) "
                "or MedianStop, as each rank reads the clock and the other runs at its own time. "
                "Use every_n_steps, and rules on this run's metrics or steps."
            )

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        with self._tracker.guard:
            if not self._tracker.binding.bound:  # not earlier: a callback may restore a backup
                self._start(epoch)
            self._previous_batches, self._batches, self._collected = self._batches, 0, 0
            self._logs: Mapping[str, Any] = {}
            self._in_batch = False
            if self._means:
                self._means.reset()
            self._tracker.begin_epoch()
            self._stop_if_due()

    def on_train_batch_begin(self, batch: int, logs: Logs = None) -> None:
        if ON_JAX and self._in_batch:
            unwrap(self._trained)
            self._tracker.binding.warn(
                "MetricsCallback missed a batch that did not go through model.train_function. For "
                "a JAX loop of your own, use mlmetrics.adapters.loop.Loop."
            )
        self._in_batch, self._first = True, batch
        with self._tracker.guard:
            evaluated = take_evaluated_flag(self._trained)
            if self._means:
                if evaluated and self._batches:  # in mid-epoch, from another callback
                    self._sync()
                    self._means.skip()
                if self._means.can_isolate and self._means.imprecise:
                    isolate_next_batch(self._trained, self._means)
            if ON_JAX:
                StepWrapper(self._trained, self._run_jax_step)

    # Given this hook, Keras waits for each step's results before it prepares the next. JAX would
    # otherwise do both at once, even on a CPU.
    if not ON_JAX:

        def on_train_batch_end(self, batch: int, logs: Logs = None) -> None:
            self._after_batch(batch, logs)

    def _run_jax_step(self, step: Callable[..., Any], *arguments: Any) -> Any:
        result = step(*arguments)  # arrays that JAX may still be computing
        try:
            with self._tracker.guard:
                (logs, self._state), self._shown = result, False
                last = self._first + self._trained.steps_per_execution - 1
                self._after_batch(last, flat_logs(logs or {}))
        finally:
            self._state = None
        return result

    def _after_batch(self, batch: int, logs: Logs) -> None:
        tracker = self._tracker
        with tracker.guard:
            self._in_batch, self._logs = False, logs or {}
            # With steps_per_execution, the last index may be past the end.
            done = min(batch + 1, self._length or sys.maxsize)
            batches, self._batches = done - self._batches, done
            self._optimizers.count(batches, single=batch == self._first, sync=self._sync)
            if self._means is None:
                self._means = self._classify_logs()
            if self._means.plain:
                tracker.add(self._pick(self._means.plain), batches)
            step = self._progress.step = self._progress.offset + self._optimizers.updates
            tracker.advance(step)
            if done == self._length:  # now, before another callback changes the learning rate
                self._end_epoch()
            self._stop_if_due()

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        with self._tracker.guard:
            self._end_epoch()
            self._stop_if_due()

    def on_train_end(self, logs: Logs = None) -> None:
        self._fitting = False
        unwrap(self.model)
        self._tracker.close()

    def on_test_begin(self, logs: Logs = None) -> None:
        self._test_logs.clear()
        with self._tracker.guard:
            if self._fitting and not self._new_call:
                # Clear the flag, or the next batch would take this for a mid-epoch evaluate().
                take_evaluated_flag(self._trained)
                self._end_epoch()
                self._evaluator = self._tracker
                self._evaluator.begin_pass("val", self._name)
                return
            self._new_call = False
            self._evaluator = EpochTracker(**vars(self._options))
            step = self._find_progress(
                Optimizers(self.model, self._tracker.binding.warn), training=False
            ).step
            self._evaluator.start(step, training=False, reduced=True)
            self._evaluator.begin_pass(self._phase, self._name)

    def on_test_end(self, logs: Logs = None) -> None:
        evaluator, values = self._evaluator, dict(logs or {})
        with evaluator.guard:
            evaluator.binding.names.aliases.update(aliases(self.model, list(values)))
            if self._test_logs:  # for what a custom test_step does not track, Keras has one batch
                plain = (
                    values.keys()
                    - find_sources(self.model, values, by_name=on_torch_ranks()).keys()
                )
                for batch in self._test_logs:
                    evaluator.add({key: batch[key] for key in plain if key in batch})
                values = {key: value for key, value in values.items() if key not in plain}
                self._test_logs.clear()
            evaluator.end_pass(values)
            if evaluator is self._tracker:
                self._stop_if_due()
            else:
                evaluator.close()

    def _start(self, epoch: int) -> None:
        optimizers = self._optimizers = Optimizers(self.model, self._tracker.binding.warn)
        progress = self._progress = self._find_progress(optimizers, training=True)
        if progress.step == 0 and epoch and self._length:
            # Resumed with initial_epoch, from weights alone or with an optimizer that is unused.
            progress.step = progress.offset = epoch * self._length // optimizers.batches_per_step
        self._tracker.epoch = progress.epoch = max(epoch, progress.epoch)
        self._tracker.start(progress.step, reduced=True)

    def _find_progress(self, optimizers: Optimizers, *, training: bool) -> Progress:
        model, run = self.model, self._tracker.binding.choose_run()
        known = progress_by_run.setdefault(run, [])
        known[:] = [p for p in known if p.model() is not None or p.callback() is not None]
        earlier = [p for p in known if p.model() is model]
        earlier = earlier or [p for p in known if p.callback() is self and training]
        new = Progress(weakref.ref(model), weakref.ref(self), step=optimizers.updates)
        if earlier:
            old = earlier[-1]
            # A recompile begins a new count, and a GAN never has one.
            new.offset = old.offset if optimizers.updates else old.step
            new.step += new.offset
            new.epoch = old.epoch if new.step >= old.step else 0
        if training:
            known[:] = [*(p for p in known if p.model() is not model), new]
        return new

    def _classify_logs(self) -> RunningMeans:
        model, names = self._sync(), self._tracker.binding.names
        names.aliases.update(aliases(model, list(self._logs)))
        names.resolve("train/", self._logs)  # all together, to see clashes
        return RunningMeans(model, self._logs)

    def _sync(self) -> Any:
        """The model, with readable variables. On JAX they are empty during an epoch."""
        if self._state is None:
            return self.model  # which fills them from the last step that Keras has seen
        if not self._shown:
            self._shown = True
            show_jax_state(self._trained, self._state, weights=bool(self._options.functions))
        return self._trained

    def _collect(self) -> None:
        batches, self._collected = self._batches - self._collected, self._batches
        if not self._means or not batches:
            return
        self._sync()
        if take_evaluated_flag(self._trained) or not self._is_latest_fit():
            self._means.skip()
        for key, mean, weight in self._means.take(self._logs, batches):
            self._tracker.add({key: mean}, weight)
            if key == "loss" and self._means.stock:  # its weight is the number of samples
                ranks = self._tracker.binding.run.world_size if self._means.local else 1
                self._tracker.count_samples(weight * ranks)
        if self._means.imprecise and not self._means.can_isolate:
            self._tracker.binding.warn(
                "Keras's float32 running means no longer show single batches exactly, so "
                "train/batch_ values are approximate until the epoch ends. Shorter epochs "
                "(steps_per_epoch) avoid that."
            )

    def _is_latest_fit(self) -> bool:
        """False if an exception ended this callback's `fit`, and the model has trained since."""
        history = getattr(self._trained, "history", None)
        return history is self._history or not getattr(history, "epoch", None)

    def _rates(self) -> dict[str, float]:
        self._sync()
        return self._optimizers.rates()

    def _pick(self, keys: list[str]) -> dict[str, Any]:
        return {key: self._logs[key] for key in keys if key in self._logs}

    def _end_epoch(self) -> None:
        if not self._tracker.in_epoch:
            return
        # stop_training may be EarlyStopping's, set after an epoch of unknown length had ended.
        expected = self._length or self._previous_batches
        ran_out = self._in_batch or not self._trained.stop_training
        complete = self._batches > 0 and (ran_out or self._batches == expected)
        others = self._pick(self._means.others) if self._means else {}
        self._tracker.end_epoch(others, complete=complete)
        self._progress.epoch = self._tracker.epoch

    def _stop_if_due(self) -> None:
        if self._tracker.should_stop():
            self._trained.stop_training = True
