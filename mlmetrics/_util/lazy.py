"""Names that load on first use, so that importing a package costs next to nothing."""

from __future__ import annotations

import sys
from collections.abc import Callable
from importlib import import_module


def exports(package: str, homes: dict[str, str]) -> Callable[[str], object]:
    """A module `__getattr__` for `package`. `homes` gives the relative module of each name."""

    def find(name: str) -> object:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        module = import_module(homes[name], package)
        found = module if homes[name] == f".{name}" else getattr(module, name)
        vars(sys.modules[package])[name] = found
        return found

    return find
