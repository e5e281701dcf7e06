"""How a child process finds its parent's runs.

A process with open runs lists them in a small file in the temporary directory. The environment
would not do: it is fixed when a worker or a fork server starts, and runs come and go after that.
The file is named after multiprocessing's authentication key, which only its descendants share, so
a program started by `subprocess`, such as a tuner's trial, is not taken for a child.
"""

from __future__ import annotations

import hashlib
import json
import multiprocessing
import os
import tempfile
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from mlmetrics._core import config
from mlmetrics._core.point_writer import NullOutput, PointWriter
from mlmetrics._journal import files
from mlmetrics._journal.writer import Appender
from mlmetrics._process import context
from mlmetrics._util.log import WarnOnce


class Address(NamedTuple):
    """Where to add points to a run. `directory` is empty if it has none."""

    job: str
    run_id: str
    directory: str
    attempt: int
    records: bool
    strict: bool


# The process that this one was forked from, and so on upwards.
_ancestors: list[int] = []
_pid = os.getpid()
_guests: dict[Address, PointWriter] = {}
_once = WarnOnce()


def is_child() -> bool:
    return bool(_ancestors) or multiprocessing.parent_process() is not None or is_importing_main()


def is_importing_main() -> bool:
    """Whether a spawned child is running the top level of the parent's script again."""
    return getattr(multiprocessing.current_process(), "_inheriting", False)


def publish(addresses: list[Address]) -> None:
    """List this process's open runs for its children, the current one last."""
    with suppress(OSError):  # Without a temporary directory, forked children still have the run.
        path = _notice(os.getpid() if is_child() else 0)
        if not addresses:
            return os.unlink(path)
        descriptor, draft = tempfile.mkstemp(prefix="mlmetrics-")
        try:
            with open(descriptor, "w") as file:
                json.dump(addresses, file)
            os.replace(draft, path)
        except OSError:
            os.unlink(draft)


def inherited() -> tuple[Address, ...]:
    """The open runs of the nearest ancestor that has any."""
    if not is_child():
        return ()
    parent = multiprocessing.parent_process()
    # The first process of the family goes by 0, since a spawned grandchild cannot know its id.
    for pid in [*_ancestors[:1], *([parent.pid or 0] if parent else []), *_ancestors[1:], 0]:
        with suppress(OSError, ValueError, TypeError), open(_notice(pid), "rb", 0) as file:
            return _parse(file.read())
    return ()


def guest(address: Address) -> PointWriter:
    """This process's recorder for a run that it does not own, or no longer does."""
    if is_importing_main():
        return PointWriter(NullOutput())  # The parent has already logged what the top level logs.
    if address not in _guests:
        if len(_guests) >= 16:  # A pool's worker can outlive any number of runs.
            _guests.pop(next(iter(_guests)), None)
        _guests.setdefault(address, PointWriter(_destination(address), strict=address.strict))
    return _guests[address]


def _destination(address: Address) -> Appender | NullOutput:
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
        Path(address.directory, files.journal_name(address.attempt, guest=True)), on_error
    )


@lru_cache(maxsize=4)
def _parse(text: bytes) -> tuple[Address, ...]:
    return tuple(Address(*row) for row in json.loads(text))


def token() -> str:
    """The same for a process and its children, and for no others."""
    return _digest(bytes(multiprocessing.current_process().authkey), "family")


def _notice(pid: int) -> str:
    key = bytes(multiprocessing.current_process().authkey)
    return f"{tempfile.gettempdir()}{os.sep}mlmetrics-{_digest(key, pid)}"


@lru_cache(maxsize=16)
def _digest(key: bytes, purpose: object) -> str:
    return hashlib.sha256(key + str(purpose).encode()).hexdigest()[:24]


def _after_fork() -> None:
    global _pid
    _ancestors.insert(0, _pid)
    _pid = os.getpid()
    _guests.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
