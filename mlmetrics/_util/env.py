"""Environment variables, and the parsing of values that they share with arguments."""

from __future__ import annotations

import math
import os
from pathlib import Path
from typing import Any

from mlmetrics._host import ray_workers
from mlmetrics._host.interrupts import pass_on_interrupt
from mlmetrics._util.log import short_repr

DEFAULT_DIR = ".mlmetrics"
DEFAULT_INTERVAL = 5.0


def env(name: str) -> str | None:
    """An environment variable. Empty counts as unset, as templates often leave it."""
    value = os.environ.get(name, "")
    return value if value.strip() else None


def default_root() -> Path:
    return users_path(env("MLMETRICS_DIR") or DEFAULT_DIR)


def users_path(path: str | os.PathLike[str]) -> Path:
    """With `~` expanded. A relative one is not taken from a Ray worker's temporary directory."""
    return Path(ray_workers.start_directory(), os.path.expanduser(path))


def seconds(value: Any, source: str) -> float:
    try:
        number = float(value)
    except (TypeError, ValueError) as error:
        pass_on_interrupt(error)
        number = math.nan
    if not 0 <= number < math.inf:
        raise ValueError(
            f"{source} must be a number of seconds, such as 5, not {short_repr(value)}"
        )
    return number


def positive_seconds(value: Any, source: str) -> float:
    if (number := seconds(value, source)) == 0:
        raise ValueError(f"{source} must be more than 0 seconds")
    return number


def parse_bool(value: object, source: str) -> bool:
    word = str(value).strip().lower()
    if word not in ("1", "true", "yes", "on", "0", "false", "no", "off"):
        raise ValueError(f"{source} must be 1 or 0 (or true or false), not {short_repr(value)}")
    return word in ("1", "true", "yes", "on")
