"""The half of `EpochTracker` that knows of runs: a training's start and end, and its names."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any, get_args

from mlmetrics import Run
from mlmetrics._host import calls
from mlmetrics._host.interrupts import pass_on_interrupt
from mlmetrics._util.log import logger
from mlmetrics.adapters._common import core, runs
from mlmetrics.adapters._common.adapter_options import AdapterOptions, checked_options
from mlmetrics.adapters._common.output import Output
from mlmetrics.adapters._common.timeline import Restart, Training, weakly
from mlmetrics.adapters._common.trainings import Trainings
from mlmetrics.adapters._common.trials import Trial


class Recorder:
    """Records values as they are given. `EpochTracker` adds batches, epochs and passes."""

    step = 0  # the optimizer updates that this training has completed
    in_epoch = False

    def __init__(self, options: AdapterOptions) -> None:
        self.options = checked_options(options)
        self.epoch = 0
        self._given, self._prefix = self.options["run"], self.options["prefix"] or ""
        self._output = Output(self.options)
        self.guard = self._output.guard
        self._at_close: list[Callable[[], object]] = []
        self._trial: Trial | None = None  # one that ends with this training

    @property
    def run(self) -> Run:
        """The run that this records in, or did last. Before `start`, the current one."""
        return self._output.run or runs.current(self._given)

    @property
    def existing_run(self) -> Run | None:
        """The run given as an option, or else the current one. It never starts one."""
        return self._given or core.existing_run()

    @property
    def active(self) -> bool:
        """Whether it has started and not closed, in a run that is still open."""
        return not self._output.training.closed and not core.has_ended(self.run)

    @property
    def is_training(self) -> bool:
        """Whether it has started a training, not an evaluation alone, and not closed it."""
        training = self._output.training
        return not (training.closed or training.is_evaluation)

    @property
    def run_step(self) -> int:
        """The step at which values are recorded: `step`, after the run's earlier trainings."""
        return self.step + self._output.training.offset

    def run_for(self, model: object, *, from_scratch: bool = False) -> Run:
        """The run that `start(model=model)` will choose, for an adapter that must know early.

        `from_scratch` says that a training from step 0 will follow.
        """
        if from_scratch:
            return runs.of_new_training(self._given, model, self._prefix)
        return self.run if self.active else runs.of_model(self._given, model)

    def notes(self, model: object) -> dict[str, Any]:
        """A dict that lasts from one training of `model` to its next in the same run and prefix.

        It must not refer to the model, which it would keep in memory.
        """
        return Trainings.of(self.run_for(model)).about(model).notes.setdefault(self._prefix, {})

    def mark_weights(self, fingerprint: Hashable) -> None:
        """Remember the current step, for a later evaluation of the same weights. See `start`."""
        Trainings.of(self.run).weights[fingerprint] = self.run_step

    def set_rank(self, rank: int, world_size: int) -> None:
        """Take the framework's word for this process's global rank, also for a run that is open."""
        with self.guard:
            core.set_rank(self._given, int(rank), int(world_size))

    def hand_over(self, model: object, *, resumes: bool = False) -> None:
        """In a launching process: its children will train `model`, from step 0 unless `resumes`."""
        if resumes:
            core.recover(self.run_for(model))
        else:
            self._begin_training(0, model, None, None, None)
            self._output.training.in_children = True
            self.close()

    def at_close(self, function: Callable[[], object]) -> None:
        """Call `function` once as this training ends, however it does, before its last record."""
        self._at_close.append(function)

    def close(self, *, failed: bool = False, error: BaseException | str | None = None) -> None:
        """End the training, but not the run. An epoch that is still open was interrupted.

        With `error`, or `failed` for an exception that the adapter never saw, see `fail`.
        Otherwise an earlier training's failure no longer counts.
        """
        training, failed = self._output.training, failed or error is not None
        try:
            if not training.closed:
                self._end(training, failed, error)
        finally:
            trial, self._trial = self._trial, None
            if trial:
                trial.end()

    def fail(self, error: BaseException | str | None) -> None:
        """Make the run end `failed`, even if the exception is caught, unless it trains again.

        `error` is the exception, its traceback as text, or None if the adapter never saw it.
        """
        with self.guard:
            core.fail(self.run, error)
            if not self._output.training.closed:
                self._output.training.failure = core.failure(self.run) or "stopped"

    @contextmanager
    def failing(self) -> Iterator[None]:
        """Around a call of the user's code: what it raises is given to `fail`, and raised on."""
        try:
            yield
        except BaseException as error:
            self.fail(error)
            raise

    def state_dict(self) -> dict[str, Any]:
        """What to save with the framework's checkpoint, as JSON, and give back to `start`."""
        with self.guard:
            training = self._output.training
            offsets = {"offset": training.offset, "epoch_offset": training.epoch_offset}
            return {"run": self.run.state_dict(), **offsets}
        return {}

    def log(self, values: Mapping[str, Any], *, scope: str = "") -> None:
        """Record values as they are, at the current step, in a scope such as "val/".

        Outside a training they go to the current run.
        """
        with self.guard:
            if is_idle := self._output.training.closed:
                between = self._new(None, is_evaluation=True)
                between.offset = self._output.training.offset
                self._output.open(runs.current(self._given), between)
            try:
                self._output.write(self.named(values, scope=scope), may_replace=not scope)
            finally:
                if is_idle:
                    between.closed = True

    def named(self, values: Mapping[str, Any], *, scope: str = "") -> dict[str, Any]:
        """`values` under their recorded names, after common spellings, `rename` and `prefix`."""
        return self._output.named(values, scope)

    def log_named(self, values: Mapping[str, Any]) -> None:
        """Record what `named` gave, perhaps for several scopes, as one measurement."""
        with self.guard:
            self._output.write(values)

    def name_of(self, metric: str, *, scope: str = "") -> str:
        """The name that a metric is recorded under, or will be if no other competes for it."""
        return self._output.names.preview(scope, metric)

    def add_spellings(self, spellings: Mapping[str, str]) -> None:
        """After `start`: give this framework's own names of metrics their common ones."""
        self._output.names.aliases.update(spellings)

    def is_first_step(self, step: int) -> bool:
        """Whether a training that begins at `step` is fresh: at 0, or at its branch's fork.

        Later, a schedule may have changed the optimizer's settings, so they are no params.
        """
        return step in (0, core.fork_step(self.run) - self._output.training.offset)

    def describe(self, **fields: Any) -> None:
        """Give the run what the framework knows of it, as defaults. See `Run.describe`."""
        if fields.get("total_steps") and isinstance(fields["total_steps"], int):
            fields["total_steps"] += self._output.training.offset
        if self.options["describe"]:
            self.run.describe(**fields, default=True)

    def call_functions(self) -> dict[str, Any]:
        """The values of the option `functions`, which each batch record includes."""
        values = {}
        for name, function in (self.options["functions"] or {}).items():
            try:
                values[name] = function()
            except Exception as error:
                pass_on_interrupt(error)
                self.warn(
                    f"The function for {name!r} raised {error!r}. It is left out of each record "
                    "for which it raises.",
                    key=f"function {name}",
                )
        return values

    def warn(self, message: str, *, key: str | None = None) -> None:
        """Warn once in the run for each `key`, by default the message, and only on rank 0."""
        self._output.warn(message, key)

    def warn_if_stopped(self) -> None:
        """For a training that is asked for although a stop rule has fired."""
        if (run := self.run).should_stop():
            self.warn(
                f"Run {run.run_id!r} has already stopped ({run.stop_reason}), so further training "
                "in it ends at once. Give each training a run of its own with mlmetrics.init(), "
                "and leave a loop of your own when mlmetrics.should_stop() is true."
            )

    def _prepare(self, restart: Restart | None, trial: Any) -> None:
        if restart not in (None, *get_args(Restart)):
            raise ValueError(f"restart must be one of {get_args(Restart)}, not {restart!r}.")
        calls.poll()
        if not self.active:
            self.close()  # if its run has ended under it
            if trial is not None:
                self._trial = Trial(trial, parent=self._given)

    def _new(self, model: object, *, is_evaluation: bool) -> Training:
        return Training(
            tracker=weakref.ref(self),
            last_record=partial(_take_last_record, weakref.ref(self)),
            model=weakly(model),
            prefix=self._prefix,
            is_evaluation=is_evaluation,
            first=self.step,
            last=self.step,
            epochs=self.epoch,
        )

    def _begin_training(
        self, step: int, model: object, restart: Restart | None, within: str | None, state: Any
    ) -> Restart | None:
        if not (baseline := self._output.training).closed:
            self._end(baseline, False, None)
        self.step = step
        new = self._new(model, is_evaluation=False)
        run, relation, nested = runs.enter(self._given, new, model, restart)
        self._trial = nested or self._trial
        self._output.open(run, new)
        if cancel := within and calls.watch_caller(within, self._on_call_end):
            new.is_watched = True
            self.at_close(cancel)
        saved = _apply_state(new, state)
        with self.guard:
            core.begin_training(run, saved, lambda: Trainings.of(run).drive(new, begins=True))
        return relation

    def _begin_evaluation(
        self, step: int | None, model: object, state: Any, weights: Hashable
    ) -> None:
        run = runs.of_model(self._given, model)
        trainings, self.step = Trainings.of(run), step or 0
        self._output.open(run, new := self._new(model, is_evaluation=True))
        with self.guard:
            going = (t for t in trainings.latest() if t.trains(model) and t.is_under_way())
            known = next((t.run_step() for t in going), trainings.weights.get(weights))
            if known is not None:
                new.offset = known - self.step
            else:
                at = trainings.timeline(self._prefix).evaluation_step(model, step)
                new.offset = at - self.step
                # Other weights or data may have been put in unseen, so no value is replaced.
                if step is None:
                    self._output.guessed = trainings.about(model).guessed
                elif model is not None:
                    self._output.guessed = {}
            _apply_state(new, state)
        self._drive()

    def _drive(self) -> None:
        if (run := self._output.run) is None:
            raise RuntimeError("Call the EpochTracker's start() before its other methods.")
        Trainings.of(run).drive(self._output.training)

    def _count_epoch(self) -> int:
        """The run's number for an epoch that is complete. It makes good an earlier failure."""
        training = self._output.training
        training.epochs = self.epoch = self.epoch + 1
        if not training.failure and core.failure(self.run):
            core.recover(self.run)
        return self.epoch + training.epoch_offset

    def _value_before(self, metric: str) -> float:
        """The last value that the run's earlier trainings gave `metric`, or 0."""
        name, offset = self.name_of(metric), self._output.training.offset
        with self.guard:
            history = core.histories(self.run, [name] if offset else []).get(name, ())
            return [0.0, *(point.value for point in history if point.step <= offset)][-1]
        return 0.0

    def _interrupt(self, *, is_abrupt: bool) -> None:
        """Write the last record of an epoch that is open."""
        raise NotImplementedError

    def _end(self, training: Training, failed: bool, error: BaseException | str | None) -> None:
        training.last, run = self.step, self.run
        try:
            if failed and not (training.is_evaluation and error is None):
                self.fail(error)
            if core.has_ended(run):
                self.in_epoch = False
            while self._at_close:
                with self.guard:
                    self._at_close.pop()()
            self._interrupt(is_abrupt=failed or bool(training.failure))
        finally:
            with self.guard:
                training.last, training.epochs = self.step, self.epoch
                if not (training.is_evaluation or training.failure):
                    core.recover(run)
                Trainings.of(run).timeline(self._prefix).end(training)
                Trainings.of(run).release(training)

    def _on_call_end(self, error: BaseException | None) -> None:
        with self.guard:
            self.close(failed=True, error=error)

    def _on_run_finish(self) -> None:
        if self.run.world_size > 1:  # the other ranks may never answer
            self.in_epoch = False
        self._interrupt(is_abrupt=True)


def _take_last_record(reference: Callable[[], Recorder | None]) -> None:
    # Not a WeakMethod, whose finalizer would swallow the exception of a signal handler.
    if recorder := reference():
        recorder._on_run_finish()


def _apply_state(training: Training, state: Any) -> Any:
    """Take the offsets from a `state_dict()`, and return the run's part."""
    if not state:
        return None
    try:
        saved = core.parse_state(state["run"])
        offsets = int(state["offset"]), int(state["epoch_offset"])
    except (LookupError, TypeError, ValueError) as error:
        logger.warning("The checkpoint's record of the run is ignored: %r", error)
        return None
    training.offset, training.epoch_offset = offsets
    return saved
