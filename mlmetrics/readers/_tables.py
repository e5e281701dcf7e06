"""The runs in other tools' logs: one file, or all those below a folder."""

from __future__ import annotations

import os
import threading
import time
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from mlmetrics._formats import runs_file
from mlmetrics._formats.tables import folders
from mlmetrics._formats.tables.dialect import Log, RunKey, Series
from mlmetrics._formats.tables.logs import read_log
from mlmetrics._formats.tables.params import params_file, read_params
from mlmetrics._formats.tables.parse import is_log
from mlmetrics._formats.tables.table import Unreadable
from mlmetrics._formats.tensorboard.liveness import idle_timeout
from mlmetrics._formats.tensorboard.options import EventOptions
from mlmetrics._formats.tensorboard.storage import as_text
from mlmetrics._model import Metrics, with_liveness
from mlmetrics._model.loader import HistoryLoader
from mlmetrics._util.env import env
from mlmetrics.readers._history_reader import HistoryReader, named_histories
from mlmetrics.readers._view import RunView, without_history

_WARNINGS_A_FILE = 10
_NO_CURVES = without_history("A table of runs has each metric's summary, but not its points.")


class _File(NamedTuple):
    """A file as it was last read. `stamp` differs whenever reading it again could give more."""

    stamp: object
    modified: float
    logs: list[Log]
    warned: tuple[Hashable, ...] = ()  # The keys of the warnings about it.


def holds_logs(path: Path) -> bool:
    """Whether it is a folder with logs, or a file that is meant as one, however broken."""
    if path.is_file():
        return folders.is_named_as_log(path) or _is_log(path)
    return any(map(_is_log, folders.candidates(path)))


def _is_log(path: Path) -> bool:
    with suppress(OSError):
        return is_log(path)
    return False


def _stamp(status: os.stat_result) -> object:
    return status.st_ino, status.st_size, status.st_mtime_ns


