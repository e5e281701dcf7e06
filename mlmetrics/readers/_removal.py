"""Removes runs from a directory. `GatewayReader` gives the same `Removal`s for a Pushgateway."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from mlmetrics._delivery import cursor
from mlmetrics._journal import files, format, unsent
from mlmetrics._journal.state import JournalState
from mlmetrics._model import RunInfo
from mlmetrics._util.files import Descriptor, unlock, wait_for_lock
from mlmetrics._util.log import WarnOnce
from mlmetrics.media._stored import FOLDER, files_of
from mlmetrics.readers import _index
from mlmetrics.readers._directory import DirectoryReader, Found
from mlmetrics.readers._view import RunView

_RECORDS = re.compile(rf"({cursor.NAMES}|{re.escape(files.CHECKPOINT)})(\.\d+-\d+\.tmp)?")


class Removal(NamedTuple):
    """A run, and how to remove it. `obstacle` says why that must not be done."""

    view: RunView
    remove: Callable[[], None]
    obstacle: str | None = None
    # The bytes of the local files that would be deleted.
    size: int | None = None
    # The sinks that lack a part of it.
    unsent_to: tuple[str, ...] = ()


class InUse(OSError):
    """The run is being written or sent, so it is not removed."""


def in_directory(reader: DirectoryReader, job: str | None, run_id: str | None) -> list[Removal]:
    return [
        Removal(
            found.view,
            partial(_remove, reader.root, found),
            _obstacle(reader.root, found.directory),
            sum(size for _, size in (*files.journals(found.directory), *files_of(found.directory))),
            tuple(entry.sink for entry in unsent.of_run(found.directory)),
        )
        for found in reader.scan(job, run_id)
    ]


def _obstacle(root: Path, directory: Path) -> str | None:
    if directory.resolve() != root.resolve() / directory.relative_to(root):
        return f"it is reached through a link; clean {directory.resolve()} to remove it"
    for name, _ in files.journals(directory):
        with suppress(OSError), open(directory / name, "rb") as file:
            head = file.read(format.SIZE)
            if format.version_of(head) is not None:
                return None
    return f"no file in {directory} begins as a journal does"


def _remove(root: Path, found: Found) -> None:
    directory = found.directory
    with ExitStack() as stack:
        _lock(stack, directory / files.LOCK, "a process has it open")
        for path in directory.glob("sent-*.lock"):
            if _RECORDS.fullmatch(path.name):
                _lock(stack, path, "it is being sent to a sink")
        # The user may have taken a while to answer.
        state = JournalState(directory, WarnOnce(0))
        state.update()
        if _times(state.info()) != _times(found.view):
            raise InUse("it has been written to since it was listed")
        # Cursors go first: one that outlived its journal would make a new run's points seem sent.
        # Locks go last, or a sender would make a new one and write its cursor again.
        names = set(filter(_RECORDS.fullmatch, os.listdir(directory)))
        locks = {name for name in names if name.endswith(".lock")}
        journals = sorted((name for name, _ in files.journals(directory)), reverse=True)
        for path, _ in files_of(directory):
            path.unlink(missing_ok=True)
        with suppress(OSError):
            (directory / FOLDER).rmdir()
        for name in [*(names - locks), *journals, *locks, files.LOCK]:
            (directory / name).unlink(missing_ok=True)
    for entry in unsent.of_run(directory):
        unsent.remove(entry.path)
    with suppress(OSError):  # It has a copy of the run's params.
        (directory.parent / _index.NAME).unlink()
    # Whatever else the user keeps there stays, and so does its directory.
    with suppress(OSError):
        for empty in (directory, directory.parent):
            if empty.is_relative_to(root) and (empty != root or empty == directory):
                empty.rmdir()


def _times(run: RunInfo) -> list[tuple[float, float]]:
    return [(attempt.start, attempt.end) for attempt in run.attempts]


def _lock(stack: ExitStack, path: Path, otherwise: str) -> None:
    if os.name == "nt":  # There are no locks, and a file that is open cannot be deleted.
        return
    file = Descriptor(path, os.O_RDWR | os.O_CREAT)
    if not wait_for_lock(file):
        raise InUse(otherwise)
    stack.callback(unlock, file)
