"""Numbers, durations and params as a person reads them."""

from __future__ import annotations

import json
import math
import unicodedata
from typing import Any


def number(value: float) -> str:
    """Four significant digits, or all of those before the point."""
    if math.isnan(value):
        return "NaN"
    if abs(value) < 1e9 and (abs(value) >= 999.95 or value == int(value)):
        return f"{value:.0f}"
    return f"{value:#.4g}" if 1e-3 <= abs(value) < 1e9 else f"{value:.4g}"


def reading(metric: str, amount: float) -> str:
    """A number, or for a metric that counts bytes a size."""
    if metric.endswith("_bytes") and 2**20 <= amount < math.inf:
        return f"{amount / 2**30:.2f} GiB" if amount >= 2**30 else f"{amount / 2**20:.1f} MiB"
    return number(amount)


def duration(seconds: float) -> str:
    for unit, length in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * length:
            return f"{seconds // length:.0f}{unit}"
    return f"{max(seconds, 0):.0f}s"


def param(value: Any, *, exact: bool = False) -> str:
    if isinstance(value, str):
        return value or '""'
    if isinstance(value, float):
        return repr(value) if exact else f"{value:.4g}"
    return str(value) if type(value) is int else json.dumps(value, ensure_ascii=False)


def count(amount: int, noun: str) -> str:
    return f"{amount:,} {noun}{'' if amount == 1 else 's'}"


def printable(text: str) -> str:
    if text.isprintable():
        return text
    return "".join(c if _is_harmless(c) else ascii(c)[1:-1] for c in text)


def _is_harmless(character: str) -> bool:
    return character.isprintable() or unicodedata.category(character) == "Zs"
