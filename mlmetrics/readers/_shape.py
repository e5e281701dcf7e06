"""Checks the types in a run that was read from JSON, so that it cannot break a list of runs."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from mlmetrics._journal.state import FileProgress
from mlmetrics._model import RunInfo
from mlmetrics._util.log import short_repr


class Misshapen(ValueError):
    """A run's files pass their checksums, but hold what this package does not write."""

    def __init__(self, directory: Path, cause: Exception) -> None:
        super().__init__(f"{directory} has a malformed journal or run.json: {short_repr(cause)}")


def check_shape(run: RunInfo, files: list[FileProgress]) -> None:
    """Raises TypeError."""
    _all_are((str,), [run.job, run.run_id, run.state, *run.labels.values()])
    _all_are((str,), [*run.params.keys(), *run.metrics])
    _all_are((str, type(None)), [run.name, run.note])
    _all_are((int, float, type(None)), [run.rank, run.total_steps])
    _all_are((int, float), [run.start_time, run.liveness.heartbeat, run.liveness.interval])
    for attempt in run.attempts:
        _all_are((int, float), [attempt.number, attempt.start, attempt.end])
        _all_are((int, float, type(None)), [attempt.resume_step])
    for file in files:
        _all_are((int,), [file.offset, file.points])
        _all_are((str,), file.names.values())


def _all_are(kinds: tuple[type, ...], values: Iterable[Any]) -> None:
    for value in values:
        if not isinstance(value, kinds):
            raise TypeError(f"{short_repr(value, 20)} is no {kinds[0].__name__}")
