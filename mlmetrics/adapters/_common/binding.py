"""The link between an adapter and its run."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Mapping
from typing import Any

import mlmetrics
from mlmetrics._core import saved_state
from mlmetrics._core.handle import live_of
from mlmetrics._util.log import WarnOnce, guard
from mlmetrics.adapters._common import implicit_runs, placement
from mlmetrics.adapters._common.calls import Call
from mlmetrics.adapters._common.names import Names
from mlmetrics.adapters._common.options import TrackerConfig
from mlmetrics.adapters._common.trainings import (
    Restart,
    Training,
    is_key,
    relation,
    trainings_of,
    weakly,
)
from mlmetrics.adapters._common.trials import Trial, open_trial

# The adapters bound to each run. The last one gives the run its step, until it is released: an
# evaluation in the middle of training then hands back to the training.
_bound: weakref.WeakKeyDictionary[mlmetrics.Run, list[weakref.ref[RunBinding]]]
_bound = weakref.WeakKeyDictionary()
_warnings: weakref.WeakKeyDictionary[mlmetrics.Run, WarnOnce] = weakref.WeakKeyDictionary()


def warn_once_per_run(run: mlmetrics.Run, message: str) -> None:
    _warnings.setdefault(run, WarnOnce()).warn(message, message)


class RunBinding:
    """An adapter's step and run. Applies `rename`, `prefix`, `functions` and `skip_after_step`.

    `step` is the framework's own count. The run's step is that plus `offset`.
    """

    offset = epoch_offset = 0
    token_offset = 0.0
    _training: Training | None = None
    _trial: Trial | None = None  # one that ends with this training
    _evaluated: Callable[[], object] | None = None  # a model whose step is not known
    is_guess = False  # the step of an evaluation

    def __init__(self, options: TrackerConfig, on_finish: Callable[[], None]) -> None:
        self.options = options
        self.on_finish = on_finish
        self.guard = guard("recording an adapter's metrics")
        self.step = 0
        self.bound = self.training = self.in_epoch = False
        self.ended = False  # the run finished while this was bound to it
        self.names = Names(options.rename, options.prefix, self.warn)
        self.last_run: mlmetrics.Run | None = None  # kept after `release`
        self._warnings = WarnOnce()

    @property
    def run(self) -> mlmetrics.Run:
        """The run that this is or was bound to."""
        if self.last_run is None:
            raise RuntimeError("Call the EpochTracker's start() before its other methods.")
        return self.last_run

    def choose_run(self) -> mlmetrics.Run:
        """The run in use, or the one that would be if training began now."""
        if self.bound:
            return self.run
        if (trial := open_trial()) and self.options.run and self.options.run is trial.parent:
            return trial.run
        return self.options.run or mlmetrics.current_run()

    def run_of(self, model: object) -> mlmetrics.Run:
        """As `choose_run`. Without `init()`, a model goes back to the run that it trained in."""
        run = self.choose_run()
        with self.guard, implicit_runs.lock:
            if not self.bound and self._is_implicit(run := self.choose_run()):
                implicit_runs.return_to_run_of(model, run)
                run = self.choose_run()
        return run

    def run_for_new_training(self, model: object) -> mlmetrics.Run:
        """The run that `model` will train in from step 0, for an adapter that must know early."""
        with implicit_runs.lock:
            run = self.run_of(model)
            with self.guard:
                trainings_of(run).notice_failures(live_of(run))
                previous = trainings_of(run).latest.get(self.options.prefix)
                if not self._is_implicit(run):
                    return run
                if previous is None and live_of(run).outcome.failure:  # before its first step
                    return implicit_runs.next_run(run, Training(None, None, 0, 0))
                is_other = previous and relation(previous, model, 0, implicit=True) == "unrelated"
                if previous and is_other and not previous.is_under_way():
                    return self._next_run(run, previous, model)
            return run

    def _is_implicit(self, run: mlmetrics.Run) -> bool:
        return not self.options.run and implicit_runs.is_implicit(run)

    def _next_run(self, run: mlmetrics.Run, previous: Training, model: object) -> mlmetrics.Run:
        new = implicit_runs.next_run(run, previous)
        if is_key(model) and (values := trainings_of(run).evaluated.pop(model, None)):
            new.log_many(values, 0)
            self.warn(
                f"Run {run.run_id!r} holds an evaluation ({', '.join(values)}) of the next model, "
                f"which only now begins to train, in run {new.run_id!r}. That run has it too. To "
                "keep them apart, call mlmetrics.init() before you evaluate a new model."
            )
        return new

    def open_trial(self, params: Any) -> None:
        """Give the training that begins next a run of its own."""
        self._trial = Trial(self.options, params)

    def begin_training(
        self,
        step: int,
        epoch: int,
        model: object,
        restart: Restart | None,
        within: str | None,
        state: Any,
    ) -> None:
        """Bind to the run that this training belongs in. See `EpochTracker.start`."""
        new = Training(weakly(model), Call.named(within) if within else None, step, step, epoch)
        with implicit_runs.lock:
            run = self._place(new, model, restart)
        impl = live_of(run)
        if saved := placement.parse_state(run, state):
            _, new.offset, new.epoch_offset = saved
        self.offset, self.epoch_offset, self.is_guess = new.offset, new.epoch_offset, False
        with self.guard:
            if saved and impl.address.attempt == 1:  # first, or it would warn of its empty disk
                saved_state.load(impl, saved[0])
        self._attach(run)
        with self.guard:
            name = self.names.preview("", "tokens_seen")
            self.token_offset = placement.value_at(run, name, self.offset) if self.offset else 0.0
        self.bind(step, training=True)
        with self.guard:
            if saved and impl.address.attempt > 1:
                saved_state.load(impl, saved[0])

    def leave_to_children(self) -> None:
        """After `begin_training`: child processes do the training."""
        if self._training:
            self._training.child_prefix = self.options.prefix
        self.close(failed=False)

    def begin_evaluation(self, step: int | None, model: object) -> None:
        """Bind to evaluate the weights of `step`. See `placement.without_replacing`."""
        run = self.run_of(model)
        self._training, self.offset = None, 0
        self._evaluated = weakly(model) if step is None and is_key(model) else None
        self.is_guess = step is None or model is not None
        with self.guard:
            at = placement.evaluation_step(run, self.options.prefix, model, step)
            self.offset = at - (step or 0)
        self.bind(step or 0, training=False)

    def _place(self, new: Training, model: object, restart: Restart | None) -> mlmetrics.Run:
        run, prefix = self.run_of(model), self.options.prefix
        with self.guard:
            if not live_of(run).backend.is_owner:
                from mlmetrics._core.delegation import delegate, reached

                if delegate(live_of(run)) and new.first == 0:
                    new.offset, new.epoch_offset = reached(live_of(run), prefix)
            trainings_of(run).notice_failures(live_of(run), new)
            previous = trainings_of(run).latest.get(prefix)
            if previous and (model is not None or restart):
                run = self._follow(run, new, previous, model, restart)
            if self._is_implicit(run):
                implicit_runs.claim(run, model)
        new.params = dict(live_of(run).writer.params)
        trainings_of(run).latest[prefix] = self._training = new
        return run

    def _follow(
        self,
        run: mlmetrics.Run,
        new: Training,
        previous: Training,
        model: object,
        restart: Restart | None,
    ) -> mlmetrics.Run:
        implicit = self._is_implicit(run)
        how = restart or relation(previous, model, new.first, implicit=implicit)
        is_under_way, is_here = previous.is_under_way(new.call), previous.thread is new.thread
        if implicit and how == "unrelated":
            if not (is_under_way and is_here):
                return self._next_run(run, previous, model)
            self.open_trial(None)  # within the other training
            return mlmetrics.current_run()
        if is_under_way:
            if how == "unrelated" and not is_here and not trainings_of(run).has_folds:
                warn_once_per_run(
                    run,
                    f"Run {run.run_id!r} trains several models at once, whose points mix. Give "
                    "each thread a run of its own with mlmetrics.init(), or names with prefix=.",
                )
        else:
            placement.follow(run, new, previous, how)
            if how == "unrelated" and previous.names and not trainings_of(run).has_folds:
                warn_once_per_run(
                    run,
                    f"Run {run.run_id!r} trains another model, whose steps go on from "
                    f"{previous.end}. Its best values are those of all its models. Give each a run "
                    "of its own with mlmetrics.init(), or names of its own with prefix=.",
                )
        return run

    def evaluates_weights(self, state: Any) -> None:
        """After `begin_evaluation`, where other weights or data may have been put in unseen.

        No value is replaced. `state` is that of the weights' checkpoint, if there is one.
        """
        self.is_guess = True
        if saved := placement.parse_state(self.run, state):
            self.offset = saved[1]

    def _attach(self, run: mlmetrics.Run) -> None:
        if not self.bound or run is not self.last_run:
            self.last_run, self.ended, self.bound = run, False, True
            self.names = Names(self.options.rename, self.options.prefix, self.warn)

    def fail(self, error: BaseException | None) -> None:
        """An exception has ended the training or evaluation. None is one that nobody saw."""
        with self.guard:
            if self.bound and self._training:
                if not self._training.closed:  # or it is known, and may have been made good since
                    self._training.fail(live_of(self.run), error)
            elif self.bound and error is not None:
                live_of(self.run).outcome.fail(error)

    def note_progress(self, epochs: int | None = None) -> None:
        if training := self._training:
            training.last = self.step
            training.epochs = training.epochs if epochs is None else epochs

    def close(self, *, failed: bool) -> None:
        """Release the run. A training that has not failed takes an earlier one's failure back."""
        training, trial, self._trial = self._training, self._trial, None
        if self.bound and training and not (failed or training.closed or training.has_raised):
            with self.guard:
                live_of(self.run).outcome.recover()
        self.release()
        if trial:
            trial.end()

    def bind(self, step: int, *, training: bool) -> None:
        self._attach(self.choose_run())
        self.step, self.training = step, training
        self.drive(training=training)

    def drive(self, *, training: bool = False) -> None:
        """Make this binding's step the one that `log()` uses by default."""
        self._drive([*self._others(), self], training=training)

    def release(self) -> None:
        if self.bound:
            self.bound = False
            self.note_progress()
            if training := self._training:
                training.closed, self._training = True, None
                training.params = dict(live_of(self.run).writer.params)
            others = self._others()
            if self.training:
                # One that is between epochs, or writes the same names, ended without a release.
                prefix = self.options.prefix
                others = [o for o in others if o.in_epoch and o.options.prefix != prefix]
            self._drive(others, training=False)

    def _others(self) -> list[RunBinding]:
        bindings = (reference() for reference in _bound.get(self.run, ()))
        return [binding for binding in bindings if binding and binding is not self]

    def _drive(self, bindings: list[RunBinding], *, training: bool) -> None:
        references = _bound[self.run] = [weakref.ref(binding) for binding in bindings]
        if not bindings:
            self.run.drive(None)
            return
        driver = bindings[-1]

        def on_finish() -> None:
            for reference in references:
                if binding := reference():
                    binding.ended = True
                    binding.on_finish()

        self.run.drive(lambda: driver.step + driver.offset, training=training, on_finish=on_finish)

    @property
    def skipping(self) -> bool:
        last = self.options.skip_after_step
        return last is not None and self.step > last

    def named(self, scope: str, values: Mapping[str, Any]) -> dict[str, Any]:
        return dict(zip(self.names.resolve(scope, values), values.values(), strict=True))

    def write(self, values: Mapping[str, Any]) -> None:
        """Log values from `named` as one measurement."""
        if values and not self.skipping:
            step = self.step + self.offset
            if self._training:
                self._training.last = self.step
                self._training.names.update(values)
            elif self.is_guess:
                if self._evaluated and (model := self._evaluated()) is not None:
                    trainings_of(self.run).evaluated.setdefault(model, {}).update(values)
                values = placement.without_replacing(self.run, values, step)
            try:
                self.run.log_many(values, step)
            except Exception as error:
                self.guard.intended = error
                raise

    def describe(self, **fields: Any) -> None:
        """Give the run what the framework knows of it, as defaults. See `Run.describe`."""
        if fields.get("total_steps") and isinstance(fields["total_steps"], int):
            fields["total_steps"] += self.offset
        if self.options.describe:
            self.run.describe(**fields, default=True)

    def reject(self, scope: str, metric: str, value: Any) -> None:
        """Have the run warn, or raise, about a value or a name that cannot be used."""
        usable = isinstance(metric, str) and metric
        self.write({self.options.prefix + scope + metric if usable else metric: value})

    def call_functions(self) -> dict[str, Any]:
        values = {}
        for name, function in self.options.functions.items():
            try:
                values[name] = function()
            except Exception as error:
                self.warn(
                    f"The function for {name!r} raised {error!r}. It is left out of each record "
                    "for which it raises.",
                    key=f"function {name}",
                )
        return values

    def warn(self, message: str, *, key: str | None = None) -> None:
        self._warnings.warn(key or message, message)

    def warn_if_stopped(self) -> None:
        if self.run.should_stop():
            warn_once_per_run(
                self.run,
                f"Run {self.run.run_id!r} has already stopped ({self.run.stop_reason}), so further "
                "training in it ends at once. Give each training a run of its own with "
                "mlmetrics.init(), and leave a loop of your own when mlmetrics.should_stop() is "
                "true.",
            )
