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
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from mlmetrics._host.interrupts import suppress
from mlmetrics._process import forks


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


def is_child() -> bool:
    return bool(_ancestors) or multiprocessing.parent_process() is not None or is_importing_main()


def is_importing_main() -> bool:
    """Whether a spawned child is running the top level of the parent's script again."""
    return getattr(multiprocessing.current_process(), "_inheriting", False)


def publish(addresses: list[Address]) -> None:
    """List this process's open runs for its children, the current one last."""
    content = json.dumps(addresses).encode() if addresses else None
    _write(own_name(), content)


def inherited() -> tuple[Address, ...]:
    """The open runs of the nearest ancestor that has any."""
    for name in ancestors_names():
        with suppress(OSError, ValueError, TypeError), open(_path(name), "rb", 0) as file:
            return _parse(file.read())
    return ()


def own_name() -> str:
    """A name for this process that only its process tree can work out."""
    return _name(os.getpid() if is_child() else 0)


def ancestors_names() -> Iterator[str]:
    """What `own_name` gives in each ancestor, the nearest first."""
    if is_child():
        parent = multiprocessing.parent_process()
        # The root process counts as 0, since a spawned grandchild cannot know its id.
        pids = [*_ancestors[:1], *([parent.pid or 0] if parent else []), *_ancestors[1:], 0]
        yield from map(_name, dict.fromkeys(pids))


def _write(name: str, content: bytes | None) -> None:
    with suppress(OSError):  # Without a temporary directory, forked children still have the run.
        if content is None:
            return os.unlink(_path(name))
        descriptor, temporary = tempfile.mkstemp(prefix="mlmetrics-")
        try:
            with open(descriptor, "wb") as file:
                file.write(content)
            os.replace(temporary, _path(name))
        except OSError:
            os.unlink(temporary)


@lru_cache(maxsize=4)
def _parse(text: bytes) -> tuple[Address, ...]:
    return tuple(Address(*row) for row in json.loads(text))


def process_tree_id() -> str:
    """The same for a process and its children, and for no others."""
    return _digest(bytes(multiprocessing.current_process().authkey), "tree")


def _name(pid: int) -> str:
    return f"mlmetrics-{_digest(bytes(multiprocessing.current_process().authkey), pid)}"


def _path(name: str) -> str:
    return f"{tempfile.gettempdir()}{os.sep}{name}"


@lru_cache(maxsize=16)
def _digest(key: bytes, purpose: object) -> str:
    return hashlib.sha256(key + str(purpose).encode()).hexdigest()[:24]


def _after_fork() -> None:
    global _pid
    _ancestors.insert(0, _pid)
    _pid = os.getpid()


forks.register("ancestors", in_child=_after_fork)
