"""The distribution of an array's values."""

from __future__ import annotations

import json
import math
import sys
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import pairwise
from typing import Any

from mlmetrics._model.scalars import Unusable, to_value
from mlmetrics._util.log import short_repr
from mlmetrics.media import _arrays
from mlmetrics.media._reduce import Distribution, even_edges, of_array, of_floats
from mlmetrics.media._value import Media, Ready

MAX_BINS = 10_000
# Between these sizes, the caller only copies the values. Fewer are reduced about as quickly, and a
# copy of more would take too much memory.
_FEWEST_COPIED, _MOST_BYTES_COPIED = 10_000, 64 << 20


class Histogram(Media[Distribution]):
    """The distribution of `values`, or one that is given as `counts` and `edges`.

    Its mean, std, min and max are also logged as the metrics `<name>/mean` and so on, and the
    number of NaNs and infinities as `<name>/nonfinite`, from the first time that there are any.

    Args:
        values: Any framework's array, of any shape, or a sequence of numbers or arrays. One
            tensor on an accelerator is reduced there.
        bins: How many bins of equal width span the finite values.
        counts: The number in each bin. The moments are then estimated from the bins.
        edges: The bounds of the bins, rising. There is one more of these than of `counts`.
    """

    __module__ = "mlmetrics.media"
    media_kind = "histogram"

    def __init__(
        self, values: Any = None, *, bins: int = 64, counts: Any = None, edges: Any = None
    ) -> None:
        self._take_snapshot(partial(self._snapshot, values, bins, counts, edges))

    @property
    def edges(self) -> list[float]:
        return list(self._content().edges)

    @property
    def counts(self) -> list[float]:
        return list(self._content().counts)

    @property
    def count(self) -> float:
        """The number of finite values. The moments are theirs, and NaN if there are none."""
        return sum(self._content().counts)

    @property
    def min(self) -> float:
        return self._content().min

    @property
    def max(self) -> float:
        return self._content().max

    @property
    def mean(self) -> float:
        return self._content().mean

    @property
    def std(self) -> float:
        return self._content().std

    @property
    def nonfinite(self) -> int:
        """The number of NaNs and infinities, which are in no bin."""
        return self._content().nonfinite

    def _brief(self) -> str:
        apart = f", {self.nonfinite:,} not finite" if self.nonfinite else ""
        if not self.count:
            return f"no finite value{apart}"
        moments = f"from {self.min:.4g} to {self.max:.4g}, mean {self.mean:.4g}, std {self.std:.4g}"
        return f"{self.count:,.10g} values {moments}{apart}"

    def _encoded(self) -> bytes:
        fields = (found := self._content())._asdict()
        if found.counts and list(found.edges) == even_edges(
            found.min, found.max, len(found.counts)
        ):
            del fields["edges"]
        return json.dumps(fields, separators=(",", ":")).encode()

    @staticmethod
    def _decode(stored: bytes) -> Distribution:
        fields = json.loads(stored)
        counts = [each if type(each) is int else float(each) for each in fields["counts"]]
        low, high, mean, std = (float(fields[key]) for key in ("min", "max", "mean", "std"))
        edges = fields["edges"] if "edges" in fields else even_edges(low, high, len(counts))
        return Distribution(
            [*map(float, edges)], counts, low, high, mean, std, int(fields["nonfinite"])
        )

    def _snapshot(
        self, values: Any, bins: int, counts: Any, edges: Any
    ) -> Callable[[], Distribution]:
        if _is_counts_and_edges(values) and counts is None and edges is None:
            values, (counts, edges) = None, values
        if values is None and counts is not None and edges is not None:
            return Ready(of_bins(counts, edges))
        if values is None or counts is not None or edges is not None:
            raise Unusable("arguments", "Histogram takes values, or counts= and edges=", TypeError)
        if type(bins) is not int or not 0 < bins <= MAX_BINS:
            raise Unusable("bins", f"bins must be 1 to {MAX_BINS:,}, not {short_repr(bins)}")
        if not hasattr(values, "shape") and _is_several(values):
            values = _joined(list(values))
        if not hasattr(values, "shape"):
            floats = list(_flat(values))
            if len(floats) < _FEWEST_COPIED or not sys.modules.get("numpy"):
                return Ready(of_floats(floats, bins))
            values = floats
        elif hasattr(values, "compressed"):  # a masked array
            values = values.compressed()
        tensor = _arrays.plain_tensor(values)
        if _arrays.is_on_device(tensor):
            return Ready(of_array(tensor, bins))
        array = _arrays.on_host(tensor)
        if array.size < _FEWEST_COPIED or array.nbytes > _MOST_BYTES_COPIED:
            return Ready(of_array(array, bins))
        self._weight = array.nbytes
        return partial(of_array, array.copy("K").ravel("K"), bins)


class HistogramWithNorm(Histogram):
    """One whose values' Euclidean norm is logged with its moments."""

    @property
    def norm(self) -> float:
        if self.nonfinite:
            return math.nan
        return math.sqrt(self.count) * math.hypot(self.mean, self.std) if self.count else 0.0


def of_bins(given_counts: Any, given_edges: Any) -> Distribution:
    """The moments take each value to be in the middle of its bin."""
    if len(given_counts) > MAX_BINS:
        raise Unusable("bins", f"it has {len(given_counts):,} bins, and the limit is {MAX_BINS:,}")
    counts = [int(each) if each.is_integer() else each for each in _flat(given_counts)]
    edges = list(_flat(given_edges))
    if len(edges) != len(counts) + 1:
        message = f"it has {len(counts)} counts, which need {len(counts) + 1} edges"
        raise Unusable("edges", f"{message}, not {len(edges)}")
    if not all(map(math.isfinite, edges)) or edges != sorted(edges):
        raise Unusable("edges", "its edges must be finite, and must rise")
    if not all(0 <= each < math.inf for each in counts):
        raise Unusable("counts", "its counts must be finite, and not negative")
    if not (held := [(n, *ends) for n, ends in zip(counts, pairwise(edges), strict=True) if n]):
        return Distribution(edges, counts)
    total = sum(counts)
    middles = [(n / total, low / 2 + high / 2) for n, low, high in held]
    mean = math.fsum(share * middle for share, middle in middles)
    std = math.hypot(*(math.sqrt(share) * (middle - mean) for share, middle in middles))
    return Distribution(edges, counts, held[0][1], held[-1][2], mean, std)


def _is_counts_and_edges(values: Any) -> bool:
    """Whether it is what `numpy.histogram` or `torch.histogram` returns."""
    if not (isinstance(values, tuple) and len(values) == 2):
        return False
    first, second = (tuple(getattr(each, "shape", ())) for each in values)
    return len(first) == 1 and second == (first[0] + 1,)


def _is_several(values: Any) -> bool:
    return isinstance(values, Iterable) and not isinstance(values, str | bytes | dict)


def _joined(parts: list[Any]) -> Any:
    """One array, if all are arrays, such as a model's parameters."""
    are_arrays = parts and all(hasattr(each, "shape") for each in parts)
    return _arrays.numpy().concatenate(list(map(_raveled, parts))) if are_arrays else parts


def _raveled(array: Any) -> Any:
    return _arrays.on_host(_arrays.plain_tensor(array)).ravel()


def _flat(values: Any) -> Iterator[float]:
    if hasattr(values, "shape"):
        yield from map(float, _raveled(values).tolist())
    elif _is_several(values):
        for each in values:
            yield from (each,) if type(each) is float else _flat(each)
    else:
        yield to_value(values)
