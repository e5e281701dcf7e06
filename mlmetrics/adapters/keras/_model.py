"""A Keras model's steps and learning rates, in Keras 2 and on each backend of Keras 3."""

from __future__ import annotations

import dis
import inspect
from itertools import pairwise
from types import CodeType
from typing import Any

import keras

_OPTIMIZERS = ("Optimizer", "_BaseOptimizer", "OptimizerV2")


def is_stock(model: Any, method: str) -> bool:
    """Whether `train_step` or `test_step` is Keras's own, whose every effect is known."""
    function = getattr(getattr(model, method), "__func__", None)
    return function is getattr(keras.Model, method)


def read(variable: Any) -> float:
    value = getattr(variable, "value", variable)
    value = value() if callable(value) else value  # a method in Keras 2
    # A mirrored variable has no float().
    return float(value if hasattr(type(value), "__float__") else value.numpy())


class Optimizers:
    """Counts a model's updates: those of its optimizer, or its batches if that is unused."""

    def __init__(self, model: Any) -> None:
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
        stock = is_stock(model, "train_step")
        # Reading a variable at every batch is slow, so count instead where that must agree.
        self._predictable = stock and self._inner is self.own
        # A step that accumulates gradients by hand leaves the count alone at first, as a GAN does.
        self.used = stock or (self.own is not None and "optimizer" in _used_by_step(type(model)))

    @property
    def updates(self) -> int:
        if self.used:
            return self._applied // self.batches_per_step
        return self._at_start // self.batches_per_step + self._batches

    def count(self, batches: int, *, single: bool) -> bool:
        """Note that `batches` were run. True if only `check()` can tell how many updates it was."""
        self._batches += batches
        if self._predictable and single:
            self._applied += 1
            return False
        return self.used or self._batches == batches

    def check(self) -> None:
        self._applied = self._read(self._inner)
        self.used |= self._applied != self._at_start

    def rates(self) -> dict[str, float]:
        named = list(self._others.items())
        if self.used:
            parts = getattr(self._inner, "optimizers", [self._inner])  # of a MultiOptimizer
            named[:0] = [(str(index), part) for index, part in enumerate(parts)]
        return {
            f"learning_rate/{name}" if index else "learning_rate": self._rate(optimizer)
            for index, (name, optimizer) in enumerate(named)
        }

    def _rate(self, optimizer: Any) -> float:
        rate = getattr(optimizer, "_learning_rate", None)
        rate = optimizer.learning_rate if rate is None else rate
        if isinstance(rate, keras.optimizers.schedules.LearningRateSchedule):
            # The optimizer itself would give the rate of the next step.
            applied = self._applied if optimizer is self._inner else self._read(optimizer)
            applied -= applied % (getattr(optimizer, "gradient_accumulation_steps", 1) or 1)
            convert = getattr(getattr(keras, "ops", None), "convert_to_tensor", None)
            step = max(applied - 1, 0)
            if convert is None:
                import tensorflow as tf

                return read(rate(tf.constant(step, tf.int64)))
            return read(rate(convert(step)))
        return read(rate() if callable(rate) else rate)

    @staticmethod
    def _read(optimizer: Any) -> int:
        """Batches applied. Under accumulation `iterations` is this, divided and rounded down."""
        counter = getattr(optimizer, "_iterations", None)
        counter = getattr(optimizer, "iterations", 0) if counter is None else counter
        return int(read(counter))


def _used_by_step(kind: type) -> set[str]:
    """Each `self.<name>` in a model's `train_step`, and in the user's methods that it calls."""

    def code_of(name: str) -> list[CodeType]:
        method = getattr(kind, name, None)
        code = getattr(inspect.unwrap(method), "__code__", None) if callable(method) else None
        return [code] if code and method is not getattr(keras.Model, name, None) else []

    names, pending = {"train_step"}, code_of("train_step")
    while pending:
        code = pending.pop()
        pending += [inner for inner in code.co_consts if isinstance(inner, CodeType)]
        loads = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
        for owner, load in pairwise(loads):
            # From Python 3.13, one instruction may load two locals.
            on_self = owner.argrepr.rpartition(" ")[2] == "self"
            if on_self and load.opcode in dis.hasname and load.argval not in names:
                names.add(load.argval)
                pending += code_of(load.argval)
    return names


def _is_optimizer(value: object) -> bool:
    return any(
        base.__name__ in _OPTIMIZERS and "keras" in base.__module__ for base in type(value).__mro__
    )


def _unwrap(optimizer: Any) -> Any:
    return getattr(optimizer, "inner_optimizer", optimizer)  # of a LossScaleOptimizer
