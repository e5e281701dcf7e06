"""The one definition of a step, a batch record, an epoch mean and an evaluation pass."""

from __future__ import annotations

import copy
import time
from collections.abc import Callable, Hashable, Mapping
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from typing_extensions import Unpack

from mlmetrics._model.names import PHASES
from mlmetrics.adapters._common import core
from mlmetrics.adapters._common.adapter_options import AdapterOptions
from mlmetrics.adapters._common.means import Batches, Sums
from mlmetrics.adapters._common.names import Names
from mlmetrics.adapters._common.picklable import attributes_in, versioned
from mlmetrics.adapters._common.ranks import torch_distributed
from mlmetrics.adapters._common.recorder import Recorder
from mlmetrics.adapters._common.records import Record, RecordWriter
from mlmetrics.adapters._common.reduction.any_ranks import AnyRanks
from mlmetrics.adapters._common.reduction.base import Reduction
from mlmetrics.adapters._common.reduction.channel import Channel, join
from mlmetrics.adapters._common.reduction.lockstep import Lockstep
from mlmetrics.adapters._common.timeline import Restart
from mlmetrics.alerts._steps import StepFacts, StepTimer

if TYPE_CHECKING:
    from mlmetrics.media._watch import Watch


class EpochTracker(Recorder):
    """Turns a framework's training events into the standard metrics. Every adapter uses one.

    `rates()` gives the learning rates for a batch record. `collect()` is called before batches are
    averaged, for an adapter that would rather `add` many at once. docs/guide/metrics.md has the
    options.

    Only a set-up that cannot work raises, and a strict run for a bad value. An adapter keeps its
    own faults out of training with `with tracker.guard:`.

    Attributes:
        step: Optimizer updates completed, by the framework's count.
        epoch: Epochs completed. Set it before `start` when resuming.
        in_epoch: Whether an epoch has begun and not ended.
        timer: After `start`, takes what only the adapter sees: `begin_fetch()` and `end_fetch()`
            around the wait for a batch, and `exclude()` after a pause such as a checkpoint.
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
        self.timer = core.step_timer(None)
        self._reduction = Reduction(RecordWriter(self._output, self.timer))
        self._by_steps = self._is_midway = False
        self._train = Batches("train/", self._output)
        self._pass: Batches | None = None
        self._window = Sums()  # since the previous record
        self._totals = Sums()  # since the epoch began
        self._advanced = self._recorded = 0  # the steps of the previous batch and record
        self._since = self._paused = 0.0  # the previous record's time, moved on by each pause
        self._watch: Watch | None = None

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
        """Tokens seen. Until its record is in, each other rank is taken to have seen as many."""
        writer = self._reduction.writer
        own = writer.unwritten_tokens + self._window.tokens + self._train.tokens()
        return round(writer.tokens + own * self._reduction.ranks)

    @tokens.setter
    def tokens(self, seen: int) -> None:
        self._reduction.writer.tokens += seen - self.tokens

    def start(
        self,
        step: int | None = 0,
        *,
        training: bool = True,
        gather: Callable[[Any], list[Any]] | None = None,
        distributed: bool = False,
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

        On several ranks, give one of `gather`, `distributed` and `reduced`. With none, the metrics
        are one rank's, stop rules are refused, and `advice` tells the user what to do.

        Args:
            step: The framework's own count. To evaluate, that of the weights, or None if unknown.
            gather: Returns the list of every rank's object. All ranks must make the same calls.
            distributed: Reduce over the ranks of `torch.distributed`, of which any may skip a pass.
            reduced: The framework itself reduces the values, and stops all ranks together.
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
        channel = self._join_ranks(step, training) if distributed else None
        run, is_alone = self.run_for(None), not (gather or channel or reduced)
        if run.world_size > 1 and is_alone and training and run.rules:
            raise ValueError(
                f"A stop rule would end one of the {run.world_size} ranks and leave the others "
                f"waiting for it. {advice or 'Remove the stop rules.'}"
            )
        relation, earlier_tokens = None, self._reduction.writer.earlier_tokens
        if self.active and (self.is_training or not training):
            self.step = step or 0
        elif training:
            relation = self._begin_training(step or 0, model, restart, within, state)
            earlier_tokens = self._value_before("tokens_seen")
            if (watched := self.options["watch"]) is not None and core.records(self.run):
                with self.guard:
                    self._begin_watching(model if watched is True else watched)
        else:
            self._begin_evaluation(step, model, state, weights)
        if run.world_size > 1 and is_alone:
            self.warn(
                f"The metrics are those of one rank out of {run.world_size}. {advice}".strip()
            )
        self.timer.close()
        self.timer = core.step_timer(self.run)
        self._reduce_by(gather, channel, earlier_tokens)
        if not self._collect:  # which adds many steps at once
            self._train.is_watched = cache(partial(_is_watched, self.timer, self._output.names))
        self._train.step = self.step + 1
        self._advanced = self._recorded = self.step
        self._since = self._paused = time.perf_counter()
        if training:  # only now, when the rules no longer judge superseded points
            self.warn_if_stopped()
        return relation

    def begin_epoch(
        self, length: int | None = None, *, by_steps: bool = False, midway: bool = False
    ) -> bool:
        """Begin an epoch. Returns whether all ranks are known to have this `length`, in batches.

        A training `by_steps` has no epochs: until `end_epoch`, each batch record gives `train/<m>`.
        An epoch that is resumed `midway` is counted, but has no means.
        """
        self.end_epoch(complete=False)
        self._drive()
        self._by_steps, self.in_epoch, self._pass = by_steps, True, None
        self._totals, self._is_midway = Sums(), midway
        self.timer.end_evaluation()
        self.timer.begin_wait()
        is_even = self._reduction.begin_epoch(self.step, length)
        self.timer.end_wait()
        self._catch_up()
        self._resume()
        return is_even

    def add(self, values: Mapping[str, Any], weight: Any = 1.0) -> None:
        """Add one batch's means to the open pass, or else to the epoch. `weight` is its size."""
        with self.guard:
            (self._pass or self._train).add(values, weight)
            if self._pass:
                self.timer.note_progress()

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
        self.step, self._train.step = step, step + 1
        self.timer.end_batch(step - previous)
        if step == previous:
            return
        if self._watch:
            with self.guard:
                self._watch.advance(self.run_step)
        # Crossing a multiple counts, as a framework may take several steps at once.
        reduction, every = self._reduction, self._every
        offset = self._output.training.offset if reduction.knows_offset else 0
        due = every is not None and (step + offset) // every != (previous + offset) // every
        if self._seconds and not due:
            due = time.perf_counter() - self._since >= self._seconds
        if due or reduction.is_shared:
            with self.guard:
                self.timer.begin_wait()
                due = reduction.end_step(step, due)
                self.timer.end_wait()
                if due:
                    self._take()
                    self._record()

    def end_epoch(self, values: Mapping[str, Any] | None = None, *, complete: bool = True) -> None:
        """Record the epoch's means, and `values` of the whole epoch (an AUC), if `complete`."""
        if not self.in_epoch:
            return
        self.in_epoch = False
        with self.guard:
            self._take()
            # Accumulated batches wait for their update's record, unless training ends early.
            if self.step != self._recorded or (self._window.means() and not complete):
                self._record(is_last=True)
            self._advanced = self.step
            self.timer.pause()
            record = Record(kind="epoch", step=self.step, sums=Sums(), complete=False)
            if complete and not self._by_steps:
                record.complete, record.unscoped = True, {"epoch": self._count_epoch()}
                if not self._is_midway:
                    record.sums, record.in_scope = self._totals, dict(values or {})
            self._reduction.add(record)
            self._catch_up()
        self._pause()

    def begin_pass(self, phase: str, name: str | None = None) -> None:
        """Begin a "val" or "test" pass, over the data set `name`. It may lie inside an epoch."""
        phase = PHASES.get(phase, phase)
        self._pause()
        self.timer.begin_evaluation()
        self._pass = Batches(f"{phase}/{name}/" if name else f"{phase}/", self._output)
        with self.guard:
            self._reduction.begin_pass(self._pass.scope)
            self._catch_up()

    def end_pass(self, values: Mapping[str, Any] | None = None, *, complete: bool = True) -> None:
        """Record the pass's means, and `values` of the whole pass, if `complete`."""
        batches, self._pass = self._pass, None
        if batches is None:
            return
        with self.guard:
            sums = batches.take() if complete else Sums()
            record = Record(kind="pass", step=self.step, sums=sums, scope=batches.scope)
            record.complete, record.in_scope = complete, dict(values or {})
            if not self._output.training.closed:
                self._reduction.add(record)
            elif complete:
                self.log(sums.means() | record.in_scope, scope=batches.scope)
        self.timer.end_evaluation()
        if self.in_epoch:
            self._resume()

    def should_stop(self, *, before_epoch: bool = False) -> bool:
        """Whether to end training. Ranks that the tracker reduces over get the same answer.

        `before_epoch` says that all of them are asking whether to train another epoch.
        """
        if before_epoch:
            with self.guard:
                self._reduction.agree_before_epoch()
        return self._reduction.should_stop(self.run)

    def _begin_watching(self, model: object) -> None:
        from mlmetrics.media._watch import Watch

        def log(name: str, histogram: object, step: int) -> None:
            output = self._output
            output.write(self.named({name: histogram}), step=step - output.training.offset)

        def close() -> None:
            self._watch, is_over = None, core.has_ended(self.run) or core.is_ending_badly(self.run)
            watch.close(None if is_over else self.run_step)

        self._watch = watch = Watch(model, log, self.warn, self.run_step)
        self.at_close(close)

    def _join_ranks(self, step: int | None, training: bool) -> Channel | None:
        if not (group := torch_distributed()) or group.get_world_size() == 1:
            return None
        self.set_rank(group.get_rank(), group.get_world_size())
        if self.run_for(None).rank != group.get_rank():  # It was given another, to record alone.
            return None
        return join(f"{self._prefix}/{'training' if training else 'evaluation'}/{step}")

    def _reduce_by(self, gather: Any, channel: Channel | None, earlier_tokens: float) -> None:
        tokens, run, has_timer = self.tokens, self.run, bool(self._seconds)
        self._reduction.close(is_abrupt=True)
        writer = RecordWriter(copy.copy(self._output), self.timer, earlier_tokens)
        if channel:
            self._reduction = AnyRanks(writer, run, channel, has_timer)
        else:
            self._reduction = (
                Lockstep(writer, run, gather, has_timer) if gather else Reduction(writer)
            )
        self._window = Sums()
        self.tokens = tokens

    def _interrupt(self, *, is_abrupt: bool) -> None:
        self.end_pass(complete=False)
        if is_abrupt and not self._reduction.can_end_abruptly():
            self.in_epoch = False
        self.end_epoch(complete=False)
        with self.guard:
            self.timer.close()
            self._reduction.close(is_abrupt=is_abrupt)
            self._catch_up()

    def _catch_up(self) -> None:
        """A rank that had fewer batches goes on from the step of those that had more."""
        if self._reduction.furthest_step > self.step:
            self.step = self._advanced = self._recorded = self._reduction.furthest_step
            self._train.step = self.step + 1

    def _take(self) -> None:
        if self._collect:
            self._collect()
        sums = self._train.take()
        self._window.merge(sums)
        self._totals.merge(sums)

    def _record(self, *, is_last: bool = False) -> None:
        sums, self._window = self._window, Sums()
        now = self._paused or time.perf_counter()
        record = Record(kind="batches", step=self.step, sums=sums, by_steps=self._by_steps)
        record.steps, record.seconds = self.step - self._recorded, now - self._since
        record.own_tokens, record.is_last = sums.tokens, is_last
        self._recorded, self._since = self.step, now
        self._reduction.writer.unwritten_tokens += sums.tokens
        if record.steps > 0 and not self._output.is_skipped(self.step):
            record.unscoped = {**self._rates(), **self.call_functions()}
        record.facts, self._train.facts = self._train.facts, StepFacts()
        record.facts.ranks = self.timer.take(self.run.rank, record.steps)
        self.timer.begin_wait()
        self._reduction.add(record)
        self.timer.end_wait()

    def _pause(self) -> None:
        """Validation and the time between epochs are not part of the speed of training."""
        self._paused = self._paused or time.perf_counter()
        self.timer.pause()

    def _resume(self) -> None:
        self.timer.resume()
        if self._paused:
            self._since += time.perf_counter() - self._paused
            self._paused = 0.0


def _is_watched(timer: StepTimer, names: Names, metric: str) -> bool:
    return any(timer.judges(names.preview(scope, metric)) for scope in ("train/batch_", "train/"))
