"""The one definition of a histogram's bins and moments, computed where the values are."""

from __future__ import annotations

import math
import sys
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import pairwise
from types import SimpleNamespace
from typing import Any, NamedTuple

from mlmetrics.media._arrays import library_of, numpy, on_host

# Values are taken in parts, so that the temporary arrays stay small.
_PART_ON_HOST, _PART_ON_DEVICE = 1 << 16, 1 << 22


class Distribution(NamedTuple):
    """Bin i holds `edges[i] <= value < edges[i + 1]`, and the last also its upper edge."""

    edges: Sequence[float]
    counts: Sequence[float]
    # Of the finite values, and NaN if there are none.
    min: float = math.nan
    max: float = math.nan
    mean: float = math.nan
    std: float = math.nan
    nonfinite: int = 0


def even_edges(low: float, high: float, bins: int) -> list[float]:
    if low == high:
        low, high = low - 0.5, high + 0.5
    width = (high - low) / bins
    if math.isinf(width):  # The range is too wide for a float.
        return [2 * edge for edge in even_edges(low / 2, high / 2, bins)]
    return [*(min(index * width + low, high) for index in range(bins)), high]


def of_floats(values: Sequence[float], bins: int) -> Distribution:
    """With no array library."""
    if not (finite := list(filter(math.isfinite, values))):
        return Distribution((), (), nonfinite=len(values))
    low, high = min(finite), max(finite)
    edges, counts, scale = even_edges(low, high, bins), [0] * bins, _scale(low, high)
    for value in finite:
        counts[bisect_right(edges, value, 1, bins) - 1] += 1
    mean = math.fsum(value / scale for value in finite) / len(finite)
    std = math.sqrt(math.fsum((value / scale - mean) ** 2 for value in finite) / len(finite))
    return Distribution(
        edges, counts, low, high, mean * scale, std * scale, len(values) - len(finite)
    )


class _Operations(NamedTuple):
    """What differs between array libraries."""

    module: Any  # with isfinite, where, min, max and sum
    parts: Callable[[Any], Iterator[Any]]  # flat, and of a floating type
    below: Callable[[Any, Sequence[float]], Any]  # how many values are below each edge


def of_array(array: Any, bins: int) -> Distribution:
    """Of a numpy array or a framework's tensor. Only the results leave its device."""
    xp, parts, below = _OPERATIONS[library_of(array)]()
    size, extents = math.prod(array.shape), []
    for part in parts(array):
        finite = xp.isfinite(part)
        low, high = xp.where(finite, part, math.inf), xp.where(finite, part, -math.inf)
        extents.append((xp.sum(finite), xp.min(low), xp.max(high)))
    sizes = [int(each[0]) for each in extents]
    if not (count := sum(sizes)):
        return Distribution((), (), nonfinite=size)
    low, high = min(float(each[1]) for each in extents), max(float(each[2]) for each in extents)
    edges, scale, found = even_edges(low, high, bins), _scale(low, high), []
    for part, own in zip(parts(array), sizes, strict=True):
        masked = partial(xp.where, xp.isfinite(part)) if own < part.shape[0] else _unmasked
        scaled = masked(part / scale, 0.0)
        center = xp.sum(scaled) / max(own, 1)
        squares = xp.sum(masked(scaled - center, 0.0) ** 2)
        found.append((below(masked(part, math.inf), edges[1:-1]), center, squares))
    totals = [0, *numpy().sum([on_host(each[0]) for each in found], 0, "i8").tolist(), count]
    centers = [(own, float(each[1])) for own, each in zip(sizes, found, strict=True)]
    mean = math.fsum(own * center for own, center in centers) / count
    between = math.fsum(own * (center - mean) ** 2 for own, center in centers)
    std = math.sqrt((math.fsum(float(each[2]) for each in found) + between) / count)
    counts = [upper - lower for lower, upper in pairwise(totals)]
    return Distribution(edges, counts, low, high, mean * scale, std * scale, size - count)


def _unmasked(part: Any, other: float) -> Any:
    return part


def _scale(low: float, high: float) -> float:
    """A power of two near the values, so that dividing is exact and no square overflows."""
    return math.ldexp(1.0, math.frexp(max(-low, high, 1e-30))[1] - 2)


def _slices(flat: Any, size: int) -> Iterator[Any]:
    return (flat[start : start + size] for start in range(0, flat.shape[0], size))


def _edges_for(part: Any, edges: Sequence[float]) -> Any:
    """In the values' own type, rounded up, so that each value stays on its side of each edge."""
    np = numpy()
    exact = np.array(edges, np.float64)
    if "64" in str(part.dtype):
        return exact
    rounded = exact.astype(np.float32)
    return np.where(rounded < exact, np.nextafter(rounded, np.float32(math.inf)), rounded)


def _of_numpy() -> _Operations:
    np = numpy()
    return _Operations(
        np,
        lambda array: (p.astype(np.float64) for p in _slices(array.reshape(-1), _PART_ON_HOST)),
        lambda part, edges: np.sort(part).searchsorted(edges),
    )


def _of_torch() -> _Operations:
    torch = sys.modules["torch"]

    def parts(tensor: Any) -> Iterator[Any]:
        is_wide = tensor.dtype in (torch.float64, torch.int64, torch.int32) and not tensor.is_mps
        kind = torch.float64 if is_wide else torch.float32
        return (part.to(kind) for part in _slices(tensor.reshape(-1), _PART_ON_DEVICE))

    def below(part: Any, edges: Sequence[float]) -> Any:
        bounds = torch.from_numpy(_edges_for(part, edges)).to(part.device)
        bins = torch.bucketize(part, bounds, right=True, out_int32=True)
        return torch.bincount(bins, minlength=len(edges) + 1).cumsum(0)[:-1]

    return _Operations(torch, parts, below)


def _of_jax() -> _Operations:
    jnp = sys.modules["jax"].numpy

    def parts(array: Any) -> Iterator[Any]:
        kind = "float64" if array.dtype.itemsize == 8 else "float32"
        return (part.astype(kind) for part in _slices(array.reshape(-1), _PART_ON_DEVICE))

    return _Operations(
        jnp, parts, lambda part, edges: jnp.searchsorted(jnp.sort(part), _edges_for(part, edges))
    )


def _of_tensorflow() -> _Operations:
    tf = sys.modules["tensorflow"]
    module = SimpleNamespace(
        isfinite=tf.math.is_finite,
        where=lambda mask, part, other: tf.where(mask, part, tf.constant(other, part.dtype)),
        min=tf.reduce_min,
        max=tf.reduce_max,
        sum=lambda x: tf.math.count_nonzero(x) if x.dtype == tf.bool else tf.reduce_sum(x),
    )

    def parts(tensor: Any) -> Iterator[Any]:
        kind = tf.float64 if tensor.dtype in (tf.float64, tf.int64, tf.int32) else tf.float32
        return (tf.cast(part, kind) for part in _slices(tf.reshape(tensor, [-1]), _PART_ON_DEVICE))

    return _Operations(
        module, parts, lambda part, edges: tf.searchsorted(tf.sort(part), _edges_for(part, edges))
    )


_OPERATIONS = {None: _of_numpy, "torch": _of_torch, "jax": _of_jax, "tensorflow": _of_tensorflow}
