"""What a run's journal files add up to: its state, params and summaries."""

from __future__ import annotations

import math
import os
import threading
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence, Sized
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from operator import attrgetter
from pathlib import Path
from typing import Any

from mlmetrics._journal import carried, files, format
from mlmetrics._journal.description import Description
from mlmetrics._journal.reader import BLOCK, POINTS_PER_NAME, Block, ReadAt, scan
from mlmetrics._journal.writer import Writer
from mlmetrics._model import Attempt, AttemptOrder, Liveness, Metrics, Point, RunInfo, cutoff
from mlmetrics._model.columns import rows_of, taken
from mlmetrics._model.history import RunningSummary
from mlmetrics._util.files import Descriptor, load, store
from mlmetrics._util.log import MALFORMED, WarnOnce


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
        # The summaries of the attempts before the last resume, after what they depend on. A later
        # resume that goes no further back need not read those attempts again.
        self.settled: list[Any] | None = None
        self._local: dict[str, Writer] = {}
        self._superseding = False
        self._torn: dict[str, int] = {}
        self.is_sound = True  # Whether no damage has been found.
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
            known = self.files
            for file in known.values():
                if sizes.get(file.name, 0) < file.offset and not self._local:
                    self._report(file.name, sizes.get(file.name, 0))
            due = (n for n, size in sizes.items() if n not in known or size > known[n].offset)
            for name in sorted(due, key=lambda name: (files.attempt_of(name), len(name), name)):
                file = self.files.setdefault(name, FileProgress(name, files.attempt_of(name) or 0))
                if sizes[name] > file.offset:
                    self._read_new(file, sizes[name] if name in self._local else None)
            if self._superseding:
                summarize_again(self)
                self._superseding = False
            if self.description.exiting and self.directory:
                self._take_exit_status(files.exit_status(self.directory))

    def _take_exit_status(self, status: int | None) -> None:
        """The process has ended with a status that it did not know when it recorded its state."""
        description = self.description
        is_assumed = self.state == "failed" and (description.error or [""])[0] == "SystemExit"
        if status and (is_assumed or self.state in ("finished", "stopped")):
            step = max((each.last.step for each in self.summaries.values()), default=None)
            self.state, description.error = "failed", ["SystemExit", f"exit status {status}", step]
        elif status == 0 and is_assumed:
            self.state, description.error = "stopped" if self.stop_reason else "finished", None

    def info(self) -> RunInfo:
        with self.lock:
            attempts = tuple(self.attempts[number] for number in sorted(self.attempts))
            alive = attempts[-1].end if attempts else 0.0
            end = alive
            if attempts and alive < attempts[0].start:  # The clock went back between attempts.
                end = attempts[0].start + sum(each.end - each.start for each in attempts)
            return RunInfo(
                job=self.job,
                run_id=self.run_id,
                state=(self.state == "finished" and self.description.outcome) or self.state,
                start_time=attempts[0].start if attempts else 0.0,
                end_time=None if self.state == "running" else end,
                stop_reason=self.stop_reason,
                params=dict(self.params),
                metrics=Metrics({name: t.summary() for name, t in self.summaries.items()}),
                stop_kind=self.stop_kind,
                liveness=Liveness(alive, self.heartbeat_interval),
                attempts=attempts,
                order=self._order(),
                **self.description.fields(self.labels),
            )

    def _order(self) -> AttemptOrder | None:
        if len(self.attempts) > 1:
            return max(carried.orders(self.description, self.attempts).values())
        starts = [int(attempt.start * 1000) for attempt in self.attempts.values()]
        step = max(self.description.begins_at or 0, 0)
        return AttemptOrder(starts[0], starts[0], 0.0, step) if starts else None

    def offsets(self) -> list[FileProgress]:
        """How far each file has been read, earlier attempts first."""
        with self.lock:
            copies = (FileProgress(**vars(file)) for file in self.files.values())
            return sorted(copies, key=attrgetter("attempt"))

    def blocks(
        self, file: FileProgress, start: int = 0, max_records: int = BLOCK, names: Sized = ()
    ) -> Iterator[Block]:
        """The part of a file that `file` covers. The other arguments are those of `scan`."""
        for block in scan(self._opened(file.name), start, file.offset, max_records, names):
            if block.damage is not None:
                self._report(file.name, block.damage)
            yield block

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
                "attempts": [[*vars(attempt).values()] for attempt in self.attempts.values()],
                "files": {
                    e.name: [e.offset, e.points, list(e.names.items())] for e in self.files.values()
                },
                "metrics": self.dump_summaries(),
                "settled": self.settled,
            }
        if self.directory is not None:
            store(self.directory / files.CHECKPOINT, content)

    def _restore(self, path: Path) -> None:
        try:
            content = load(path)
        except OSError:
            return
        except ValueError:
            self.is_sound = False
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
        self.load_summaries(content["metrics"])
        self.settled = content.get("settled")

    def dump_summaries(self) -> dict[str, list[Any]]:
        return {
            name: [self._last_from[name], t.count, t.last, t.low, t.high]
            for name, t in self.summaries.items()
        }

    def load_summaries(self, stored: Mapping[str, list[Any]]) -> None:
        self.summaries, self._last_from, point = {}, {}, Point._make
        for name, (source, count, last, low, high) in stored.items():
            self._last_from[name] = source
            ends = low and point(low), high and point(high)
            self.summaries[name] = RunningSummary(count, point(last), *ends)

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
        for block in scan(read, file.offset, stop, names=file.names):
            if block.damage is not None and block.end == file.offset:
                self._torn[file.name] = block.damage
            elif block.damage is not None:
                self._report(file.name, block.damage)
            for note in block.notes():
                try:
                    if note["type"] == "name":
                        file.names[note["number"]] = note["name"]
                    else:
                        self.apply(file.attempt, note)
                except MALFORMED:  # The last records of a killed run have no checksum.
                    self._report(file.name, file.offset)
            count, latest = self.summarize(file, block)
            if count < format.count_points(block.records):  # Their name's note is lost.
                self._report(file.name, file.offset)
            file.points += count
            if count and file.attempt == max(self.attempts, default=0):
                self.note_heartbeat(file.attempt, latest)
            file.offset = block.end
            if writer := self._local.get(file.name):
                writer.folded = block.end
                # Less than a block, so that what comes meanwhile needs no second one.
                writer.fold_size = POINTS_PER_NAME * len(file.names) * format.SIZE * 3 // 4

    def apply(self, number: int, note: Mapping[str, Any]) -> None:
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
        elif kind in ("carried", "stored"):
            self._superseding, self.settled = True, None
            self.labels = {**note.get("labels", {}), **self.labels}
            for key in note.get("params", {}).keys() - self.params.keys():
                self._set_param(key, note["params"][key], True)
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

    def summarize(self, file: FileProgress, block: Block) -> tuple[int, float]:
        """Gives the number of points, superseded ones too, and the time of the latest other."""
        points, count, latest = format.points_in(block.records), 0, 0.0
        limit = cutoff(self.attempts.values(), file.attempt)
        kept = None
        if limit is not None:
            kept = rows_up_to(limit, format.column(points, "q", 16))
        values = format.column(points, "d", 8)

        def point(row: int) -> Point:
            return tuple.__new__(Point, format.unpack_point(points, row * format.SIZE)[::-1])

        for number, rows in rows_of(format.column(points, "H", 24)):
            if (name := file.names.get(number)) is None:  # Damage has taken its note.
                continue
            count += len(rows)
            if kept and not (rows := kept(rows)):
                continue
            last, summary = point(rows[-1]), self.summaries.get(name)
            if summary is None:
                summary = self.summaries[name] = RunningSummary(0, last)
            source = self._last_from.get(name, file.name)
            if source == file.name or (file.attempt, last.timestamp) >= (
                self.files[source].attempt if source else 0,
                summary.last.timestamp,
            ):
                summary.last, self._last_from[name] = last, file.name
            summary.add_values(taken(values, rows).tolist(), rows, point)
            if last.timestamp > latest:
                latest = last.timestamp
        return count, latest

    def _report(self, name: str, offset: int) -> None:
        if name not in self._local:  # The writer has already said what became of its own file.
            path, self.is_sound = Path(self.directory or "", name), False
            message = f"{path} is cut or damaged at byte {offset}."
            self._once.warn(path, message + " Every intact record is still read.")


