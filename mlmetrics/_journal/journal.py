"""A run's journal in the process that owns it: the lock, the writer and the checkpoints."""

from __future__ import annotations

import itertools
import os
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

from mlmetrics._host.interrupts import pass_on_interrupt, suppress
from mlmetrics._journal import claim, files, format
from mlmetrics._journal.holder import Holder
from mlmetrics._journal.state import JournalState
from mlmetrics._journal.writer import Writer
from mlmetrics._model import RunError, heartbeat_interval
from mlmetrics._util.files import Descriptor, try_lock, unlock, wait_for_lock
from mlmetrics._util.log import WarnOnce
from mlmetrics._util.redaction import without_secrets
from mlmetrics._util.threads import Worker, wait_until

_SYNC_INTERVAL = 5.0
_MAX_MESSAGE = 1_000


class Journal:
    """An open attempt of `run_id`, or with `fresh` a new run under a numbered variant of that id.

    A run is not resumed either if it is open elsewhere, or was last opened by the same process
    tree. One that is ending is waited for; once it has ended, up to `timeout` seconds.
    """

    def __init__(
        self,
        root: Path,
        job: str,
        run_id: str,
        *,
        labels: Mapping[str, str],
        interval: float,
        timeout: float,
        fresh: bool = False,
        process_tree_id: str = "",
    ) -> None:
        self._root, self._job, self.run_id = root, job, run_id
        self.directory: Path | None = None
        self._once = WarnOnce()
        self._lock: Descriptor | None = None
        self._closing = False
        self.is_incomplete = False  # Whether the disk has refused a part of it.
        self._heartbeat_interval = heartbeat_interval(interval)
        self._saved = self._synced = time.monotonic()
        self._first = True
        try:
            self._open(labels, timeout, fresh, process_tree_id.encode())
        except BaseException:
            self._unlock()  # A notebook keeps the traceback, and with it this object.
            raise

    def _open(self, labels: Mapping[str, str], timeout: float, fresh: bool, tree: bytes) -> None:
        try:
            self._claim(timeout, fresh, tree)
            self.state = JournalState(self.directory)
            self.state.update()
        except OSError as error:
            pass_on_interrupt(error)
            self._on_error(error)
            self._unlock()
            self.directory, self.state = None, JournalState(None)
        self.state.report_torn_tails()
        self._trim_earlier_attempts()
        self.attempt = max((e.attempt for e in self.state.files.values()), default=0)
        self.workers = [Worker("checkpoints", self._tick)]
        self._writers: list[Writer] = []
        self.begin_attempt(labels)

    def begin_attempt(self, labels: Mapping[str, str]) -> None:
        """Write to the next attempt's file. The caller starts it and freezes the old one."""
        self.attempt += 1
        name = files.journal_name(self.attempt)
        self.writer = Writer(self.directory and self.directory / name, self._on_error)
        self.state.attach(name, self.writer)
        self.note(
            "begin",
            job=self._job,
            run_id=self.run_id,
            labels=labels,
            time=time.time(),
            heartbeat_interval=self._heartbeat_interval,
            host=files.host(),
        )
        self._writers.append(self.writer)
        self.workers.append(self.writer.worker)
        self.writer.wants_folding = self.workers[0].wake

    def note(self, kind: str, /, **fields: object) -> None:
        self.writer.append(format.pack_note(kind, **fields))

    def note_error(self, error: RunError | None) -> None:
        """Record why the attempt fails, without secrets. None takes that back."""
        self.writer.append(pack_error(error))

    def close(self, state: str, ended: float) -> None:
        """End the attempt. The threads do the I/O, so that a hung disk cannot block the caller."""
        self.note("end", state=state, time=ended)
        self.writer.freeze()
        self._closing = True
        self.workers[0].wake()

    def release(self) -> None:
        for writer in self._writers:
            writer.release()
        self._unlock()

    def detach_after_fork(self) -> None:
        """Close a forked child's copy of the lock, or the run would outlive a dead parent."""
        lock, self._lock = self._lock, None
        if lock:
            descriptor, lock.fd = lock.fd, -1
            os.close(descriptor)

    def _unlock(self) -> None:
        lock, self._lock = self._lock, None
        if lock:
            if try_lock(lock) is None:
                claim.release(self._locked)
            unlock(lock)

    def _claim(self, timeout: float, fresh: bool, tree: bytes) -> None:
        files.make_root(self._root)
        for candidate in _variants(self.run_id):
            directory = files.run_directory(self._root, self._job, candidate)
            files.make_folder(directory.parent)
            # Another user's run with this id cannot be resumed.
            fresh = fresh or (directory.is_dir() and not os.access(directory, os.W_OK))
            try:
                directory.mkdir(parents=True, exist_ok=not fresh)
            except FileExistsError:
                if not directory.is_dir():
                    raise
                continue
            self._lock = lock = _take_lock(directory, timeout)
            self._locked = directory
            if lock and not (tree and lock.read(0, len(tree)) == tree):
                with suppress(OSError):
                    lock.write(0, tree)
                break
            self._unlock()
            fresh = True
        self.run_id, self.directory = candidate, directory

    def _trim_earlier_attempts(self) -> None:
        """Give back the space that a killed attempt had reserved."""
        for name, size in files.journals(self.directory) if self.directory else ():
            known = self.state.files.get(name)
            if known and size > known.offset and name == files.journal_name(known.attempt):
                with suppress(OSError), open(Path(self.directory or "", name), "r+b") as file:
                    file.seek(known.offset)
                    if not file.read().strip(b"\0"):
                        file.truncate(known.offset)

    def _tick(self) -> float | None:
        closing, now = self._closing, time.monotonic()
        if closing and not self.writer.worker.done:
            return 0.001
        self.state.update()
        save = closing or self._first or now - self._saved >= self._heartbeat_interval
        if save:
            # The checkpoint must not count records that the file does not have yet.
            self.state.note_heartbeat(self.attempt, time.time())
            if self.writer.in_memory:
                wait_until(self.writer.request(), now + 1)
        if not self._first and (save or now - self._synced >= _SYNC_INTERVAL):
            self._synced = now
            self.writer.sync()
        if save:
            self._saved, self._first = now, False
            try:
                self.state.save()
            except OSError as error:
                pass_on_interrupt(error)
                self._on_error(error)
        due = min(self._saved + self._heartbeat_interval, self._synced + _SYNC_INTERVAL)
        return None if closing else due - time.monotonic()

    def _on_error(self, error: OSError) -> None:
        self.is_incomplete = True
        self._once.warn(
            "disk",
            f"The journal under {self._root} cannot be written: {error.strerror or error}. "
            "Training goes on and sinks get exact summaries, but the history on disk will be "
            "incomplete. Set MLMETRICS_DIR to a writable directory with free space.",
        )


