"""The lowest version of each framework that gives the right metrics."""

from __future__ import annotations

import re
from typing import Any

from mlmetrics._util.log import WarnOnce

# By the name that is imported. The extras in pyproject.toml declare the same, which a test checks.
LOWEST = {
    "keras": "3.2.1",
    # Frameworks on PyTorch
    "accelerate": "1.2",
    "lightning": "2.2",
    "pytorch_lightning": "2.2",
    "torch": "2.2",
    "transformers": "4.47",
}

_once = WarnOnce()


def warn_if_old(package: Any, lowest: str | None = None) -> None:
    """Warn once if an imported top-level package is older than `lowest` (default: `LOWEST`)."""
    name, found = package.__name__, str(getattr(package, "__version__", ""))
    lowest = lowest or LOWEST[name]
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
