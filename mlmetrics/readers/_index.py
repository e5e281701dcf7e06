"""The ended runs of a job's folder in one file, so that listing thousands does not open each.

A row is used only while the run's folder and files are as they were when it was read.
"""

from __future__ import annotations

import json
import os
import threading
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import astuple, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from mlmetrics._journal import files
from mlmetrics._journal.histories import JournalHistories
from mlmetrics._journal.state import FileProgress, JournalState
from mlmetrics._model import (
    ENDED,
    Attempt,
    AttemptOrder,
    Metrics,
    Objective,
    RunError,
    RunInfo,
    Summary,
)
from mlmetrics._util.files import component, load, store
from mlmetrics._util.log import WarnOnce
from mlmetrics.readers._run_folders import SETTLED
from mlmetrics.readers._view import RunView

NAME = "+index.json"

# Fewer runs than this are read quickly enough, so they are no reason to write the file.
_LEAST_NEW = 100
_FIELDS = [each.name for each in fields(RunInfo)]
_OF_SUMMARY = [each.name for each in fields(Summary)]
# Raise the number when a run that is read from the same files would come out differently.
_LAYOUT = [2, _FIELDS, _OF_SUMMARY]


class RunIndex:
    """Views of the ended runs in `folder`. Threads may share it."""

    def __init__(self, folder: Path, once: WarnOnce) -> None:
        self._path, self._once = folder / NAME, once
        self._lock = threading.Lock()
        self._new = 0
        # By a run's folder: the files to check, their stamp, the journals' offsets, and the run.
        self._rows: dict[str, list[Any]] = {}
        # The rows that have been used, each with its run's fields.
        self._decoded: dict[str, tuple[list[Any], dict[str, Any]]] = {}
        with suppress(OSError, ValueError, KeyError, TypeError):
            if (content := load(self._path))["layout"] == _LAYOUT:
                self._rows = content["runs"]

    def view(self, directory: Path) -> RunView | None:
        """None unless the run is known, and has not changed."""
        if (row := self._rows.get(name := directory.name)) is None:
            return None
        names, stamp, offsets, values = row
        if _stamp(directory, names) != stamp:
            self._rows.pop(name, None)
            return None
        if (known := self._decoded.get(name)) is None or known[0] is not row:
            known = self._decoded[name] = row, _decoded(values)
        given = known[1]
        return _view(given, _OpenedOnDemand(directory, offsets, given["_attempts"], self._once))

    def add(
        self, directory: Path, view: RunView, offsets: list[FileProgress], began: float
    ) -> None:
        """Keep a run whose reading `began` at that time, if it has ended and nothing is amiss."""
        if view.state not in ENDED:
            return
        ends = {file.name: file.offset for file in offsets}
        names = [files.CHECKPOINT, *ends]
        if os.path.exists(directory / files.EXIT_STATUS):  # It is filled in after it is made.
            names.append(files.EXIT_STATUS)
        stamp = _stamp(directory, names)
        # A change within the resolution of a file's time would not show in its stamp.
        if not stamp or max(stamp[::3]) / 1e9 > began - SETTLED:
            return
        if stamp[8 : 6 + 3 * len(ends) : 3] == list(ends.values()):
            with self._lock:
                self._rows[directory.name] = [names, stamp, ends, _encoded(view)]
                self._new += directory.parent.name == component(view.job)

    def save(self) -> None:
        """Write the file if enough is new. Where that is not allowed, the rows stay in memory."""
        with self._lock, suppress(OSError):
            if self._new >= max(_LEAST_NEW, len(self._rows) // 50):
                self._new, present = 0, set(os.listdir(self._path.parent))
                rows = {name: row for name, row in self._rows.copy().items() if name in present}
                # Private, since others may not be allowed to read every run.
                store(self._path, {"layout": _LAYOUT, "runs": rows}, mode=0o600)


def _stamp(directory: Path, names: list[str]) -> list[int] | None:
    """The change time, which no tool can set back, inode and size of the folder and the files."""
    stamp, folder = list[int](), str(directory)
    try:
        for path in (folder, *[f"{folder}{os.sep}{name}" for name in names]):
            status = os.stat(path)
            # On Windows the change time is that of creation.
            stamp += max(status.st_ctime_ns, status.st_mtime_ns), status.st_ino, status.st_size
    except OSError:
        return None
    return stamp


def _encoded(view: RunView) -> list[Any]:
    values = {name: getattr(view, name) for name in _FIELDS}
    values |= {
        "metrics": {n: [getattr(s, key) for key in _OF_SUMMARY] for n, s in view.metrics.items()},
        "params": _kept(view.params),
        "earlier_params": [[n, _kept(params)] for n, params in view.earlier_params.items()],
        "error": view.error and astuple(view.error),
        "_attempts": [[a.number, a.start, a.end, a.resume_step] for a in view._attempts],
    }
    return [dict(value) if isinstance(value, dict) else value for value in values.values()]


def _decoded(row: list[Any]) -> dict[str, Any]:
    values, metrics = dict(zip(_FIELDS, row, strict=True)), {}
    # Here and below, the constructors of frozen dataclasses would take most of the time.
    for name, numbers in values["metrics"].items():
        metrics[name] = summary = object.__new__(Summary)
        vars(summary).update(zip(_OF_SUMMARY, numbers))  # noqa: B905 (the keyword doubles its cost)
    values.update(
        metrics=metrics,
        objective=values["objective"] and Objective(*values["objective"]),
        error=values["error"] and RunError(*values["error"]),
        _attempts=tuple([Attempt(*each) for each in values["_attempts"]]),
        _order=values["_order"] and AttemptOrder(*values["_order"]),
    )
    return values


def _view(values: dict[str, Any], load: JournalHistories) -> RunView:
    """A view that shares with `values` only what cannot be changed."""
    view = object.__new__(RunView)
    vars(view).update(
        values,
        metrics=Metrics(values["metrics"]),
        params=_copied(values["params"]),
        labels=dict(values["labels"]),
        provenance=values["provenance"] and dict(values["provenance"]),
        earlier_params={number: _copied(params) for number, params in values["earlier_params"]},
        _load=load,
        _load_attempt=None,
    )
    return view


def _kept(params: Mapping[str, Any]) -> dict[str, Any] | str:
    """As text if they hold a list or a mapping, which a caller could change in place."""
    is_nested = any(isinstance(value, list | dict) for value in params.values())
    return json.dumps(params) if is_nested else dict(params)


def _copied(kept: dict[str, Any] | str) -> Any:
    return json.loads(kept) if isinstance(kept, str) else dict(kept)


class _OpenedOnDemand(JournalHistories):
    """The histories of an indexed run, up to the offsets that its files had then."""

    def __init__(
        self, directory: Path, ends: dict[str, int], attempts: tuple[Attempt, ...], once: WarnOnce
    ) -> None:
        self._directory, self._ends, self._attempts, self._once = directory, ends, attempts, once

    @cached_property
    def _state(self) -> JournalState:  # type: ignore[override]
        state = JournalState(self._directory, self._once)
        state.update()
        return state

    @cached_property
    def _offsets(self) -> list[FileProgress]:  # type: ignore[override]
        known = (file for file in self._state.offsets() if file.name in self._ends)
        return [replace(file, offset=self._ends[file.name]) for file in known]
