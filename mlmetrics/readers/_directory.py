"""The runs whose journals are in a directory."""

from __future__ import annotations

import os
import threading
import time
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple, NoReturn, TypeVar

from mlmetrics._delivery.feed import Replaced, Source
from mlmetrics._formats.description import rank_in_id
from mlmetrics._journal import files, unsent
from mlmetrics._journal.feed import JournalFeed
from mlmetrics._journal.format import NewerFormat
from mlmetrics._journal.histories import JournalHistories
from mlmetrics._journal.state import FileProgress, JournalState
from mlmetrics._model import RunInfo
from mlmetrics._util.env import DEFAULT_DIR
from mlmetrics._util.files import component
from mlmetrics._util.log import MALFORMED, WarnOnce
from mlmetrics.readers._annotation import Annotation, write_annotation
from mlmetrics.readers._base import Reader
from mlmetrics.readers._cursors import warn_of_cursor
from mlmetrics.readers._index import RunIndex
from mlmetrics.readers._run_folders import RunFolders, is_run
from mlmetrics.readers._shape import Misshapen, check_shape
from mlmetrics.readers._view import RunView, view_of


class _Listed(NamedTuple):
    directory: Path
    view: RunView


class Found(NamedTuple):
    """A run as it was read, with how far each of its files had been read."""

    directory: Path
    view: RunView
    state: JournalState
    offsets: list[FileProgress]


_Run = TypeVar("_Run", Found, _Listed)


