"""Locks for Python without the GIL, on which the hot path otherwise rests."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

from mlmetrics._process import forks

F = TypeVar("F", bound=Callable[..., Any])

HAS_GIL: bool = getattr(sys, "_is_gil_enabled", lambda: True)()

# Reentrant, since a signal handler may log. Two, since a logging thread may wait for another that
# writes a note.
_locks: dict[str, Any] = {}


def locked_without_gil(lock: str) -> Callable[[F], F]:
    """A decorator that leaves a method as it is, or without the GIL makes it hold this lock."""

    def decorate(method: F) -> F:
        @wraps(method)
        def locked(*arguments: Any, **options: Any) -> Any:
            with _locks[lock]:
                return method(*arguments, **options)

        return method if HAS_GIL else cast(F, locked)

    return decorate


def _renew() -> None:
    _locks.update(steps=threading.RLock(), records=threading.RLock())


_renew()
forks.register("free threading", in_child=_renew)
