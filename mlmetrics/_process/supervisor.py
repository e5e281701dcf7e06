"""How a process tells `mlmetrics run`, if that is among its ancestors, which runs it has open.

Each has a file in a private folder of the supervisor, from its start until it is finished. Its
sinks may hold credentials, so they go over a socket into the supervisor's memory.
"""

from __future__ import annotations

import hashlib
import json
import os
import pickle
import threading
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from mlmetrics._host.interrupts import suppress
from mlmetrics._util.env import env

_FOLDER, _KEY = "_MLMETRICS_SUPERVISOR", "_MLMETRICS_SUPERVISOR_KEY"
# A supervisor that is suspended must not hold up the start of a run.
_HANDOVER_SECONDS = 2.0

# The name of each sink, and its pickle, which is empty if it can have none.
PickledSinks = list[tuple[str, bytes]]

_left_open: set[str] = set()


class OpenRun(NamedTuple):
    """A run that its program has not finished."""

    directory: str
    pid: int
    working_directory: str
    sinks: PickledSinks


class Supervisor:
    """The receiving end. `variables` go into the command's environment."""

    def __init__(self, folder: str) -> None:
        from mlmetrics._process import channel  # which a run without a supervisor never loads

        self._folder, key = Path(folder), os.urandom(16).hex()
        self._sinks: dict[str, PickledSinks] = {}
        self._server = channel.Server(self._folder.name, key.encode(), self._sinks.update)
        self.variables = {_FOLDER: folder, _KEY: key}

    def close(self) -> None:
        self._server.close()

    def open_runs(self) -> Iterator[OpenRun]:
        for path in sorted(self._folder.glob("*.run")):
            with suppress(OSError):  # A process that outlives the command may just have ended it.
                directory, pid, working_directory = json.loads(path.read_bytes())
                yield OpenRun(directory, pid, working_directory, self._sinks.get(directory, []))


def report_open(directory: str, sinks: Collection[object]) -> None:
    if not (path := _path(directory)):
        return
    with suppress(OSError, RuntimeError):  # Python starts no thread at shutdown.
        path.with_suffix(".tmp").write_text(json.dumps([directory, os.getpid(), os.getcwd()]))
        path.with_suffix(".tmp").replace(path)
        if sinks:
            from mlmetrics._process import channel

            pickled = {directory: [_pickled(sink) for sink in sinks]}
            arguments = path.parent.name, (env(_KEY) or "").encode(), pickled
            thread = threading.Thread(target=channel.request, args=arguments, daemon=True)
            thread.start()
            thread.join(_HANDOVER_SECONDS)


def leave_open(directory: str) -> bool:
    """Have the supervisor send the run's state once more after the exit. Whether there is one."""
    _left_open.add(directory)
    return _path(directory) is not None


def report_end(directory: str) -> None:
    if directory not in _left_open and (path := _path(directory)):
        with suppress(OSError):
            path.unlink()


def _path(directory: str) -> Path | None:
    folder = env(_FOLDER)
    if not (folder and directory):
        return None
    return Path(folder, hashlib.sha256(os.fsencode(directory)).hexdigest()[:24] + ".run")


def _pickled(sink: object) -> tuple[str, bytes]:
    with suppress(Exception):
        return str(sink), pickle.dumps(sink)
    return str(sink), b""
