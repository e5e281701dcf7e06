"""The points of one metric, and their summary."""

from __future__ import annotations

from array import array
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import islice, repeat
from operator import lt
from typing import Any, overload

from mlmetrics import _pickles
from mlmetrics._model.columns import Columns, extremes, numpy_for, rows_of, taken
from mlmetrics._model.points import Point, Summary, summary_of
from mlmetrics._util.log import optional


class History(Sequence[Point]):
    """A metric's points in the order logged, kept as `steps`, `values` and `timestamps`."""

    __module__ = "mlmetrics.readers"  # A pickle names only public classes.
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
        numpy = optional("numpy", "numpy", "to_numpy()")
        steps, values, times = (numpy.asarray(memoryview(c).toreadonly()) for c in columns_of(self))
        return steps.view("int64"), values, times

    def by_step(self) -> History:
        """The last point of each step, sorted by step."""
        if (numpy := numpy_for(len(self))) is None:
            if all(map(lt, self._steps, islice(self._steps, 1, None))):
                return self
            last = {step: row for row, step in enumerate(self.steps)}
            return take_rows(self, [last[step] for step in sorted(last)])
        columns = self.to_numpy()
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

    def __getstate__(self) -> dict[str, Any]:
        return {"version": 1, "columns": (self.steps, self.values, self.timestamps)}

    def __setstate__(self, state: Any) -> None:
        state = state if "version" in state else _pickles.history_state(state)
        self._steps, self._values, self._times = state["columns"]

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
            return over_columns(self._steps[index], self._values[index], self._times[index])
        return Point(self._steps[index], self._values[index], self._times[index])

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Sequence):
            return NotImplemented
        return len(self) == len(other) and all(a == b for a, b in zip(self, other, strict=True))

    def __repr__(self) -> str:
        if len(self) <= 4:
            return f"History({list(self)})"
        return f"History([{self[0]}, ..., {self[-1]}], {len(self):,} points)"


# The package builds histories with the functions below. To users, a history is read-only.


def over_columns(steps: Any, values: Any, times: Any) -> History:
    """A history that owns these arrays, or shares these memoryviews."""
    history = object.__new__(History)
    history._steps, history._values, history._times = steps, values, times
    return history


def from_columns(steps: Iterable[int], values: Iterable[float], times: Iterable[float]) -> History:
    return over_columns(array("q", steps), array("d", values), array("d", times))


def from_numpy(columns: Iterable[Any]) -> History:
    """A history that shares the memory of these steps, values and times."""
    return over_columns(*(column.data for column in columns))


def columns_of(history: History) -> Columns:
    """The history's own storage. Nothing is copied."""
    return Columns(history._steps, history._values, history._times)


def extend_columns(
    history: History, steps: Iterable[int], values: Iterable[float], times: Iterable[float]
) -> None:
    own: tuple[Any, ...] = history.steps, history.values, history.timestamps
    own[0].extend(steps)
    own[1].extend(values)
    own[2].extend(times)


def extend_history(history: History, more: History) -> None:
    extend_columns(history, *map(_as_array, "qdd", columns_of(more)))


def take_rows(history: History, rows: Sequence[int]) -> History:
    if isinstance(rows, range):
        return history[rows.start : rows.stop : rows.step]
    columns = history.steps, history.values, history.timestamps
    return over_columns(*map(taken, columns, repeat(rows)))


class RunningSummary:
    """A summary that is updated as points arrive. Ties for an extreme go to the earlier point."""

    __slots__ = ("count", "high", "last", "low")

    def __init__(
        self, count: int, last: Point, low: Point | None = None, high: Point | None = None
    ) -> None:
        self.count, self.last, self.low, self.high = count, last, low, high

    @classmethod
    def of(cls, history: History) -> RunningSummary:
        """The summary of a history that is not empty."""
        ends = extremes(history.values) or ()
        return cls(len(history), history[-1], *(history[index] for index in ends))

    def add(self, other: RunningSummary, *, later: bool = True) -> None:
        """Take in more points. They may be older, when they come from another process."""
        self.count += other.count
        if later:
            self.last = other.last
        low, high = other.low, other.high
        if low and (not self.low or low[1:] < self.low[1:]):
            self.low = low
        if high and (not self.high or (-high[1], high[2]) < (-self.high[1], self.high[2])):
            self.high = high

    def summary(self) -> Summary:
        return summary_of(self.count, self.last, self.low, self.high)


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