def summarize_again(state: JournalState) -> None:
    known, description, attempts = state.offsets(), state.description, state.attempts
    taken = carried.summaries(description, attempts)
    noted = sorted({each.attempt for each in taken.values()})

    def before(number: int) -> list[Any]:
        """What the summaries of the attempts before `number` depend on."""
        points = sum(file.points for file in known if file.attempt < number)
        numbers = [number - 1, *noted, *(each - 1 for each in noted)]
        return [number, points, *(cutoff(attempts.values(), n) for n in numbers)]

    def summarize(first: float, stop: float) -> None:
        for file in (file for file in known if first <= file.attempt < stop):
            covered = {name for name, each in taken.items() if file.attempt < each.attempt}
            file.names = {key: name for key, name in file.names.items() if name not in covered}
            for block in state.blocks(file, names=file.names):
                state.summarize(file, block)

    settled = state.settled
    if settled and settled[0] == before(settled[0][0]):
        first, stored = settled[0][0], settled[1]
    else:
        rows = {name: each.summary for name, each in taken.items()}
        first, stored = 0, {n: ["", s.count, s.last, s.low, s.high] for n, s in rows.items()}
    state.load_summaries(stored)
    description.has_carried = bool(taken)
    if description.carried or description.stored:
        attempts[0] = carried.missing_attempt(description, attempts)
    resumed = max((a.number for a in attempts.values() if a.resume_step is not None), default=0)
    summarize(first, resumed)
    state.settled = [before(resumed), state.dump_summaries()]
    summarize(resumed, math.inf)


def rows_up_to(limit: int, steps: Sequence[int]) -> Callable[[Sequence[int]], Sequence[int]] | None:
    """What leaves out of ascending rows those whose steps pass `limit`. None if no step does."""
    cut = bisect_right(steps, limit)
    if max(steps[:cut], default=limit) > limit or min(steps[cut:], default=math.inf) <= limit:
        return lambda rows: [row for row in rows if steps[row] <= limit]
    # Steps mostly rise, and then one row divides the kept from the superseded.
    return (lambda rows: rows[: bisect_left(rows, cut)]) if cut < len(steps) else None


_PLAIN_FIELDS = ("job", "run_id", "host", "state", "stop_reason", "heartbeat_interval", "labels")
