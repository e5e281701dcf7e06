"""Metrics from a training loop that you write yourself, in JAX, numpy or anything else."""

from __future__ import annotations

import itertools
from collections.abc import Generator, Iterable, Iterator, Mapping
from functools import partial
from typing import Any, TypeVar, overload

from typing_extensions import Unpack

from mlmetrics._host.loops import ForLoop
from mlmetrics._model.names import PHASES
from mlmetrics._model.scalars import flatten_values
from mlmetrics._util.checks import whole
from mlmetrics.adapters._common.adapter_options import AdapterOptions, step_count
from mlmetrics.adapters._common.batch import batch_size
from mlmetrics.adapters._common.means import hold
from mlmetrics.adapters._common.passes import Cycle, Epochs, Pass, PassState, length_of
from mlmetrics.adapters._common.picklable import Picklable
from mlmetrics.adapters._common.ranks import jax_rank, refuse_timed_decisions, torch_distributed
from mlmetrics.adapters._common.tracker import EpochTracker

__all__ = ["Loop"]

T = TypeVar("T")

_RATES = ("learning_rate", "lr")
# Batches without an update, after which an epoch of `steps` is taken to be stuck.
_STUCK_BATCHES = 1000


class Loop(Picklable):
    """Wraps a loop's iterables, and turns what it logs for each batch into the standard metrics.

        loop = Loop()
        for _ in loop.epochs(3):
            for x, y in loop.train(batches):
                loop.log(loss=loss)
            for x, y in loop.val(val_batches):
                loop.log(loss=loss)

    `step`, `epoch` and `tokens` are those of the checkpoint to resume from. `batches_per_step` is
    for gradient accumulation. Means are reduced over the ranks of `torch.distributed` that run the
    loop, unless `distributed` is false. docs/guide/metrics.md describes the options that all
    adapters share.
    """

    _UNDER_WAY = ("_tracker", "_rates", "_open", "_cycle", "_updates")

    def __init__(
        self,
        *,
        step: int = 0,
        epoch: int = 0,
        tokens: int = 0,
        batches_per_step: int = 1,
        distributed: bool = True,
        **options: Unpack[AdapterOptions],
    ) -> None:
        super().__init__(**options)
        if self._options["watch"] is True:
            raise TypeError("A Loop is not shown the model, so give it that: watch=model.")
        # None in a subclass that learns of steps from an optimizer.
        self._batches_per_step: int | None = whole(batches_per_step, "batches_per_step", 1)
        self._accumulated = 0
        self._distributed = distributed
        self._loaded: Mapping[str, Any] | None = None  # the run's state, to resume from
        self._set_up(step, epoch, tokens)

    def __getstate__(self) -> dict[str, Any]:
        """A copy has the settings and the position, but not a training under way."""
        state = super().__getstate__()
        state["attributes"]["_position"] = self.step, self.epoch, self.tokens
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._loaded = None
        super().__setstate__(state)
        self._set_up(*vars(self).pop("_position"))

    @property
    def step(self) -> int:
        """Optimizer updates completed."""
        return self._tracker.step

    @property
    def epoch(self) -> int:
        """Epochs completed."""
        return self._tracker.epoch

    @property
    def tokens(self) -> int:
        """Tokens given to `count_tokens`, on all ranks."""
        return self._tracker.tokens

    def state_dict(self) -> dict[str, Any]:
        """What to save with a checkpoint. It is small, and JSON-serialisable."""
        state = self._loaded or (self._tracker.state_dict() if self._has_started else None)
        saved = {"step": self.step, "epoch": self.epoch, "tokens": self.tokens, "run": state}
        length = self._open[0].length if self._open else self._cut_epoch_length
        return saved | ({"epoch_length": length} if length else {})

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Resume from what `state_dict` gave. The run then goes on even on an empty disk."""
        if not self._open:
            self._tracker.close()
            self._loaded, self._cut_epoch_length = state.get("run"), state.get("epoch_length")
        self._move_to(state["step"], state["epoch"], state["tokens"])

    def epochs(self, count: int | None = None) -> Iterator[int]:
        """Like `range(loop.epoch, count)`, endless without a count, until a stop rule fires."""
        end = None if count is None else whole(count, "count", 0)
        indices = itertools.count(self.epoch) if end is None else range(self.epoch, end)
        return Epochs(partial(self._epochs, iter(indices), end), indices, None)

    @overload
    def steps(self, total: int) -> Pass[int]: ...
    @overload
    def steps(self, total: int, batches: Iterable[T]) -> Pass[T]: ...
    def steps(self, total: int, batches: Iterable[Any] | None = None) -> Pass[Any]:
        """Train without epochs until `loop.step` is `total`. Each batch record gives `train/<m>`.

        It yields `batches`, starting again when they run out, or without them `loop.step`.
        """
        end = whole(total, "total", 0)
        return Pass(partial(self._steps, end, batches), range(self.step, end), None)

    def train(self, batches: Iterable[T], *, steps: int | None = None) -> Pass[T]:
        """One epoch: all of `batches`, or `steps` updates from where the last epoch left them."""
        limit = step_count(steps, "steps")
        return Pass(partial(self._train, batches, limit), batches, limit)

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
        defaults to `n`. A name of another phase, such as "val/loss" in training, is recorded as it
        is.
        """
        if mapping is not None and isinstance(mapping, Mapping):
            metrics = dict(flatten_values(mapping)) | metrics
        elif mapping is not None:
            self._tracker.warn(
                f"loop.log() takes a mapping or keywords, as in loop.log(loss=loss), so a "
                f"{type(mapping).__name__} was left out."
            )
        if not self._open:
            # Not `_start`, which the other ranks would have to call too.
            if not self._tracker.active:
                self._tracker.close()
            self._tracker.log(metrics)
            return
        current = self._open[-1]
        with self._tracker.guard:
            for name in metrics:
                if type(name) is str and "/" in name:
                    if not (metrics := self._of_pass(current, metrics)):
                        return
                    break
            current.logged = True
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
                self._tracker.warn(
                    "The size of a batch could not be told from it, so all batches weigh the "
                    "same. Pass it, as in loop.log(loss=loss, n=32)."
                )
            self._tracker.add(metrics, 1.0 if weight is None else weight)

    def count_tokens(self, tokens: Any) -> None:
        """Add a training batch's tokens to `tokens_seen` and `perf/tokens_per_second`."""
        if self._open and not self._open[-1].training:
            return  # so that one function may serve training and validation
        if self._lacks_tokens:
            self._tracker.warn(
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

    def _of_pass(self, current: PassState, metrics: Mapping[str, Any]) -> dict[str, Any]:
        """The metrics of the open pass, less its scope. Those of another phase are recorded now."""
        own: dict[str, Any] = {}
        others: dict[str, Any] = {}
        for name, value in metrics.items():
            word, _, metric = name.partition("/") if isinstance(name, str) else ("", "", "")
            if not (metric and word in PHASES):
                own[name] = value
            elif current.scope.startswith(PHASES[word]):
                own[metric.removeprefix(current.scope.partition("/")[2])] = value
            else:
                others |= self._tracker.named({metric: value}, scope=PHASES[word] + "/")
        self._tracker.log_named(others)
        return own

    def _set_up(self, step: int, epoch: int, tokens: int) -> None:
        self._rates = {}
        self._tracker = EpochTracker(rates=self._rates.copy, **self._options)
        self._move_to(step, epoch, tokens)
        self._open: list[PassState] = []  # a training pass, an evaluation, or one inside the other
        self._cycle = Cycle()
        self._has_started = False
        self._cut_epoch_length = None  # if the checkpoint is from within an epoch
        self._in_outer_loop = False  # of `epochs()` or `steps()`, which ends the training
        self._epochs_left: int | None = None
        self._total = 0  # the steps that the run has been told to expect

    def _move_to(self, step: int, epoch: int, tokens: int) -> None:
        self._tracker.step = whole(step, "step", 0)
        self._tracker.epoch = whole(epoch, "epoch", 0)
        self._tracker.tokens = whole(tokens, "tokens", 0)
        self._lacks_tokens = self.step > 0 and not tokens

    def _model(self) -> object:
        """What is trained, as far as that is known. It tells one training from another."""
        return self

    def _describe(self) -> None:
        """For a subclass that knows of hyper-parameters."""

    def _start(self, *, training: bool) -> None:
        tracker = self._tracker
        if (tracker.active or self._open) and (tracker.is_training or not training):
            return
        if (group := torch_distributed()) and group.get_world_size() > 1:
            tracker.set_rank(group.get_rank(), group.get_world_size())
        if hosts := jax_rank():  # A compiled step gives every host the values of the whole batch.
            tracker.set_rank(*hosts)
            refuse_timed_decisions("JAX", tracker)
        advice = (
            "Call torch.distributed.init_process_group() before the loop."
            if self._distributed
            else "Leave distributed=False out of Loop."
        )
        model = self._model()
        if not (training or self.step or model is self):
            tracker.run_for(model, from_scratch=True)  # a baseline, of a training still to come
        tracker.start(
            self.step,
            training=training,
            distributed=self._distributed,
            reduced=hosts is not None,
            advice=advice,
            model=model,
            state=self._loaded,
        )
        self._has_started = True
        if training:
            self._total, self._loaded = 0, None
            with tracker.guard:
                self._describe()

    def _expect(self, total: int) -> None:
        if total and total != self._total:
            self._total = total
            self._tracker.describe(total_steps=total)

    def _close(self) -> None:
        self._in_outer_loop, self._epochs_left = False, None
        self._tracker.should_stop()  # so that a rule that fires on the last epoch counts too
        self._tracker.close()

    def _training_was_left(self, is_clean: bool, error: BaseException | None) -> None:
        """After a `break` or an exception, when other ranks may not answer."""
        self._in_outer_loop, self._epochs_left = False, None
        if error is not None:
            self._tracker.fail(error)
        if not self._open:  # or a variable holds a pass, which may go on
            self._tracker.close()

    def _pass_was_left(self, left: PassState, is_clean: bool, error: BaseException | None) -> None:
        if left not in self._open:
            return
        depth = self._open.index(left)
        if is_clean and (left.batches or left.logged):
            left.complete = not (left.training and self._tracker.should_stop())
        self._close_passes(depth, is_explained=is_clean or error is not None)
        # What leaves an inner loop may be caught within the outer one.
        if error is not None and not (depth or self._in_outer_loop):
            self._tracker.close(error=error)

    def _epochs(self, indices: Iterator[int], end: int | None) -> Generator[int, None, None]:
        self._start(training=True)
        self._in_outer_loop = True
        with ForLoop(self._training_was_left):
            for index in indices:
                if self._tracker.should_stop(before_epoch=True):
                    break
                first = self.step
                self._epochs_left = None if end is None else end - index
                yield index
                self._close_passes(0)
                if end is not None and self.epoch > index:
                    self._expect(self.step + (end - index - 1) * (self.step - first))
        self._close()

    def _steps(self, total: int, batches: Iterable[Any] | None) -> Generator[Any, None, None]:
        self._close_passes(0)
        self._start(training=True)
        self._in_outer_loop = True
        self._expect(total)
        if is_counter := batches is None:
            batches = iter(partial(getattr, self._tracker, "step"), None)
        with ForLoop(self._training_was_left):
            if self.step < total:
                yield from self._train(
                    batches, total - self.step, by_steps=True, is_counter=is_counter
                )
        if self.step < total and not self._tracker.should_stop():
            self._tracker.warn(
                f"The batches ran out at step {self.step} of {total}. A generator can be read only "
                "once: give loop.steps() a loader, or a generator without an end."
            )
        self._close()

    def _train(
        self,
        batches: Iterable[T],
        steps: int | None,
        *,
        by_steps: bool = False,
        is_counter: bool = False,
    ) -> Generator[T, None, None]:
        self._close_passes(0)
        self._start(training=True)
        tracker, first = self._tracker, self.step
        length = None if steps else length_of(batches)
        # A loader that is shorter than before the resume skips the batches that were trained.
        whole_length, self._cut_epoch_length = self._cut_epoch_length, None
        midway = whole_length is not None and (length or 0) < whole_length
        tracker.begin_epoch(by_steps=by_steps, midway=midway)
        current = PassState("train/", by_steps=by_steps, length=whole_length if midway else length)
        self._open.append(current)
        if self._epochs_left and not self._total and (known := steps or length):
            # A guess if an optimizer accumulates, which the end of this epoch corrects.
            per_step = 1 if steps else self._batches_per_step or 1
            self._expect(first + self._epochs_left * known // per_step)
        if self._tracker.should_stop():
            if not self._in_outer_loop:
                tracker.warn_if_stopped()
            return self._close_passes(0)
        with ForLoop(partial(self._pass_was_left, current)):
            timer = tracker.timer
            # A loop that only counts gets its data unseen, within the step.
            if sees_data := not (is_counter or isinstance(batches, range)):
                timer.begin_fetch()
            for batch in self._cycle.over(batches) if steps else batches:
                timer.end_fetch()
                self._enter(current, batch)
                yield batch
                if current.closed:
                    return None
                if len(self._open) > 1:
                    self._close_passes(1)
                current.batches += 1
                current.in_batch = False
                tracker.advance(tracker.step, current.size)
                if steps and tracker.step - first >= steps:
                    break
                if steps and current.batches == _STUCK_BATCHES:
                    self._warn_if_no_step_since(first)
                if self._tracker.should_stop() and current.batches != length:
                    return self._close_passes(0)
                if sees_data:
                    timer.begin_fetch()
            current.complete = current.batches > 0 or self._is_one_of_several()
            if not (current.complete or by_steps):
                tracker.warn(
                    "loop.train() got no batches. A generator can be read only once: make a new "
                    "one for each epoch."
                )
            elif current.batches > 1:
                self._warn_if_no_step_since(first)
            return self._close_passes(0)

    def _is_one_of_several(self) -> bool:
        return self._distributed and self._tracker.run.world_size > 1

    def _warn_if_no_step_since(self, step: int) -> None:
        if self.step == step and self._batches_per_step is None:
            self._tracker.warn(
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
            self._tracker.step += steps

    def _evaluation(
        self, phase: str, batches: Iterable[T], name: str | None, steps: int | None
    ) -> Pass[T]:
        def iterate() -> Generator[T, None, None]:
            depth = int(bool(self._open) and self._open[0].training)
            self._close_passes(depth)
            self._start(training=False)
            self._tracker.begin_pass(phase, name)
            self._open.append(current := PassState(f"{phase}/{name}/" if name else f"{phase}/"))
            with ForLoop(partial(self._pass_was_left, current)):
                for batch in itertools.islice(batches, steps):
                    self._enter(current, batch)
                    yield batch
                    if current.closed:
                        return
                    current.batches += 1
                current.complete = True
                self._close_passes(depth)

        length = length_of(batches)
        return Pass(iterate, batches, min(steps, length) if steps and length else steps)

    def _close_passes(self, depth: int, *, is_explained: bool = False) -> None:
        """Close the passes beyond `depth`. A `break` does not, if a variable holds the iterator."""
        while len(self._open) > depth:
            current = self._open.pop()
            current.closed = True
            if current.in_batch and not (current.complete or current.by_steps or is_explained):
                self._tracker.warn(
                    f"A pass has no {current.scope} means: a variable held its iterator, so a "
                    "break could not be told from an exception. Write enumerate() or zip() in the "
                    "for statement itself, or pass steps= to use only some batches."
                )
            if current.training:
                self._end_epoch(current)
            else:
                self._tracker.end_pass(complete=current.complete)

    def _end_epoch(self, current: PassState) -> None:
        if current.in_batch and current.logged:
            self._tracker.count_samples(current.size)
        elif current.in_batch:
            self._count_batch(-1)
        self._tracker.end_epoch(complete=current.complete)
