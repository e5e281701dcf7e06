"""The one definition of a step, a batch record, an epoch mean and an evaluation pass."""

from __future__ import annotations

import time
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import Any

from typing_extensions import Unpack

from mlmetrics._model.names import PHASES
from mlmetrics.adapters._common.adapter_options import AdapterOptions
from mlmetrics.adapters._common.means import Batches, Sums
from mlmetrics.adapters._common.picklable import attributes_in, versioned
from mlmetrics.adapters._common.recorder import Recorder
from mlmetrics.adapters._common.timeline import Restart


@dataclass(slots=True)
class _Report:
    """One rank's part of an all-gather. A single process gathers only its own.

    Every all-gather has this one form, so a rank that has run out of batches can answer whichever
    call the others make.
    """

    step: int
    stop: str | None = None
    sync_every_step: bool = False  # the rank has stop rules or a timer
    due: bool = False  # a batch record
    sums: Sums | None = None
    scope: str | None = None  # of the pass that `sums` is for; None for training
    complete: bool | None = None  # None until the rank's epoch has ended
    length: int | None = None
    offset: int = 0  # Only rank 0 can read it from the journal or match a checkpoint to its run.


class EpochTracker(Recorder):
    """Turns a framework's training events into the standard metrics. Every adapter uses one.

    `rates()` gives the learning rates for a batch record. `collect()` is called before batches are
    averaged, for an adapter that would rather `add` many at once. docs/metrics.md has the options.

    Only a set-up that cannot work raises, and a strict run for a bad value. An adapter keeps its
    own faults out of training with `with tracker.guard:`.

    Attributes:
        step: Optimizer updates completed, by the framework's count.
        epoch: Epochs completed. Set it before `start` when resuming.
        in_epoch: Whether an epoch has begun and not ended.
    """

    __module__ = "mlmetrics.adapters"

    def __init__(
        self,
        *,
        rates: Callable[[], Mapping[str, Any]] = dict,
        collect: Callable[[], None] | None = None,
        **options: Unpack[AdapterOptions],
    ) -> None:
        super().__init__(options)
        self._every, self._seconds = self.options["every_n_steps"], self.options["every_n_secs"]
        self._rates, self._collect = rates, collect
        self._gather: Callable[[Any], list[Any]] | None = None
        self._by_steps = self._sync_every_step = self._stopping = False
        self._train = Batches("train/", self._output)
        self._pass: Batches | None = None
        self._window = Sums()  # since the previous record
        self._totals = Sums()  # since the epoch began
        self._tokens = 0.0  # seen by all ranks, up to the previous record
        self._token_offset = 0.0  # those of the run's earlier trainings
        self._advanced = self._recorded = 0  # the steps of the previous batch and record
        self._since = self._paused = 0.0  # the previous record's time, moved on by each pause

    def __getstate__(self) -> dict[str, Any]:
        """A copy has the settings and the position, but not a training under way."""
        position = self.step, self.epoch, self.tokens
        callbacks = {"_rates": self._rates, "_collect": self._collect}
        return versioned({"_options": self.options, "_position": position, **callbacks})

    def __setstate__(self, state: dict[str, Any]) -> None:
        saved = attributes_in(state)
        rates, collect = saved["_rates"], saved["_collect"]
        EpochTracker.__init__(self, rates=rates, collect=collect, **saved["_options"])
        self.step, self.epoch, self.tokens = saved["_position"]

    @property
    def tokens(self) -> int:
        """Tokens seen. Since the last record, each other rank is taken to have seen as many."""
        ranks = self.run.world_size if self._gather else 1
        return round(self._tokens + self._window.tokens + self._train.tokens() * ranks)

    @tokens.setter
    def tokens(self, seen: int) -> None:
        self._tokens += seen - self.tokens

    def start(
        self,
        step: int | None = 0,
        *,
        training: bool = True,
        gather: Callable[[Any], list[Any]] | None = None,
        reduced: bool = False,
        advice: str = "",
        model: object = None,
        restart: Restart | None = None,
        within: str | None = None,
        trial: Any = None,
        state: Mapping[str, Any] | None = None,
        weights: Hashable = None,
    ) -> Restart | None:
        """Begin a training with `step` updates completed, or if not `training` an evaluation.

        On several ranks, either `gather(item)` returns every rank's item, or the framework reduces
        values and agrees on stopping (`reduced`). With neither, `advice` tells the user what to do.

        Args:
            step: The framework's own count. To evaluate, that of the weights, or None if unknown.
            model: What is trained. It shows how this training relates to the run's previous one.
            restart: Says so instead: it "continues", starts "over", or is "unrelated".
            within: The name of a calling function. If it ends before `close()`, the run fails.
            trial: The params of a search's trial, which gets a run of its own until `close()`.
            state: What `state_dict()` gave for the checkpoint that the weights are from.
            weights: To evaluate, their fingerprint as for `mark_weights`.

        Returns:
            How the training relates to the previous one in its run, or None if there is none.
        """
        self._prepare(restart, trial)
        run, is_alone = self.run_for(None), gather is None and not reduced
        if run.world_size > 1 and is_alone and training and run.rules:
            raise ValueError(
                f"A stop rule would end one of the {run.world_size} ranks and leave the others "
                f"waiting for it. {advice or 'Remove the stop rules.'}"
            )
        relation = None
        if self.active and (self.is_training or not training):
            self.step = step or 0
        elif training:
            relation = self._begin_training(step or 0, model, restart, within, state)
            self._token_offset = self._value_before("tokens_seen")
        else:
            self._begin_evaluation(step, model, state, weights)
        if run.world_size > 1 and is_alone:
            self.warn(
                f"The metrics are those of one rank out of {run.world_size}. {advice}".strip()
            )
        self._gather, self._stopping = gather, False
        self._sync_every_step = bool(self.run.rules or self._seconds)
        self._advanced = self._recorded = self.step
        self._tokens += self._window.tokens
        self._window = Sums()
        self._since = self._paused = time.perf_counter()
        if training:  # only now, when the rules no longer judge superseded points
            self.warn_if_stopped()
        return relation

    def begin_epoch(self, length: int | None = None, *, by_steps: bool = False) -> bool:
        """Begin an epoch. Returns whether all ranks gave the same `length`, in batches.

        A training `by_steps` has no epochs: until `end_epoch`, each batch record gives `train/<m>`.
        """
        self.end_epoch(complete=False)
        self._drive()
        self._by_steps, self.in_epoch, self._pass = by_steps, True, None
        self._totals = Sums()
        self._resume()
        lengths = {report.length for report in self._all_gather(length=length)}
        return length is not None and len(lengths) == 1

    def add(self, values: Mapping[str, Any], weight: Any = 1.0) -> None:
        """Add one batch's means to the open pass, or else to the epoch. `weight` is its size."""
        with self.guard:
            (self._pass or self._train).add(values, weight)

    def count_samples(self, samples: Any) -> None:
        """Count samples that `advance` was not given towards `perf/samples_per_second`."""
        with self.guard:
            self._train.count(samples)

    def count_tokens(self, tokens: Any) -> None:
        """Count this rank's tokens towards `tokens_seen` and `perf/tokens_per_second`."""
        with self.guard:
            self._train.count_tokens(tokens)

    def advance(self, step: int, samples: Any = None) -> None:
        """End a training batch, with `step` updates completed (often no more, if accumulating)."""
        if type(samples) is int:  # which cannot raise
            self._train.count(samples)
        elif samples is not None:
            self.count_samples(samples)
        previous, self._advanced = self._advanced, step
        self.step = step
        if step == previous:
            return
        # Crossing a multiple counts, as a framework may take several steps at once.
        every, offset = self._every, self._output.training.offset
        due = every is not None and (step + offset) // every != (previous + offset) // every
        if self._seconds and not due:
            due = time.perf_counter() - self._since >= self._seconds
        if not (due or self._gather):
            return
        with self.guard:
            if self._gather and (due or self._sync_every_step):
                due = any(report.due for report in self._all_gather(due=due))
            if due:
                if self._gather:
                    self._all_gather(sums=self._take())
                else:
                    self._merge(self._take())
                self._record()
                self._sync_stop()

    def end_epoch(self, values: Mapping[str, Any] | None = None, *, complete: bool = True) -> None:
        """Record the epoch's means, and `values` of the whole epoch (an AUC), if `complete`."""
        if not self.in_epoch:
            return
        self.in_epoch = False
        with self.guard:
            reports = self._all_gather(sums=self._take(), complete=complete)
            while any(report.complete is None for report in reports):
                if any(r.complete is None and r.sums and not r.scope for r in reports):
                    self._record()
                reports = self._all_gather(complete=complete)
            complete = all(report.complete for report in reports)
            # Accumulated batches wait for their update's record, unless training ends early.
            if self.step != self._recorded or (self._window.means() and not complete):
                self._record()
            self._advanced = self.step
            if complete and not self._by_steps:
                epoch = self._count_epoch()
                means = self.named({**self._totals.means(), **(values or {})}, scope="train/")
                self._output.write(means | self.named({"epoch": epoch}))
            self._sync_stop()
        self._pause()

    def begin_pass(self, phase: str, name: str | None = None) -> None:
        """Begin a "val" or "test" pass, over the data set `name`. It may lie inside an epoch."""
        phase = PHASES.get(phase, phase)
        self._pause()
        self._pass = Batches(f"{phase}/{name}/" if name else f"{phase}/", self._output)

    def end_pass(self, values: Mapping[str, Any] | None = None, *, complete: bool = True) -> None:
        """Record the pass's means, and `values` of the whole pass, if `complete`."""
        batches, self._pass = self._pass, None
        if batches is None:
            return
        with self.guard:
            if complete:
                self._all_gather(sums=batches.take(), scope=batches.scope)
                self.log(values or {}, scope=batches.scope)
                self._sync_stop()
        if self.in_epoch:
            self._resume()

    def should_stop(self) -> bool:
        """Whether to end training. With `gather`, all ranks get the same answer at each step."""
        return self._stopping if self._gather else self.run.should_stop()

    def _interrupt(self, *, is_abrupt: bool) -> None:
        self._pass = None
        if is_abrupt and self._gather:  # the other ranks may never answer
            self.in_epoch = False
        self.end_epoch(complete=False)

    def _take(self) -> Sums:
        if self._collect:
            self._collect()
        return self._train.take()

    def _merge(self, sums: Sums) -> None:
        self._window.merge(sums)
        self._totals.merge(sums)

    def _all_gather(self, **fields: Any) -> list[_Report]:
        """Exchange reports with the other ranks, and merge their sums and stop reasons."""
        if self._gather is None:
            reports = [_Report(self.step, **fields)]
        else:
            run, training = self.run, self._output.training
            # Before a resumed run trains, its rules still judge the points it will supersede.
            stopping = self.is_training and run.should_stop()
            stop = run.stop_reason or "a stop was requested" if stopping else None
            own = _Report(self.step, stop, self._sync_every_step, offset=training.offset, **fields)
            reports = self._gather(own)
            training.offset = reports[0].offset
            self.step = max(report.step for report in reports)
        passes: dict[str, Sums] = {}
        for rank, report in enumerate(reports):
            self._sync_every_step |= report.sync_every_step
            if report.stop and not self._stopping:
                self._stopping = True
                if not run.should_stop():
                    run.stop(f"{report.stop} (on rank {rank})")
            if report.sums and report.scope:
                passes.setdefault(report.scope, Sums()).merge(report.sums)
            elif report.sums:
                self._merge(report.sums)
        for scope, sums in passes.items():
            self.log(sums.means(), scope=scope)
        return reports

    def _sync_stop(self) -> None:
        """Apply the stop rules to what was just written, as the loop may never ask again."""
        if self._gather and self._sync_every_step:
            self._all_gather()
        elif not self._gather and self.is_training:
            self.should_stop()

    def _record(self) -> None:
        window, self._window = self._window, Sums()
        now = self._paused or time.perf_counter()
        steps, seconds = self.step - self._recorded, now - self._since
        self._recorded, self._since = self.step, now
        self._tokens += window.tokens
        if self._output.is_skipped(self.step):
            return
        values: dict[str, Any] = {}
        if window.tokens:
            values["tokens_seen"] = self._tokens + self._token_offset
        if steps > 0:
            values.update(self._rates())
            if seconds > 0:
                values["perf/steps_per_second"] = steps / seconds
                if window.samples:
                    values["perf/samples_per_second"] = window.samples / seconds
                if window.tokens:
                    values["perf/tokens_per_second"] = window.tokens / seconds
            values.update(self.call_functions())
        means = self.named(window.means(), scope="train/batch_")
        if self._by_steps:
            means |= self.named(window.means(), scope="train/")
        self._output.write(means | self.named(values))

    def _pause(self) -> None:
        """Validation and the time between epochs are not part of the speed of training."""
        self._paused = self._paused or time.perf_counter()

    def _resume(self) -> None:
        if self._paused:
            self._since += time.perf_counter() - self._paused
            self._paused = 0.0
