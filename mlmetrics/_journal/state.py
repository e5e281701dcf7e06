"""Follows a run's journal files, and keeps what they add up to."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sized
from contextlib import suppress
from operator import attrgetter
from pathlib import Path
from typing import Any

from mlmetrics._journal import files, format, items
from mlmetrics._journal.checkpoint import Checkpoint, FileProgress
from mlmetrics._journal.folding import digests_in, merged
from mlmetrics._journal.reader import BLOCK, Block, ReadAt, bytes_for, scan
from mlmetrics._journal.writer import Writer
from mlmetrics._model import Liveness, RunError, RunInfo
from mlmetrics._model.attempts import Totals, add_up
from mlmetrics._model.digest import Digest
from mlmetrics._model.facts import ExactCut, last_step_of
from mlmetrics._model.run import fields_of_totals
from mlmetrics._util.files import Descriptor, load, store
from mlmetrics._util.log import MALFORMED, WarnOnce

__all__ = ["FileProgress", "JournalState"]

# Among more names than this, no objective is guessed. So many guesses keep their new bests.
_MOST_NAMES_TO_GUESS, _GUESSES = 256, 2


class JournalState:
    """A run's state, folded from its journal files. It starts from the checkpoint, `run.json`."""

    def __init__(self, directory: Path | None, once: WarnOnce | None = None) -> None:
        self.directory = directory
        self.lock = threading.RLock()
        self.is_sound = True  # Whether no damage has been found.
        # Called with each new sum, and the resume step that the last attempt has declared.
        self.on_totals: Callable[[Totals, int | None], None] | None = None
        self._local: dict[str, Writer] = {}
        self._torn: dict[str, int] = {}
        self._once = once or WarnOnce()
        self._totals: Totals | None = None
        self._modes: dict[str, str] | None = None
        self._stamp = self._stamp_of_checkpoint()
        self._folded = self._restored(directory / files.CHECKPOINT) if directory else Checkpoint()
        self.description, self.attempts = self._folded.description, self._folded.attempts
        self.files = self._folded.files

    def is_outdated(self) -> bool:
        """Whether there is another checkpoint by now: a later heartbeat, or another run."""
        return self._stamp is None or self._stamp != self._stamp_of_checkpoint()

    def attach(self, name: str, writer: Writer) -> None:
        """Read this file from the process's own writer, which has it even if the disk has not."""
        self._local[name] = writer

    def update(self) -> None:
        """Read what is new in the files."""
        try:
            self._update()
        except BaseException:
            self._stamp = None  # Ctrl-C can leave a block half counted, so this is outdated.
            raise

    def totals(self) -> Totals:
        """The run's attempts, added up. Where a resume cuts one of this journal's, it is reread."""
        with self.lock:
            if self._totals is None:
                parent, facts = self.description.parent, self.attempts.facts
                totals = add_up(facts(), fork_step=parent[2] if parent else 0)
                own = [each for each in self.attempts.own.values() if each.id in totals.wanted]
                for each in own:
                    self.attempts.add_cuts(
                        each.number, self._cut(each.number, totals.wanted[each.id])
                    )
                totals = add_up(facts(), fork_step=parent[2] if parent else 0) if own else totals
                self._totals = totals
                if self.on_totals and self.attempts.own:
                    self.on_totals(totals, self.attempts.own[self.attempts.last].resume_step)
            return self._totals

    def info(self) -> RunInfo:
        with self.lock:
            totals, ending = self.totals(), self.attempts.ending()
            given = fields_of_totals(totals, has_history=True)
            numbers = {each.in_journal: each.number for each in totals.attempts}
            alive = totals.facts[-1].end if totals.facts else 0.0
            return RunInfo(
                stop_reason=ending.stop_reason,
                stop_kind=ending.stop_kind,
                liveness=Liveness(alive, self.description.heartbeat_interval),
                totals=totals if totals.facts else None,
                **given,
                **self.description.fields(numbers),
                **items.fields_of(self.description.media, totals.attempts),
            )

    def is_running(self) -> bool:
        last = self.attempts.own.get(self.attempts.last)
        return last is None or last.state == "running"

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
            attempt = self.attempts.own.get(number)
            if attempt and now > attempt.end and attempt.state == "running":
                self.attempts.change(number, end=now)
                self._totals = None

    def judged_by(self) -> Mapping[str, str]:
        """The objective and its mode, or else the likeliest guesses. Their new bests are kept."""
        if self._modes is None:
            names = {name for file in self.files.values() for name in file.names.values()}
            if objective := self.description.objective():
                self._modes = {objective.metric: objective.mode}
            elif len(names) > _MOST_NAMES_TO_GUESS:
                self._modes = {}
            else:
                from mlmetrics._model import measures  # It compiles many patterns.

                guesses = measures.objective_candidates(names)[:_GUESSES]
                self._modes = {n: mode for n in guesses if (mode := measures.mode_from_name(n))}
        return self._modes

    def report_torn_tails(self) -> None:
        """Warn of unfinished last records. While a run has a writer, they are writes under way."""
        for name, offset in self._torn.items():
            self._report(name, offset)

    def save(self) -> None:
        with self.lock:
            self.totals()  # So that what it has reread is saved too.
            content = self._folded.to_json()
        if self.directory is not None:
            store(self.directory / files.CHECKPOINT, content)

    def apply(self, number: int, note: Mapping[str, Any]) -> None:
        if note["type"] == "media":
            tallies, name = self.description.media, str(note["name"])
            tallies[name] = items.counted(tallies.get(name, ()), number, note)
            return
        self._totals = None
        if note["type"] != "param":
            self._modes = None
        self.description.apply(note)
        self.attempts.apply(number, note)

    def _stamp_of_checkpoint(self) -> tuple[int, ...] | None:
        with suppress(OSError):
            if self.directory is not None:
                status = (self.directory / files.CHECKPOINT).stat()
                return status.st_ino, status.st_mtime_ns, status.st_size
        return None

    def _restored(self, path: Path) -> Checkpoint:
        try:
            content = load(path)
        except OSError:
            return Checkpoint()
        except ValueError:
            self.is_sound = False
            self._once.warn(path, f"{path} is damaged. The run is read from its journal instead.")
            return Checkpoint()
        return Checkpoint.from_json(content, path)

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
                    self._read_new(file, sizes[name])
            if self.attempts.own and self.attempts.ending().exiting and self.directory:
                self._take_exit_status(files.exit_status(self.directory))

    def _take_exit_status(self, status: int | None) -> None:
        """The process has ended with a status that it did not know when it recorded its state."""
        last, change = self.attempts.own[self.attempts.last], self.attempts.change
        is_assumed = last.state == "failed" and last.error and last.error.type == "SystemExit"
        if status and (is_assumed or last.state in ("finished", "stopped")):
            step = last_step_of(self.totals().metrics)
            change(
                last.number,
                state="failed",
                error=RunError("SystemExit", f"exit status {status}", step),
            )
        elif status == 0 and is_assumed:
            state = "stopped" if self.attempts.ending().stop_reason else "finished"
            change(last.number, state=state, error=None)
        self._totals = None

    def _opened(self, name: str) -> ReadAt:
        if name in self._local:
            return self._local[name].read
        if self.directory is not None:
            with suppress(FileNotFoundError):
                return Descriptor(self.directory / name, os.O_RDONLY).read
        return lambda offset, size: b""

    def _read_new(self, file: FileProgress, size: int) -> None:
        stop = size if file.name in self._local else None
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
                        file.names[note["number"]], self._modes = note["name"], None
                    else:
                        self.apply(file.attempt, note)
                except MALFORMED:  # The last records of a killed run have no checksum.
                    self._report(file.name, file.offset)
            due = block.count_points()
            count = self._fold(file, block) if due else 0
            if count < due:  # Their name's note is lost.
                self._report(file.name, file.offset)
            file.points += count
            file.offset = block.end
            if writer := self._local.get(file.name):
                writer.folded = block.end
                # Less than a block, so that what comes meanwhile needs no second one.
                writer.fold_size = bytes_for(len(file.names)) * 3 // 4
            if file.offset >= size:  # Or it would follow a busy writer for as long as that logs.
                break

    def _fold(self, file: FileProgress, block: Block) -> int:
        """Add the block's points to its attempt's digests. Returns how many they are."""
        found = dict(digests_in(block, file.names, self.judged_by()))
        times = [digest.last.timestamp for digest in found.values() if digest.last]
        attempt = self.attempts.opened(file.attempt, min(times, default=0.0))
        by_time = self._has_other_files(file)
        metrics = dict(attempt.metrics or {})
        for name, digest in found.items():
            metrics[name] = merged(metrics.get(name), digest, by_time=by_time)
        cuts = {name: cut for name, cut in attempt.cuts.items() if name not in found}
        end = max([attempt.end, *times]) if attempt.state == "running" else attempt.end
        self.attempts.change(file.attempt, metrics=metrics, cuts=cuts, end=end)
        self._totals = None
        return sum(digest.points for digest in found.values())

    def _cut(self, number: int, limits: Mapping[str, int | None]) -> dict[str, ExactCut]:
        """Reread an attempt's points of these names, up to each one's limit."""
        found: dict[str, Digest] = {}
        for file in (file for file in self.offsets() if file.attempt == number):
            names = {key: name for key, name in file.names.items() if name in limits}
            by_time = self._has_other_files(file)
            for block in self.blocks(file, names=file.names) if names else ():
                for name, digest in digests_in(block, names, self.judged_by(), limits.get):
                    found[name] = merged(found.get(name), digest, by_time=by_time)
        return {name: ExactCut(step, found.get(name)) for name, step in limits.items()}

    def _has_other_files(self, file: FileProgress) -> bool:
        others = (each for each in self.files.values() if each.name != file.name)
        return any(each.attempt == file.attempt and each.points for each in others)

    def _report(self, name: str, offset: int) -> None:
        if name not in self._local:  # The writer has already said what became of its own file.
            path, self.is_sound = Path(self.directory or "", name), False
            message = f"{path} is cut or damaged at byte {offset}."
            self._once.warn(path, message + " Every intact record is still read.")
