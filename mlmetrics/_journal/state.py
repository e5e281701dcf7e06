"""What a run's journal files add up to: its state, params and summaries."""

from __future__ import annotations

import heapq
import os
import threading
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, astuple, dataclass, field, replace
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from typing import Any

from mlmetrics._journal import files, format
from mlmetrics._journal.description import Description
from mlmetrics._journal.reader import BLOCK, Block, ReadAt, scan
from mlmetrics._journal.writer import Writer
from mlmetrics._model import Attempt, Metrics, Point, RunInfo, cutoff
from mlmetrics._model.history import History, RunningSummary
from mlmetrics._util.files import Descriptor, load, store
from mlmetrics._util.log import WarnOnce


@dataclass
class FileProgress:
    """How far one journal file has been read, and the names that it has defined."""

    name: str
    attempt: int
    offset: int = 0
    points: int = 0
    names: dict[int, str] = field(default_factory=dict)


class JournalState:
    """A run's state, folded from its journal files. It starts from the checkpoint, `run.json`."""

    def __init__(self, directory: Path | None, once: WarnOnce | None = None) -> None:
        self.directory = directory
        self.lock = threading.RLock()
        self.job = self.run_id = self.host = ""
        self.state = "running"
        self.stop_reason: str | None = None
        self.stop_kind: str | None = None
        self.heartbeat_interval = 0.0
        self.labels: dict[str, str] = {}
        self.params: dict[str, Any] = {}
        self.default_params: set[str] = set()  # The keys whose values are not the user's own.
        self.description = Description()
        self.attempts: dict[int, Attempt] = {}
        self.files: dict[str, FileProgress] = {}
        self.summaries: dict[str, RunningSummary] = {}
        # The file that each name's last point came from.
        self._last_from: dict[str, str] = {}
        self._local: dict[str, Writer] = {}
        self._superseding = False
        self._torn: dict[str, int] = {}
        self._once = once or WarnOnce()
        self._checkpoint = self._checkpoint_now()
        if directory is not None:
            self._restore(directory / files.CHECKPOINT)

    def is_outdated(self) -> bool:
        """Whether there is another checkpoint by now: a later heartbeat, or another run."""
        return self._checkpoint is None or self._checkpoint != self._checkpoint_now()

    def _checkpoint_now(self) -> tuple[int, ...] | None:
        with suppress(OSError):
            if self.directory is not None:
                status = (self.directory / files.CHECKPOINT).stat()
                return status.st_ino, status.st_mtime_ns, status.st_size
        return None

    def attach(self, name: str, writer: Writer) -> None:
        """Read this file from the process's own writer, which has it even if the disk has not."""
        self._local[name] = writer

    def update(self) -> None:
        """Read what is new in the files."""
        try:
            self._update()
        except BaseException:
            self._checkpoint = None  # Ctrl-C can leave a block half counted, so this is outdated.
            raise

    def _update(self) -> None:
        with self.lock:
            if any(writer.is_deleted() for writer in self._local.values()):
                self.directory = None  # What is at that path by now belongs to another run.
            sizes = dict(files.journals(self.directory)) if self.directory else {}
            sizes.update({name: writer.end() for name, writer in self._local.items()})
            for file in self.files.values():
                if sizes.get(file.name, 0) < file.offset and not self._local:
                    self._report(file.name, sizes.get(file.name, 0))
            for name in sorted(sizes, key=lambda name: (files.attempt_of(name), len(name), name)):
                file = self.files.setdefault(name, FileProgress(name, files.attempt_of(name) or 0))
                if sizes[name] > file.offset:
                    self._read_new(file, sizes[name] if name in self._local else None)
            if self._superseding:
                self._summarize_again()
                self._superseding = False

    def info(self) -> RunInfo:
        with self.lock:
            attempts = tuple(self.attempts[number] for number in sorted(self.attempts))
            alive = attempts[-1].end if attempts else 0.0
            return RunInfo(
                job=self.job,
                run_id=self.run_id,
                state=(self.state == "finished" and self.description.outcome) or self.state,
                start_time=attempts[0].start if attempts else 0.0,
                end_time=None if self.state == "running" else alive,
                stop_reason=self.stop_reason,
                params=dict(self.params),
                metrics=Metrics({name: t.summary() for name, t in self.summaries.items()}),
                _stop_kind=self.stop_kind,
                _heartbeat=alive,
                _heartbeat_interval=self.heartbeat_interval,
                _attempts=attempts,
                **self.description.fields(self.labels),
            )

    def offsets(self) -> list[FileProgress]:
        """How far each file has been read, earlier attempts first."""
        with self.lock:
            return sorted(map(replace, self.files.values()), key=attrgetter("attempt"))

    def blocks(
        self, file: FileProgress, start: int = 0, max_records: int = BLOCK
    ) -> Iterator[Block]:
        """The part of a file that `file` covers."""
        for block in scan(self._opened(file.name), start, file.offset, max_records):
            if block.damage is not None:
                self._report(file.name, block.damage)
            yield block

    def histories(
        self,
        offsets: list[FileProgress],
        attempts: Collection[Attempt],
        wanted: Collection[str] | None = None,
    ) -> dict[str, History]:
        """The points within `offsets`, less those that `attempts` supersede."""
        whole: dict[str, History] = {}
        for number, group in groupby(offsets, attrgetter("attempt")):
            parts: dict[str, list[History]] = {}
            for file in group:
                for name, part in self._read(file, cutoff(attempts, number), wanted).items():
                    parts.setdefault(name, []).append(part)
            for name, each in parts.items():
                if len(each) > 1:
                    each = [History(heapq.merge(*each, key=attrgetter("timestamp")))]
                whole.setdefault(name, History())._add(each[0])
        return whole

    def note_heartbeat(self, number: int, now: float) -> None:
        """Record that an attempt that has not ended is still alive."""
        with self.lock:
            attempt = self.attempts.get(number)
            if attempt and now > attempt.end and self.state == "running":
                self.attempts[number] = replace(attempt, end=now)

    def report_torn_tails(self) -> None:
        """Warn of unfinished last records. While a run has a writer, they are writes under way."""
        for name, offset in self._torn.items():
            self._report(name, offset)

    def save(self) -> None:
        with self.lock:
            content = {
                "format": format.VERSION,
                **{key: getattr(self, key) for key in _PLAIN_FIELDS},
                "stop_kind": self.stop_kind,
                "params": dict(self.params),
                "default_params": sorted(self.default_params),
                "description": asdict(self.description),
                "attempts": [astuple(attempt) for attempt in self.attempts.values()],
                "files": {
                    e.name: [e.offset, e.points, list(e.names.items())] for e in self.files.values()
                },
                "metrics": {
                    name: [self._last_from[name], t.count, t.last, t.low, t.high]
                    for name, t in self.summaries.items()
                },
            }
        if self.directory is not None:
            store(self.directory / files.CHECKPOINT, content)

    def _restore(self, path: Path) -> None:
        try:
            content = load(path)
        except OSError:
            return
        except ValueError:
            self._once.warn(path, f"{path} is damaged. The run is read from its journal instead.")
            return
        if content["format"] > format.VERSION:
            raise format.NewerFormat(path, content["format"])
        for key in (*_PLAIN_FIELDS, "params"):
            setattr(self, key, content[key])
        # Release 0.1.0 wrote none of these three.
        self.stop_kind = content.get("stop_kind")
        self.default_params = set(content.get("default_params", ()))
        vars(self.description).update(content.get("description", {}))
        self.attempts = {row[0]: Attempt(*row) for row in content["attempts"]}
        for name, (offset, points, names) in content["files"].items():
            if (attempt := files.attempt_of(name)) is not None:
                self.files[name] = FileProgress(name, attempt, offset, points, dict(names))
        for name, (source, count, *points) in content["metrics"].items():
            self._last_from[name] = source
            self.summaries[name] = RunningSummary(count, *(p and Point(*p) for p in points))

    def _opened(self, name: str) -> ReadAt:
        if name in self._local:
            return self._local[name].read
        if self.directory is not None:
            with suppress(FileNotFoundError):
                return Descriptor(self.directory / name, os.O_RDONLY).read
        return lambda offset, size: b""

    def _read_new(self, file: FileProgress, stop: int | None) -> None:
        read = self._opened(file.name)
        if file.offset == 0:
            version = format.version_of(read(0, format.SIZE)) or 0
            if version > format.VERSION:
                raise format.NewerFormat(Path(self.directory or "", file.name), version)
        self._torn.pop(file.name, None)
        for block in scan(read, file.offset, stop):
            if block.damage is not None and block.end == file.offset:
                self._torn[file.name] = block.damage
            elif block.damage is not None:
                self._report(file.name, block.damage)
            notes = list(block.notes())
            file.names.update((n["number"], n["name"]) for n in notes if n["type"] == "name")
            for note in notes:
                self._apply(file.attempt, note)
            found = block.histories(file.names)
            file.points += sum(map(len, found.values()))
            if found and file.attempt == max(self.attempts, default=0):
                self.note_heartbeat(file.attempt, max(h[-1].timestamp for h in found.values()))
            if (limit := cutoff(self.attempts.values(), file.attempt)) is not None:
                found = block.histories(file.names, limit)
            self._summarize(file, found)
            file.offset = block.end
            if writer := self._local.get(file.name):
                writer.folded = block.end

    def _apply(self, number: int, note: Mapping[str, Any]) -> None:
        kind, attempt = note["type"], self.attempts.get(number)
        self.description.apply(note)
        if kind == "begin":
            self.job, self.run_id, self.host = note["job"], note["run_id"], note["host"]
            self.labels = {**self.labels, **note["labels"]}
            self.heartbeat_interval = note["heartbeat_interval"]
            self.state, self.stop_reason, self.stop_kind = "running", None, None
            self.attempts[number] = Attempt(number, note["time"], note["time"])
        elif kind == "param":
            self._set_param(note["key"], note["value"], note.get("default", False))
        elif kind == "resume":
            attempt = attempt or Attempt(number, note["time"], note["time"])
            self.attempts[number] = replace(attempt, resume_step=note["step"])
            self._superseding = True
        elif kind == "carried":
            self._superseding = True
        elif kind == "stop":
            self.stop_reason, self.stop_kind = note["reason"], note.get("kind")
        elif kind == "end":
            self.state = note["state"]
            attempt = attempt or Attempt(number, note["time"], 0)
            self.attempts[number] = replace(attempt, end=max(note["time"], attempt.start))

    def _set_param(self, key: str, value: Any, is_default: bool) -> None:
        if not is_default:
            self.default_params.discard(key)
        elif key in self.params and key not in self.default_params:
            return
        else:
            self.default_params.add(key)
        self.params[key] = value

    def _summarize(self, file: FileProgress, found: Mapping[str, History]) -> None:
        for name, history in found.items():
            new, summary = RunningSummary.of(history), self.summaries.get(name)
            later = True
            if summary is None:
                self.summaries[name] = new
            else:
                if (source := self._last_from[name]) != file.name:
                    before = files.attempt_of(source) or 0, summary.last.timestamp
                    later = (file.attempt, new.last.timestamp) >= before
                summary.add(new, later=later)
            if later:
                self._last_from[name] = file.name

    def _summarize_again(self) -> None:
        """Extremes cannot be taken back, so a resume starts the summaries over."""
        self.summaries, self._last_from = {}, {}
        if note := self.description.carried:
            from mlmetrics._journal import carried

            self.attempts[0] = carried.missing_attempt(note, self.attempts)
            self.summaries = carried.summaries(note, self.attempts)
            self._last_from = dict.fromkeys(self.summaries, "")
        for file in self.offsets():
            limit, names = cutoff(self.attempts.values(), file.attempt), file.names
            if note and file.attempt < note["attempt"]:
                names = {key: name for key, name in names.items() if name not in note["metrics"]}
            for block in self.blocks(file):
                self._summarize(file, block.histories(names, limit))

    def _read(
        self, file: FileProgress, limit: int | None, wanted: Collection[str] | None
    ) -> dict[str, History]:
        with self.lock:
            names = {k: name for k, name in file.names.items() if wanted is None or name in wanted}
        found: dict[str, History] = {}
        for block in self.blocks(file) if names else ():
            for name, part in block.histories(names, limit).items():
                found.setdefault(name, History())._add(part)
        return found

    def _report(self, name: str, offset: int) -> None:
        if name not in self._local:  # The writer has already said what became of its own file.
            path = Path(self.directory or "", name)
            message = f"{path} is cut or damaged at byte {offset}."
            self._once.warn(path, message + " Every intact record is still read.")


_PLAIN_FIELDS = ("job", "run_id", "host", "state", "stop_reason", "heartbeat_interval", "labels")
