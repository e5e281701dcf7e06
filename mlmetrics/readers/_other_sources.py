"""Finds whatever other tools have written in a folder, and reads it as runs."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePosixPath

from mlmetrics._formats import wandb
from mlmetrics._formats.tensorboard.options import EventOptions
from mlmetrics._formats.tensorboard.storage import Entry, Storage, entry_of
from mlmetrics._util.log import WarnOnce
from mlmetrics.readers._base import Reader
from mlmetrics.readers._directory import DirectoryReader
from mlmetrics.readers._events import EventRuns, check_file, hosts_of
from mlmetrics.readers._files import Files
from mlmetrics.readers._folder_walk import Contents, FolderWalk
from mlmetrics.readers._found import Found, Kind, Names
from mlmetrics.readers._mlflow import MLflowReader, is_store
from mlmetrics.readers._params_beside import ParamsBeside
from mlmetrics.readers._tables import TableRuns, is_meant_as_log
from mlmetrics.readers._trainings import Training, trainings
from mlmetrics.readers._view import RunView
from mlmetrics.readers._wandb import WandbRuns


class OtherSources:
    """The event files, tables, wandb files and MLflow stores at `root`, a folder or one file."""

    def __init__(
        self, storage: Storage, root: str, options: EventOptions, location: str, once: WarnOnce
    ) -> None:
        self._storage, self._root, self._options = storage, Path(root), options
        self._text, self._location = root, location
        self._walk, self._lock = FolderWalk(self._root), threading.Lock()
        self.files = Files(self._root, location, once)
        self.events = EventRuns(storage, root, options, once)
        self._tables = TableRuns(self.files, options, self._walk.params_files)
        self._wandb, self._params = WandbRuns(self.files, options), ParamsBeside(self.files)
        self._stores: dict[Path, Reader] = {}

    def kinds(self) -> set[str]:
        """What is there, going by names and first lines."""
        with self._lock:
            contents, entries = self._list()
            found = {
                "event files": entries,
                "tables": self._tables.logs_among(contents.tables),
                "wandb files": contents.wandb,
                "MLflow stores": list(filter(is_store, contents.stores)),
            }
        return {kind for kind, files in found.items() if files}

    def check_file(self) -> None:
        """Raises ValueError, with the cause, if the one file that is the location has no runs."""
        if "event files" not in self.kinds():
            if not self.trainings(list) and self.files.refusal:
                raise ValueError(self.files.refusal)
            return
        try:
            check_file(self._storage, self._text, self._location)
        except ValueError as error:
            if not self._text.lower().endswith((".log", ".txt", ".json")):
                raise
            advice = "A log of another tool must be CSV or JSON lines, with a column of steps"
            raise ValueError(f"{error}. {advice} or epochs") from None

    def hosts(self) -> set[str]:
        return hosts_of(entry.name for entry in self._list()[1])

    def trainings(self, journals: Callable[[], Sequence[Names]]) -> list[Training]:
        """The runs that none of the journals has. Event files are not read until they are used."""
        with self._lock:
            contents, entries = self._list()
            found = [*self._tables.find(contents.tables), *self._wandb.find(contents.wandb)]
            found += self.events.find(entries, self._homes(found, entries))
            for path in filter(is_store, contents.stores):
                found += self._in_store(path)
            for path in contents.journals if found else ():
                home = PurePosixPath(path.as_posix())
                found.append(Found(Kind.JOURNAL, home, partial(_journal_at, path)))
        return trainings(PurePosixPath(self._text), found, journals()) if found else []

    def best_of(self, training: Training) -> tuple[Found, RunView] | None:
        """A run's best source, and its view with the params that lie beside it."""
        if (best := training.best()) is None:
            return None
        found, view = best
        if self._storage.local and not found.names:
            view = replace(view, params=self._params.added(view.params, self._beside(training)))
        return found, replace(view, job=training.names[0], run_id=training.names[1])

    def _list(self) -> tuple[Contents, list[Entry]]:
        root = self._root
        if not self._storage.local:
            return Contents(), list(self._storage.files(self._text))
        if not self.files.is_one_file:
            contents, entries = self._walk.contents(), []
            for path in contents.events:
                with suppress(OSError):
                    entries.append(entry_of(path.relative_to(root).as_posix(), path.as_posix()))
            return contents, entries
        if root.suffix == wandb.SUFFIX:
            return Contents(wandb=[root]), []
        if "tfevents" not in root.name and is_meant_as_log(root):
            return Contents(tables=[root]), []
        return Contents(), list(self._storage.files(self._text))

    def _homes(self, found: list[Found], entries: list[Entry]) -> set[str]:
        """The folders, from the root, that a table or a file of params shows to be a run's."""
        if not self._storage.local:
            return set()
        root = PurePosixPath(self._text)
        homes = (each.home for each in found if each.home and root in each.home.parents)
        folders = {entry.name.rpartition("/")[0] for entry in entries} - {""}
        described = {name for name in folders if self._walk.params_files(self._root / name)}
        return described | {home.relative_to(root).as_posix() for home in homes}

    def _beside(self, training: Training) -> Iterator[Path]:
        """The files of params, the nearest first."""
        homes = [found.home for found in training.sources] + [training.home]
        for home in map(Path, dict.fromkeys(filter(None, homes))):
            if not home.is_dir():  # A log that names its run.
                yield from (home.with_name(home.name + suffix) for suffix in (".yaml", ".yml"))
            yield from self._walk.params_files(home if home.is_dir() else home.parent)
        for folder in training.folders:
            yield from self._walk.params_files(Path(folder))

    def _in_store(self, path: Path) -> list[Found]:
        try:
            if path not in self._stores:
                self._stores[path] = MLflowReader(path, self._options, str(path))
            views = self._stores[path].find_runs(None, None)
            return [
                Found(Kind.TRACKER, None, partial(_itself, v), (v.job, v.run_id), path.as_posix())
                for v in views
            ]
        except (ValueError, OSError, ImportError) as error:
            self.files.refuse(path, ValueError(f"is left out: {error}"))
            return []


def _itself(view: RunView) -> RunView:
    return view


def _journal_at(path: Path) -> RunView | None:
    return next(iter(DirectoryReader(path).find_runs(None, None)), None)
