"""The runs whose journals are in a directory."""

from __future__ import annotations

import os
import threading
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple, NoReturn

from mlmetrics._delivery.feed import Replaced, Source
from mlmetrics._journal import files
from mlmetrics._journal.feed import JournalFeed
from mlmetrics._journal.format import NewerFormat
from mlmetrics._journal.state import FileProgress, JournalState
from mlmetrics._model import RunInfo
from mlmetrics._model.history import History
from mlmetrics._util.files import component
from mlmetrics._util.log import WarnOnce
from mlmetrics.readers._base import Reader
from mlmetrics.readers._view import RunView, view_of


class Found(NamedTuple):
    """A run as it was read, with how far each of its files had been read."""

    directory: Path
    view: RunView
    state: JournalState
    offsets: list[FileProgress]


class DirectoryReader(Reader):
    """Reads the journals in MLMETRICS_DIR, or in one job's or one run's directory there."""

    def __init__(self, root: Path, shown: str | None = None) -> None:
        super().__init__(shown or str(root))
        self._root = root.absolute()
        self._states: dict[Path, JournalState] = {}
        self._lock = threading.Lock()
        self._once = WarnOnce()

    def find_runs(self, job: str | None, run_id: str | None) -> list[RunView]:
        return [found.view for found in self._scan(job, run_id)]

    def _sources(self, job: str | None, run_id: str | None) -> list[Source]:
        unread: dict[Path, Exception] = {}
        sources = [
            Source(found.view.job, found.view.run_id, partial(_Feed, self, found), found.view.state)
            for found in self._scan(job, run_id, unread)
        ]
        # These fail when they are opened, so that the export does not claim to be complete.
        return sources + [
            Source(path.parent.name, path.name, partial(_fail, error), "lost")
            for path, error in unread.items()
        ]

    def _scan(
        self, job: str | None, run_id: str | None, unread: dict[Path, Exception] | None = None
    ) -> list[Found]:
        """The runs that match, oldest first. Those that cannot be read go into `unread`."""
        runs = []
        for directory in run_directories(self._root, job, run_id):
            try:
                found = self._read_run(directory)
                if found and job in (None, found.view.job) and run_id in (None, found.view.run_id):
                    runs.append(found)
            except (NewerFormat, OSError) as error:
                if unread is not None:
                    unread[directory] = error
                elif run_id is not None:
                    raise
                else:
                    self._once.warn(directory, f"The run in {directory} is left out: {error}")
        return sorted(runs, key=lambda found: found.view.start_time)

    def _state_of(self, directory: Path) -> JournalState:
        """Kept between calls, so that only new records are read."""
        with self._lock:
            state = self._states.get(directory)
            if state is None or state.is_outdated():
                state = self._states[directory] = JournalState(directory, self._once)
            return state

    def _read_run(self, directory: Path) -> Found | None:
        # Asked before reading: a run that ends in between must not seem to have died.
        held = files.is_held(directory)
        state = self._state_of(directory)
        with state.lock:
            state.update()
            if not state.run_id and held:
                return None  # It is only just starting.
            state.job = state.job or directory.parent.name
            state.run_id = state.run_id or directory.name
            run, offsets = state.info(), state.offsets()

        def load(names: Collection[str] | None, superseded: bool) -> Mapping[str, History]:
            return state.histories(offsets, () if superseded else run._attempts, names)

        # A free lock proves nothing about a run on another host, or one that has just resumed.
        alive = held or (files.is_held(directory) if state.host == files.host() else None)
        view = view_of(run, load, alive=alive)
        if view.state != "running":
            state.report_torn_tails()
        return Found(directory, view, state, offsets)


class _Feed(JournalFeed):
    """A journal's feed that polls through the reader, which can tell when a run is lost."""

    def __init__(self, reader: DirectoryReader, found: Found, key: str | None) -> None:
        self._reader, self._found = reader, found
        warn = partial(warn_of_cursor, reader._once, key, reader.location, "export from")
        super().__init__(found.state, key=key, resend=True, on_error=warn)

    def poll(self) -> RunInfo:
        directory, before = self._found.directory, self._found.view
        found = self._reader._read_run(directory) if _is_run(directory) else None
        if found is None:  # It has been deleted.
            return replace(before, state="lost") if before.state == "running" else before
        if before.start_time not in (0, found.view.start_time):
            raise Replaced
        self._found, self._state, self._polled = found, found.state, found.offsets
        return found.view


def warn_of_cursor(once: WarnOnce, sink: object, where: object, fix: str, error: Exception) -> None:
    """Report that a cursor in `where` cannot be saved (an OSError), or cannot be read."""
    if isinstance(error, OSError):
        message = (
            f"What is sent to {sink} cannot be recorded in {where} ({error.strerror or error}), "
            f"so another export will send it again. To avoid that, {fix} a writable directory."
        )
    else:
        message = f"{error}, so the run is sent to {sink} from its beginning."
    once.warn(message, message)


def _fail(error: Exception, key: str | None) -> NoReturn:
    raise error


def run_directories(
    root: Path, job: str | None = None, run_id: str | None = None
) -> Iterator[Path]:
    if _is_run(root):
        yield root
        return
    wanted_job = None if job is None else component(job)
    wanted_run = None if run_id is None else component(run_id)
    for child in _subdirectories(root):
        if _is_run(child):
            if wanted_run in (None, child.name):
                yield child
        elif wanted_job in (None, child.name):
            below = _subdirectories(child) if wanted_run is None else [child / wanted_run]
            yield from filter(_is_run, below)


def _is_run(directory: Path) -> bool:
    # A job's directory is not listed for this: it can have thousands of entries.
    return (directory / files.journal_name(1)).is_file() or (
        (directory / files.LOCK).is_file() and any(files.journals(directory))
    )


def _subdirectories(directory: Path) -> list[Path]:
    with suppress(OSError), os.scandir(directory) as entries:
        return sorted(Path(entry.path) for entry in entries if entry.is_dir())
    return []
