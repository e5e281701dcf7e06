"""The runs that TensorBoard event files make up."""

from __future__ import annotations

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from functools import partial
from pathlib import PurePosixPath

from mlmetrics._delivery.feed import Feed
from mlmetrics._formats.tensorboard.file_state import CacheBudget
from mlmetrics._formats.tensorboard.framing import Window
from mlmetrics._formats.tensorboard.layout import Layout
from mlmetrics._formats.tensorboard.logdir import Logdir, LogdirSnapshot
from mlmetrics._formats.tensorboard.options import EventOptions
from mlmetrics._formats.tensorboard.outline import Outline, outline_of
from mlmetrics._formats.tensorboard.sniff import other_kind
from mlmetrics._formats.tensorboard.storage import Entry, Storage, is_event_file
from mlmetrics._journal import files
from mlmetrics._model import RunInfo, with_liveness
from mlmetrics._util.log import WarnOnce
from mlmetrics.readers._cursors import cursor_file
from mlmetrics.readers._event_feed import EventFeed
from mlmetrics.readers._found import Found, Kind, Names
from mlmetrics.readers._saved_summaries import SavedSummaries
from mlmetrics.readers._view import RunView, view_of

# The size of a reader's cache, at 24 bytes a point.
_KEPT_POINTS = 1_500_000


def check_file(storage: Storage, path: str, location: str) -> None:
    """Raises ValueError, which says what the file is, unless it is an event file."""
    for entry in storage.files(path):
        with storage.open(entry.path) as read:
            kind = other_kind(Window(read, entry.size, 4096), named=is_event_file(entry.name))
        if kind and (files.attempt_of(entry.name) or entry.name == files.CHECKPOINT):
            kind = "part of a run's journal; read the directory that it is in"
        if kind:
            raise ValueError(f"{location} is {kind}")


def hosts_of(names: Iterable[str]) -> set[str]:
    """The machines that wrote event files, as their names give them."""
    form = re.compile(r"tfevents\.\d+\.([^/]+?)(\.\d+\.\d+(\.[^/]*)?)?$")
    return {match[1] for match in map(form.search, names) if match}


class EventRuns:
    """Sorts the event files below `root` into runs. A file is read only as far as it is new."""

    def __init__(self, storage: Storage, root: str, options: EventOptions, once: WarnOnce) -> None:
        self._storage, self._root, self._options, self._once = storage, root, options, once
        self._is_file = storage.kind(root) == "file"
        self._logdirs: dict[str, Logdir] = {}
        self._outlines: dict[str, tuple[object, Outline]] = {}
        self._budget, self._saved = CacheBudget(_KEPT_POINTS), SavedSummaries()
        # For an export: each run as it was last seen, and whether that is the last reading.
        self._exported: dict[Logdir, LogdirSnapshot] = {}
        self._is_exporting = self.is_final = False

    def find(self, entries: Iterable[Entry], homes: Collection[str]) -> list[Found]:
        """`homes` are the paths, from the root, of folders that other files show to be runs."""
        by_folder: dict[str, list[Entry]] = defaultdict(list)
        for entry in entries:
            by_folder[posixpath.dirname(entry.name)].append(entry)
        if self._options.each and not self._is_file:
            runs: dict[str, list[str]] = defaultdict(list)
            for folder in filter(None, by_folder):
                runs[folder.partition("/")[0]].append(folder)
        else:
            outlines = partial(self._outlines_in, by_folder)
            runs = dict(Layout(by_folder, outlines, homes, posixpath.basename(self._root)).runs())
        above = {str(parent) for folder in runs for parent in PurePosixPath(folder).parents}
        found = []
        for folder, parts in runs.items():
            path = posixpath.join(self._root, folder) if folder else self._root
            if path not in self._logdirs:
                logdir = Logdir(self._storage, path, self._options, self._budget, self._once)
                self._logdirs[path] = logdir
            logdir = self._logdirs[path]
            own = (entry for part in parts for entry in by_folder[part])
            logdir.entries = [e._replace(name=e.name[len(folder) :].lstrip("/")) for e in own]
            home = PurePosixPath(posixpath.dirname(path) if self._is_file else path)
            load = partial(self._view, logdir, holds_runs=(folder or ".") in above)
            load = load if self._is_exporting else partial(self._saved.view, logdir, load)
            found.append(Found(Kind.EVENTS, home, load, logdir=logdir))
        for path in self._logdirs.keys() - {each.logdir.root for each in found if each.logdir}:
            self._logdirs[path].entries = []
        return found

    def refusal(self) -> str | None:
        """What a file is that only has the name of an event file."""
        return next((why for logdir in self._logdirs.values() for why in logdir.left_out), None)

    def begin_export(self) -> None:
        self._is_exporting, self._budget.left = True, 0  # Each sink reads for itself.

    def feed(
        self, logdir: Logdir, names: Names, amend: Callable[[RunInfo], RunInfo], key: str | None
    ) -> Feed:
        """`amend` adds what other files say of the run."""
        what = self._storage.shown(logdir.root), names, self._options, key
        file = cursor_file(what, key, self._once) if key else None
        return EventFeed(partial(self._poll, logdir, names, amend), file)

    def _outlines_in(self, by_folder: dict[str, list[Entry]], folder: str) -> list[Outline]:
        for entry in (entries := by_folder.get(folder, [])):
            stamp, outline = self._outlines.get(entry.path, (None, None))
            if not (outline and (outline.is_final or stamp == entry.stamp)):
                self._outlines[entry.path] = entry.stamp, outline_of(self._storage, entry)
        return [self._outlines[entry.path][1] for entry in entries]

    def _view(self, logdir: Logdir, *, holds_runs: bool) -> RunView | None:
        snapshot = logdir.snapshot(following=self._is_exporting)
        # A writer leaves an empty file in the folder above those of its trials.
        if snapshot is None or (
            holds_runs and not any(file.tags or file.media for file in snapshot.files)
        ):
            return None
        if self._is_exporting:
            self._exported.setdefault(logdir, snapshot)
        # A trial that ended a moment ago cannot be told from one that goes on.
        run = with_liveness(snapshot.run, may_have_ended=True)
        return view_of(run, snapshot.histories, alive=True, media=snapshot.media)

    def _poll(
        self, logdir: Logdir, names: Names, amend: Callable[[RunInfo], RunInfo]
    ) -> LogdirSnapshot:
        snapshot = logdir.snapshot(following=True, final=self.is_final)
        if snapshot is None:  # Its files have been deleted, and the sinks keep what they have.
            snapshot = self._exported[logdir]
            run = replace(snapshot.run, state="finished", end_time=snapshot.run.liveness.heartbeat)
            run = run if snapshot.run.state == "running" else snapshot.run
            snapshot = replace(snapshot, run=run, files=())
        self._exported[logdir] = snapshot
        # The feed numbers attempts for itself, by the markers that each sink has been sent.
        run = replace(amend(snapshot.run), job=names[0], run_id=names[1], attempts=())
        return replace(snapshot, run=run)
