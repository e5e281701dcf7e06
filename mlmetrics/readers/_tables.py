"""The runs in other tools' logs of CSV and JSON."""

from __future__ import annotations

import os
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from mlmetrics._formats import runs_file
from mlmetrics._formats.tables import folders
from mlmetrics._formats.tables.dialect import UNREAD, Log, RunKey
from mlmetrics._formats.tables.joining import Part, joined
from mlmetrics._formats.tables.logs import read_log
from mlmetrics._formats.tables.parse import is_log
from mlmetrics._formats.tables.table import Unreadable
from mlmetrics._formats.tensorboard.options import EventOptions
from mlmetrics._formats.tensorboard.storage import as_text
from mlmetrics._model import Metrics, with_liveness
from mlmetrics._model.loader import Histories, HistoryLoader
from mlmetrics.readers._files import Files, stamp_of
from mlmetrics.readers._found import Found, Kind
from mlmetrics.readers._history_reader import named_histories
from mlmetrics.readers._view import RunView, without_history

_WARNINGS_A_FILE = 10
_NO_CURVES = without_history("A table of runs has each metric's summary, but not its points.")


class _File(NamedTuple):
    """A file as it was last read. `stamp` differs whenever reading it again could give more."""

    stamp: object
    modified: float
    logs: list[Log]


class _Run(NamedTuple):
    log: Log
    view: RunView
    paths: list[Path]


def is_meant_as_log(path: Path) -> bool:
    """Whether a file that is named as the location is a log, however broken."""
    with suppress(OSError):
        return folders.is_named_as_log(path) or is_log(path)
    return False


class TableRuns:
    """Reads a file anew whenever it has changed. `has_params` tells of a folder."""

    def __init__(
        self, files: Files, options: EventOptions, has_params: Callable[[Path], object]
    ) -> None:
        self._files, self._options, self._has_params = files, options, has_params
        self._recognised: dict[Path, tuple[object, bool]] = {}
        self._read_files: dict[Path, _File] = {}
        # The runs of each place, and the stamps of the files that they were made from.
        self._runs: dict[object, tuple[object, list[_Run]]] = {}

    def logs_among(self, paths: list[Path]) -> list[Path]:
        return paths if self._files.is_one_file else list(filter(self._is_log, paths))

    def find(self, paths: list[Path]) -> Iterator[Found]:
        places: dict[tuple[Path, RunKey], list[Part]] = defaultdict(list)
        for place, part in self._parts(self.logs_among(folders.without_early_states(paths))):
            places[place.home, part.log.key].append(part._replace(phase=place.phase))
        known, self._runs = self._runs, {}
        for (home, key), parts in places.items():
            stamps = [(part.path, self._read_files[part.path].stamp) for part in parts]
            before, runs = known.get((home, key), (None, []))
            runs = runs if before == stamps else list(self._joined(parts))
            self._runs[home, key] = stamps, runs
            for number, run in enumerate(runs):
                yield self._found(run, home, is_first=not number)

    def _found(self, run: _Run, home: Path, *, is_first: bool) -> Found:
        modified = max(self._read_files[path].modified for path in run.paths)
        load, path = partial(self._files.as_of_now, run.view, modified), run.paths[0]
        job, run_id = run.log.key
        if run_id is not None:
            root = self._files.root
            job = job or as_text((root.parent if self._files.is_one_file else root).name) or "logs"
            return Found(Kind.TRACKER, None, load, (job, run_id), home.as_posix())
        # A file that names a run keeps its whole name, unless it is one of several.
        if not is_first or (not run.paths[1:] and home not in path.parents):
            home = path if not is_first and home == path.with_suffix("") else path.with_suffix("")
        kind = Kind.ORIGINAL if run.log.is_original else Kind.TABLE
        return Found(kind, PurePosixPath(home.as_posix()), load, origin=path.as_posix())

    def _parts(self, paths: list[Path]) -> list[tuple[folders.Place, Part]]:
        parts, listed = [], set(paths)
        for path in sorted(paths, key=folders.precedence):
            original = folders.original_of(path)
            if not (original and original in listed and self._read(original).logs):
                for log in self._read(path).logs:
                    place = folders.place_of(path, [each.name for each in log.series])
                    parts.append((place, Part(path, log)))
        # `train/metrics.csv` beside `val/metrics.csv`.
        phases: dict[Path, set[Path]] = defaultdict(set)
        for (home, phase), _ in parts:
            is_below = self._files.root in home.parents
            if (
                is_below
                and not phase
                and folders.is_phase(home.name)
                and not self._has_params(home)
            ):
                phases[home.parent].add(home)
        moved = {home for homes in phases.values() if len(homes) > 1 for home in homes}
        return [
            (folders.Place(place.home.parent, place.home.name) if place.home in moved else place, p)
            for place, p in parts
        ]

    def _joined(self, parts: list[Part]) -> Iterator[_Run]:
        for log, paths in joined(parts):
            if log.series or log.summaries is not None:
                yield _Run(log, self._view(log), paths)

    def _view(self, log: Log) -> RunView:
        kept = named_histories(log.series, self._options)
        fields: dict[str, Any] = {"state": "running", "params": log.params, **log.fields}
        view = RunView.from_points("logs", "log", kept, **fields)
        # Where no state is recorded, a trial that has just ended looks like one that goes on.
        view = with_liveness(view, may_have_ended="state" not in log.fields)
        if log.summaries is not None:
            chosen = {n: each for n, each in log.summaries.items() if self._options.selects(n)}
            return replace(view, metrics=Metrics(chosen), loader=HistoryLoader(_NO_CURVES))
        if any(each.whole for each in log.series):
            whole = [each._replace(history=each.whole or each.history) for each in log.series]
            load = partial(_either, view.loader.load, named_histories(whole, self._options))
            return replace(view, loader=HistoryLoader(load))
        return view

    def _is_log(self, path: Path) -> bool:
        with suppress(OSError):
            stamp = stamp_of(path.stat())
            before, known = self._recognised.get(path, (None, False))
            if not known and stamp != before:
                self._recognised[path] = stamp, (known := is_log(path))
            return known
        return False

    def _read(self, path: Path) -> _File:
        """A file that has become unreadable keeps its runs: it may be being written anew."""
        files, file = self._files, self._read_files.get(path, _File(None, 0.0, []))
        try:
            status = path.stat()
            growing = time.time() - status.st_mtime < files.idle
            runs = runs_file.beside(path)
            stamp = stamp_of(status), growing, os.path.exists(runs) and stamp_of(runs.stat())
            if file.stamp == stamp:
                return file
            self._read_files[path] = file = file._replace(stamp=stamp)
            canonical = self._options.canonical
            logs, problems = read_log(path, status.st_mtime, canonical=canonical, growing=growing)
        except (Unreadable, OSError) as error:
            files.refuse(path, error, quietly=files.is_one_file and not file.logs)
            return file
        files.withdraw_warnings(path)
        for kind, problem in islice(problems.items(), _WARNINGS_A_FILE):
            files.warn(path, problem if kind == UNREAD else (path, kind), problem)
        if len(problems) > _WARNINGS_A_FILE:
            files.warn(path, path, f"has {len(problems) - _WARNINGS_A_FILE:,} more such faults")
        self._read_files[path] = _File(stamp, status.st_mtime, logs or file.logs)
        return self._read_files[path]


def _either(
    load: Callable[[Collection[str] | None, bool], Histories],
    whole: Mapping[str, Any],
    names: Collection[str] | None,
    superseded: bool,
) -> Histories:
    if not superseded:
        return load(names, False)
    return {name: each for name, each in whole.items() if names is None or name in names}
