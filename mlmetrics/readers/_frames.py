"""Runs and histories as flat tables."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from types import NoneType
from typing import Any

from mlmetrics._formats import description
from mlmetrics._model import RunInfo
from mlmetrics._model.arrays import stacked
from mlmetrics._model.history import History
from mlmetrics._model.outcome import outcome_of
from mlmetrics._util.format import param
from mlmetrics._util.log import optional

TIMES = ("start_time", "end_time")
# The texts that say whose a history is, and a part of that history after them.
Key = tuple[str, ...]
Series = tuple[Key, History]

_LAST_SECOND = 2**63 // 10**9  # That nanoseconds in an int64 can hold.
_PART = 1 << 15

_IDENTITY = ("job", "run_id", "state", "outcome", *TIMES, "stop_reason")
_OF_A_METRIC = ("last", "step", "min", "min_step", "max", "max_step")


def run_rows(
    runs: Sequence[RunInfo], whole: Sequence[RunInfo] | None = None
) -> tuple[list[str], list[list[Any]]]:
    """The columns, and a row for each run. A prefix keeps the user's names from colliding.

    If `runs` were narrowed to some metrics, `whole` has them with all, which decide the outcome.
    """
    labels = sorted({name for run in runs for name in run.labels})
    params = sorted({name for run in runs for name in run.params})
    metrics = sorted({name for run in runs for name in run.metrics})
    columns = [
        *_IDENTITY,
        *description.FIELDS,
        *(f"label.{name}" for name in labels),
        *(f"param.{name}" for name in params),
        *(f"{field}.{name}" for name in metrics for field in _OF_A_METRIC),
    ]
    rows = [
        [
            *(outcome if name == "outcome" else getattr(run, name) for name in _IDENTITY),
            *map(description.encode(run).get, description.FIELDS),
            *map(run.labels.get, labels),
            *map(run.params.get, params),
            *(getattr(run.metrics.get(n), field, None) for n in metrics for field in _OF_A_METRIC),
        ]
        for run, outcome in zip(runs, map(outcome_of, whole or runs), strict=True)
    ]
    return columns, rows


def runs_frame(runs: Sequence[RunInfo]) -> Any:
    pandas = optional("pandas", "pandas", "to_pandas()")
    columns, rows = run_rows(runs)
    frame = pandas.DataFrame(
        zip(*map(_of_one_type, zip(*rows, strict=True)), strict=True), columns=columns
    )
    for name in TIMES:
        frame[name] = pandas.to_datetime(frame[name].astype(float), unit="s", utc=True)
    return frame


def _of_one_type(column: Sequence[Any]) -> Sequence[Any]:
    """The values, or else their texts. Arrow, polars and DuckDB allow one type in a column."""
    if _share_a_type(column):
        return column
    return [v if isinstance(v, str | None) else param(v, exact=True) for v in column]


def _share_a_type(values: Sequence[Any]) -> bool:
    kinds = set(map(type, values))
    if int in kinds:
        # Beside a float or a gap, an integer becomes a float, which would round a long seed.
        most = 2**63 - 1 if kinds == {int} else 2**53
        numbers = kinds <= {int, float, NoneType}
        return numbers and all(abs(value) <= most for value in values if type(value) is int)
    if (kinds := kinds - {NoneType}) and kinds <= {list, tuple}:
        return _share_a_type([item for value in values for item in value or ()])
    return len(kinds) < 2 and kinds <= {bool, float, str}


def points_frame(keys: Sequence[str], counts: Mapping[Key, int], parts: Iterable[Series]) -> Any:
    """A row for each point. `keys` name the columns that say whose it is, which are categories.

    `counts` has the histories in order, each with the length to expect of its `parts`.
    """
    pandas = optional("pandas", "pandas", "A DataFrame")
    import numpy

    lengths, (steps, values, times) = stacked(numpy, parts, counts)
    table = {
        name: pandas.Categorical([key[index] for key in counts]).repeat(lengths)
        for index, name in enumerate(keys)
    }
    table |= {"step": steps, "value": values, "timestamp": _as_datetimes(pandas, times)}
    return pandas.DataFrame(table, copy=False)


def _as_datetimes(pandas: Any, seconds: Any) -> Any:
    """`pandas.to_datetime` in place, to the microsecond, and many times faster."""
    if not (len(seconds) and seconds.min() >= 0 and seconds.max() < _LAST_SECOND):
        return pandas.to_datetime(seconds, unit="s", utc=True)
    nanoseconds = seconds.view("int64")
    for start in range(0, len(seconds), _PART):
        part = nanoseconds[start : start + _PART]
        part[:] = seconds[start : start + _PART] * 1e6 + 0.5
        part *= 1000
    return pandas.DatetimeIndex(nanoseconds, dtype="datetime64[ns, UTC]", copy=False)
