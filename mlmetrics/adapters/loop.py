"""Metrics from a training loop that you write yourself, in JAX, numpy or anything else."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from functools import partial
from typing import Any, TypeVar, overload

from typing_extensions import Unpack

from mlmetrics._model.scalars import flatten_values
from mlmetrics._util.checks import whole
from mlmetrics.adapters._common.batch import batch_size
from mlmetrics.adapters._common.loop_state import LoopState
from mlmetrics.adapters._common.means import hold
from mlmetrics.adapters._common.options import AdapterOptions, step_count
from mlmetrics.adapters._common.passes import Epochs, Pass, PassState, length_of
from mlmetrics.adapters._common.unwinding import on_exception

__all__ = ["Loop"]

T = TypeVar("T")

_RATES = ("learning_rate", "lr")
# Batches without an update, after which an epoch of `steps` is taken to be stuck.
_STUCK_BATCHES = 1000


class Loop(LoopState):
    """Wraps a loop's iterables, and turns what it logs for each batch into the standard metrics.

        loop = Loop()
        for _ in loop.epochs(3):
            for x, y in loop.train(batches):
                loop.log(loss=loss)
            for x, y in loop.val(val_batches):
                loop.log(loss=loss)

    `step`, `epoch` and `tokens` are those of the checkpoint to resume from. `batches_per_step` is
    for gradient accumulation. `distributed` reduces over the ranks of `torch.distributed`.
    docs/metrics.md describes the options that all adapters share.
    """

    def __init__(
        self,
        *,
        step: int = 0,
        epoch: int = 0,
        tokens: int = 0,
        batches_per_step: int = 1,
        distributed: bool = False,
        **options: Unpack[AdapterOptions],
    ) -> None:
        # None in a subclass that learns of steps from an optimizer.
        self._batches_per_step: int | None = whole(batches_per_step, "batches_per_step", 1)
        self._accumulated = 0
        self._distributed = distributed
        self._set_up(options, step, epoch, tokens)

    def epochs(self, count: int | None = None) -> Iterator[int]:
        """Like `range(loop.epoch, count)`, endless without a count, until a stop rule fires."""
        end = None if count is None else whole(count, "count", 0)
        indices = itertools.count(self.epoch) if end is None else range(self.epoch, end)
        return Epochs(self._watched(partial(self._epochs, iter(indices), end)), indices, None)

    @overload
    def steps(self, total: int) -> Pass[int]: ...
    @overload
    def steps(self, total: int, batches: Iterable[T]) -> Pass[T]: ...
    def steps(self, total: int, batches: Iterable[Any] | None = None) -> Pass[Any]:
        """Train without epochs until `loop.step` is `total`. Each batch record gives `train/<m>`.

        It yields `batches`, starting again when they run out, or without them `loop.step`.
        """
        end = whole(total, "total", 0)
        return Pass(self._watched(partial(self._steps, end, batches)), range(self.step, end), None)

    def train(self, batches: Iterable[T], *, steps: int | None = None) -> Pass[T]:
        """One epoch: all of `batches`, or `steps` updates from where the last epoch left them."""
        limit = step_count(steps, "steps")
        return Pass(self._watched(partial(self._train, batches, limit)), batches, limit)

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
        if mapping is not None and isinstance(mapping, Mapping):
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
                if current.by_steps:
                    self._count_part(current, metrics)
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

    def count_tokens(self, tokens: Any) -> None:
        """Add a training batch's tokens to `tokens_seen` and `perf/tokens_per_second`."""
        if self._open and not self._open[-1].training:
            return  # so that one function may serve training and validation
        if self._lacks_tokens:
            self._binding.warn(
                "This loop resumes without its count of tokens, so tokens_seen starts from 0. Save "
                "loop.tokens with the checkpoint, and pass it to Loop as tokens=."
            )
        self._tracker.count_tokens(tokens)

    def _count_part(self, current: PassState, metrics: Mapping[str, Any]) -> None:
        """Count another batch if a metric is logged again within a step, as in accumulation."""
        if not current.sized.isdisjoint(metrics):
            self._tracker.count_samples(current.size)
            current.sized.clear()
        current.sized.update(metrics)

    def _log_outside_pass(self, metrics: Mapping[str, Any]) -> None:
        # Not `_start`, which waits for the other ranks: they may not be making this call.
        self._leave_ended_run()
        idle = not self._binding.bound
        if idle:
            self._binding.bind(self.step, training=False)
        self._tracker.log(metrics)
        if idle:
            self._binding.release()

    def _watched(self, iterate: Callable[[], Iterator[T]]) -> Callable[[], Iterator[T]]:
        """`iterate`, which fails the run if an exception ends its `for` loop."""

        def outermost() -> Generator[T, None, None]:
            earlier = sys.exc_info()[1]
            try:
                yield from iterate()
            except GeneratorExit:
                if not (self._open or self._in_epochs):
                    on_exception(self._fail, earlier)
                raise
            except BaseException as error:
                if self._binding.last_run and not (self._open or self._in_epochs):
                    self._fail(error)
                raise

        # What leaves an inner loop may be caught within the outer one.
        return lambda: iterate() if self._open or self._in_epochs else outermost()

    def _epochs(self, indices: Iterator[int], end: int | None) -> Generator[int, None, None]:
        self._start(training=True)
        self._in_epochs = True
        try:
            for index in indices:
                if self._should_stop():
                    break
                first = self.step
                self._epochs_left = None if end is None else end - index
                yield index
                self._close_passes(0)
                self._wait_for_ranks()
                if end is not None and self.epoch > index:
                    self._expect(self.step + (end - index - 1) * (self.step - first))
        except GeneratorExit:
            self._leave()
            raise
        finally:
            self._in_epochs, self._epochs_left = False, None
        self._close()

    def _steps(self, total: int, batches: Iterable[Any] | None) -> Generator[Any, None, None]:
        self._close_passes(0)
        self._start(training=True)
        self._expect(total)
        if batches is None:
            batches = iter(lambda: self.step, None)
        try:
            if self.step < total:
                yield from self._train(batches, total - self.step, by_steps=True)
        except GeneratorExit:
            self._leave()
            raise
        if self.step < total and not self._should_stop():
            self._binding.warn(
                f"The batches ran out at step {self.step} of {total}. A generator can be read only "
                "once: give loop.steps() a loader, or a generator without an end."
            )
        self._close()

    def _train(
        self, batches: Iterable[T], steps: int | None, *, by_steps: bool = False
    ) -> Generator[T, None, None]:
        self._close_passes(0)
        self._start(training=True)
        tracker, first, count = self._tracker, self.step, 0
        length = None if steps else length_of(batches)
        even = tracker.begin_epoch(steps or length, by_steps=by_steps)
        current = PassState(training=True, even=even, by_steps=by_steps)
        self._open.append(current)
        if self._epochs_left and not self._total and (known := steps or length):
            # A guess if an optimizer accumulates, which the end of this epoch corrects.
            per_step = 1 if steps else self._batches_per_step or 1
            self._expect(first + self._epochs_left * known // per_step)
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
            for batch in self._cycle.over(batches) if steps else batches:
                self._enter(current, batch)
                yield batch
                if current.closed:
                    return
                if len(self._open) > 1:
                    self._close_passes(1)
                count += 1
                current.in_batch = False
                tracker.advance(self._binding.step, current.size)
                if steps and self.step - first >= steps:
                    break
                if steps and count == _STUCK_BATCHES:
                    self._warn_if_no_step_since(first)
                if self._should_stop() and count != length:
                    return
            current.complete = count > 0 or self._ranks is not None
            if not (current.complete or by_steps):
                self._binding.warn(
                    "loop.train() got no batches. A generator can be read only once: make a new "
                    "one for each epoch."
                )
            elif count > 1:
                self._warn_if_no_step_since(first)
            if current.complete:
                self._recover()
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
        current.sized.clear()
        current.counter = batch is None or isinstance(batch, int)
        with self._tracker.guard:
            current.size = batch_size(batch)
        if current.training:
            self._count_batch(1)

    def _count_batch(self, change: int) -> None:
        if self._batches_per_step:
            steps, self._accumulated = divmod(self._accumulated + change, self._batches_per_step)
            self._binding.step += steps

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
        return Pass(
            self._watched(iterate), batches, min(steps, length) if steps and length else steps
        )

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
            if not self._binding.training:
                self._binding.evaluates_weights(self._loaded)
            self._tracker.end_pass(complete=current.complete)
            self._binding.is_guess = False

    def _end_epoch(self, current: PassState) -> None:
        self._left_early = current.in_batch and not current.by_steps
        if current.in_batch and current.logged:
            self._tracker.count_samples(current.size)
        elif current.in_batch:
            self._count_batch(-1)
        end = partial(self._tracker.end_epoch, complete=current.complete)
        if self._ranks and not (current.complete and current.even) and not self._should_stop():
            self._ranks.run_with_timeout(end, timeout=1.0, failing=not current.complete)
        else:
            end()
