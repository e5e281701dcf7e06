"""Runs and histories as flat tables."""

from __future__ import annotations

from array import array
from collections.abc import Mapping, Sequence
from typing import Any

from mlmetrics._formats import description
from mlmetrics._model import RunInfo
from mlmetrics._model.history import History
from mlmetrics._util.log import optional

TIMES = ("start_time", "end_time")

_IDENTITY = ("job", "run_id", "state", *TIMES, "stop_reason")
_OF_A_METRIC = ("last", "step", "min", "min_step", "max", "max_step")


def run_rows(runs: Sequence[RunInfo]) -> tuple[list[str], list[list[Any]]]:
    """The columns, and a row for each run. A prefix keeps the user's names from colliding."""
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
            *(getattr(run, field) for field in _IDENTITY),
            *map(description.encode(run).get, description.FIELDS),
            *map(run.labels.get, labels),
            *map(run.params.get, params),
            *(getattr(run.metrics.get(n), field, None) for n in metrics for field in _OF_A_METRIC),
        ]
        for run in runs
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

    names, whole = sorted(histories), History()
    for name in names:
        whole._add(histories[name])
    codes = numpy.repeat(numpy.arange(len(names)), array("q", (len(histories[n]) for n in names)))
    return pandas.DataFrame(
        {
            "metric": pandas.Categorical.from_codes(codes, names),
            "step": numpy.array(whole.steps),
            "value": numpy.array(whole.values),
            "timestamp": pandas.to_datetime(numpy.array(whole.timestamps), unit="s", utc=True),
        }
    )
