"""Runs and histories as flat tables."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from mlmetrics._formats import description
from mlmetrics._model import RunInfo
from mlmetrics._model.history import History
from mlmetrics._model.outcome import outcome_of
from mlmetrics._util.log import optional

TIMES = ("start_time", "end_time")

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
    frame = pandas.DataFrame(rows, columns=columns)
    for name in TIMES:
        frame[name] = pandas.to_datetime(frame[name].astype(float), unit="s", utc=True)
    return frame


def points_frame(histories: Mapping[str, History]) -> Any:
    pandas = optional("pandas", "pandas", "to_pandas()")
    import numpy

    names = sorted(histories)
    counts = [len(histories[name]) for name in names]
    # Each column's parts are let go once they are copied, which halves the peak memory.
    parts = list(zip(History().to_numpy(), *(histories[n].to_numpy() for n in names), strict=True))
    del histories
    steps, values, times = (numpy.concatenate(parts.pop(0)) for _ in range(3))
    metrics = pandas.Categorical(names, categories=names).repeat(counts)
    columns = {"metric": metrics, "step": steps, "value": values}
    return pandas.DataFrame({**columns, "timestamp": _as_datetimes(pandas, times)}, copy=False)


def _as_datetimes(pandas: Any, seconds: Any) -> Any:
    """`pandas.to_datetime` in place, and many times faster."""
    if not (len(seconds) and seconds.min() >= 0 and seconds.max() < _LAST_SECOND):
        return pandas.to_datetime(seconds, unit="s", utc=True)
    nanoseconds = seconds.view("int64")
    for start in range(0, len(seconds), _PART):
        part = seconds[start : start + _PART]
        whole = part.astype("int64")
        fraction = ((part - whole) * 1e9).round().astype("int64")
        nanoseconds[start : start + _PART] = whole * 10**9 + fraction
    return pandas.DatetimeIndex(nanoseconds, dtype="datetime64[ns, UTC]", copy=False)
