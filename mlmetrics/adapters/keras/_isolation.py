"""Runs one batch on small metric totals. Only this module changes the values of Keras's metrics.

float32 cannot add a batch exactly to a large total, nor at all to an infinite one, and Keras keeps
no other record of a batch. So this starts only once a total is imprecise, and lasts to the epoch's
end. Where it cannot work (`RunningMeans.can_isolate`), the callback warns instead.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np

from mlmetrics._host.patches import OneCall
from mlmetrics.adapters.keras._means import RunningMean, RunningMeans
from mlmetrics.adapters.keras._model import read
from mlmetrics.adapters.keras._step import ON_JAX

# A custom train_step may read a running mean, so its totals keep the weight of this many batches.
_KEPT_BATCHES = 128


def isolate_next_batch(model: Any, means: RunningMeans) -> None:
    wrapper = model.train_function
    while isinstance(wrapper, OneCall):
        if isinstance(wrapper.around, _IsolatedStep):  # by a second MetricsCallback
            return
        wrapper = wrapper.original
    step = _IsolatedStep(model, means.imprecise, 0 if means.stock else _KEPT_BATCHES)
    OneCall(model, "train_function", step)


class _IsolatedStep:
    """A step around which the totals are scaled down to `kept` batches, and then put back.

    Afterwards the totals and the `logs` hold what Keras would have made of them.
    """

    def __init__(self, model: Any, means: list[RunningMean], kept: int) -> None:
        self._model, self._means, self._kept = model, means, kept
        self._arrays: dict[int, Any] = {}  # JAX passes the totals to the step and gets them back

    def __call__(self, step: Callable[..., Any], *arguments: Any) -> Any:
        if ON_JAX:
            self._load(arguments[0])
        bases = [self._shrink(mean) for mean in self._means]
        try:
            if ON_JAX:
                logs, state = step(self._updated(arguments[0]), *arguments[1:])
                self._load(state)
            else:
                logs = step(*arguments)
        finally:  # also when the data has run out
            results = {m.key: self._restore(m, b) for m, b in zip(self._means, bases, strict=True)}
        logs = {**logs, **results}
        return (logs, self._updated(state)) if ON_JAX else logs

    def _shrink(self, mean: RunningMean) -> tuple[float, float]:
        total, count = self._read(mean)
        mean.observe(total, count)
        base = (0.0, 0.0)
        if self._kept and count > 0 and math.isfinite(total):
            scale = 2.0 ** min(0, round(math.log2(self._kept * mean.batch_count / count)))
            base = (total * scale, count * scale)
        self._write(mean, base)
        return base

    def _restore(self, mean: RunningMean, base: tuple[float, float]) -> Any:
        gain = [new - old for new, old in zip(self._read(mean), base, strict=True)]
        mean.gain(*gain)
        dtype = mean.variables[0].dtype
        kind = np.dtype(getattr(dtype, "name", dtype)).type
        with np.errstate(all="ignore"):
            total, count = (kind(a) + kind(b) for a, b in zip(mean.seen, gain, strict=True))
            result = total / count if count else kind(0)
        mean.seen = (float(total), float(count))
        self._write(mean, mean.seen)
        # Keras 2 hands tensors to the callbacks that ask for them.
        return result if hasattr(keras, "ops") else keras.backend.constant(result, dtype)

    def _read(self, mean: RunningMean) -> list[float]:
        return [read(self._arrays.get(id(variable), variable)) for variable in mean.variables]

    def _write(self, mean: RunningMean, values: tuple[float, float]) -> None:
        for variable, value in zip(mean.variables, values, strict=True):
            if ON_JAX:
                import jax

                old = self._arrays[id(variable)]
                device = old.sharding if old.committed else None
                self._arrays[id(variable)] = jax.device_put(np.asarray(value, old.dtype), device)
            else:
                variable.assign(value)

    def _load(self, state: Sequence[Any]) -> None:
        self._arrays = dict(zip(map(id, self._model.metrics_variables), state[-1], strict=True))

    def _updated(self, state: Sequence[Any]) -> tuple[Any, ...]:
        return (*state[:-1], [self._arrays[id(each)] for each in self._model.metrics_variables])