class DirectoryReader(Reader):
    """Reads the journals in MLMETRICS_DIR, in a job's or a run's folder, or in one above."""

    def __init__(self, root: Path, shown: str | None = None) -> None:
        super().__init__(shown or str(root))
        self.root = root.absolute()
        self._folders = RunFolders(self.root)
        self._states: dict[Path, JournalState] = {}
        self._indexes: dict[str, RunIndex] = {}
        self._lock = threading.Lock()
        self._once = WarnOnce()

    def find_runs(self, job: str | None, run_id: str | None) -> list[RunView]:
        if run_id is not None or is_run(self.root):
            return [found.view for found in self.scan(job, run_id)]
        runs = []
        for directory in self._folders.find(job):
            index = self._index_of(directory)
            if view := index.view(directory):
                runs.append(_Listed(directory, view))
                continue
            began = time.time()
            for found in self._read_runs([directory], None, None):
                runs.append(_Listed(directory, found.view))
                if found.state.is_sound:
                    index.add(directory, found.view, found.offsets, began)
        for index in list(self._indexes.values()):
            index.save()
        return [each.view for each in self._with_distinct_ids(runs) if job in (None, each.view.job)]

    def _index_of(self, directory: Path) -> RunIndex:
        folder = str(directory).rpartition(os.sep)[0]
        if folder not in self._indexes:
            with self._lock:
                if folder not in self._indexes:
                    self._indexes[folder] = RunIndex(directory.parent, self._once)
        return self._indexes[folder]

    def _sources(self, job: str | None, run_id: str | None) -> list[Source]:
        unread: dict[Path, Exception] = {}
        sources = [
            Source(
                found.view.job,
                found.view.run_id,
                partial(_Feed, self, found),
                found.view.state,
                partial(unsent.clear, found.directory),
            )
            for found in self.scan(job, run_id, unread)
        ]
        # These fail when they are opened, so that the export does not claim to be complete.
        return sources + [
            Source(path.parent.name, path.name, partial(_fail, error), "lost")
            for path, error in unread.items()
        ]

    def _annotate(self, view: RunView, annotation: Annotation) -> None:
        for found in self.scan(view.job, view.run_id):
            write_annotation(found.directory, found.state, annotation)

    def scan(
        self, job: str | None, run_id: str | None, unread: dict[Path, Exception] | None = None
    ) -> list[Found]:
        """The runs that match, oldest first. Those that cannot be read go into `unread`."""

        def matching(directories: Iterable[Path]) -> list[Found]:
            runs = self._with_distinct_ids(self._read_runs(directories, run_id, unread))
            return [
                f for f in runs if job in (None, f.view.job) and run_id in (None, f.view.run_id)
            ]

        runs = [] if run_id is None else matching(self._folders.in_place(job, run_id))
        runs = runs or matching(self._folders.find(job, run_id))
        return sorted(runs, key=lambda found: found.view.start_time)

    def _read_runs(
        self, directories: Iterable[Path], run_id: str | None, unread: dict[Path, Exception] | None
    ) -> list[Found]:
        runs = []
        for directory in filter(is_run, directories):
            try:
                if found := self._read_run(directory):
                    runs.append(found)
                self._once.withdraw(directory)
            except (NewerFormat, Misshapen, OSError) as error:
                if unread is not None:
                    unread[directory] = error
                elif run_id is not None and directory.name == component(run_id):
                    raise
                else:
                    self._once.warn(directory, f"The run in {directory} is left out: {error}")
        return runs

    def _with_distinct_ids(self, runs: list[_Run]) -> list[_Run]:
        """Where folders hold the same job and id, each that is out of place gets `<id>@<path>`."""
        if len({found.view.run_id for found in runs}) == len(runs):
            return runs

        def place(found: Found | _Listed) -> Path:
            return files.run_directory(self.root, found.view.job, found.view.run_id)

        folders: dict[tuple[str, str], list[_Run]] = defaultdict(list)
        for found in runs:
            folders[found.view.job, found.view.run_id].append(found)
        distinct = []
        for same in folders.values():
            if len(same) > 1:  # A link such as `latest` is no second run.
                same.sort(key=lambda f: (f.directory != place(f), f.directory.is_symlink()))
                same = list({f.directory.resolve(): f for f in reversed(same)}.values())[::-1]
            for found in same:
                if len(same) > 1 and found.directory != place(found):
                    run_id = f"{found.view.run_id}@{self._whereabouts(found)}"
                    found = found._replace(view=replace(found.view, run_id=run_id))
                distinct.append(found)
        return distinct

    def _whereabouts(self, found: Found | _Listed) -> str:
        """The path from the root, less the end that every run of that job and id has."""
        path = found.directory.relative_to(self.root).as_posix()
        usual = files.run_directory(Path(DEFAULT_DIR), found.view.job, found.view.run_id)
        return path.removesuffix(f"/{usual.as_posix()}").encode(errors="replace").decode()

    def _state_of(self, directory: Path) -> JournalState:
        """Kept between calls, so that only new records are read."""
        with self._lock:
            state = self._states.get(directory)
            if state is None or state.is_outdated():
                state = self._states[directory] = JournalState(directory, self._once)
            return state

    def _read_run(self, directory: Path) -> Found | None:
        try:
            return self._read_journals(directory)
        except (NewerFormat, OSError):
            raise
        except MALFORMED as error:
            with self._lock:
                self._states.pop(directory, None)
            raise Misshapen(directory, error) from error

    def _read_journals(self, directory: Path) -> Found | None:
        # Asked before reading: a run that ends in between must not seem to have died.
        held = files.is_held(directory)
        state = self._state_of(directory)
        with state.lock:
            state.update()
            if not (about := state.description).run_id and held:
                return None  # It is only just starting.
            about.job = about.job or directory.parent.name
            about.run_id = about.run_id or directory.name
            if rank := rank_in_id(about.run_id):
                about.defaults.setdefault("rank", rank)
            run, offsets = state.info(), state.offsets()
        check_shape(run, offsets)
        load = JournalHistories(state, offsets, run.attempts)
        # A free lock proves nothing about a run on another host, or one that has just resumed.
        alive = held or (files.is_held(directory) if about.host == files.host() else None)
        view = view_of(run, load, alive=alive, media=load.media)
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
        found = self._reader._read_run(directory) if is_run(directory) else None
        if found is None:  # It has been deleted.
            return replace(before, state="lost") if before.state == "running" else before
        # Not the start time, which goes back when the run takes over from another disk.
        if before.start_time and _began(before) != _began(found.view):
            raise Replaced
        if before.start_time:  # Its id may have been made distinct from another folder's.
            found = found._replace(view=replace(found.view, run_id=before.run_id))
        self._found, self._state, self._polled = found, found.state, found.offsets
        return found.view


def feed_of(directory: Path, key: str | None) -> JournalFeed | None:
    """A feed of the run in `directory`, if there is one."""
    reader = DirectoryReader(directory)
    found = reader._read_run(directory) if is_run(directory) else None
    return _Feed(reader, found, key) if found else None


def _began(view: RunView) -> float | None:
    return next((attempt.start for attempt in view.attempts if attempt.in_journal), None)


def _fail(error: Exception, key: str | None) -> NoReturn:
    raise error
