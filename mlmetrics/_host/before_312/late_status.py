"""Has the C library record the exit status, where Python has hidden it from exit handlers.

By then no Python code can run. But glibc's `on_exit` calls a function with the status and a
pointer, and those are the arguments of `fputc`, which writes the status to a file as one byte.
"""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path


def record_in(path: Path) -> bool:
    """Whether the status will be written to `path` as the process ends."""
    with suppress(AttributeError, ImportError, OSError, TypeError):
        import ctypes

        libc = ctypes.CDLL(None)
        on_exit, libc.fopen.restype = libc.on_exit, ctypes.c_void_p
        if stream := libc.fopen(os.fsencode(path), b"wb"):
            return bool(on_exit(libc.fputc, ctypes.c_void_p(stream)) == 0)
    return False
