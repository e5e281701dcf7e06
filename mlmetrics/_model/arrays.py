"""Work on long histories that numpy speeds up. Only `as_numpy` needs it."""

from __future__ import annotations

import math
import sys
from array import array
from collections.abc import Iterable, Mapping, Sequence
from importlib import import_module
from itertools import chain, pairwise
from typing import Any

from mlmetrics._model.history import History
from mlmetrics._util.log import optional

# The points for which numpy repays the cost of its calls, and that of importing it.
_WORTH_CALLING, _WORTH_IMPORTING = 2_000, 400_000


def numpy_for(points: int) -> Any:
    """numpy, if it is installed and would save time on this many points. Otherwise None."""
    if points < (_WORTH_CALLING if "numpy" in sys.modules else _WORTH_IMPORTING):
        return None
    try:
        return import_module("numpy")
    except ImportError:
        return None


def as_numpy(history: History) -> tuple[Any, Any, Any]:
    numpy = optional("numpy", "numpy", "to_numpy()")
    steps, values, times = (numpy.asarray(memoryview(c).toreadonly()) for c in history._columns())
    return steps.view("int64"), values, times


def from_numpy(columns: Iterable[Any]) -> History:
    """A history that shares the memory of these steps, values and times."""
    return History._over(*(column.data for column in columns))


def by_step(history: History) -> History:
    if (numpy := numpy_for(len(history))) is None:
        last = {step: row for row, step in enumerate(history.steps)}
        return history._rows([last[step] for step in sorted(last)])
    columns = as_numpy(history)
    steps, order = columns[0], None
    if (steps[1:] < steps[:-1]).any():
        order = steps.argsort(kind="stable")
        steps = steps[order]
    is_last = numpy.append(steps[1:] != steps[:-1], True)
    if order is None and is_last.all():
        return from_numpy(columns)
    rows = is_last if order is None else order[is_last]
    del steps, order
    return from_numpy(column[rows] for column in columns)


def within(history: History, start: float | None, stop: float | None) -> History:
    """The points whose steps are from `start` to `stop`. None leaves that end open."""
    if start is None and stop is None:
        return history
    low, high = -(2**63) if start is None else start, 2**63 - 1 if stop is None else stop
    if numpy_for(len(history)) is None:
        return history._rows([row for row, step in enumerate(history.steps) if low <= step <= high])
    columns = as_numpy(history)
    kept = (columns[0] >= low) & (columns[0] <= high)
    return history if kept.all() else from_numpy(column[kept] for column in columns)


def ranges(columns: Sequence[Any], starts: Sequence[int]) -> list[tuple[float, float]]:
    """The least and greatest value from each of `starts` to the next, of columns put end to end.

    Both are NaN where a value is not finite.
    """
    if (numpy := numpy_for(sum(map(len, columns)))) is None:
        values = array("d", chain.from_iterable(columns))
        parts = (values[start:stop] for start, stop in pairwise([*starts, len(values)]))
        return [(min(p), max(p)) if _all_finite(p) else (math.nan, math.nan) for p in parts]
    values = numpy.concatenate(columns)
    with numpy.errstate(invalid="ignore"):
        lows, highs = numpy.minimum.reduceat(values, starts), numpy.maximum.reduceat(values, starts)
    odd = ~(numpy.isfinite(lows) & numpy.isfinite(highs))
    lows[odd] = highs[odd] = math.nan
    return list(zip(lows.tolist(), highs.tolist(), strict=True))


def _all_finite(values: Sequence[float]) -> bool:
    return math.isfinite(sum(values)) or all(map(math.isfinite, values))


def joined(
    chunks: Iterable[Mapping[str, History]], counts: Mapping[str, int]
) -> dict[str, History]:
    """Whole histories from their consecutive parts. `counts` has the lengths to expect."""
    wholes: dict[str, _Joined] = {}
    for chunk in chunks:
        for name, part in chunk.items():
            if name not in wholes:
                wholes[name] = _Joined(counts.get(name, 0))
            wholes[name].add(part)
    return {name: whole.history() for name, whole in wholes.items()}


class _Joined:
    """Parts copied into arrays that were made once, for as long as they fit."""

    def __init__(self, count: int) -> None:
        numpy = numpy_for(count)
        self._room, self._used = count if numpy else 0, 0
        self._columns = [numpy.empty(count, code) for code in "qdd"] if numpy else []
        self._grown = None if numpy else History()

    def add(self, part: History) -> None:
        stop = self._used + len(part)
        if self._grown is None and stop <= self._room:
            for column, added in zip(self._columns, part._columns(), strict=True):
                column[self._used : stop] = added
            self._used = stop
        else:
            self._grown = self.history()
            self._grown._add(part)

    def history(self) -> History:
        if self._grown is not None:
            return self._grown
        return from_numpy(column[: self._used] for column in self._columns)
