"""Keeps a forked child from hanging on a lock that one of our background threads held.

A send takes such locks in the C library, as it looks up a host, and in Python, as its libraries
import modules on first use. In the child, no thread is left to release them. This does
nothing unless a sink, MedianStop or a probe for provenance is at work during the fork.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from mlmetrics._host import imports
from mlmetrics._process import forks
from mlmetrics._util.threads import wait_until

# Work that takes longer is waiting for the network, and holds none of the C library's locks.
_GRACE = 0.05
# A signal handler on the forking thread may be waiting for the work, so this wait is limited.
_LONGEST_FORK = 1.0

# By thread. No lock guards them, since a signal handler may fork or send.
_began: dict[int, float] = {}
_forking: set[int] = set()


@contextmanager
def apart_from_forks() -> Iterator[None]:
    """A fork waits for this block to end, until it has run for `_GRACE` seconds."""
    thread = threading.get_ident()

    def admitted() -> bool:
        _began[thread] = time.monotonic()
        if _forking:
            _began.pop(thread, None)
        return thread in _began

    try:
        wait_until(admitted, time.monotonic() + _LONGEST_FORK)
        _began.setdefault(thread, time.monotonic())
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
    if threads := _began.keys() - {threading.get_ident()}:
        imports.abandon(threads)
    _forking.clear()
    _began.clear()


forks.register("background work", before=_before, in_parent=_in_parent, in_child=_in_child)
