"""Work that must happen around one call of `model.train_function`, before any callback looks.

Keras has no hook there, so the function is wrapped. Each wrapper removes itself as it is called:
nothing is left on the model if an exception ends `fit`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import keras
import numpy as np

from mlmetrics.adapters.keras._model import read

if TYPE_CHECKING:
    from mlmetrics.adapters.keras._means import Tracker

ON_JAX = keras.backend.backend() == "jax"


class _Once:
    def __init__(self, model: Any) -> None:
        self.model, self.original = model, model.train_function
        vars(model)["train_function"] = self

    def __call__(self, *arguments: Any) -> Any:
        vars(self.model)["train_function"] = self.original
        return self.call(*arguments)

    def call(self, *arguments: Any) -> Any:
        raise NotImplementedError


def unwrap(model: Any) -> None:
    """Remove wrappers whose call never came."""
    while isinstance(wrapper := vars(model).get("train_function"), _Once):
        vars(model)["train_function"] = wrapper.original


class AfterJaxStep(_Once):
    """Calls `then(logs, state)`, with arrays that JAX may still be computing."""

    def __init__(self, model: Any, then: Callable[[Mapping[str, Any], Sequence[Any]], None]):
        super().__init__(model)
        self._then = then

    def call(self, *arguments: Any) -> Any:
        logs, state = self.original(*arguments)
        self._then(logs, state)
        return logs, state


def show_jax_state(model: Any, state: Sequence[Any], *, weights: bool) -> None:
    """Fill the variables that JAX empties for an epoch: the metrics, counters and rates."""
    trainable, frozen, optimizer, metrics = state
    pairs = list(zip(model.metrics_variables, metrics, strict=True))
    if optimizer:
        pairs += [
            p for p in zip(model.optimizer.variables, optimizer, strict=True) if not p[0].shape
        ]
    if weights:
        pairs += zip(model.trainable_variables, trainable, strict=True)
        pairs += zip(model.non_trainable_variables, frozen, strict=True)
    for variable, value in pairs:
        variable.assign(value)


class Isolated(_Once):
    """Runs a batch on small totals, as float32 cannot add it exactly to large ones.

    Afterwards the totals hold what Keras would have made of them, and so do the `logs`. They are
    shrunk to the worth of `kept` batches, which leaves the means as they are, or with 0 to nothing.
    """

    def __init__(self, model: Any, trackers: list[Tracker], kept: int) -> None:
        inner = model.train_function
        while isinstance(inner, _Once):
            if isinstance(inner, Isolated):  # by a second MetricsCallback
                return
            inner = inner.original
        super().__init__(model)
        self._trackers, self._kept = trackers, kept

    def call(self, *arguments: Any) -> Any:
        store = _JaxState(self.model, arguments[0]) if ON_JAX else _Variables()
        bases = [self._shrink(tracker, store) for tracker in self._trackers]
        try:
            if isinstance(store, _JaxState):
                logs, state = self.original(store.state, *arguments[1:])
                store.load(state)
            else:
                logs = self.original(*arguments)
        finally:  # also when the data has run out
            means = {
                tracker.key: self._restore(tracker, store, base)
                for tracker, base in zip(self._trackers, bases, strict=True)
            }
        logs = {**logs, **means}
        return (logs, store.state) if isinstance(store, _JaxState) else logs

    def _shrink(self, tracker: Tracker, store: _Variables) -> tuple[float, float]:
        total, count = map(store.get, tracker.variables)
        tracker.observe(total, count)
        base = (0.0, 0.0)
        if self._kept and count > 0 and math.isfinite(total):
            scale = 2.0 ** min(0, round(math.log2(self._kept * tracker.batch_count / count)))
            base = (total * scale, count * scale)
        for variable, value in zip(tracker.variables, base, strict=True):
            store.set(variable, value)
        return base

    def _restore(self, tracker: Tracker, store: _Variables, base: tuple[float, float]) -> Any:
        gain = [store.get(v) - old for v, old in zip(tracker.variables, base, strict=True)]
        tracker.gain(*gain)
        dtype = tracker.variables[0].dtype
        kind = np.dtype(getattr(dtype, "name", dtype)).type
        with np.errstate(all="ignore"):
            total, count = (kind(a) + kind(b) for a, b in zip(tracker.seen, gain, strict=True))
            mean = total / count if count else kind(0)
        tracker.seen = (float(total), float(count))
        for variable, value in zip(tracker.variables, tracker.seen, strict=True):
            store.set(variable, value)
        # Keras 2 hands tensors to the callbacks that ask for them.
        return mean if hasattr(keras, "ops") else keras.backend.constant(mean, dtype)


class _Variables:
    """The metrics' state, where TensorFlow and torch keep it."""

    def get(self, variable: Any) -> float:
        return read(variable)

    def set(self, variable: Any, value: float) -> None:
        variable.assign(value)


class _JaxState(_Variables):
    """JAX passes it to the step and gets it back."""

    def __init__(self, model: Any, state: Sequence[Any]) -> None:
        self._index = {id(variable): i for i, variable in enumerate(model.metrics_variables)}
        self.load(state)

    def load(self, state: Sequence[Any]) -> None:
        self._values = list(state[-1])
        self.state = (*state[:-1], self._values)

    def get(self, variable: Any) -> float:
        return read(self._values[self._index[id(variable)]])

    def set(self, variable: Any, value: float) -> None:
        import jax

        index = self._index[id(variable)]
        old = self._values[index]
        place = old.sharding if old.committed else None
        self._values[index] = jax.device_put(np.asarray(value, old.dtype), place)
