"""Logging to a run that another process owns, through a journal file of this process's own."""

from __future__ import annotations

import os
from pathlib import Path

from mlmetrics._core import config
from mlmetrics._core.base_run import BaseRun
from mlmetrics._core.point_writer import NullOutput, Observers, PointWriter
from mlmetrics._core.ranks import Group
from mlmetrics._journal import files
from mlmetrics._journal.writer import Appender
from mlmetrics._process import children, context, forks
from mlmetrics._process.children import Address
from mlmetrics._util.log import WarnOnce

_writers: dict[Address, PointWriter] = {}
_once = WarnOnce()
forks.register("child writers", in_child=_writers.clear)


class ChildRun(BaseRun):
    """A handle on another process's run. It can log, but cannot flush or finish the run."""

    forked_from: BaseRun | None = None

    def __init__(self, address: Address, group: Group, writer: PointWriter | None = None) -> None:
        super().__init__(address, group, writer or PointWriter(NullOutput()))
        self.writer.close()  # So that every call goes to `fallback_writer`.

    def target(self) -> Address:
        return self.address

    def fallback_writer(self) -> PointWriter:
        return child_writer(self.target())


class ReimportedRun(ChildRun):
    """A top-level `init()` that a spawned child runs again. It logs to the parent's current run."""

    def target(self) -> Address:
        parents = children.inherited()
        return parents[-1] if parents else self.address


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
