"""Loads what releases 0.1.0 and 0.2.0 pickled, which users have in saved models.

Those pickles name private modules that are gone. `pickle` looks a module up in `sys.modules`, so
each gets an empty stand-in there, which finds a name only when a pickle asks for it.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from functools import partial
from importlib import import_module
from types import ModuleType, SimpleNamespace
from typing import Any


def _public(module: str, name: str) -> Callable[[], Any]:
    return lambda: getattr(import_module(module), name)


class _Fields(tuple[Any, ...]):
    """Stands in for a named tuple."""

    def __new__(cls, *fields: Any) -> Any:
        return fields


def _run(address: Iterable[Any], group: Iterable[int]) -> Any:
    kind = _public("mlmetrics", "Run")()
    run = kind.__new__(kind)
    run.__setstate__({"version": 1, "address": address, "group": group})
    return run


def _first_run(settings: Any, address: Iterable[Any]) -> Any:
    return _run(address, settings.group)


# For each old module under `mlmetrics`, what gives each of its names today.
_OLD: dict[str, dict[str, Callable[[], Any]]] = {
    "_config": {"Settings": lambda: SimpleNamespace},
    "_core.run": {"handle_on": lambda: _run},
    "_history": {"History": _public("mlmetrics.readers", "History")},
    "_process.family": {"Address": lambda: _Fields},
    "_ranks": {"Group": lambda: _Fields},
    "_run": {"_unpickle": lambda: _first_run},
}


def register() -> None:
    for module in _OLD:
        stand_in = sys.modules[f"mlmetrics.{module}"] = ModuleType(f"mlmetrics.{module}")
        vars(stand_in)["__getattr__"] = partial(_find, module)


def _find(module: str, name: str) -> Any:
    if name not in _OLD[module]:
        raise AttributeError(f"module 'mlmetrics.{module}' has no attribute {name!r}")
    return _OLD[module][name]()
