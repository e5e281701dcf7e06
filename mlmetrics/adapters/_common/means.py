"""Weighted means of values that may still be on a device."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from mlmetrics._model.scalars import Unusable, to_value
from mlmetrics.adapters._common.binding import RunBinding

# Bounds the device memory that a long pass or a rare record can hold.
_MAX_HELD = 4096
_MAX_CLASSES = 100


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
    """What to keep until the next record: a float, or a tensor that nothing can change."""
    if type(value) is float:
        return value
    if hasattr(value, "detach") and value.numel() == 1:
        # A copy, which `loss /= 4` after the call cannot reach.
        return (value.detach() if value.requires_grad else value).clone()
    if hasattr(value, "block_until_ready") and value.size == 1:
        return value  # JAX
    if type(value).__name__ == "EagerTensor" and value.shape.num_elements() == 1:
        return value
    return to_float(value)


class _TensorPool:
    """A pool of PyTorch CPU scalars, which `hold` copies into in place of allocating.

    A new small tensor that outlives each step splits the heap that the step's large tensors reuse,
    and the page faults that follow cost more than the adapter itself.
    """

    def __init__(self) -> None:
        self._by_dtype: dict[object, list[Any]] = {}

    def hold(self, value: Any) -> Any:
        if _is_cpu_scalar(value) and (free := self._by_dtype.get(value.dtype)):
            try:
                return free.pop().copy_(value.detach() if value.requires_grad else value)
            except RuntimeError:  # inference mode and torch.func restrict what may be written to
                pass
        return hold(value)

    def give_back(self, kept: Any) -> None:
        if _is_cpu_scalar(kept):
            self._by_dtype.setdefault(kept.dtype, []).append(kept)


def _is_cpu_scalar(value: Any) -> bool:
    is_plain = type(value).__name__ == "Tensor" and type(value).__module__ == "torch"
    return is_plain and value.is_cpu and not value.ndim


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
    """The values of batches, kept as they came until `take()` reads them all."""

    def __init__(self, scope: str, binding: RunBinding) -> None:
        self.scope = scope
        self._binding = binding
        self._held: list[tuple[str, Any, Any]] = []
        self._counts: list[Any] = []
        self._tokens: list[Any] = []
        self._pool = _TensorPool()
        self._sums = Sums()

    def add(self, metric: str, value: Any, weight: Any) -> None:
        kept = self._pool.hold(value)
        if kept is None or not isinstance(metric, str) or not metric:
            self._binding.reject(self.scope, metric, value)
            return
        self._held.append((metric, kept, weight))
        if len(self._held) >= _MAX_HELD:
            self._read()

    def count(self, samples: Any) -> None:
        self._counts.append(hold(samples))
        if len(self._counts) >= _MAX_HELD:
            self._read()

    def count_tokens(self, tokens: Any) -> None:
        self._tokens.append(hold(tokens))
        if len(self._tokens) >= _MAX_HELD:
            self._read()

    def tokens(self) -> float:
        """The tokens that `take()` has yet to give. This waits for their device."""
        held, self._tokens = self._tokens, []
        for count in map(to_float, held):
            if count is not None and 0 <= count < math.inf:
                self._sums.tokens += count
            else:
                self._binding.warn(
                    "A count of tokens was left out: it must be one finite number, 0 or more."
                )
        return self._sums.tokens

    def take(self) -> Sums:
        self._read()
        sums, self._sums = self._sums, Sums()
        return sums

    def _read(self) -> None:
        held, self._held = self._held, []
        counts, self._counts = self._counts, []
        if held:
            to_float(held[-1][1])  # one wait for the newest, rather than one for each in turn
        self._sums.samples += sum(n for n in map(to_float, counts) if n and 0 < n < math.inf)
        self.tokens()
        for metric, kept, kept_weight in held:
            value, weight = to_float(kept), to_float(kept_weight)
            if value is None:
                self._binding.reject(self.scope, metric, kept)
                continue
            self._pool.give_back(kept)
            if weight is None or not 0 <= weight < math.inf:
                self._binding.warn(
                    f"A batch was left out of {self.scope + metric!r}: its size or weight must be "
                    "one finite number, 0 or more."
                )
            elif weight:  # a batch that is all padding has the mean NaN, and counts for nothing
                self._sums.add(metric, value * weight, weight)
