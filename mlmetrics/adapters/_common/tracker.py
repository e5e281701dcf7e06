"""What a batch record, an epoch mean and a pass are. Adapters only tell it what happened.

    recorder = Recorder(parse(options))
    recorder.start(step)                     # training begins
    recorder.begin_epoch()
    recorder.add({"loss": loss}, weight)     # each batch; tensors stay on their device
    recorder.advance(step, samples)          # each batch, with the updates completed so far
    if recorder.should_stop(): ...
    recorder.end_epoch()                     # complete=False if it was interrupted
    recorder.begin_pass("val"); recorder.add(...); recorder.end_pass()   # also inside an epoch
    recorder.close()

Only `start` raises, for a set-up that cannot work, and a strict run for a bad value. An adapter
puts its own work inside `with recorder.guard:`.
"""

from __future__ import annotations

import time
import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from mlmetrics import Run
from mlmetrics.adapters._common.binding import RunBinding
from mlmetrics.adapters._common.means import Batches, Sums, hold
from mlmetrics.adapters._common.options import Options

# Gives every rank the list of what each rank passed, as `all_gather_object` does.
Gather = Callable[[Any], list[Any]]

_told_of_stop: weakref.WeakSet[Run] = weakref.WeakSet()


@dataclass(frozen=True)
class _Report:
    """What a rank says when the ranks meet.

    There is one kind of meeting, so a rank that has run out of batches can answer whatever the
    others still have to do. A single process meets only itself.
    """

    step: int
    stop: str | None = None
    watchful: bool = False  # it has stop rules or a timer, so the ranks must meet at every step
    due: bool = False
    sums: Sums | None = None
    scope: str | None = None  # of the pass that `sums` is for; None for training
    complete: bool | None = None  # None until its epoch has ended
    length: int | None = None


