"""The event files below one directory, as one run."""

from __future__ import annotations

import posixpath
import threading
import time
from array import array
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING

from mlmetrics._formats import description
from mlmetrics._formats.tensorboard.attempts import attempts_in
from mlmetrics._formats.tensorboard.decode import Kinds
from mlmetrics._formats.tensorboard.dialects import Folder, Steps
from mlmetrics._formats.tensorboard.epochs import EpochClock
from mlmetrics._formats.tensorboard.file_state import (
    BY_EPOCH,
    CacheBudget,
    EventFileState,
    FileSnapshot,
)
from mlmetrics._formats.tensorboard.framing import Changed
from mlmetrics._formats.tensorboard.layout import hparams_folders
from mlmetrics._formats.tensorboard.liveness import Liveness
from mlmetrics._formats.tensorboard.naming import Naming, TagKey, TagMapping
from mlmetrics._formats.tensorboard.options import EventOptions
from mlmetrics._formats.tensorboard.outline import Outline
from mlmetrics._formats.tensorboard.purges import Purge
from mlmetrics._formats.tensorboard.scan import MAX_TAGS, Block, MediaRecord
from mlmetrics._formats.tensorboard.storage import Entry, Storage, as_text
from mlmetrics._model import ENDED, MAX_PARAMS, Metrics, Point, RunInfo, heartbeat_interval, listing
from mlmetrics._model import Liveness as RunLiveness
from mlmetrics._model.history import History, RunningSummary, extend_history, from_columns
from mlmetrics._model.params import flatten
from mlmetrics._util.env import DEFAULT_INTERVAL
from mlmetrics._util.log import WarnOnce

if TYPE_CHECKING:
    from mlmetrics.media._stored import Entry as MediaEntry


@dataclass(frozen=True, kw_only=True)
class LogdirSnapshot:
    """A run at one moment, and the means to read its points up to that moment."""

    run: RunInfo
    # By directory, and then by name, which is the order that TensorBoard reads them in.
    files: tuple[FileSnapshot, ...]
    storage: Storage
    mappings: Mapping[TagKey, TagMapping]
    # For each directory that has Keras's epochs.
    clocks: Mapping[str, EpochClock]
    run_steps: RunSteps
    # Directories whose steps cannot be told until their validation file has been flushed.
    unready: Collection[str]
    # The name of each tag of media that is selected.
    media_names: Mapping[TagKey, str]

    def media(self, names: Collection[str] | None, superseded: bool) -> list[MediaEntry]:
        wanted = {key for key, name in self.media_names.items() if names is None or name in names}
        return [
            entry
            for file in self.files
            for record in file.media
            if (file.folder, record.value.tag) in wanted and (superseded or file.spares(record))
            for entry in self.entries(file, record)
        ]

    def entries(self, file: FileSnapshot, record: MediaRecord) -> Iterator[MediaEntry]:
        if name := self.media_names.get((file.folder, record.value.tag)):
            from mlmetrics._formats.tensorboard import media

            yield from media.entries(self.storage, file.path, name, record)

    def named(
        self, file: FileSnapshot, block: Block, *, superseded: bool = False
    ) -> Iterator[tuple[str, History]]:
        for tag, history in block.series.items() if superseded else file.surviving(block):
            if mapping := self.mappings.get((file.folder, tag)):
                yield mapping.name, _stepped(history, mapping, self.clocks.get(file.folder))

    def step_before(self, file: FileSnapshot, purge: Purge) -> int:
        """The last step that a marker does not withdraw, as the run counts steps."""
        return self.run_steps(file.folder, purge.step - 1, purge.time)

    def count(self, file: FileSnapshot) -> int:
        return sum(n for tag, n in file.tags.items() if (file.folder, tag) in self.mappings)

    def histories(self, names: Collection[str] | None, superseded: bool) -> dict[str, History]:
        wanted = {key for key, t in self.mappings.items() if names is None or t.name in names}
        found: dict[str, History] = {}
        for file in self.files:
            if any((file.folder, tag) in wanted for tag in file.tags):
                for block in file.blocks(self.storage):
                    for name, part in self.named(file, block, superseded=superseded):
                        if names is None or name in names:
                            extend_history(found.setdefault(name, History()), part)
        return found


class RunSteps:
    """Gives a step of a folder's events, at a time, as the run counts steps."""

    def __init__(
        self, mappings: Mapping[TagKey, TagMapping], clocks: Mapping[str, EpochClock]
    ) -> None:
        self._clocks = clocks
        # For each folder, one mapping for each way of counting steps.
        self._ways: dict[str, dict[Steps, TagMapping]] = {}
        for (folder, _), mapping in mappings.items():
            self._ways.setdefault(folder, {})[mapping.steps] = mapping

    def __call__(self, folder: str, step: int, time: float) -> int:
        step = max(step, -(2**63))
        point, clock = History([Point(step, 0, time)]), self._clocks.get(folder)
        ways = self._ways.get(folder, {}).values()
        return max((_stepped(point, mapping, clock)[0].step for mapping in ways), default=step)


