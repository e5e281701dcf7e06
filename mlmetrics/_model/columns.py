"""Work on columns of numbers: arrays, or memoryviews of numpy's."""

from __future__ import annotations

import math
import sys
from array import array
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from importlib import import_module
from typing import Any, NamedTuple, TypeVar

# The points for which numpy repays the cost of its calls, and that of importing it.
_WORTH_CALLING, _WORTH_IMPORTING = 2_000, 400_000

_Key = TypeVar("_Key")


class Columns(NamedTuple):
    """The storage of a history. Each column is an array, or a memoryview of numpy's."""

    steps: Any
    values: Any
    times: Any


def numpy_for(points: int) -> Any:
    """numpy, if it is installed and would save time on this many points. Otherwise None."""
    if points < (_WORTH_CALLING if "numpy" in sys.modules else _WORTH_IMPORTING):
        return None
    try:
        return import_module("numpy")
    except ImportError:
        return None


def rows_of(keys: Sequence[_Key]) -> Iterable[tuple[_Key, Sequence[int]]]:
    """Each key's rows. Loops mostly log the same names in turn, and then the rows are ranges."""
    count = period = len(keys)
    with suppress(ValueError, IndexError):
        period = keys.index(keys[0], 1)
    if keys[period:] == keys[: count - period] and len(set(keys[:period])) == period:
        return ((keys[first], range(first, count, period)) for first in range(period))
    rows = defaultdict(list)
    for index, key in enumerate(keys):
        rows[key].append(index)
    return rows.items()


def taken(column: Any, rows: Sequence[int]) -> array[Any]:
    """These rows of an array. A range must go forwards."""
    if isinstance(rows, range):
        return column[rows.start : rows.stop : rows.step]  # type: ignore[no-any-return]
    return array(column.typecode, [column[row] for row in rows])


def extremes(values: Sequence[float]) -> tuple[int, int] | None:
    """The first positions of the least and the greatest finite value."""
    finite = values if math.isfinite(sum(values)) else list(filter(math.isfinite, values))
    return (values.index(min(finite)), values.index(max(finite))) if finite else None
