"""A session hook that samples tensors as they are, as `LoggingTensorHook` does."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import tensorflow as tf

from mlmetrics import Run
from mlmetrics._host.interrupts import pass_on_interrupt
from mlmetrics.adapters._common.means import to_float
from mlmetrics.adapters.tensorflow._graph import Graph, is_real, scalar_summaries
from mlmetrics.adapters.tensorflow._hook import Hook, Plan


class LoggingMetricHook(Hook):
    """Records and prints tensors under their own names, at the global step.

    `tensors` is a dict or an iterable of tensors or their names; None takes the graph's scalar
    summaries. `every_n_iter`, `every_n_secs` and `at_end` are `LoggingTensorHook`'s. `name` is a
    prefix. `formatter(tag, value)` gives one part of the line for TensorFlow's logger.
    docs/guide/metrics.md describes the other options.

    If a sample is due at a `session.run` that does not have the tensors' batch, it waits for the
    next one. `at_end` samples only tensors that need no batch.
    """

    def __init__(
        self,
        tensors: Mapping[str, Any] | Iterable[Any] | None = None,
        *,
        every_n_iter: int | None = None,
        every_n_secs: float | None = None,
        at_end: bool = False,
        formatter: Callable[[str, Any], str] | None = None,
        name: str | None = None,
        functions: Mapping[str, Callable[[], object]] | None = None,
        skip_after_step: int | None = None,
        rename: Mapping[str, str] | None = None,
        run: Run | None = None,
    ) -> None:
        periods = (every_n_iter is not None) + (every_n_secs is not None)
        if periods == 2 or (periods == 0 and not at_end):
            raise ValueError("Give at_end, or one of every_n_iter and every_n_secs, or both.")
        if every_n_iter is not None and every_n_iter <= 0:
            raise ValueError(f"every_n_iter must be above 0, not {every_n_iter!r}.")
        if formatter is not None and not callable(formatter):
            raise TypeError(f"formatter must be a function of (tag, value), not {formatter!r}.")
        super().__init__(
            run=run,
            prefix=name,
            functions=functions,
            skip_after_step=skip_after_step,
            rename=rename,
        )
        if isinstance(tensors, str) or tf.is_tensor(tensors):
            tensors = [tensors]
        if tensors is not None and not isinstance(tensors, Mapping):
            tensors = {each if isinstance(each, str) else each.name: each for each in tensors}
        self._given = tensors
        self._period = (every_n_secs, every_n_iter) if periods else None
        self._at_end = at_end
        self._formatter = formatter
        self._due = False

    def begin(self) -> None:
        self._graph = graph = Graph("LoggingMetricHook")
        given = scalar_summaries() if self._given is None else self._given
        if not given and not self._options["functions"]:
            self._tracker.warn(
                "LoggingMetricHook has nothing to record. Give it tensors, or add scalar "
                "summaries to the graph."
            )
        elements = {tag: graph.tensor(tag, each) for tag, each in given.items()}
        self._tags = list(elements)
        # Fetched beside the train op, the global step could be the old value or the new.
        self._step_tags = [tag for tag, each in elements.items() if graph.is_step(each)]
        self._tensors = {t: each for t, each in elements.items() if t not in self._step_tags}
        self._unseen = set(self._tensors)
        self._runs = 0
        self._timer = self._period and tf.compat.v1.train.SecondOrStepTimer(*self._period)

    def after_create_session(self, session: Any, coord: Any) -> None:
        super().after_create_session(session, coord)
        self._is_started = False

    def end(self, session: Any) -> None:
        with self._tracker.guard:
            if self._at_end:
                self._bind(training=False)
                call = self._graph.call([], None)
                free = {t: v for t, v in self._tensors.items() if self._graph.can_join(v, call)}
                self._tracker.step = self._read_step()
                self._sample(session.run(free) if free else {})
            if self._unseen and (self._runs or self._at_end):
                self._tracker.warn(
                    f"LoggingMetricHook recorded no {', '.join(sorted(self._unseen))}: that needs "
                    "a feed or a batch, and no sampled run had one. at_end never has."
                )
        self._tracker.close()

    def _bind(self, *, training: bool) -> None:
        if not self._is_started or (training and not self._training):
            self._start(training=training)
            self._is_started, self._training = True, training

    def _before(self, plan: Plan) -> list[Any]:
        self._bind(training=plan.call.training)
        if plan.call.training:
            self._refuse_if_stopped()
        # Where LoggingTensorHook would fail for want of a feed, or take a batch from training,
        # the sample waits for the next run.
        possible = plan.call.training or len(plan.tensors) == len(self._tensors) or plan.has_batch
        self._due = bool(
            possible and self._timer and self._timer.should_trigger_for_step(self._runs)
        )
        fetches = list(plan.tensors.values()) if self._due else []
        return fetches if plan.call.step is None else [*fetches, plan.call.step]

    def _after(self, plan: Plan, results: list[Any]) -> None:
        runs, self._runs = self._runs, self._runs + 1
        if plan.call.step is not None:
            self._tracker.step = int(results[-1])
        elif self._due or plan.call.training:
            self._tracker.step = self._read_step()
        if self._due and self._timer:
            self._timer.update_last_triggered_step(runs)
            self._sample(dict(zip(plan.tensors, results, strict=False)))
        if self._training:
            self._stop_if_due()

    def _sample(self, fetched: dict[str, Any]) -> None:
        tracker, last = self._tracker, self._options["skip_after_step"]
        formatter = self._formatter or _format
        self._unseen -= fetched.keys()
        if last is not None and tracker.step > last:
            return
        fetched.update(dict.fromkeys(self._step_tags, tracker.step))
        values = {tag: fetched[tag] for tag in self._tags if tag in fetched}
        values = tracker.named(values | tracker.call_functions())
        tracker.log_named(values)
        try:
            line = ", ".join(formatter(tag, value) for tag, value in values.items())
        except Exception as error:
            pass_on_interrupt(error)
            tracker.warn(
                f"The formatter raised {error!r}, so the values are recorded but not printed. "
                "It must take (tag, value) and return text.",
                key="formatter",
            )
        else:
            if line:
                tf.get_logger().info("%s", line)


def _format(tag: str, value: Any) -> str:
    if isinstance(value, numbers.Integral) or (scalar := to_float(value)) is None:
        return f"{tag} = {value}"
    return f"{tag} = {scalar:.7f}"


def logging_hook_factory(
    tensors: Iterable[str] | None = None, **options: Any
) -> Callable[[Mapping[str, Any]], LoggingMetricHook]:
    """A function that makes a `LoggingMetricHook` from a dict of tensors, in a `model_fn`.

    It picks the names in `tensors` from that dict, or else all of its scalars. `options` are the
    hook's, and are checked now.
    """
    names = [tensors] if isinstance(tensors, str) else None if tensors is None else list(tensors)
    LoggingMetricHook({}, **options)

    def make(available: Mapping[str, Any]) -> LoggingMetricHook:
        if names is None:
            chosen = {name: each for name, each in available.items() if _is_scalar(each)}
        elif missing := [name for name in names if name not in available]:
            raise ValueError(
                f"No tensor is named {', '.join(map(repr, missing))}. "
                f"The names are: {', '.join(available)}."
            )
        else:
            chosen = {name: available[name] for name in names}
        return LoggingMetricHook(chosen, **options)

    return make


def _is_scalar(tensor: Any) -> bool:
    if isinstance(tensor, str):
        tensor = tf.compat.v1.get_default_graph().as_graph_element(tensor)
    return bool(tf.is_tensor(tensor) and tensor.shape.rank == 0 and is_real(tensor))
