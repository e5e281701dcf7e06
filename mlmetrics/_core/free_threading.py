"""Locks for Python without the GIL, on which the hot path otherwise rests."""

from __future__ import annotations

import threading
from collections.abc import Callable
from functools import wraps
from typing import Any

from mlmetrics._core.point_writer import PointWriter
from mlmetrics._journal.writer import Write, Writer
from mlmetrics._process import forks

# Reentrant, since a signal handler may log. Two, since a logging thread may wait for another that
# writes a note.
_locks: dict[str, Any] = {}


def install() -> None:
    if _locks:
        return
    _renew()
    forks.register("free threading", in_child=_renew)
    for name in ("log", "log_many", "log_background", "log_params"):
        setattr(PointWriter, name, _locked("steps", getattr(PointWriter, name)))
    append = _locked("records", Writer.append)

    def append_slowly(writer: Writer, records: bytes) -> Write | None:
        return append(writer, records) and _refuse

    Writer.append = append_slowly  # type: ignore[method-assign, assignment]
    Writer.freeze = _locked("records", Writer.freeze)  # type: ignore[method-assign]


def _refuse(records: bytes) -> None:
    """Fails as a full segment does, so that each record comes back to `append` and its lock."""
    raise ValueError


def _renew() -> None:
    _locks.update(steps=threading.RLock(), records=threading.RLock())


def _locked(lock: str, method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def locked(*arguments: Any, **options: Any) -> Any:
        with _locks[lock]:
            return method(*arguments, **options)

    return locked
