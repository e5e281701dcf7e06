"""A Keras model's state, steps and learning rates, in Keras 2 and on each backend of Keras 3."""

from __future__ import annotations

import inspect
import math
import re
import zlib
from collections.abc import Callable, Mapping
from typing import Any

import keras

from mlmetrics._host.interrupts import suppress
from mlmetrics._model.scalars import to_value
from mlmetrics.adapters._common.ranks import torch_distributed

_VARIABLE = getattr(keras, "Variable", ())  # Keras 2 has none
_OPTIMIZERS = ("Optimizer", "_BaseOptimizer", "OptimizerV2")
_MAX_READ = 1_000_000  # numbers in one variable
# Until its first update, a step that accumulates gradients by hand looks like a GAN's, which never
# uses the model's optimizer. If its source does not tell, the optimizer is read after each of the
# first batches, and then at records.
_WATCHED_BATCHES = 64


def is_stock(model: Any, method: str) -> bool:
    """Whether `train_step` or `test_step` is Keras's own, whose every effect is known."""
    function = getattr(getattr(model, method), "__func__", None)
    return function is getattr(keras.Model, method)


def read(variable: Any) -> float:
    """A Keras 3 variable is read through its tensor: its own numpy() warns on torch."""
    return to_value(variable.value if isinstance(variable, _VARIABLE) else variable)


def on_torch_ranks() -> bool:
    """Whether each rank has metric variables of its own, so that only `logs` are reduced."""
    return keras.backend.backend() == "torch" and torch_distributed() is not None


def take_evaluated_flag(model: Any) -> bool:
    """Whether `evaluate` ran since the last call. Keras 3's sets `stop_evaluating`, to False."""
    if vars(model).get("stop_evaluating") is None:
        return False
    model.stop_evaluating = None
    return True


def flat_logs(logs: Mapping[str, Any]) -> dict[str, Any]:
    """With the keys that callbacks get: a metric whose result is a dict gives that dict's."""
    flat = {}
    for key, value in logs.items():
        flat.update(flat_logs(value) if isinstance(value, dict) else {key: value})
    return flat


def weights_checksum(model: Any) -> int | None:
    """Of the two smallest among the last trainable variables, which every update changes."""
    sizes = [(math.prod(each.shape), each) for each in model.trainable_weights[-6:]]
    small = [each for size, each in sorted(sizes, key=lambda pair: pair[0]) if size <= _MAX_READ]
    as_numpy = keras.ops.convert_to_numpy if hasattr(keras, "ops") else keras.backend.get_value
    with suppress(RuntimeError, TypeError, ValueError):  # sharded, or lost in a failed step
        return zlib.crc32(b"".join(as_numpy(each).tobytes() for each in small[:2])) or None
    return None


class Optimizers:
    """Counts a model's updates: those of its optimizer, or its batches if that is unused."""

    def __init__(self, model: Any, warn: Callable[[str], None]) -> None:
        self._warn = warn
        self.own = getattr(model, "optimizer", None)
        self._inner = _unwrap(self.own)
        self._others = {
            name.lstrip("_"): _unwrap(value)
            for name, value in vars(model).items()
            if _is_optimizer(value) and value is not self.own
        }
        self.batches_per_step: int = getattr(self._inner, "gradient_accumulation_steps", 1) or 1
        self._applied = self._at_start = self._read(self._inner)
        self._batches = 0
        self._has_recorded = False
        self.used = is_stock(model, "train_step")  # for a custom step, `count` finds out
        self._is_expected = not self.used and _names_own_optimizer(type(model))
        # Reading a variable at every batch is slow, so count instead where that must agree.
        self._predictable = self.used and self._inner is self.own

    @property
    def updates(self) -> int:
        if self.used or self._is_expected:
            return self._applied // self.batches_per_step
        return self._at_start // self.batches_per_step + self._batches

    def named(self) -> dict[str, Any]:
        """Each optimizer by its attribute. Beside others, a custom step's own may be a default."""
        own = self.own is not None and (self.used or not self._others)
        return {**({"optimizer": self._inner} if own else {}), **self._others}

    def count(self, batches: int, *, single: bool, sync: Callable[[], object]) -> None:
        """Note that `batches` were run. `sync` makes the optimizer's variables readable."""
        self._batches += batches
        if self._predictable and single:
            self._applied += 1
        elif self.used or self._is_expected or self._batches - batches < _WATCHED_BATCHES:
            sync()
            self._catch_up()

    def end_epoch(self) -> None:
        """After a whole epoch without an update, the step counts batches."""
        self._is_expected = False

    def rates(self) -> dict[str, float]:
        if not self.used:
            self._catch_up()
        self._has_recorded = True
        named = list(self._others.items())
        if self.used:
            parts = getattr(self._inner, "optimizers", [self._inner])  # of a MultiOptimizer
            named[:0] = [(str(index), part) for index, part in enumerate(parts)]
        return {
            f"learning_rate/{name}" if index else "learning_rate": self._rate(optimizer)
            for index, (name, optimizer) in enumerate(named)
        }

    def _catch_up(self) -> None:
        self._applied = self._read(self._inner)
        if not self.used and self._applied != self._at_start:
            self.used = True
            if self._has_recorded:
                self._warn(
                    "The step has counted batches so far, and counts the optimizer's updates from "
                    "here on. To count them from the start, accumulate with the optimizer's "
                    "gradient_accumulation_steps, or set every_n_steps above the batches of a step."
                )

    def _rate(self, optimizer: Any) -> float:
        rate = getattr(optimizer, "_learning_rate", None)
        rate = optimizer.learning_rate if rate is None else rate
        if isinstance(rate, keras.optimizers.schedules.LearningRateSchedule):
            # The optimizer itself would give the rate of the next step.
            applied = self._applied if optimizer is self._inner else self._read(optimizer)
            applied -= applied % (getattr(optimizer, "gradient_accumulation_steps", 1) or 1)
            step = max(applied - 1, 0)
            if hasattr(keras, "ops"):
                return read(rate(keras.ops.convert_to_tensor(step)))
            return read(rate(keras.backend.constant(step, "int64")))
        return read(rate() if callable(rate) else rate)

    @staticmethod
    def _read(optimizer: Any) -> int:
        """Batches applied. Under accumulation `iterations` is this, divided and rounded down."""
        counter = getattr(optimizer, "_iterations", None)
        counter = getattr(optimizer, "iterations", 0) if counter is None else counter
        return int(read(counter))


def _names_own_optimizer(kind: type) -> bool:
    """Whether `self.optimizer` is in the source of `train_step`, or of a method that it calls."""
    names, pending = {"train_step"}, ["train_step"]
    while pending:
        method: Any = getattr(kind, name := pending.pop(), None)
        with suppress(OSError, TypeError):  # It has no source, or is no method.
            if method is not getattr(keras.Model, name, None):
                found = set(re.findall(r"\bself\.(\w+)", inspect.getsource(method)))
                pending += found - names
                names |= found
    return "optimizer" in names


def _is_optimizer(value: object) -> bool:
    return any(
        base.__name__ in _OPTIMIZERS and "keras" in base.__module__ for base in type(value).__mro__
    )


def _unwrap(optimizer: Any) -> Any:
    return getattr(optimizer, "inner_optimizer", optimizer)  # of a LossScaleOptimizer
