"""How a process tells `mlmetrics run`, if that is among its ancestors, which runs it has open.

Each has a file in a private folder of the supervisor, from its start until it is finished.
"""

from __future__ import annotations

import hashlib
import os
import pickle
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from mlmetrics._host.interrupts import suppress
from mlmetrics._util.env import env

VARIABLE = "_MLMETRICS_SUPERVISOR"


class OpenRun(NamedTuple):
    """A run that its program has not finished. `sinks` are pickled, or empty if they cannot be."""

    directory: str
    pid: int
    working_directory: str
    sinks: list[tuple[str, bytes]]


def report_open(directory: str, sinks: Iterable[object]) -> None:
    if path := _path(directory):
        with suppress(OSError):
            report = directory, os.getpid(), os.getcwd(), [_pickled(sink) for sink in sinks]
            path.with_suffix(".tmp").write_bytes(pickle.dumps(report))
            path.with_suffix(".tmp").replace(path)


def report_end(directory: str) -> None:
    if path := _path(directory):
        with suppress(OSError):
            path.unlink()


def reported(folder: Path) -> Iterator[OpenRun]:
    for path in sorted(folder.glob("*.run")):
        with suppress(OSError):  # A process that outlives the command may just have finished it.
            yield OpenRun(*pickle.loads(path.read_bytes()))


def _path(directory: str) -> Path | None:
    folder = env(VARIABLE)
    if not (folder and directory):
        return None
    return Path(folder, hashlib.sha256(os.fsencode(directory)).hexdigest()[:24] + ".run")


def _pickled(sink: object) -> tuple[str, bytes]:
    with suppress(Exception):
        return str(sink), pickle.dumps(sink)
    return str(sink), b""
