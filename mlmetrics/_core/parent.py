"""Logging to a run that another process owns, through a journal file of this process's own."""

from __future__ import annotations

import os
from pathlib import Path

from mlmetrics._core import config
from mlmetrics._core.backend import Backend
from mlmetrics._core.point_writer import NullOutput, Observers, PointWriter
from mlmetrics._journal import files
from mlmetrics._journal.state import JournalState
from mlmetrics._journal.writer import Appender
from mlmetrics._process import children, context, forks
from mlmetrics._process.children import Address
from mlmetrics._util.log import WarnOnce

_writers: dict[Address, PointWriter] = {}
_once = WarnOnce()
forks.register("child writers", in_child=_writers.clear)


class ParentBackend(Backend):
    """The backend of a handle on another process's run, which can log but not flush or finish.

    `is_reimported`: a spawned child has run a top-level `init()` again.
    """

    is_owner = False

    def __init__(
        self, address: Address, *, is_forked: bool = False, is_reimported: bool = False
    ) -> None:
        super().__init__(address)
        self.is_forked, self._is_reimported = is_forked, is_reimported
        self.state: JournalState | None = None  # once this process trains for the run

    def target(self) -> Address:
        """The run to log to, which for a reimported one is the parent's current run."""
        parents = children.inherited() if self._is_reimported else ()
        return parents[-1] if parents else self.address

    def journal_state(self) -> JournalState | None:
        return self.state


def child_writer(address: Address, observers: Observers | None = None) -> PointWriter:
    """This process's writer for a run that it does not own, or has already closed at exit."""
    if children.is_importing_main():
        return PointWriter(NullOutput())  # The parent has already logged what the top level logs.
    if observers is not None:
        _writers.pop(address, None)
    if address not in _writers:
        if len(_writers) >= 16:  # A pool's worker can outlive any number of runs.
            _writers.pop(next(iter(_writers)), None)
        new = PointWriter(_output(address), strict=address.strict, observers=observers)
        new.folder = address.directory
        _writers.setdefault(address, new)
    return _writers[address]


def _output(address: Address) -> Appender | NullOutput:
    def on_error(error: OSError) -> None:
        reason = error.strerror or error
        message = f"Points of run {address.run_id!r} from process {os.getpid()} are lost: {reason}."
        _once.warn(address, message + " Set MLMETRICS_DIR to a writable directory.")

    # A child can be another rank than its parent, as under torch.multiprocessing.spawn.
    other_rank = not context.exiting and not config.resolve(lenient=True).records
    if not address.records or other_rank:
        return NullOutput()
    if not address.directory:
        on_error(OSError("the run has no journal on disk"))
        return NullOutput()
    return Appender(
        Path(address.directory, files.journal_name(address.attempt, child=True)), on_error
    )