class TableReader(HistoryReader):
    """Reads a file anew whenever it has changed. Raises ValueError if `root` is a bad file."""

    def __init__(self, root: Path, options: EventOptions, location: str) -> None:
        super().__init__(location, (str(root), replace(options, each=False)))
        self._root, self._options, self._is_file = root, options, root.is_file()
        self._idle = idle_timeout()
        self._lock = threading.Lock()
        self._recognised: dict[Path, tuple[object, bool]] = {}
        self._files: dict[Path, _File] = {}
        # Each run's views, and the stamps of the files that they were made from.
        self._views: dict[Path, tuple[object, list[RunView]]] = {}
        self._refusal: str | None = None
        if self._is_file:
            self._read(root)
            if self._refusal:
                raise ValueError(self._refusal)

    def find_runs(self, job: str | None, run_id: str | None) -> list[RunView]:
        with self._lock:
            paths = [self._root] if self._is_file else self._search()
            views: dict[tuple[str, str], RunView] = {}
            for home, files in folders.group(paths).items():
                for view in self._runs_at(home, files):
                    if (view.job, view.run_id) in views:  # Two files name the same run.
                        view = replace(view, run_id=f"{self._names(home)[1]}/{view.run_id}")
                    views[view.job, view.run_id] = view
            return list(views.values())

    def _reads(self, target: str) -> bool:
        path, root = Path(target).resolve(), self._root.resolve()
        return path == root or (path.is_relative_to(root) and folders.is_searched(path, root))

    def _why_empty(self) -> str | None:
        self._explained |= self._refusal is not None  # The file has had its warning.
        return self._refusal or "no row there has both a step and a number yet"

    def _exported_as(self, view: RunView) -> tuple[str, str]:
        """Every pod may log to the same path, so an exporter can be told the run's name."""
        own = self._names(folders.run_path(self._root) if self._is_file else self._root)
        job = env("MLMETRICS_JOB") if view.job in own else None
        run_id = env("MLMETRICS_RUN_ID") if (view.job, view.run_id) == own else None
        return job or view.job, run_id or view.run_id

    def _exported(self, view: RunView) -> RunView:
        # Or a gateway would be left with a lost run.
        if self._final and view.state == "running" and view.liveness.may_have_ended:
            view = replace(view, state="finished", end_time=_last_time(view))
        job, run_id = self._exported_as(view)
        return replace(view, job=job, run_id=run_id)

    def _search(self) -> Iterator[Path]:
        for path in folders.candidates(self._root):
            with suppress(OSError):
                stamp = _stamp(path.stat())
                before, known = self._recognised.get(path, (None, False))
                if not known and stamp != before:
                    self._recognised[path] = stamp, (known := is_log(path))
                if known:
                    yield path

    def _read(self, path: Path) -> _File:
        """A file that has become unreadable keeps its runs: it may be being written anew."""
        file = self._files.get(path, _File(None, 0.0, []))
        try:
            status = path.stat()
            growing = time.time() - status.st_mtime < self._idle
            runs = runs_file.beside(path)
            stamp = _stamp(status), growing, os.path.exists(runs) and _stamp(runs.stat())
            if file.stamp == stamp:
                return file
            self._files[path] = file = file._replace(stamp=stamp)
            canonical = self._options.canonical
            logs, problems = read_log(path, status.st_mtime, canonical=canonical, growing=growing)
        except (Unreadable, OSError) as error:
            cause = f"cannot be read ({error.strerror})" if isinstance(error, OSError) else error
            self._refusal = f"{self._shown(path)} {cause}"
            if file.logs or not self._is_file:
                self._once.warn(self._refusal, f"{self._refusal}.")
                self._files[path] = file._replace(warned=(*{*file.warned, self._refusal},))
            return file
        for key in file.warned:  # Those that still hold are given again below.
            self._once.withdraw(key)
        for kind, problem in islice(problems.items(), _WARNINGS_A_FILE):
            self._once.warn((path, kind), f"{self._shown(path)} {problem}.")
        if len(problems) > _WARNINGS_A_FILE:
            more = len(problems) - _WARNINGS_A_FILE
            self._once.warn(path, f"{self._shown(path)} has {more:,} more such faults.")
        warned = path, *((path, kind) for kind in problems)
        self._files[path] = _File(stamp, status.st_mtime, logs or file.logs, warned)
        return self._files[path]

    def _runs_at(self, home: Path, paths: list[Path]) -> list[RunView]:
        files = [self._read(path) for path in paths]
        if paths[0].name == "trainer_state.json":  # Each holds the whole of the run until then.
            files = [max(files, key=_extent)]
        sidecar = params_file(home if home.is_dir() else home.parent)
        stamps: list[object] = [file.stamp for file in files]
        with suppress(OSError):
            stamps.append(sidecar and _stamp(sidecar.stat()))
        if self._views.get(home, (None,))[0] != stamps:
            runs: dict[RunKey, list[Log]] = defaultdict(list)
            for log in (log for file in files for log in file.logs):
                runs[log.key].append(log)
            params = self._params(sidecar) if RunKey() in runs else {}
            views = [
                self._view(home, logs, params if key == RunKey() else {})
                for key, logs in runs.items()
            ]
            self._views[home] = stamps, [view for view in views if view]
        modified = max(file.modified for file in files)
        return [self._as_of_now(view, modified) for view in self._views[home][1]]

    def _view(self, home: Path, logs: list[Log], params: Mapping[str, Any]) -> RunView | None:
        first = logs[0]
        job, run_id = self._names(home)
        if first.key.run_id is not None:
            job, run_id = first.key.job or self._job_of_named_runs(), first.key.run_id
        series: list[Series] = [each for log in logs for each in log.series if each.history]
        if not series and first.summaries is None:
            return None
        view = RunView.from_points(
            job,
            run_id,
            named_histories(series, self._options),
            params={**first.params, **params},
            **{"state": "running", **first.fields},
        )
        # Where no state is recorded, a trial that has just ended looks like one that goes on.
        view = with_liveness(view, may_have_ended="state" not in first.fields)
        if first.summaries is None:
            return view
        chosen = {n: each for n, each in first.summaries.items() if self._options.selects(n)}
        return replace(view, metrics=Metrics(chosen), loader=HistoryLoader(_NO_CURVES))

    def _as_of_now(self, view: RunView, modified: float) -> RunView:
        """Most logs have no end marker, so a run has finished when its files have been idle."""
        if view.state != "running":
            return view
        now = time.time()
        # A copy of an old file is new to the file system, but its times, if it has any, are old.
        last = _last_time(view)
        if now - min(last, modified) < self._idle:
            return with_liveness(view, heartbeat=now)
        state = "finished" if view.liveness.may_have_ended else "lost"
        return replace(view, state=state, end_time=last if state == "finished" else None)

    def _params(self, path: Path | None) -> Mapping[str, Any]:
        try:
            return read_params(path) if path else {}
        except (Unreadable, OSError) as error:
            cause = f"cannot be read ({error.strerror})" if isinstance(error, OSError) else error
            self._once.warn(path, f"{self._shown(path)} {cause}, so its params are left out.")
            return {}

    def _names(self, home: Path) -> tuple[str, str]:
        """The job and the run's id. Below the location, the id is the path from there."""
        if self._is_file or self._root not in home.parents:
            job, run_id = home.parent.name, home.name
        else:
            job, run_id = self._root.name, home.relative_to(self._root).as_posix()
        return as_text(job) or "logs", as_text(run_id) or "logs"

    def _job_of_named_runs(self) -> str:
        return as_text((self._root.parent if self._is_file else self._root).name) or "logs"

    def _shown(self, path: Path | None) -> str:
        if path is None or not path.is_relative_to(self._root):
            return str(path)
        return str(self.location / path.relative_to(self._root))


def _last_time(view: RunView) -> float:
    return max((each.timestamp for each in view.metrics.values()), default=view.start_time)


def _extent(file: _File) -> tuple[int, int]:
    histories = [each.history for log in file.logs for each in log.series if each.history]
    return max((max(h.steps) for h in histories), default=0), sum(map(len, histories))
