"""The runs that TensorBoard event files make up."""

from __future__ import annotations

import re
import threading
from dataclasses import replace
from functools import partial

from mlmetrics._delivery.feed import Feed, Source
from mlmetrics._formats.tensorboard.file_state import CacheBudget
from mlmetrics._formats.tensorboard.framing import Window
from mlmetrics._formats.tensorboard.logdir import Logdir, LogdirSnapshot
from mlmetrics._formats.tensorboard.options import EventOptions
from mlmetrics._formats.tensorboard.sniff import other_kind
from mlmetrics._formats.tensorboard.storage import Storage, is_event_file
from mlmetrics._journal import files
from mlmetrics._model import with_liveness
from mlmetrics._util.env import env
from mlmetrics._util.log import WarnOnce
from mlmetrics.readers._base import Reader
from mlmetrics.readers._cursors import cursor_file
from mlmetrics.readers._event_feed import EventFeed
from mlmetrics.readers._view import RunView, view_of

# The size of a reader's cache, at 24 bytes a point.
_KEPT_POINTS = 1_500_000


class EventReader(Reader):
    """Reads one event file, a directory of them as one run, or each child directory as a run."""

    def __init__(self, storage: Storage, root: str, options: EventOptions, location: str) -> None:
        super().__init__(location)
        self._storage, self._root, self._options = storage, root, options
        self._logdirs: dict[str, Logdir] = {}
        self._budget = CacheBudget(_KEPT_POINTS)
        self._lock = threading.Lock()
        self._once = WarnOnce()
        # For an export: each run as it was last seen, and whether this is the last reading.
        self._exported: dict[Logdir, LogdirSnapshot] = {}
        self._final = False
        if storage.kind(root) == "file":
            self._check_file()

    def find_runs(self, job: str | None, run_id: str | None) -> list[RunView]:
        wanted = (d for d in self._list() if job in (None, d.job) and run_id in (None, d.run_id))
        snapshots = filter(None, (logdir.snapshot() for logdir in wanted))
        # A trial that ended a moment ago cannot be told from one that goes on.
        return [
            view_of(
                with_liveness(snapshot.run, may_have_ended=True), snapshot.histories, alive=True
            )
            for snapshot in snapshots
        ]

    def hosts(self) -> set[str]:
        """The machines that wrote the files, as their names give them."""
        form = re.compile(r"tfevents\.\d+\.([^/]+?)(\.\d+\.\d+(\.[^/]*)?)?$")
        found = (form.search(entry.name) for entry in self._storage.files(self._root))
        return {match[1] for match in found if match}

    def _why_empty(self) -> str | None:
        reasons = (reason for logdir in self._list() for reason in logdir.left_out)
        if reason := next(reasons, None):
            self._explained = True  # Each such file has had its warning.
            return reason
        if self._options.each and any(self._storage.files(self._root)):
            return "its event files are in no child directory, so read it without `each`"
        return None

    def _sources(self, job: str | None, run_id: str | None) -> list[Source]:
        self._budget.left = 0  # Each sink reads for itself, so memory stays flat.
        sources = []
        for logdir in self._list():
            names = self._exported_as(logdir)
            if job not in (None, logdir.job, names[0]):
                continue
            if run_id in (None, logdir.run_id, names[1]) and self._is_a_run(logdir):
                sources.append(Source(*names, partial(self._feed, logdir)))
        return sources

    def _finish_export(self) -> None:
        self._final = True

    def _check_file(self) -> None:
        for entry in self._storage.files(self._root):
            with self._storage.open(entry.path) as read:
                kind = other_kind(Window(read, entry.size, 4096), named=is_event_file(entry.name))
            if kind and (files.attempt_of(entry.name) or entry.name == files.CHECKPOINT):
                kind = "part of a run's journal; read the directory that it is in"
            if kind:
                raise ValueError(f"{self.location} is {kind}")

    def _list(self) -> list[Logdir]:
        each = self._options.each and self._storage.kind(self._root) != "file"
        paths = self._storage.children(self._root) if each else [self._root]
        with self._lock:
            for path in paths:
                if path not in self._logdirs:
                    logdir = Logdir(self._storage, path, self._options, self._budget, self._once)
                    self._logdirs[path] = logdir
            return [self._logdirs[path] for path in paths]

    def _exported_as(self, logdir: Logdir) -> tuple[str, str]:
        """Every pod may have its logs in /logs, so an exporter can be told the run's name."""
        run_id = None if self._options.each else env("MLMETRICS_RUN_ID")
        return env("MLMETRICS_JOB") or logdir.job, run_id or logdir.run_id

    def _is_a_run(self, logdir: Logdir) -> bool:
        if logdir not in self._exported and (snapshot := logdir.snapshot(following=True)):
            self._exported[logdir] = snapshot
        return logdir in self._exported

    def _poll(self, logdir: Logdir) -> LogdirSnapshot:
        snapshot = logdir.snapshot(following=True, final=self._final)
        if snapshot is None:  # Its files have been deleted, and the sinks keep what they have.
            snapshot = self._exported[logdir]
            run = replace(snapshot.run, state="finished", end_time=snapshot.run.liveness.heartbeat)
            run = run if snapshot.run.state == "running" else snapshot.run
            snapshot = replace(snapshot, run=run, files=())
        self._exported[logdir] = snapshot
        job, run_id = self._exported_as(logdir)
        return replace(snapshot, run=replace(snapshot.run, job=job, run_id=run_id))

    def _feed(self, logdir: Logdir, key: str | None) -> Feed:
        what = self._storage.shown(logdir.root), self._exported_as(logdir), self._options, key
        file = cursor_file(what, key, self._once) if key else None
        return EventFeed(partial(self._poll, logdir), file)
