"""Keeps a forked child from hanging on a lock that a background thread of its parent held.

A send takes such locks in the C library, as it looks up a host, and in Python, as its libraries
import modules on first use. In the child, no thread is left to release them.
"""

from __future__ import annotations

import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from mlmetrics._util.threads import wait_until

# Work that takes longer is waiting for the network, and holds none of the C library's locks.
_GRACE = 0.05
# A signal handler may be waiting for the work, on top of the very thread that is forking.
_LONGEST_FORK = 1.0

# By thread. No lock guards them, since a signal handler may fork or send.
_began: dict[int, float] = {}
_forking: set[int] = set()


@contextmanager
def apart_from_forks() -> Iterator[None]:
    """No fork happens in the first moments of this block."""
    thread = threading.get_ident()

    def admitted() -> bool:
        _began[thread] = time.monotonic()
        if _forking:
            _began.pop(thread, None)
        return thread in _began

    try:
        wait_until(admitted, time.monotonic() + _LONGEST_FORK)
        yield
    finally:
        _began.pop(thread, None)


def _before() -> None:
    thread = threading.get_ident()
    _forking.add(thread)
    for other, began in _began.copy().items():
        if other != thread:
            wait_until(lambda: other not in _began, began + _GRACE)  # noqa: B023


def _in_parent() -> None:
    _forking.discard(threading.get_ident())


def _in_child() -> None:
    _forking.clear()
    _began.clear()
    _abandon_imports()


def _abandon_imports() -> None:
    """Leave those of other threads as Python leaves imports that have failed."""
    # Python has no public way to these locks.
    locks = getattr(sys.modules.get("_frozen_importlib"), "_module_locks", {})
    for name, reference in list(locks.items()):
        if getattr(reference(), "owner", None) == threading.get_ident():
            continue
        locks.pop(name, None)
        if getattr(getattr(sys.modules.get(name), "__spec__", None), "_initializing", False):
            del sys.modules[name]


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before, after_in_parent=_in_parent, after_in_child=_in_child)
