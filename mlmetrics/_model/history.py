"""The points of one metric, and their summary."""

from __future__ import annotations

from array import array
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import repeat
from typing import Any, overload

from mlmetrics._model import Point
from mlmetrics._model.summaries import RunningSummary, extremes, rows_of, taken

__all__ = ["History", "Pairs", "RunningSummary", "extremes"]


class History(Sequence[Point]):
    """A metric's points in the order logged, kept as `steps`, `values` and `timestamps`."""

    # 24 bytes a point. Each is an array, or a memoryview of numpy's until an array is asked for:
    # numpy's large arrays are the quicker to fill.
    __slots__ = ("_steps", "_times", "_values")
    _steps: Any
    _values: Any
    _times: Any

    def __init__(self, points: Iterable[tuple[int, float, float]] = ()) -> None:
        self._steps, self._values, self._times = array("q"), array("d"), array("d")
        for step, value, timestamp in points:
            self._steps.append(step)
            self._values.append(value)
            self._times.append(timestamp)

    @property
    def steps(self) -> Sequence[int]:
        steps = self._steps = _as_array("q", self._steps)
        return steps

    @property
    def values(self) -> Sequence[float]:
        values = self._values = _as_array("d", self._values)
        return values

    @property
    def timestamps(self) -> Sequence[float]:
        times = self._times = _as_array("d", self._times)
        return times

    def to_numpy(self) -> tuple[Any, Any, Any]:
        """The steps, values and timestamps as read-only numpy arrays. Nothing is copied."""
        from mlmetrics._model.arrays import as_numpy

        return as_numpy(self)

    def by_step(self) -> History:
        """The last point of each step, sorted by step."""
        from mlmetrics._model.arrays import by_step

        return by_step(self)

    @classmethod
    def _of(cls, steps: Iterable[int], values: Iterable[float], times: Iterable[float]) -> History:
        return cls._over(array("q", steps), array("d", values), array("d", times))

    @classmethod
    def _over(cls, steps: Any, values: Any, times: Any) -> History:
        """A history that owns these arrays, or shares these memoryviews."""
        history = object.__new__(cls)
        history._steps, history._values, history._times = steps, values, times
        return history

    def _columns(self) -> tuple[Any, Any, Any]:
        return self._steps, self._values, self._times

    def _extend(
        self, steps: Iterable[int], values: Iterable[float], times: Iterable[float]
    ) -> None:
        own: tuple[Any, ...] = self.steps, self.values, self.timestamps
        own[0].extend(steps)
        own[1].extend(values)
        own[2].extend(times)

    def _add(self, other: History) -> None:
        self._extend(*map(_as_array, "qdd", other._columns()))

    def _rows(self, rows: Sequence[int]) -> History:
        if isinstance(rows, range):
            return self[rows.start : rows.stop : rows.step]
        return History._over(*map(taken, (self.steps, self.values, self.timestamps), repeat(rows)))

    def __getstate__(self) -> tuple[None, dict[str, Any]]:
        return None, {"_steps": self.steps, "_values": self.values, "_times": self.timestamps}

    def __len__(self) -> int:
        return len(self._steps)

    def __iter__(self) -> Iterator[Point]:
        # Twice as fast as calling `Point`, whose constructor is Python code.
        rows = zip(self._steps, self._values, self._times, strict=True)
        return map(tuple.__new__, repeat(Point), rows)

    @overload
    def __getitem__(self, index: int) -> Point: ...
    @overload
    def __getitem__(self, index: slice) -> History: ...
    def __getitem__(self, index: int | slice) -> Point | History:
        if isinstance(index, slice):
            return History._over(self._steps[index], self._values[index], self._times[index])
        return Point(self._steps[index], self._values[index], self._times[index])

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Sequence):
            return NotImplemented
        return len(self) == len(other) and all(a == b for a, b in zip(self, other, strict=True))

    def __repr__(self) -> str:
        if len(self) <= 4:
            return f"History({list(self)})"
        return f"History([{self[0]}, ..., {self[-1]}], {len(self):,} points)"


class Pairs(Sequence[tuple[str, Point]]):
    """Points of several metrics. Kept in columns: making the pairs costs more than sending them."""

    def __init__(self, names: list[str], points: History) -> None:
        self._names, self._points = names, points

    @classmethod
    def of(cls, pairs: Sequence[tuple[str, Point]]) -> Pairs:
        if isinstance(pairs, Pairs):
            return pairs
        return cls([name for name, _ in pairs], History(point for _, point in pairs))

    def by_name(self) -> Iterator[tuple[str, array[int], array[float], array[float]]]:
        """Each name's steps, values and timestamps."""
        steps, values, times = self._points.steps, self._points.values, self._points.timestamps
        for name, rows in self._rows.items():
            yield name, taken(steps, rows), taken(values, rows), taken(times, rows)

    def counts(self) -> dict[str, int]:
        return {name: len(rows) for name, rows in self._rows.items()}

    @cached_property
    def _rows(self) -> dict[str, Sequence[int]]:
        return dict(rows_of(self._names))

    def __len__(self) -> int:
        return len(self._names)

    def __iter__(self) -> Iterator[tuple[str, Point]]:
        return zip(self._names, self._points, strict=True)

    @overload
    def __getitem__(self, index: int) -> tuple[str, Point]: ...
    @overload
    def __getitem__(self, index: slice) -> Pairs: ...
    def __getitem__(self, index: int | slice) -> tuple[str, Point] | Pairs:
        if isinstance(index, slice):
            return Pairs(self._names[index], self._points[index])
        return self._names[index], self._points[index]


def _as_array(code: str, column: Any) -> array[Any]:
    if type(column) is array:
        return column
    copy = array(code)
    copy.frombytes(column.cast("B") if column.nbytes and column.contiguous else column.tobytes())
    return copy
