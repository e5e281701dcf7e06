"""A run's journal in the process that owns it: the lock, the writer and the checkpoints."""

from __future__ import annotations

import itertools
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from mlmetrics._core.config import Settings
from mlmetrics._journal import files, format
from mlmetrics._journal.state import JournalState
from mlmetrics._journal.writer import Writer
from mlmetrics._model import heartbeat_interval
from mlmetrics._util.files import Descriptor, unlock, wait_for_lock
from mlmetrics._util.log import WarnOnce, logger
from mlmetrics._util.threads import Worker, wait_until

_SYNC_INTERVAL = 5.0


class Journal:
    """Opens a new attempt of `run_id`, or with `fresh` a new run under a numbered variant of it.

    A run that was last opened by the same `family` of processes is not resumed either.
    """

    def __init__(
        self, settings: Settings, run_id: str, *, fresh: bool = False, family: str = ""
    ) -> None:
        self.run_id = run_id
        self.directory: Path | None = None
        self._root = settings.root
        self._once = WarnOnce()
        self._lock: Descriptor | None = None
        self._closing = False
        self._heartbeat_interval = heartbeat_interval(settings.interval)
        self._saved = self._synced = time.monotonic()
        self._first = True
        try:
            self._open(settings, fresh, family)
        except BaseException:
            self._unlock()  # A notebook keeps the traceback, and with it this object.
            raise

    def _open(self, settings: Settings, fresh: bool, family: str) -> None:
        try:
            self._claim(settings, fresh, family.encode())
            self.ledger = JournalState(self.directory)
            self.ledger.update()
        except OSError as error:
            self._on_error(error)
            self._unlock()
            self.directory, self.ledger = None, JournalState(None)
        self.ledger.report_torn_tails()
        self._trim_earlier_attempts()
        self.attempt = max((e.attempt for e in self.ledger.extents.values()), default=0) + 1
        name = files.journal_name(self.attempt)
        self.writer = Writer(self.directory and self.directory / name, self._on_error)
        self.ledger.attach(name, self.writer)
        self.note(
            "begin",
            job=settings.job,
            run_id=self.run_id,
            labels=settings.labels,
            time=time.time(),
            heartbeat_interval=self._heartbeat_interval,
            host=files.host(),
        )
        self.workers = [self.writer.worker, Worker("checkpoints", self._turn)]
        self.writer.wants_folding = self.workers[1].wake

    def note(self, kind: str, /, **fields: object) -> None:
        self.writer.append(format.pack_note(kind, **fields))

    def close(self, state: str) -> None:
        """Does no I/O: the threads do, so that a hung disk cannot outlast a deadline."""
        self.note("end", state=state, time=time.time())
        self.writer.freeze()
        self._closing = True
        self.workers[1].wake()

    def release(self) -> None:
        self.writer.release()
        self._unlock()

    def detach_after_fork(self) -> None:
        """In a forked child, which must not keep the run alive when its parent has died."""
        lock, self._lock = self._lock, None
        if lock:
            descriptor, lock.fd = lock.fd, -1
            os.close(descriptor)

    def _unlock(self) -> None:
        lock, self._lock = self._lock, None
        if lock:
            unlock(lock)

    def _claim(self, settings: Settings, fresh: bool, family: bytes) -> None:
        files.make_root(settings.root)
        wanted = self.run_id
        for candidate in _variants(wanted):
            directory = files.run_directory(settings.root, settings.job, candidate)
            try:
                directory.mkdir(parents=True, exist_ok=not fresh)
            except FileExistsError:
                if not directory.is_dir():
                    raise
                continue
            self._lock = lock = _take_lock(directory, settings.exit_timeout)
            if lock and not (family and lock.read(0, len(family)) == family):
                with suppress(OSError):
                    lock.write(0, family)
                break
            self._unlock()
            fresh = True
        if candidate != wanted and settings.id_source == "argument":
            logger.warning(
                "Run %r is open elsewhere, so this one is recorded as %r. Give each its own id.",
                wanted,
                candidate,
            )
        self.run_id, self.directory = candidate, directory

    def _trim_earlier_attempts(self) -> None:
        """Give back the space that a killed attempt had reserved."""
        for name, size in files.journals(self.directory) if self.directory else ():
            extent = self.ledger.extents.get(name)
            if extent and name == files.journal_name(extent.attempt) and size > extent.offset:
                with suppress(OSError), open(Path(self.directory or "", name), "r+b") as file:
                    file.seek(extent.offset)
                    if not file.read().strip(b"\0"):
                        file.truncate(extent.offset)

    def _turn(self) -> float | None:
        closing, now = self._closing, time.monotonic()
        if closing and not self.writer.worker.done:
            return 0.001
        self.ledger.update()
        save = closing or self._first or now - self._saved >= self._heartbeat_interval
        if save:
            # The checkpoint must not speak of records that the file does not have yet.
            self.ledger.beat(self.attempt, time.time())
            if self.writer.in_memory:
                wait_until(self.writer.request(), now + 1)
        if not self._first and (save or now - self._synced >= _SYNC_INTERVAL):
            self._synced = now
            self.writer.sync()
        if save:
            self._saved, self._first = now, False
            try:
                self.ledger.save()
            except OSError as error:
                self._on_error(error)
        due = min(self._saved + self._heartbeat_interval, self._synced + _SYNC_INTERVAL)
        return None if closing else due - time.monotonic()

    def _on_error(self, error: OSError) -> None:
        self._once.warn(
            "disk",
            f"The journal under {self._root} cannot be written: {error.strerror or error}. "
            "Training goes on and sinks get exact summaries, but the history on disk will be "
            "incomplete. Set MLMETRICS_DIR to a writable directory with free space.",
        )


def _take_lock(directory: Path, patience: float, tries: int = 3) -> Descriptor | None:
    """None if another process has the run open."""
    try:
        lock = Descriptor(directory / files.LOCK, os.O_RDWR | os.O_CREAT)
        deadline = time.monotonic() + patience + 1
        while not wait_for_lock(lock):
            # A run that has ended stays locked while its sinks take the rest.
            holder = JournalState(directory)
            holder.update()
            if holder.state == "running" or time.monotonic() > deadline:
                return None
        (directory / files.LOCK).stat()
    except FileNotFoundError:  # `mlmetrics clean` has just removed the run.
        if tries == 1:
            raise
        directory.mkdir(parents=True, exist_ok=True)
        return _take_lock(directory, patience, tries - 1)
    return lock


def _variants(run_id: str) -> Iterator[str]:
    yield run_id
    for number in itertools.count(2):
        yield f"{run_id}.{number}"
