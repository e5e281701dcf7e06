"""Argument checks and metric comparisons, shared by stop rules, analysis and adapters."""

from __future__ import annotations

import math
from array import array
from typing import Any

from mlmetrics._host.interrupts import pass_on_interrupt
from mlmetrics._util.log import short_repr


def checked_mode(mode: object, source: str = "mode") -> str:
    word = mode.strip().lower() if isinstance(mode, str) else None
    if word is None or word not in ("min", "max"):
        raise ValueError(f"{source} must be 'min' or 'max', not {short_repr(mode)}")
    return word


def one_of(word: str, source: str, allowed: tuple[str, ...]) -> str:
    if word not in allowed:
        raise ValueError(f"{source} must be one of {', '.join(allowed)}, not {short_repr(word)}")
    return word


def finite(number: Any, source: str) -> float:
    try:
        value = math.nan if isinstance(number, bool) else float(number)
    except (TypeError, ValueError, OverflowError) as error:
        pass_on_interrupt(error)
        value = math.nan
    if not math.isfinite(value):
        raise ValueError(f"{source} must be a finite number, not {short_repr(number)}")
    return value


def whole(number: Any, source: str, least: int) -> int:
    """An integer, which may be written as `1e6`."""
    value = finite(number, source)
    if value != int(value) or value < least:
        raise ValueError(f"{source} must be a whole number from {least}, not {short_repr(number)}")
    return int(value)


def beats(value: float, other: float, mode: str, margin: float = 0.0) -> bool:
    return value + margin < other if mode == "min" else value - margin > other


def reaches(value: float, goal: float, mode: str) -> bool:
    """Whether a finite value is at or past `goal`."""
    # A framework that computes in float32 gives 0.699999988 for 7 in 10, which has reached 0.7.
    return math.isfinite(value) and (not beats(goal, value, mode) or value == array("f", [goal])[0])
