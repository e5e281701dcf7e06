"""Hooks for TensorFlow's monitored sessions and Estimators.

For `model.fit`, see `mlmetrics.adapters.keras`; for a `tf.function` loop, `adapters.loop`.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from typing import Any, Literal

from typing_extensions import Unpack

from mlmetrics._util.log import needs
from mlmetrics.adapters._common.adapter_options import AdapterOptions, step_count
from mlmetrics.adapters._common.versions import warn_if_old

with needs("tensorflow", "tensorflow", __name__):
    import tensorflow as tf

    from mlmetrics.adapters.tensorflow._graph import Graph
    from mlmetrics.adapters.tensorflow._hook import Hook, Plan
    from mlmetrics.adapters.tensorflow._sampling import LoggingMetricHook, logging_hook_factory

__all__ = ["LoggingMetricHook", "MetricsHook", "logging_hook_factory"]

warn_if_old(tf)
LoggingMetricHook.__module__ = __name__  # which pickles then name

# Keys beside the metrics' names, which are text.
_SIZE, _RATE = 0, 1


class MetricsHook(Hook):
    """Records the standard metrics from `tensors`, each of which is a mean over one batch.

    A run is a training step if it executes `train_op` (or one of a list), or by default if it
    changes the global step. `batch_size` and `learning_rate` are tensors or numbers. Without
    `steps_per_epoch` there are no epoch values. With `phase` "val" or "test", the hook records
    the runs that are not training steps instead, for the set `name`. docs/guide/metrics.md
    describes the options that all adapters share.
    """

    def __init__(
        self,
        tensors: Mapping[str, Any],
        *,
        train_op: Any = None,
        batch_size: Any = None,
        steps_per_epoch: int | None = None,
        learning_rate: Any = None,
        phase: Literal["train", "val", "test"] = "train",
        name: str | None = None,
        **options: Unpack[AdapterOptions],
    ) -> None:
        if not isinstance(tensors, Mapping) or not all(isinstance(k, str) for k in tensors):
            raise TypeError('tensors must map names to tensors, as in {"loss": loss}.')
        if phase not in ("train", "val", "test"):
            raise ValueError(f'phase must be "train", "val" or "test", not {phase!r}.')
        super().__init__(**options)
        self._given: dict[Any, Any] = {**tensors, _SIZE: batch_size, _RATE: learning_rate}
        self._train_op = train_op
        self._steps_per_epoch = step_count(steps_per_epoch, "steps_per_epoch")
        self._phase, self._name = phase, name
        self._used: list[Any] | None = None  # the keys of what the current run fetches

    def val(self, name: str | None = None) -> AbstractContextManager[None]:
        """The runs inside this block are one pass, for `val/<m>` or `val/<name>/<m>`."""
        return self._block("val", name)

    def test(self, name: str | None = None) -> AbstractContextManager[None]:
        """As `val`, for `test/<m>`."""
        return self._block("test", name)

    def begin(self) -> None:
        self._graph = graph = Graph("MetricsHook", self._train_op)
        if self._phase == "train" and not graph.can_train:
            raise RuntimeError(
                "Nothing in the graph advances the global step, so MetricsHook cannot count "
                'steps. Pass global_step to minimize(), or phase="val" if this is an evaluation.'
            )
        self._tensors, self._has_evaluated = {}, False
        self._constants: dict[Any, Any] = {}
        for key, given in self._given.items():
            given = given() if callable(given) else given
            value = graph.tensor(key, given) if isinstance(key, str) else graph.element(given)
            (self._tensors if tf.is_tensor(value) else self._constants)[key] = value
        self._unseen = {key for key in self._tensors if isinstance(key, str)}
        self._stacked = (
            graph.stacked(list(self._tensors.values())) if self._phase == "train" else {}
        )

    def after_create_session(self, session: Any, coord: Any) -> None:
        super().after_create_session(session, coord)
        self._evaluating = False

    def end(self, session: Any) -> None:
        self._end_pass()
        if self._training and self._unseen:
            self._tracker.warn(
                f"MetricsHook recorded no {', '.join(sorted(self._unseen))}: no training run had "
                "the feed or the batch for it. Give the hook tensors of the training batch."
            )
        self._tracker.close()
        self._session = None

    def _before(self, plan: Plan) -> Any:
        self._used = None
        fetches = []
        if plan.call.training:
            if not self._in_block:
                self._end_pass()
            if self._phase != "train":
                if self._has_evaluated:
                    self._refuse_if_stopped()
                return []
            self._begin_step()
            if (step := plan.call.step) is not None:
                if len(plan.tensors) == len(self._tensors) and step.name in self._stacked:
                    self._used = list(self._tensors)
                    return self._stacked[step.name]
                fetches = [step]
        elif not plan.has_batch or not (self._evaluating or self._phase != "train"):
            return []
        elif not self._evaluating:
            self._begin_pass(self._phase, self._name)
        self._used = [key for key in plan.tensors if plan.call.training or key != _RATE]
        return [plan.tensors[key] for key in self._used] + fetches

    def _after(self, plan: Plan, results: list[Any]) -> None:
        if self._used is None:
            return
        tracker = self._tracker
        values = {**self._constants, **dict(zip(self._used, results, strict=False))}
        size, rate = values.pop(_SIZE, None), values.pop(_RATE, None)
        if not (plan.call.training and self._evaluating):
            tracker.add(values, 1.0 if size is None else size)
        if not plan.call.training:
            return
        self._unseen -= values.keys()
        if rate is not None:
            self._rates["learning_rate"] = rate
        previous = tracker.step
        step = self._read_step() if plan.call.step is None else int(results[-1])
        tracker.advance(step, size if values else None)
        length = self._steps_per_epoch
        if length and step // length > previous // length:
            tracker.epoch = step // length - 1
            tracker.end_epoch()
        self._stop_if_due()

    def _begin_step(self) -> None:
        tracker = self._tracker
        if is_first := not self._training:
            self._start(training=True)
            rate, size = self._constants.get(_RATE), self._constants.get(_SIZE)
            known = {"optimizer.learning_rate": rate, "batch_size": size}
            tracker.describe(params={k: v for k, v in known.items() if v is not None})
            self._training = True
        self._refuse_if_stopped()
        if not tracker.in_epoch and not self._evaluating:
            length = self._steps_per_epoch
            tracker.begin_epoch(midway=is_first and bool(length and tracker.step % length))

    def _begin_pass(self, phase: str, name: str | None) -> None:
        if not self._training:
            self._start(training=False)
        self._tracker.begin_pass(phase, name)
        self._evaluating = self._has_evaluated = True

    def _end_pass(self, *, complete: bool = True) -> None:
        if self._evaluating:
            self._evaluating = False
            self._tracker.end_pass(complete=complete)
            if self._training:
                self._stop_if_due()
            else:
                self._tracker.close()

    @contextmanager
    def _block(self, phase: str, name: str | None) -> Iterator[None]:
        if self._session is None:
            raise RuntimeError(f"Use hook.{phase}() inside a monitored session that has the hook.")
        self._end_pass()
        self._begin_pass(phase, name)
        self._in_block, complete = True, False
        try:
            yield
            complete = True
        except tf.errors.OutOfRangeError:  # how a dataset ends
            complete = True
            raise
        finally:
            self._in_block = False
            self._end_pass(complete=complete)