def pack_error(error: RunError | None) -> bytes:
    """The note, without secrets. None takes an earlier one back."""
    if error is None:
        return format.pack_note("error", exception=None)
    # Secrets go before the last cut, which could leave a part that is not recognised.
    text = _cut(without_secrets(_cut(error.message, 20 * _MAX_MESSAGE)).strip(), _MAX_MESSAGE)
    text = text.encode(errors="replace").decode()
    return format.pack_note("error", exception=error.type, message=text, step=error.step)


def _cut(text: str, most: int) -> str:
    """Without its middle if it is too long: a long message often ends with the cause."""
    half = most // 2
    return text if len(text) <= most else f"{text[: half - 1]}…{text[-half:]}"


def _take_lock(directory: Path, timeout: float, tries: int = 3) -> Descriptor | None:
    """The run's lock, or None if another process has the run open."""
    try:
        lock = Descriptor(directory / files.LOCK, os.O_RDWR | os.O_CREAT)
        holder = Holder(directory, timeout)
        while not (wait_for_lock(lock) and _claim_without_locks(lock, directory)):
            if not holder.may_let_go():
                return None
        (directory / files.LOCK).stat()
    except FileNotFoundError:  # `mlmetrics clean` has just removed the run.
        if tries == 1:
            raise
        directory.mkdir(parents=True, exist_ok=True)
        return _take_lock(directory, timeout, tries - 1)
    return lock


def _claim_without_locks(lock: Descriptor, directory: Path) -> bool:
    if try_lock(lock) is not None:
        return True
    return wait_until(lambda: claim.take(directory), time.monotonic() + 0.25)


def _variants(run_id: str) -> Iterator[str]:
    yield run_id
    for number in itertools.count(2):
        yield f"{run_id}.{number}"
