"""Writes to the mlmetrics run behind a wandb run, from the process that owns it or any other."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import mlmetrics
from mlmetrics._core.handle import handle_of, live_of
from mlmetrics._core.opening import parents_run
from mlmetrics._core.point_writer import PointWriter
from mlmetrics._core.ranks import Group
from mlmetrics._journal import files
from mlmetrics._journal.reader import scan
from mlmetrics._journal.writer import Appender
from mlmetrics._model.description import checked_labels
from mlmetrics._process.children import Address
from mlmetrics._util.files import Descriptor
from mlmetrics.compat.wandb._shared import SharedFolder
from mlmetrics.compat.wandb._unsupported import warnings

if TYPE_CHECKING:
    from mlmetrics.readers import RunView


class Recorder:
    """The run whose journal is in `directory`. `own` is that run, if this process has started it.

    With neither, nothing is recorded.
    """

    def __init__(self, directory: Path | None, own: mlmetrics.Run | None = None) -> None:
        self.directory, self.shared = directory, SharedFolder(directory)
        self._own, self._pid = own, os.getpid()
        self._handle: tuple[tuple[int, int], mlmetrics.Run] | None = None

    @classmethod
    def owning(cls, run: mlmetrics.Run | None) -> Recorder:
        directory = live_of(run).address.directory if run else ""
        recorder = cls(Path(directory) if directory else None, run)
        recorder.shared.create()
        return recorder

    @property
    def own(self) -> mlmetrics.Run | None:
        """The run, in the process that must finish it."""
        return self._own if self._pid == os.getpid() else None

    @property
    def run(self) -> mlmetrics.Run | None:
        """The run, or in another process a handle on its latest attempt."""
        if self.own or not self.directory:
            return self.own
        attempts = (files.attempt_of(name) or 0 for name, _ in files.journals(self.directory))
        if not (attempt := max(attempts, default=0)):
            warnings.warn(
                self.directory,
                f"What this process logs is not recorded: the run's directory {self.directory} "
                "is not on this machine. Set MLMETRICS_DIR to one that all machines share.",
            )
            return None
        if not self._handle or self._handle[0] != (os.getpid(), attempt):
            self._handle = (os.getpid(), attempt), _handle_on(self.directory, attempt)
        return self._handle[1]

    def view(self) -> RunView | None:
        """What the journal holds by now."""
        views = mlmetrics.read(self.directory).find_runs(None, None) if self.directory else ()
        return next(iter(views), None)

    def log_points(self, name: str, points: Iterable[mlmetrics.Point]) -> None:
        """Record points with their own times."""
        if run := self.run:
            live_of(run).writer.copy_points(name, points)

    def note(self, **fields: object) -> None:
        """Add a `wandb` note to the journal."""
        if run := self.run:
            live_of(run).writer.note("wandb", **fields)

    def set_labels(self, **labels: str) -> None:
        """Change labels of the open run. As the first annotation, so that the user's win."""
        if run := self.run:
            labels = checked_labels(labels, "wandb's tags")
            live_of(run).writer.note("annotation", number=1, time=time.time(), labels=labels)

    def notes(self) -> Iterator[dict[str, Any]]:
        """The journal's `wandb` notes, attempt by attempt."""
        for name, _ in sorted(files.journals(self.directory)) if self.directory else ():
            with suppress(OSError):
                file = Descriptor(Path(self.directory or "", name), os.O_RDONLY)
                for block in scan(file.read, 0):
                    yield from (note for note in block.notes() if note.get("type") == "wandb")

    def before_end(self, function: Callable[[], None]) -> None:
        """Have `function` called when the run ends, however it does."""
        if self.own:
            live_of(self.own).on_end.append(function)

    def fail(self, error: BaseException) -> None:
        if self.own:
            live_of(self.own).outcome.fail(error)


def _handle_on(directory: Path, attempt: int) -> mlmetrics.Run:
    """A handle that records whatever this process's rank is, as wandb's does."""

    def on_error(error: OSError) -> None:
        warnings.warn(directory, f"What this process logs to {directory} is lost: {error}.")

    names = directory.parent.name, directory.name
    run = parents_run(Address(*names, str(directory), attempt, True, False), Group(0, 1))
    path = directory / files.journal_name(attempt, child=True)
    run.attach(run.backend, PointWriter(Appender(path, on_error)))
    return handle_of(run)
