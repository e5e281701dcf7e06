"""How a process tells `mlmetrics run`, if that is among its ancestors, which runs it has open.

Each has a file in a private folder of the supervisor, from its start until it is finished.
Sinks may hold credentials, so the file is encrypted with a key that is only in the environment.
"""

from __future__ import annotations

import hashlib
import os
import pickle
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from mlmetrics._host.interrupts import suppress
from mlmetrics._util import cipher
from mlmetrics._util.env import env

_FOLDER, _KEY = "_MLMETRICS_SUPERVISOR", "_MLMETRICS_SUPERVISOR_KEY"

_left_open: set[str] = set()


class OpenRun(NamedTuple):
    """A run that its program has not finished. `sinks` are pickled, or empty if they cannot be."""

    directory: str
    pid: int
    working_directory: str
    sinks: list[tuple[str, bytes]]


def variables(folder: str) -> dict[str, str]:
    """What the supervisor adds to its command's environment."""
    return {_FOLDER: folder, _KEY: cipher.new_key()}


def report_open(directory: str, sinks: Iterable[object]) -> None:
    if path := _path(directory):
        with suppress(OSError):
            report = directory, os.getpid(), os.getcwd(), [_pickled(sink) for sink in sinks]
            content = cipher.encrypt(pickle.dumps(report), env(_KEY) or "")
            path.with_suffix(".tmp").write_bytes(content)
            path.with_suffix(".tmp").replace(path)


def leave_open(directory: str) -> bool:
    """Have the supervisor send the run's state once more after the exit. Whether there is one."""
    _left_open.add(directory)
    return _path(directory) is not None


def report_end(directory: str) -> None:
    if directory not in _left_open and (path := _path(directory)):
        with suppress(OSError):
            path.unlink()


def reported(variables: Mapping[str, str]) -> Iterator[OpenRun]:
    for path in sorted(Path(variables[_FOLDER]).glob("*.run")):
        with suppress(OSError):  # A process that outlives the command may just have finished it.
            yield OpenRun(*pickle.loads(cipher.decrypt(path.read_bytes(), variables[_KEY])))


def _path(directory: str) -> Path | None:
    folder = env(_FOLDER)
    if not (folder and env(_KEY) and directory):
        return None
    return Path(folder, hashlib.sha256(os.fsencode(directory)).hexdigest()[:24] + ".run")


def _pickled(sink: object) -> tuple[str, bytes]:
    with suppress(Exception):
        return str(sink), pickle.dumps(sink)
    return str(sink), b""