def _stepped(history: History, mapping: TagMapping, clock: EpochClock | None) -> History:
    if mapping.steps is Steps.UPDATES:
        return history
    if mapping.steps is Steps.EPOCHS and clock:
        steps = array("q", map(clock.step, history.steps, history.timestamps))
    else:
        steps = array("q", [step + (step < 2**63 - 1) for step in history.steps])
    return from_columns(steps, history.values, history.timestamps)


class Logdir:
    """The `entries` below `root`, or that one file, read as one run. Threads may share it."""

    def __init__(
        self,
        storage: Storage,
        root: str,
        options: EventOptions,
        budget: CacheBudget,
        once: WarnOnce,
    ) -> None:
        self.storage, self.root, self.options = storage, root, options
        self._directory = posixpath.dirname(root) if storage.kind(root) == "file" else root
        parent, name = posixpath.split(self._directory)
        self.job = as_text(posixpath.basename(parent)) or "tensorboard"
        self.run_id = as_text(name) or "tensorboard"
        self.entries: Sequence[Entry] = ()  # As they were last listed.
        self._budget, self._once = budget, once
        self._lock = threading.Lock()
        self._files: dict[str, EventFileState] = {}
        self._kinds: dict[str, Kinds] = {}
        self._naming = Naming(options, self._folder)
        self._liveness = Liveness(local=storage.local)
        self._read_before = self.has_warned = False
        # For each file that only has the name of an event file, what it is.
        self.left_out: list[str] = []

    def snapshot(self, *, following: bool = False, final: bool = False) -> LogdirSnapshot | None:
        """None while there is no event file. With `final`, whatever is there is the whole run."""
        with self._lock:
            files = self._update()
            now = time.time()
            running = bool(files) and not final and self._liveness.is_running(files, now)
            # While a file is written, half a record at its end is normal.
            self._report(files, tails=not running or not (following or self._read_before))
            self._read_before = True
            self.left_out = [
                f"{file.entry.name} is {file.other_kind}" for file in files if file.other_kind
            ]
            if not (files := [file for file in files if not file.other_kind]):
                return None
            own = hparams_folders(((f.entry.folder, _outline(f)) for f in files), self.run_id)
            self._naming.add(((file.entry.folder, t) for file in files for t in file.tags), own)
            if not running:
                self._report_selection()
            clocks = self._clocks(files)
            snapshots = tuple(file.snapshot() for file in files)
            names, kinds = self._media_of(snapshots)
            run = self._info(files, clocks, now if running else None)
            run_steps = RunSteps(self._naming.selected, clocks)
            return LogdirSnapshot(
                run=replace(
                    run,
                    attempts=attempts_in(files, run_steps),
                    media=kinds,
                    media_count=sum(len(f.media) for f in files),
                ),
                files=snapshots,
                media_names=names,
                storage=self.storage,
                mappings=self._naming.selected,
                clocks=clocks,
                run_steps=run_steps,
                unready=self._unready(files, clocks) if running else (),
            )

    def _update(self) -> list[EventFileState]:
        """Read what is new. A file that has gone is remembered, as a copy may replace it."""
        files = []
        for entry in sorted(self.entries, key=lambda e: posixpath.split(e.name)):
            if (file := self._files.get(entry.name)) is None:
                kinds = self._kinds.setdefault(entry.folder, {})
                file = EventFileState(entry, self.storage, kinds, self._budget)
                self._files[entry.name] = file
            if self._try_read(file, partial(file.update, entry)):
                files.append(file)
        later: dict[str, tuple[Purge, ...]] = {}
        for file in reversed(files):
            purges = later.get(file.entry.folder, ())
            self._try_read(file, partial(file.apply_purges, purges))
            later[file.entry.folder] = (*file.purges, *purges)
        return files

    def _try_read(self, file: EventFileState, action: Callable[[], None]) -> bool:
        """Whether the file has data. One that cannot be read is skipped, with a warning."""
        try:
            action()
        except ConnectionError:
            raise
        except OSError as error:
            if not isinstance(error, FileNotFoundError | Changed):
                self._warn(file, "unreadable", f"cannot be read, and is left out: {error}")
            return file.position.offset > 0
        return True

    def _info(
        self, files: list[EventFileState], clocks: Mapping[str, EpochClock], now: float | None
    ) -> RunInfo:
        summaries: dict[str, RunningSummary] = {}
        for file in files:
            for tag, summary in file.summaries.items():
                if mapping := self._naming.selected.get((file.entry.folder, tag)):
                    summary = _restepped(summary, mapping, clocks.get(file.entry.folder))
                    known = summaries.setdefault(mapping.name, summary)
                    if known is not summary:
                        known.add(summary, later=not summary.last.timestamp < known.last.timestamp)
        params = {key: value for file in files for key, value in file.params.items()}
        dated = [file for file in files if file.last_time > 0]
        undated = min(time.time(), *(file.changed for file in files))
        end = max((file.last_time for file in dated), default=undated)
        end_state = max(dated, key=lambda file: file.last_time).end_state if dated else None
        # Where several runs' folders are read as one run, none of them describes it.
        by_folder = {file.entry.folder: file.description for file in files if file.description}
        described = description.from_json(*by_folder.values()) if len(by_folder) == 1 else {}
        # The `tensorboard` sink ends a run's files with a marker.
        if described.get("total_steps") and end_state is None:
            reached = max((each.last.step for each in summaries.values()), default=0)
            described["incomplete"] = reached < described["total_steps"]
        return RunInfo(
            job=self.job,
            run_id=self.run_id,
            state="running" if now else end_state if end_state in ENDED else "finished",
            start_time=min((file.first_time for file in dated), default=undated),
            end_time=None if now else end,
            params=dict(islice(flatten(params), MAX_PARAMS)),
            metrics=Metrics({name: summary.summary() for name, summary in summaries.items()}),
            liveness=RunLiveness(now or end, heartbeat_interval(DEFAULT_INTERVAL)),
            **described,
        )

    def _media_of(self, files: Iterable[FileSnapshot]) -> tuple[dict[TagKey, str], dict[str, str]]:
        """The name of each selected tag of media, and the kind of each name that has any left."""
        names, kinds = {}, {}
        for file in files:
            tags = {record.value.tag: record.value.kind for record in file.media}
            has_markers = file.own or file.later.markers
            left = {r.value.tag for r in file.media if file.spares(r)} if has_markers else tags
            for tag, kind in tags.items():
                name = posixpath.join(file.folder, "") + tag.removesuffix("/text_summary")
                if self.options.selects(name, tag):
                    names[file.folder, tag] = name
                    kinds.update({name: kind} if tag in left else {})
        return names, kinds

    def _clocks(self, files: list[EventFileState]) -> dict[str, EpochClock]:
        folders = {f for (f, _), t in self._naming.selected.items() if t.steps is Steps.EPOCHS}
        return {
            folder: EpochClock(file for file in files if file.entry.folder == _validation(folder))
            for folder in folders
        }

    def _unready(self, files: list[EventFileState], clocks: Mapping[str, EpochClock]) -> set[str]:
        unflushed = {file.entry.folder for file in files if BY_EPOCH not in file.tags}
        return {f for f, clock in clocks.items() if not clock and _validation(f) in unflushed - {f}}

    def _folder(self, name: str) -> Folder:
        path = posixpath.join(self._directory, name).rstrip("/")
        tags = {tag for f in self._files.values() if f.entry.folder == name for tag in f.tags}
        return Folder(
            name,
            posixpath.basename(path),
            tags | self._kinds[name].keys(),
            lambda file: self.storage.kind(f"{path}/{file}") == "file",
        )

    def _report(self, files: list[EventFileState], *, tails: bool) -> None:
        rest = "Every intact record is still read."
        for file in files:
            faults = {
                "other": file.other_kind,
                "damage": file.damage is not None,
                "tail": file.torn,
            }
            for gone in (fault for fault, holds in faults.items() if not holds):
                self._once.withdraw((file.entry.path, gone))
            if file.has_excess_tags:
                limit = f"has more than {MAX_TAGS:,} scalar tags, which is the limit"
                self._warn(file, "tags", f"{limit}. The later ones are left out.")
            if file.other_kind:
                self._warn(file, "other", f"is left out. It is {file.other_kind}.")
            elif file.damage is not None:
                self._warn(file, "damage", f"is damaged at byte {file.damage}. {rest}")
            elif file.torn and tails:
                cause = "truncated, damaged or still being written"
                self._warn(file, "tail", f"is {cause} at byte {file.position.offset}. {rest}")

    def _report_selection(self) -> None:
        if self._naming.known and not self._naming.selected:
            known = listing("metric", " ".join(self.options.tags), self._naming.known.values())
            message = f"The patterns leave no metric of {self.storage.shown(self.root)}; {known}."
            self._once.warn("patterns", message + " A pattern must match a whole name or tag.")

    def _warn(self, file: EventFileState, cause: str, message: str) -> None:
        path, self.has_warned = file.entry.path, True
        self._once.warn((path, cause), f"{as_text(self.storage.shown(path))} {message}")


def _outline(file: EventFileState) -> Outline:
    return Outline(file.tags, file.params, all(s.count == 1 for s in file.summaries.values()))


def _restepped(
    summary: RunningSummary, mapping: TagMapping, clock: EpochClock | None
) -> RunningSummary:
    def point(given: Point) -> Point:
        plain = mapping.steps is Steps.UPDATES
        return given if plain else _stepped(History([given]), mapping, clock)[0]

    ends = (end and point(end) for end in (summary.low, summary.high))
    return RunningSummary(summary.count, point(summary.last), *ends)


def _validation(folder: str) -> str:
    """The directory beside a Keras one that has the validation files."""
    return posixpath.join(posixpath.dirname(folder), "validation") if folder else ""
