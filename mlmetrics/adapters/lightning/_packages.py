"""Lightning's two packages as one. A Trainer takes only its own package's classes."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from mlmetrics._host.frames import caller_locals
from mlmetrics.adapters._common.versions import warn_if_old

_MODULES = {"lightning": "lightning.pytorch", "pytorch_lightning": "pytorch_lightning"}
# Those that are imported, or else those that are installed.
_CHOSEN = list(filter(sys.modules.get, _MODULES)) or list(filter(find_spec, _MODULES))
if not _CHOSEN:
    raise ModuleNotFoundError(name="lightning")
warn_if_old(import_module(_CHOSEN[0]))


def classes(module: str, name: str) -> tuple[type, ...]:
    return tuple(getattr(import_module(f"{_MODULES[each]}.{module}"), name) for each in _CHOSEN)


def locals_of(function: str) -> Mapping[str, Any]:
    """The locals of the nearest of Lightning's calling functions with this name, or {}."""
    return next(filter(None, (caller_locals(each, function) for each in _CHOSEN)), {})


Callback: Any = type("Callback", classes("callbacks", "Callback"), {})
Logger: Any = type("Logger", classes("loggers", "Logger"), {})
