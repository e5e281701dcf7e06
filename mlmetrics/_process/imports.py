"""Imports that a fork cuts short.

A sink's libraries import modules on first use, in the background. A child forked meanwhile has such
a module half made, under the lock of a thread that it lacks, and would hang on importing it.
"""

from __future__ import annotations

import sys
import threading


def abandon_those_of_other_threads() -> None:
    """In a forked child: leave them as Python leaves imports that have failed."""
    # Python has no public way to these locks.
    locks = getattr(sys.modules.get("_frozen_importlib"), "_module_locks", {})
    for name, reference in list(locks.items()):
        if getattr(reference(), "owner", None) == threading.get_ident():
            continue
        locks.pop(name, None)
        if getattr(getattr(sys.modules.get(name), "__spec__", None), "_initializing", False):
            del sys.modules[name]
