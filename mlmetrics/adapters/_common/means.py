"""Weighted means of values that may still be on a device."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

from mlmetrics._host.interrupts import pass_on_interrupt
from mlmetrics._model.devices import read_together
from mlmetrics._model.scalars import QUICK, Unusable, is_being_captured, to_value
from mlmetrics.adapters._common.output import Output
from mlmetrics.alerts._steps import StepFacts

# Bounds the device memory that a long pass or a rare record can hold.
_MAX_HELD = 4096
_MAX_CLASSES = 100
# The first batches, whose JAX values are copied until it is known whether the step donates them.
_COPIED_BATCHES = 8


def to_float(value: Any) -> float | None:
    """A scalar of any framework as a float, or None. This waits for the value's device."""
    try:
        return to_value(value)
    except Unusable:
        return None


def per_class(values: Mapping[Any, Any]) -> dict[Any, Any]:
    """With each short vector, such as an F1Score's, as a mapping from its indices."""
    spread = dict(values)
    for key, value in values.items():
        is_list = isinstance(value, list | tuple)
        shape: Any = [len(value)] if is_list else getattr(value, "shape", ())
        if len(shape) == 1 and 1 < shape[0] <= _MAX_CLASSES:
            spread[key] = {index: value[index] for index in range(shape[0])}
    return spread


def hold(value: Any) -> Any:
    """What to keep until the next record: a float, or a device's tensor that nothing can change."""
    if type(value) is float:
        return value
    if quick := QUICK.get(type(value)):
        try:
            if type(number := quick(value)) is float or type(number) is int:
                return float(number)
        except (ValueError, RuntimeError, OverflowError) as error:
            pass_on_interrupt(error)
    if hasattr(value, "block_until_ready") and value.size == 1:
        return value  # JAX
    if hasattr(value, "detach") and value.numel() == 1:
        if getattr(value, "is_cpu", False) or is_being_captured(value):
            return to_float(value)
        # A copy, which `loss /= 4` after the call cannot reach.
        return (value.detach() if value.requires_grad else value).clone()
    if type(value).__name__ == "EagerTensor" and value.shape.num_elements() == 1:
        return value
    return to_float(value)


class Sums:
    """For each metric, its weighted total and its weight, in float64."""

    def __init__(self) -> None:
        self._sums: dict[str, tuple[float, float]] = {}
        self.samples = self.tokens = 0.0

    def add(self, metric: str, total: float, weight: float) -> None:
        old_total, old_weight = self._sums.get(metric, (0.0, 0.0))
        self._sums[metric] = (old_total + total, old_weight + weight)

    def merge(self, other: Sums) -> None:
        for metric, (total, weight) in other._sums.items():
            self.add(metric, total, weight)
        self.samples += other.samples
        self.tokens += other.tokens

    def means(self) -> dict[str, float]:
        return {metric: total / weight for metric, (total, weight) in self._sums.items()}


class Batches:
    """The sums of batches. What is on a device stays there until `take()` reads it all at once."""

    def __init__(self, scope: str, output: Output) -> None:
        self.scope = scope
        # Each step's own value is kept too, of the metrics that `is_watched` picks.
        self.is_watched: Callable[[str], bool] | None = None
        self.step, self.facts = 0, StepFacts()
        self._output = output
        self._held: list[tuple[str, Any, Any, int]] = []
        self._counts: list[Any] = []
        self._tokens: list[Any] = []
        self._sums = Sums()
        self._added = 0
        self._copied: list[Any] = []
        self._copying = True

    def add(self, values: Mapping[str, Any], weight: Any) -> None:
        keep = hold
        if self._copying:
            keep = self._hold_copy
            self._added += 1
            if self._added == _COPIED_BATCHES:
                self._copying = any(array.is_deleted() for array in self._copied)
                self._copied = []
        weight = keep(weight)
        is_usual = type(weight) is float and 0.0 < weight < math.inf
        for metric, value in values.items():
            kept = keep(value)
            if kept is None or not isinstance(metric, str) or not metric:
                self._output.reject(self.scope, metric, value)
            elif is_usual and type(kept) is float:
                self._sums.add(metric, kept * weight, weight)
                if self.is_watched and self.is_watched(metric):
                    self.facts.add(metric, self.step, kept, weight)
            else:
                self._held.append((metric, kept, weight, self.step))
        if len(self._held) >= _MAX_HELD:
            self._read()

    def count(self, samples: Any) -> None:
        if type(samples) is int and 0 < samples < 2**30:
            self._sums.samples += samples
            return
        self._counts.append(hold(samples))
        if len(self._counts) >= _MAX_HELD:
            self._read()

    def count_tokens(self, tokens: Any) -> None:
        self._tokens.append(self._hold_copy(tokens) if self._copying else hold(tokens))
        if len(self._tokens) >= _MAX_HELD:
            self._read()

    def tokens(self) -> float:
        """The tokens that `take()` has yet to give. This waits for their device."""
        held, self._tokens = self._tokens, []
        self._add_tokens(_floats(held))
        return self._sums.tokens

    def take(self) -> Sums:
        self._read()
        sums, self._sums = self._sums, Sums()
        return sums

    def _hold_copy(self, value: Any) -> Any:
        """As `hold`, but safe from JAX's donation, at a cost that most loops need not pay."""
        kept = hold(value)
        if not hasattr(kept, "is_deleted") or kept.is_deleted():
            return kept
        if self._added < _COPIED_BATCHES and len(self._copied) < _MAX_HELD:
            self._copied.append(kept)
        return kept.copy()

    def _add_tokens(self, counts: list[float | None]) -> None:
        for count in counts:
            if count is not None and 0 <= count < math.inf:
                self._sums.tokens += count
            else:
                self._output.warn(
                    "A count of tokens was left out: it must be one finite number, 0 or more."
                )

    def _read(self) -> None:
        held, counts, tokens = self._held, self._counts, self._tokens
        if not (held or counts or tokens):
            return
        self._held, self._counts, self._tokens = [], [], []
        numbers = _floats([*counts, *tokens, *(part for row in held for part in row[1:3])])
        first, rest = len(counts), len(counts) + len(tokens)
        for count in numbers[:first]:
            if count and 0.0 < count < math.inf:
                self._sums.samples += count
        if tokens:
            self._add_tokens(numbers[first:rest])
        for index, (metric, kept, _, step) in enumerate(held):
            value, weight = numbers[rest + 2 * index], numbers[rest + 2 * index + 1]
            if value is None:
                self._output.reject(self.scope, metric, kept)
            elif weight is None or not 0 <= weight < math.inf:
                self._output.warn(
                    f"A batch was left out of {self.scope + metric!r}: its size or weight must be "
                    "one finite number, 0 or more."
                )
            elif weight:  # a batch that is all padding has the mean NaN, and counts for nothing
                self._sums.add(metric, value * weight, weight)
                if self.is_watched and self.is_watched(metric):
                    self.facts.add(metric, step, value, weight)


def _floats(held: list[Any]) -> list[float | None]:
    """What `hold` gave, after one wait for each device."""
    return [n if type(n) is float else to_float(n) for n in read_together(held, recurring=False)]
