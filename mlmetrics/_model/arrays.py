"""Work on long histories that numpy speeds up. None of it needs numpy."""

from __future__ import annotations

import math
from array import array
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate, chain, pairwise
from typing import Any, TypeVar

from mlmetrics._model.columns import numpy_for
from mlmetrics._model.history import History, columns_of, extend_history, from_numpy, take_rows

_Key = TypeVar("_Key")


def within(history: History, start: float | None, stop: float | None) -> History:
    """The points whose steps are from `start` to `stop`. None leaves that end open."""
    if start is None and stop is None:
        return history
    low, high = -(2**63) if start is None else start, 2**63 - 1 if stop is None else stop
    if numpy_for(len(history)) is None:
        return take_rows(
            history, [row for row, step in enumerate(history.steps) if low <= step <= high]
        )
    columns = history.to_numpy()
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
                wholes[name] = _Joined(_room(counts.get(name, 0)))
            wholes[name].add(part)
    return {name: whole.history() for name, whole in wholes.items()}


def _room(count: int) -> list[Any]:
    numpy = numpy_for(count)
    return [numpy.empty(count, code) for code in "qdd"] if numpy else []


def stacked(
    numpy: Any, parts: Iterable[tuple[_Key, History]], counts: Mapping[_Key, int]
) -> tuple[list[int], list[Any]]:
    """The lengths of whole histories, and their columns end to end, in the order of `counts`.

    That has the lengths to expect. If they are right, each point is copied only once.
    """
    bounds = [0, *accumulate(counts.values())]
    columns = [numpy.empty(bounds[-1], code) for code in "qdd"]
    rooms = ([column[start:stop] for column in columns] for start, stop in pairwise(bounds))
    wholes = dict(zip(counts, map(_Joined, rooms), strict=True))
    for key, part in parts:
        wholes[key].add(part)
    histories = [whole.history() for whole in wholes.values()]
    if (lengths := list(map(len, histories))) != list(counts.values()):
        each = zip(*(history.to_numpy() for history in histories), strict=True)
        columns = list(map(numpy.concatenate, each))
    return lengths, columns


class _Joined:
    """Parts copied into arrays that were made once, for as long as they fit."""

    def __init__(self, columns: Sequence[Any]) -> None:
        self._columns, self._room, self._used = columns, len(columns[0]) if columns else 0, 0
        self._grown = None if columns else History()

    def add(self, part: History) -> None:
        stop = self._used + len(part)
        if self._grown is None and stop <= self._room:
            for column, added in zip(self._columns, columns_of(part), strict=True):
                column[self._used : stop] = added
            self._used = stop
        else:
            self._grown = self.history()
            extend_history(self._grown, part)

    def history(self) -> History:
        if self._grown is not None:
            return self._grown
        return from_numpy(column[: self._used] for column in self._columns)
