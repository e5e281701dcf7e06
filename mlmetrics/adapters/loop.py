"""Metrics from a training loop that you write yourself, in JAX, numpy or anything else."""

from __future__ import annotations

import itertools
from collections.abc import Generator, Iterable, Iterator, Mapping
from functools import partial
from typing import Any, TypeVar

from typing_extensions import Unpack

from mlmetrics._model.scalars import flatten_values
from mlmetrics._moved.adapters import LoadsOldPickles
from mlmetrics._util.checks import whole
from mlmetrics.adapters._common import ranks
from mlmetrics.adapters._common.batch import batch_size
from mlmetrics.adapters._common.means import hold
from mlmetrics.adapters._common.options import AdapterOptions, step_count
from mlmetrics.adapters._common.passes import Pass, PassState, length_of
from mlmetrics.adapters._common.tracker import EpochTracker

__all__ = ["Loop"]

T = TypeVar("T")

_RATES = ("learning_rate", "lr")
# Batches without an update, after which an epoch of `steps` is taken to be stuck.
_STUCK_BATCHES = 1000


class Loop(LoadsOldPickles):
    """Wraps a loop's iterables, and turns what it logs for each batch into the standard metrics.

        loop = Loop()
        for _ in loop.epochs(3):
            for x, y in loop.train(batches):
                loop.log(loss=loss)
            for x, y in loop.val(val_batches):
                loop.log(loss=loss)

    `step` and `epoch` are those of the checkpoint to resume from. `batches_per_step` is for
    gradient accumulation. `distributed` reduces over the ranks of `torch.distributed`.
    docs/metrics.md describes the options that all adapters share.
    """

    def __init__(
        self,
        *,
        step: int = 0,
        epoch: int = 0,
        batches_per_step: int = 1,
        distributed: bool = False,
        **options: Unpack[AdapterOptions],
    ) -> None:
        self._rates: dict[str, Any] = {}
        self._tracker = EpochTracker(rates=self._rates.copy, **options)
        self._binding = self._tracker.binding
        self._binding.step = whole(step, "step", 0)
        self._tracker.epoch = whole(epoch, "epoch", 0)
        # None in a subclass that learns of steps from an optimizer.
        self._batches_per_step: int | None = whole(batches_per_step, "batches_per_step", 1)
        self._accumulated = 0
        self._distributed = distributed
        self._ranks: ranks.Ranks | None = None
        self._open: list[PassState] = []  # a training pass, an evaluation, or one inside the other
        self._unfinished: tuple[Iterable[Any], Iterator[Any]] | None = None
        self._in_epochs = self._left_early = False

    @property
    def step(self) -> int:
        """Optimizer updates completed. Save it with a checkpoint."""
        return self._binding.step

    @property
    def epoch(self) -> int:
        """Epochs completed. Save it with a checkpoint."""
        return self._tracker.epoch

    def epochs(self, count: int | None = None) -> Iterator[int]:
        """Like `range(loop.epoch, count)`, endless without a count, until a stop rule fires."""
        if count is None:
            return self._epochs(itertools.count(self.epoch))
        return self._epochs(range(self.epoch, whole(count, "count", 0)))

    def train(self, batches: Iterable[T], *, steps: int | None = None) -> Pass[T]:
        """One epoch: all of `batches`, or `steps` updates from where the last epoch left them."""
        limit = step_count(steps, "steps")
        return Pass(lambda: self._train(batches, limit), batches, limit)

    def val(
        self, batches: Iterable[T], *, name: str | None = None, steps: int | None = None
    ) -> Pass[T]:
        """One pass for `val/<m>` or `val/<name>/<m>`, over at most `steps` batches."""
        return self._evaluation("val", batches, name, step_count(steps, "steps"))

    def test(
        self, batches: Iterable[T], *, name: str | None = None, steps: int | None = None
    ) -> Pass[T]:
        """As `val`, for `test/<m>`."""
        return self._evaluation("test", batches, name, step_count(steps, "steps"))

    def log(
        self,
        mapping: Mapping[str, Any] | None = None,
        /,
        *,
        n: Any = None,
        weight: Any = None,
        **metrics: Any,
    ) -> None:
        """Give the current batch's means. Outside a pass, values are recorded as they are.

        `n` overrides the inferred batch size. `weight` (tokens, say) weights the means, and
        defaults to `n`.
        """
        if isinstance(mapping, Mapping):
            metrics = dict(flatten_values(mapping)) | metrics
        elif mapping is not None:
            self._binding.warn(
                f"loop.log() takes a mapping or keywords, as in loop.log(loss=loss), so a "
                f"{type(mapping).__name__} was left out."
            )
        if not self._open:
            self._log_outside_pass(metrics)
            return
        current = self._open[-1]
        current.logged = True
        with self._tracker.guard:
            if n is not None:
                current.size = hold(n)
            if current.training:
                for name in _RATES:
                    if name in metrics:
                        rate = metrics.pop(name)
                        self._rates["learning_rate"] = rate if (r := hold(rate)) is None else r
            if weight is None:
                weight = current.size if n is None else n
            if weight is None and not current.counter:
                self._binding.warn(
                    "The size of a batch could not be told from it, so all batches weigh the "
                    "same. Pass it, as in loop.log(loss=loss, n=32)."
                )
            self._tracker.add(metrics, 1.0 if weight is None else weight)

    def _log_outside_pass(self, metrics: Mapping[str, Any]) -> None:
        # Not `_start`, which waits for the other ranks: they may not be making this call.
        self._leave_ended_run()
        idle = not self._binding.bound
        if idle:
            self._binding.bind(self.step, training=False)
        self._tracker.log(metrics)
        if idle:
            self._binding.release()

    def _leave_ended_run(self) -> None:
        """Release a run that has finished: without `epochs()`, nothing else ends a training."""
        if self._binding.ended and not self._open:
            self._binding.release()

    def _wait_for_ranks(self) -> None:
        if self._ranks:
            self._ranks.join()

    def _start(self, *, training: bool) -> None:
        self._wait_for_ranks()
        self._leave_ended_run()
        if self._binding.bound and (self._binding.training or not training):
            return
        self._ranks = ranks.connect() if self._distributed else None
        advice = (
            "Call torch.distributed.init_process_group() before the loop."
            if self._distributed
            else "Pass distributed=True to Loop."
        )
        gather = self._ranks.gather if self._ranks else None
        self._tracker.start(self.step, training=training, gather=gather, advice=advice)
        if self._ranks:
            self._binding.on_finish = self._ranks.before_finish

    def _should_stop(self) -> bool:
        return self._tracker.should_stop() and not (self._ranks and self._ranks.lost)

    def _epochs(self, indices: Iterable[int]) -> Generator[int, None, None]:
        self._start(training=True)
        self._in_epochs = True
        try:
            for index in indices:
                if self._should_stop():
                    break
                yield index
                self._close_passes(0)
                self._wait_for_ranks()
        finally:
            self._in_epochs = False
        self._should_stop()  # so that a rule that fires on the last epoch counts too
        self._tracker.close()

    def _train(self, batches: Iterable[T], steps: int | None) -> Generator[T, None, None]:
        self._close_passes(0)
        self._start(training=True)
        tracker, first, count = self._tracker, self.step, 0
        length = None if steps else length_of(batches)
        current = PassState(training=True, even=tracker.begin_epoch(steps or length))
        self._open.append(current)
        try:
            if self._should_stop():
                if not self._in_epochs:
                    tracker.binding.warn_if_stopped()
                return
            if self._left_early:
                self._binding.warn(
                    "loop.train() was left before its end, so that epoch has no train/ means and "
                    "is not counted. To use only some batches, pass steps= to it."
                )
            for batch in self._continue(batches) if steps else batches:
                self._enter(current, batch)
                yield batch
                if current.closed:
                    return
                self._close_passes(1)
                count += 1
                current.in_batch = False
                tracker.advance(self.step, current.size)
                if steps and self.step - first >= steps:
                    break
                if steps and count == _STUCK_BATCHES:
                    self._warn_if_no_step_since(first)
                if self._should_stop() and count != length:
                    return
            current.complete = count > 0 or self._ranks is not None
            if not current.complete:
                self._binding.warn(
                    "loop.train() got no batches. A generator can be read only once: make a new "
                    "one for each epoch."
                )
            elif count > 1:
                self._warn_if_no_step_since(first)
        finally:
            if not current.closed:
                self._close_passes(0)

    def _warn_if_no_step_since(self, step: int) -> None:
        if self.step == step and self._batches_per_step is None:
            self._binding.warn(
                f"The optimizer took no step in a whole epoch or in {_STUCK_BATCHES:,} batches, so "
                "the step does not advance. Give Loop the optimizer whose step() the loop calls."
            )

    def _enter(self, current: PassState, batch: object) -> None:
        current.in_batch, current.logged, current.size = True, False, None
        current.counter = batch is None or isinstance(batch, int)
        with self._tracker.guard:
            current.size = batch_size(batch)
        if current.training:
            self._count_batch(1)

    def _count_batch(self, change: int) -> None:
        if self._batches_per_step:
            steps, self._accumulated = divmod(self._accumulated + change, self._batches_per_step)
            self._binding.step += steps

    def _continue(self, batches: Iterable[T]) -> Iterator[T]:
        """Go on where the previous epoch stopped, and at the end start again if possible."""
        fresh = self._unfinished is None or self._unfinished[0] is not batches
        while True:
            if fresh or self._unfinished is None:
                self._unfinished = (batches, iter(batches))
            # Not `yield from`, which would close a generator that the next epoch needs.
            for batch in self._unfinished[1]:
                fresh = False
                yield batch
            if fresh:
                return
            fresh = True

    def _evaluation(
        self, phase: str, batches: Iterable[T], name: str | None, steps: int | None
    ) -> Pass[T]:
        def iterate() -> Generator[T, None, None]:
            depth = int(bool(self._open) and self._open[0].training)
            self._close_passes(depth)
            self._start(training=False)
            self._tracker.begin_pass(phase, name)
            current = PassState(training=False)
            self._open.append(current)
            try:
                for batch in itertools.islice(batches, steps):
                    self._enter(current, batch)
                    yield batch
                    if current.closed:
                        return
                current.complete = True
            finally:
                if not current.closed:
                    self._close_passes(depth)

        length = length_of(batches)
        return Pass(iterate, batches, min(steps, length) if steps and length else steps)

    def _close_passes(self, depth: int) -> None:
        """Close the passes beyond `depth`. A `break` does not, if the iterator is still held."""
        while len(self._open) > depth:
            current = self._open.pop()
            current.closed = True
            if current.training:
                self._end_epoch(current)
                continue
            if not current.complete:
                self._binding.warn(
                    "A validation or test pass was left before its end, so it gives no values. "
                    "To use only some batches, pass steps= to it."
                )
            self._tracker.end_pass(complete=current.complete)

    def _end_epoch(self, current: PassState) -> None:
        self._left_early = current.in_batch
        if current.in_batch and current.logged:
            self._tracker.count_samples(current.size)
        elif current.in_batch:
            self._count_batch(-1)
        end = partial(self._tracker.end_epoch, complete=current.complete)
        if self._ranks and not (current.complete and current.even) and not self._should_stop():
            self._ranks.run_with_timeout(end, timeout=1.0, failing=not current.complete)
        else:
            end()
