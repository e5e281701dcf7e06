"""The warning for an optional package that is too old."""

from __future__ import annotations

import re
from typing import Any

from mlmetrics._util.log import WarnOnce

LOWEST_MLFLOW = "2.18"

_once = WarnOnce()


def warn_if_below(package: Any, lowest: str) -> None:
    """Warn once if an imported top-level package is older than `lowest`."""
    name, found = package.__name__, str(getattr(package, "__version__", ""))
    if (release := _release(found)) and release < _release(lowest):
        _once.warn(
            name,
            f"mlmetrics needs {name} {lowest} or later, and this is {found}, so metrics may be "
            f"wrong or missing. Upgrade {name}.",
        )


def _release(version: str) -> tuple[int, ...]:
    """The leading numbers: (2, 3, 0) of "2.3.0a0+git"."""
    numbers = re.match(r"\d+(\.\d+)*", version)
    return tuple(map(int, numbers[0].split("."))) if numbers else ()
