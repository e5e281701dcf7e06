"""`sync_tensorboard=True`: follows the event files that the script's writers create."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import astuple, dataclass
from pathlib import Path

from mlmetrics._formats.tensorboard import media
from mlmetrics._formats.tensorboard.framing import Window
from mlmetrics._formats.tensorboard.scan import Block, Scanner
from mlmetrics._formats.tensorboard.storage import DiskStorage, is_event_file, is_url
from mlmetrics._host import event_writers
from mlmetrics._host.interrupts import suppress
from mlmetrics._model.names import PHASES
from mlmetrics._model.scalars import Unusable, to_name
from mlmetrics._util.files import Descriptor
from mlmetrics._util.log import WarnOnce, guard, without_credentials
from mlmetrics._util.threads import Worker, wait_until
from mlmetrics.compat.wandb._history import Rows
from mlmetrics.compat.wandb._recorder import Recorder
from mlmetrics.compat.wandb._shared import SharedFile
from mlmetrics.media._stored import readable

_INTERVAL = 1.0
# How long the end of a run waits for the writers to flush, and for their files to be read.
_LAST_READ = 10.0


@dataclass
class _File:
    path: str
    prefix: str  # of its tags
    offset: int = 0  # up to which it has been recorded


class EventFiles:
    """The event files of a run. The list is shared, since a forked child may create a writer."""

    def __init__(self, recorder: Recorder, rows: Rows) -> None:
        self._recorder, self._rows = recorder, rows
        self._shared = SharedFile(recorder.shared, "events")
        self._files: dict[str, _File] = {}
        # TensorFlow 1 makes a file at the first event. For its folders, the files from before.
        self._awaited: dict[str, dict[str, int]] = {}
        self._scanners: dict[str, Scanner] = {}
        self._flushes: list[event_writers.Flush] = []
        self._root: str | None = None
        self._worker: Worker | None = None
        self._ending = False
        self._once = WarnOnce()

    def follow(self, root: str | None) -> None:
        """Follow the writers created from now on. A folder below `root` is its tags' prefix."""
        self._root = root and os.path.abspath(root)
        if self._worker is None:
            event_writers.listen(self._new_writer)
            self._worker = Worker("tensorboard", self._tick)
            self._worker.start()

    def end(self) -> None:
        """Record the rest. The thread does that: a signal may have interrupted a writer's call."""
        if worker := self._worker:
            event_writers.stop_listening(self._new_writer)
            self._ending = True
            worker.wake()
            worker.run_inline()
            wait_until(lambda: worker.done, time.monotonic() + _LAST_READ)
            worker.join()
            if not self._files:
                self._once.warn(
                    "none",
                    "sync_tensorboard=True has recorded nothing. As in wandb, it follows the "
                    "TensorBoard writers that are created after wandb.init().",
                )

    def read(self) -> None:
        """Record what is new in the files."""
        with self._in_turn():
            for directory, before in self._awaited.items():
                self._add_new_files(directory, before)
            for file in self._files.values():
                with suppress(OSError):  # A script may delete its logs.
                    source = Descriptor(Path(file.path), os.O_RDONLY)
                    window = Window(source.read, os.fstat(source.fd).st_size)
                    scanner = self._scanners.setdefault(file.path, Scanner({}))
                    for block in scanner.blocks(window, file.offset):
                        file.offset = block.end
                        self._record(block, file.prefix)
                        self._record_media(block, file)

    def _tick(self) -> float | None:
        ending = self._ending
        if ending:
            self.read()  # In case a flush hangs.
            while self._flushes:
                with suppress(Exception):  # A writer that is closed may refuse.
                    self._flushes.pop()()
        self.read()
        return None if ending else _INTERVAL

    def _record(self, block: Block, prefix: str) -> None:
        if block.params and (run := self._recorder.run):
            run.describe(params=block.params, default=True)
        for tag, points in block.series.items():
            try:
                self._rows.add_events(to_name(prefix + tag), points)
            except Unusable as problem:
                self._once.warn(problem.cause, f"The tag {tag!r} is not recorded: {problem}.")

    def _record_media(self, block: Block, file: _File) -> None:
        for record in block.media:
            name = file.prefix + record.value.tag.removesuffix("/text_summary")
            for entry, value in readable(media.entries(DiskStorage(), file.path, name, record)):
                if run := self._recorder.run:
                    run.log(name, value, entry.step)

    @contextmanager
    def _in_turn(self) -> Iterator[None]:
        with self._shared.locked():
            for row in self._shared.read_if_changed() or ():
                self._files[row[0]] = _File(*row)
            try:
                yield
            finally:
                self._shared.write([astuple(file) for file in self._files.values()])

    @contextmanager
    def _new_writer(self, directory: str, flush: event_writers.Flush) -> Iterator[None]:
        """Around a writer's constructor. The file that appears meanwhile is that writer's."""
        if is_url(directory):
            self._once.warn(
                "remote",
                f"sync_tensorboard=True follows only local files. Read those at "
                f"{without_credentials(directory)} with mlmetrics.read().",
            )
            yield
            return
        directory, before = os.path.abspath(directory), {}
        with guard("following a TensorBoard writer"):
            before = _sizes(directory)
            # tensorboardX names a file after the second, so a new writer may overwrite the last's.
            if before.keys() & self._files.keys():
                self.read()
        yield
        with guard("following a TensorBoard writer"), self._in_turn():
            self._flushes.append(flush)
            if not self._add_new_files(directory, before):
                self._awaited.setdefault(directory, before)

    def _add_new_files(self, directory: str, before: dict[str, int]) -> bool:
        """Follow the files that have appeared or been overwritten. Whether there are any."""
        now = _sizes(directory)
        new = [path for path, size in now.items() if path not in before or size < before[path]]
        for path in new:
            if path not in self._files or now[path] < self._files[path].offset:
                self._files[path] = _File(path, self._prefix(directory))
                self._scanners.pop(path, None)
        return bool(new)

    def _prefix(self, directory: str) -> str:
        """Keeps several folders' tags apart, as Keras's `train` and `validation` need."""
        known = {os.path.dirname(file.path): file.prefix for file in self._files.values()}
        if directory in known:
            return known[directory]
        if self._root and Path(directory).is_relative_to(self._root):
            root = self._root
        elif not known and Path(directory).name.lower() in PHASES:
            root = os.path.dirname(directory)
        else:
            root = os.path.commonpath([directory, next(iter(known), directory)])
        return "".join(f"{part}/" for part in Path(directory).relative_to(root).parts)


def _sizes(directory: str) -> dict[str, int]:
    with suppress(OSError), os.scandir(directory) as entries:
        return {entry.path: entry.stat().st_size for entry in entries if is_event_file(entry.name)}
    return {}
