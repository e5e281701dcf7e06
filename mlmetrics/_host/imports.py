"""Keeps a forked child from hanging on an import that another thread had under way."""

from __future__ import annotations

import sys


def abandon(threads: set[int]) -> None:
    """Undo the imports that these threads had under way, as Python does with a failed import."""
    locks = getattr(sys.modules.get("_frozen_importlib"), "_module_locks", {})
    for name, reference in list(locks.items()):
        if getattr(reference(), "owner", None) in (None, *threads):
            del locks[name]
            if getattr(getattr(sys.modules.get(name), "__spec__", None), "_initializing", False):
                del sys.modules[name]
