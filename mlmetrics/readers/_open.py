"""Tells a directory of runs from event files, and waits at a place that holds neither yet."""

from __future__ import annotations

import os
from pathlib import Path

from mlmetrics._delivery.feed import Source
from mlmetrics._formats.tensorboard.options import Options
from mlmetrics._formats.tensorboard.storage import Storage, locate
from mlmetrics._util.log import logger, without_credentials
from mlmetrics.readers._base import Reader, RunView
from mlmetrics.readers._directory import DirectoryReader, run_directories
from mlmetrics.readers._explaining import ExplainingReader


def open_place(location: str, options: Options) -> Reader:
    storage, root = locate(location)
    waiting = _Undecided(storage, root, options, without_credentials(location))
    return waiting.decided() or waiting


def warn_of_unused(options: Options, location: str) -> None:
    if given := [name for name, value in vars(options).items() if value]:
        logger.warning(
            "There are no event files at %s, and only to those does `%s` apply.",
            location,
            "` or `".join(given),
        )


class _Undecided(ExplainingReader):
    """Becomes whichever kind appears first."""

    def __init__(self, storage: Storage, root: str, options: Options, location: str) -> None:
        self._storage, self._root, self._options = storage, root, options
        self._location = location
        self._reader: Reader | None = None
        # Made now, as the working directory may change.
        self._journals = DirectoryReader(Path(location).expanduser())

    def decided(self) -> Reader | None:
        self._reader = self._reader or self._detect()
        return self._reader

    def _comparable(self, states: tuple[str, ...]) -> tuple[str, ...]:
        return self._reader._comparable(states) if self._reader else states

    def _find(self, job: str | None, run_id: str | None) -> list[RunView]:
        return reader._find(job, run_id) if (reader := self.decided()) else []

    def _sources(self, job: str | None, run_id: str | None) -> list[Source]:
        return reader._sources(job, run_id) if (reader := self.decided()) else []

    def _wind_up(self) -> None:
        if self._reader:
            self._reader._wind_up()

    def _why_empty(self) -> str | None:
        if self._reader:
            return self._reader._why_empty() if isinstance(self._reader, ExplainingReader) else None
        if self._storage.kind(self._root) is None:
            return "it does not exist"
        if self._storage.local and os.path.isdir(self._root):
            try:
                if not os.listdir(self._root):
                    return "the directory is empty"
            except OSError as error:
                return f"it cannot be listed ({error.strerror})"
        return "it holds neither runs nor event files, whose names contain 'tfevents'"

    def _detect(self) -> Reader | None:
        storage, root = self._storage, self._root
        if storage.kind(root) == "file":
            return self._events()
        # Each search ends at its first find. Where there are both kinds, the options choose.
        for_events = self._options != Options()
        if for_events and any(storage.files(root)):
            return self._events()
        if storage.local and any(run_directories(Path(root))):
            warn_of_unused(self._options, self._location)
            return self._journals
        return self._events() if not for_events and any(storage.files(root)) else None

    def _events(self) -> Reader:
        from mlmetrics.readers._events import EventReader

        return EventReader(self._storage, self._root, self._options, self._location)
