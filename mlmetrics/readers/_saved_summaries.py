"""The summaries of ended runs of event files, saved so that listing them again reads no event.

They are in the user's cache directory, since the files' own folder is another tool's.
"""

from __future__ import annotations

import hashlib
import json
import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import fields
from functools import cache, partial
from pathlib import Path
from typing import Any

from mlmetrics._formats.tensorboard.logdir import Logdir
from mlmetrics._formats.tensorboard.storage import Entry
from mlmetrics._model import ENDED, Liveness, Metrics, RunInfo, Summary
from mlmetrics._model.loader import HistoryLoader
from mlmetrics._util.env import env
from mlmetrics._util.files import load, store
from mlmetrics.readers._run_folders import SETTLED
from mlmetrics.readers._view import RunView

# Smaller files are read about as quickly as their summaries.
_LEAST_BYTES = 2**18
_KEPT_SECONDS = 30 * 86400
_BLANK = RunInfo(job="", run_id="", state="", start_time=-1.0)
_PLAIN_FIELDS = [f.name for f in fields(RunInfo) if f.name not in ("metrics", "liveness")]
# Raise it when a run that is read from the same files would come out differently.
_LAYOUT = 1

Read = Callable[[], RunView | None]


class SavedSummaries:
    """A saved view is used only while the run's files are as they were when it was read."""

    def __init__(self) -> None:
        self._views: dict[Logdir, tuple[str, RunView]] = {}

    def view(self, logdir: Logdir, read: Read) -> RunView | None:
        """What `read` gives. For a saved run, that is called when its points are first wanted."""
        entries = logdir.entries
        if not (logdir.storage.local and _is_worth_saving(entries)):
            return read()
        try:
            path, stamp = _path(logdir), _stamp(entries)
        except (OSError, RuntimeError):  # A folder has gone, or the user has no home.
            return read()
        if (known := self._views.get(logdir)) and known[0] == stamp:
            return known[1]
        with suppress(OSError, ValueError, LookupError, TypeError):
            if (saved := load(path))["stamp"] == stamp:
                self._views[logdir] = stamp, (view := _decoded(saved, cache(read)))
                return view
        fresh = read()
        # A run with a warning is read each time, so that the warning is given each time.
        if fresh and fresh.state in ENDED and fresh.metrics and not logdir.has_warned:
            self._views[logdir] = stamp, fresh
            with suppress(OSError, TypeError):
                _save(path, stamp, fresh)
        return fresh


def _is_worth_saving(entries: Sequence[Entry]) -> bool:
    # A change within the resolution of a file's time would not show in its stamp.
    is_settled = all(entry.modified < time.time() - SETTLED for entry in entries)
    return is_settled and sum(entry.size for entry in entries) >= _LEAST_BYTES


def _path(logdir: Logdir) -> Path:
    name = hashlib.sha256(ascii((logdir.root, logdir.options)).encode()).hexdigest()[:32]
    return Path(env("XDG_CACHE_HOME") or Path.home() / ".cache", "mlmetrics", f"{name}.summary")


def _stamp(entries: Sequence[Entry]) -> str:
    """The folders count too, since a file such as hparams.yaml changes the canonical names."""
    paths = [path for entry in entries for path in (entry.path, os.path.dirname(entry.path))]
    changes = [os.stat(path).st_ctime_ns for path in paths]  # No tool can set these back.
    files = [(entry.name, entry.stamp) for entry in entries]
    return ascii((_LAYOUT, _PLAIN_FIELDS, env("MLMETRICS_IDLE_TIMEOUT"), files, changes))


def _save(path: Path, stamp: str, view: RunView) -> None:
    plain = {
        name: v for name in _PLAIN_FIELDS if (v := getattr(view, name)) != getattr(_BLANK, name)
    }
    if json.loads(json.dumps(plain)) != plain:  # It has a field that JSON would change.
        return
    _prepare(path.parent)
    metrics = {name: vars(summary) for name, summary in view.metrics.items()}
    calls = [call is not None for call in view.loader]
    saved = {"fields": plain, "metrics": metrics, "liveness": view.liveness, "calls": calls}
    store(path, {"stamp": stamp, **saved}, mode=0o600)


@cache
def _prepare(folder: Path) -> None:
    folder.mkdir(0o700, parents=True, exist_ok=True)
    for path in folder.glob("*.summary"):
        with suppress(OSError):
            if path.stat().st_mtime < time.time() - _KEPT_SECONDS:
                path.unlink()


def _decoded(saved: dict[str, Any], read: Read) -> RunView:
    calls: list[Any] = [
        partial(_call, read, n) if has else None for n, has in enumerate(saved["calls"])
    ]
    return RunView(
        **saved["fields"],
        metrics=Metrics({name: Summary(**each) for name, each in saved["metrics"].items()}),
        liveness=Liveness(*saved["liveness"]),
        loader=HistoryLoader(*calls),
    )


def _call(read: Read, index: int, *arguments: Any) -> Any:
    if not ((view := read()) and (call := view.loader[index])):
        raise FileNotFoundError("the run's event files have been removed")
    return call(*arguments)
