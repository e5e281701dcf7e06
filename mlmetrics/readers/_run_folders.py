"""Finds the folders of runs below a directory, also where they were moved or scattered."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from operator import attrgetter
from pathlib import Path

from mlmetrics._journal import files, format
from mlmetrics._util.env import DEFAULT_DIR
from mlmetrics._util.files import component

_FIRST_JOURNAL = files.journal_name(1)
_MAX_DEPTH = 12
# A run's folder is this far below MLMETRICS_DIR.
_USUAL_DEPTH = 2
_NOT_SEARCHED = ("node_modules", "site-packages", "__pycache__")
# A folder that changed this recently may change again within the resolution of its time.
SETTLED = 2.0


def is_run(directory: Path) -> bool:
    # A job's directory is not listed for this: it can have thousands of entries.
    return os.path.isfile(f"{directory}{os.sep}{_FIRST_JOURNAL}") or (
        os.path.isfile(directory / files.LOCK) and any(files.journals(directory))
    )


def is_searched(name: str) -> bool:
    """Whether runs are looked for in a folder of this name."""
    return (name == DEFAULT_DIR or not name.startswith(".")) and name not in _NOT_SEARCHED


class _Folder:
    """What a folder held when it was listed, or with `first_only` up to its first run."""

    def __init__(self, path: Path, stamp: object, *, links: bool, first_only: bool) -> None:
        self.stamp = stamp
        self.runs: list[Path] = []
        self.others: list[Path] = []
        with suppress(OSError), os.scandir(path) as entries:
            for entry in sorted(entries, key=attrgetter("name")):
                try:
                    if entry.is_dir(follow_symlinks=links):
                        self._add(path / entry.name)
                except OSError:
                    continue
                if first_only and self.runs:
                    break

    def _add(self, path: Path) -> None:
        if is_run(path):
            self.runs.append(path)
            return
        if is_searched(path.name):
            self.others.append(path)

    @cached_property
    def names(self) -> list[tuple[str, str] | None]:
        return [_job_and_id(run) for run in self.runs]


class RunFolders:
    """The runs' folders below `root`. A folder is listed again only when it has changed."""

    def __init__(self, root: Path, *, first_only: bool = False) -> None:
        self._root, self._first_only = root, first_only
        self._listed: dict[Path, _Folder] = {}

    def in_place(self, job: str | None, run_id: str) -> list[Path]:
        """Those that are where `init()` would put that run. No job's folder is listed for this."""
        jobs = self._list(self._root, 0).others if job is None else [self._root / component(job)]
        return list(filter(is_run, (folder / component(run_id) for folder in jobs)))

    def find(self, job: str | None = None, run_id: str | None = None) -> Iterator[Path]:
        """At least the folders of the runs that match, the nearest first.

        One that was listed by an earlier call may be no run any more.
        """
        level = [self._root]
        for depth in range(_MAX_DEPTH):
            below = []
            for path in level:
                if is_run(path):  # The root, or a run that has begun since its folder was listed.
                    yield path
                    continue
                folder = self._list(path, depth)
                below += folder.others
                if run_id is None and (job is None or path.name == component(job)):
                    yield from folder.runs
                    continue
                for run, names in zip(folder.runs, folder.names, strict=True):
                    if _may_match(run, names, job, run_id):
                        yield run
            level = below

    def _list(self, path: Path, depth: int) -> _Folder:
        stamp = None
        with suppress(OSError):
            status = path.stat()
            if time.time() - status.st_mtime > SETTLED:
                stamp = status.st_ino, status.st_mtime_ns
        folder = self._listed.get(path)
        if folder is None or stamp is None or folder.stamp != stamp:
            # Deeper links are not followed: they lead to data sets, or in circles.
            folder = _Folder(path, stamp, links=depth < _USUAL_DEPTH, first_only=self._first_only)
            self._listed[path] = folder
        return folder


def nearest_run(root: Path) -> Path | None:
    return next(RunFolders(root, first_only=True).find(), None)


def _may_match(
    run: Path, names: tuple[str, str] | None, job: str | None, run_id: str | None
) -> bool:
    if names is None or (run_id is not None and run.name == component(run_id)):
        return True
    has_id = run_id in (None, names[1]) or str(run_id).startswith(f"{names[1]}@")
    return has_id and job in (None, names[0])


def _job_and_id(run: Path) -> tuple[str, str] | None:
    """From the start of the journal, which is much quicker to read than the run."""
    with suppress(OSError), open(run / files.journal_name(1), "rb") as file:
        head = file.read(32 * format.SIZE)
        for note in format.notes_in(head[: format.intact_length(head)]):
            return (note["job"], note["run_id"]) if note["type"] == "begin" else None
    return None
