"""The ended runs of a job's folder in one file, so that listing thousands does not open each.

A row is used only while the run's folder and files are as they were when it was read.
"""

from __future__ import annotations

import json
import math
import os
import struct
import threading
from binascii import a2b_base64, b2a_base64
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import astuple, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from mlmetrics._journal import files
from mlmetrics._journal.histories import JournalHistories
from mlmetrics._journal.state import FileProgress, JournalState
from mlmetrics._model import (
    ENDED,
    Attempt,
    AttemptOrder,
    Liveness,
    Metrics,
    Objective,
    Parent,
    RunError,
    RunInfo,
    Summary,
)
from mlmetrics._model.alerts import Alert, Span
from mlmetrics._model.attempts import Cutoff, Unknown
from mlmetrics._model.loader import HistoryLoader
from mlmetrics._util.files import component, load, store
from mlmetrics._util.log import WarnOnce
from mlmetrics.readers._run_folders import SETTLED
from mlmetrics.readers._view import RunView

NAME = "+index.json"

# Fewer runs than this are read quickly enough, so they are no reason to write the file.
_LEAST_NEW = 100
_FIELDS = [each.name for each in fields(RunInfo)]
_OF_PARTS = [each.name for kind in (Summary, Attempt, RunError, Alert) for each in fields(kind)]
_OF_PARTS += [*AttemptOrder._fields, *Objective._fields, *Liveness._fields]
# Raise the number when a run that is read from the same files would come out differently.
_LAYOUT = [4, _FIELDS, _OF_PARTS]
# A summary is packed, since parsing its numbers as JSON would be a quarter of a listing's time.
_SUMMARY = struct.Struct("<dqdqdqdq")

_ALL_KNOWN = Unknown()
_T = TypeVar("_T")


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
        return _view(given, _OpenedOnDemand(directory, offsets, given["attempts"], self._once))

    def add(
        self, directory: Path, view: RunView, offsets: list[FileProgress], began: float
    ) -> None:
        """Keep a run whose reading `began` at that time, if it has ended and nothing is amiss."""
        if view.state not in ENDED or view.unknown != _ALL_KNOWN:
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
            with self._lock, suppress(struct.error):  # A checkpoint may hold any JSON.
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
    stamp: list[int] = []
    folder = str(directory) + os.sep
    try:
        for name in ("", *names):
            status = os.stat(folder + name)
            changed, modified = status.st_ctime_ns, status.st_mtime_ns
            # On Windows the change time is that of creation.
            stamp += changed if changed > modified else modified, status.st_ino, status.st_size
    except OSError:
        return None
    return stamp


def _encoded(view: RunView) -> list[Any]:
    values = {name: getattr(view, name) for name in _FIELDS}
    values |= {
        "metrics": {name: _packed(summary) for name, summary in view.metrics.items()},
        "params": _kept(view.params),
        "earlier_params": [[n, _kept(params)] for n, params in view.earlier_params.items()],
        "error": view.error and astuple(view.error),
        "alerts": [dict(vars(alert)) for alert in view.alerts],
        "attempts": [vars(a) | {"error": a.error and astuple(a.error)} for a in view.attempts],
        "totals": None,
        "parent": view.parent and astuple(view.parent),
    }
    return [dict(value) if isinstance(value, dict) else value for value in values.values()]


def _decoded(row: list[Any]) -> dict[str, Any]:
    values = dict(zip(_FIELDS, row, strict=True))
    objective, error, order = values["objective"], values["error"], values["order"]
    values.update(
        metrics={name: _unpacked(text) for name, text in values["metrics"].items()},
        objective=objective and Objective(*objective),
        error=error and RunError(*error),
        alerts=tuple([_made(Alert, each) for each in values["alerts"]]),
        spans=tuple(map(Span._make, values["spans"])),
        attempts=tuple(map(_attempt, values["attempts"])),
        parent=values["parent"] and Parent(*values["parent"]),
        unknown=_ALL_KNOWN,
        order=order and AttemptOrder._make(order),
        liveness=Liveness._make(values["liveness"]),
    )
    return values


def _attempt(row: dict[str, Any]) -> Attempt:
    error = row["error"] and RunError(*row["error"])
    return _made(Attempt, row | {"error": error, "cutoff": Cutoff(*row["cutoff"])})


def _view(values: dict[str, Any], load: JournalHistories) -> RunView:
    """A view that shares with `values` only what cannot be changed."""
    own = values.copy()
    own["metrics"] = Metrics(values["metrics"])
    own["params"] = _copied(values["params"])
    own["labels"] = values["labels"].copy()
    own["provenance"] = values["provenance"] and values["provenance"].copy()
    own["earlier_params"] = {number: _copied(each) for number, each in values["earlier_params"]}
    own["loader"] = HistoryLoader(load, None, load.media)
    own["media"] = values["media"].copy()
    return _made(RunView, own)


def _packed(s: Summary) -> str:
    """An extreme is finite, so NaN can stand for none."""
    low = (math.nan, 0) if s.min is None else (s.min, s.min_step)
    high = (math.nan, 0) if s.max is None else (s.max, s.max_step)
    packed = _SUMMARY.pack(s.last, s.step, s.timestamp, s.count, *low, *high)
    return b2a_base64(packed, newline=False).decode()


def _unpacked(text: str) -> Summary:
    last, step, timestamp, count, low, low_step, high, high_step = _SUMMARY.unpack(a2b_base64(text))
    values = {
        "last": last,
        "step": step,
        "timestamp": timestamp,
        "count": count,
        "min": low if low == low else None,
        "max": high if high == high else None,
        "min_step": low_step if low == low else None,
        "max_step": high_step if high == high else None,
    }
    return _made(Summary, values)


def _made(kind: type[_T], values: dict[str, Any]) -> _T:
    """A frozen dataclass that owns this dict of its fields. Its constructor is far slower."""
    made = object.__new__(kind)
    object.__setattr__(made, "__dict__", values)
    return made


def _kept(params: Mapping[str, Any]) -> dict[str, Any] | str:
    """As text if they hold a list or a mapping, which a caller could change in place."""
    is_nested = any(isinstance(value, list | dict) for value in params.values())
    return json.dumps(params) if is_nested else dict(params)


def _copied(kept: dict[str, Any] | str) -> Any:
    return json.loads(kept) if isinstance(kept, str) else kept.copy()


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