class EpochTracker:
    """`rates` gives `learning_rate` and its kin at a record, and `collect` is called just before
    one, for an adapter that would rather `add` many batches at once."""

    def __init__(
        self,
        options: Options,
        *,
        rates: Callable[[], Mapping[str, Any]] = dict,
        collect: Callable[[], None] | None = None,
    ) -> None:
        self.output = RunBinding(options, self._wind_up)
        self.guard = self.output.guard
        self.epoch = 0  # completed
        self._options = options
        self._rates = rates
        self._collect = collect
        self._gather: Gather | None = None
        self._watchful = False
        self._stopping = False
        self._train = Batches("train/", self.output.reject, self.output.warn)
        self._pass: Batches | None = None
        self._window = Sums()  # since the previous record
        self._totals = Sums()  # since the epoch began
        self._advanced = self._recorded = 0  # the steps of the previous batch and record
        self._since = self._paused = 0.0  # the previous record's time, moved on by each pause

    @property
    def step(self) -> int:
        return self.output.step

    @property
    def in_epoch(self) -> bool:
        return self.output.in_epoch

    def start(
        self,
        step: int,
        *,
        training: bool = True,
        gather: Gather | None = None,
        reduced: bool = False,
        advice: str = "",
    ) -> None:
        """Bind to the run, with `step` updates completed. Evaluation alone is not `training`.

        On several ranks, either `gather` lets this reduce the values and agree on stopping, or
        the framework does both (`reduced`). With neither, `advice` says what the user can do.
        """
        run = self.output.choose_run()
        if run.world_size > 1 and gather is None and not reduced:
            if training and run.rules:
                raise ValueError(
                    f"A stop rule would end one of the {run.world_size} ranks and leave the others "
                    f"waiting for it. {advice or 'Remove the stop rules.'}"
                )
            if run.rank == 0:
                self.output.warn(
                    f"The metrics are those of one rank out of {run.world_size}. {advice}".strip()
                )
        self.output.bind(step, training=training)
        self._gather = gather
        self._stopping = False
        self._watchful = bool(run.rules or self._options.every_n_secs)
        self._advanced = self._recorded = step
        self._window = Sums()
        self._since = self._paused = time.perf_counter()
        if training:  # after `bind`, when the rules no longer judge superseded points
            self.warn_if_stopped()

    def warn_if_stopped(self) -> None:
        """Training is about to begin, and in a run that has stopped it will do nothing."""
        run = self.output.run
        if run.should_stop() and run not in _told_of_stop:
            _told_of_stop.add(run)
            self.output.warn(
                f"Run {run.run_id!r} has already stopped ({run.stop_reason}), so further training "
                "in it ends at once. Give each training a run of its own with mlmetrics.init(), "
                "and leave a loop of your own when mlmetrics.should_stop() is true."
            )

    def close(self, *, failed: bool = False) -> None:
        """Training is over. An epoch that is still open was interrupted."""
        self._pass = None
        if not (failed and self._gather):  # the other ranks may not come
            self.end_epoch(complete=False)
        self.output.release()

    def begin_epoch(self, length: int | None = None) -> list[int | None]:
        """Gives the `length` that each rank passed."""
        self.end_epoch(complete=False)
        self.output.in_epoch = True
        self.output.drive()
        self._pass = None
        self._totals = Sums()
        self._resume()
        return [report.length for report in self._meet(length=length)]

    def add(self, values: Mapping[str, Any], weight: Any = 1.0) -> None:
        """The means of one batch, for the open pass, or else for the epoch."""
        with self.guard:
            batches, weight = self._pass or self._train, hold(weight)
            for metric, value in values.items():
                batches.add(metric, value, weight)

    def count(self, samples: Any) -> None:
        with self.guard:
            self._train.count(samples)

    def advance(self, step: int, samples: Any = None) -> None:
        """A training batch is over. Under gradient accumulation `step` is often unchanged."""
        if samples is not None:
            self.count(samples)
        previous, self._advanced = self._advanced, step
        self.output.step = step
        if step == previous:
            return
        # Crossing a multiple counts, as a framework may take several steps at once.
        every, seconds = self._options.every_n_steps, self._options.every_n_secs
        due = every is not None and step // every != previous // every
        if seconds and not due:
            due = time.perf_counter() - self._since >= seconds
        with self.guard:
            if self._gather and (due or self._watchful):
                due = any(report.due for report in self._meet(due=due))
            if due:
                self._meet(sums=self._take())
                self._record()
                self._agree()

    def end_epoch(self, values: Mapping[str, Any] | None = None, *, complete: bool = True) -> None:
        """`values` are those that the framework has for the whole epoch, such as an AUC."""
        if not self.in_epoch:
            return
        self.output.in_epoch = False
        with self.guard:
            reports = self._meet(sums=self._take(), complete=complete)
            while any(report.complete is None for report in reports):
                if any(r.complete is None and r.sums and not r.scope for r in reports):
                    self._record()
                reports = self._meet(complete=complete)
            complete = all(report.complete for report in reports)
            # Batches whose update is still to come wait for its record, unless none may come.
            if self.step != self._recorded or (self._window.means() and not complete):
                self._record()
            self._advanced = self.step
            if complete:
                self.epoch += 1
                means = self.output.named("train/", {**self._totals.means(), **(values or {})})
                self.output.write(means | self.output.named("", {"epoch": self.epoch}))
            self._agree()
        self._pause()

    def begin_pass(self, phase: str, name: str | None = None) -> None:
        """Until `end_pass`, `add` is for "val" or "test", or for the set `name` of it."""
        scope = f"{phase}/{name}/" if name else f"{phase}/"
        self._pause()
        self._pass = Batches(scope, self.output.reject, self.output.warn)

    def end_pass(self, values: Mapping[str, Any] | None = None, *, complete: bool = True) -> None:
        batches, self._pass = self._pass, None
        if batches is None:
            return
        with self.guard:
            if complete:
                self._meet(sums=batches.take(), scope=batches.scope)
                self.publish(batches.scope, values or {})
                self._agree()
        if self.in_epoch:
            self._resume()

    def publish(self, scope: str, values: Mapping[str, Any]) -> None:
        """Finished values at the current step, in a scope such as "val/", or in none ("")."""
        with self.guard:
            self.output.write(self.output.named(scope, values))

    def should_stop(self) -> bool:
        """With `gather`, all ranks get the same answer at the same step."""
        return self._stopping if self._gather else self.output.run.should_stop()

    def _wind_up(self) -> None:
        """The run is ending in mid-epoch, as after an exception that the adapter never saw."""
        if self.output.run.world_size == 1 and not self._gather:  # other ranks may not come
            self.end_epoch(complete=False)

    def _take(self) -> Sums:
        if self._collect:
            self._collect()
        return self._train.take()

    def _meet(self, **fields: Any) -> list[_Report]:
        run = self.output.run
        if self._gather is None:
            reports = [_Report(self.step, **fields)]
        else:
            # Before a resumed run trains, its rules still judge the points it will supersede.
            stopping = self.output.training and run.should_stop()
            stop = run.stop_reason or "a stop was requested" if stopping else None
            reports = self._gather(_Report(self.step, stop, self._watchful, **fields))
            self.output.step = max(report.step for report in reports)
        passes: dict[str, Sums] = {}
        for rank, report in enumerate(reports):
            self._watchful |= report.watchful
            if report.stop and not self._stopping:
                self._stopping = True
                if not run.should_stop():
                    run.stop(f"{report.stop} (on rank {rank})")
            if report.sums and report.scope:
                passes.setdefault(report.scope, Sums()).merge(report.sums)
            elif report.sums:
                self._window.merge(report.sums)
                self._totals.merge(report.sums)
        for scope, sums in passes.items():
            self.publish(scope, sums.means())
        return reports

    def _agree(self) -> None:
        """A rule may have fired on what was just written, and the loop may never ask again."""
        if self._gather and self._watchful:
            self._meet()
        elif not self._gather and self.output.training:
            self.should_stop()

    def _record(self) -> None:
        window, self._window = self._window, Sums()
        now = self._paused or time.perf_counter()
        steps, seconds = self.step - self._recorded, now - self._since
        self._recorded, self._since = self.step, now
        if self.output.skipping:
            return
        values: dict[str, Any] = {}
        if steps > 0:
            values.update(self._rates())
            if seconds > 0:
                values["perf/steps_per_second"] = steps / seconds
                if window.samples:
                    values["perf/samples_per_second"] = window.samples / seconds
            values.update(self.output.call_functions())
        means = self.output.named("train/batch_", window.means())
        self.output.write(means | self.output.named("", values))

    def _pause(self) -> None:
        """Validation and the time between epochs are not part of the speed of training."""
        self._paused = self._paused or time.perf_counter()

    def _resume(self) -> None:
        if self._paused:
            self._since += time.perf_counter() - self._paused
            self._paused = 0.0
