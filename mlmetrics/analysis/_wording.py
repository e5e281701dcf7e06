"""The pieces that verdicts and notes are made of."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Any


def count(amount: int, noun: str) -> str:
    return f"{amount:,} {noun}{'s' if amount != 1 else ''}"


def joined(items: Sequence[str], most: int = 5) -> str:
    """`a, b and c`, or the first few and how many more."""
    if len(items) > most:
        items = [*items[: most - 1], f"{len(items) - most + 1:,} more"]
    return " and ".join(filter(None, (", ".join(items[:-1]), *items[-1:])))


def fate(outcome: str) -> str:
    """An outcome as what a run did: `failed`, `was lost`, `is incomplete`."""
    if outcome in ("finished", "failed", "diverged", "stalled"):
        return outcome
    return f"is {outcome}" if outcome in ("running", "incomplete") else f"was {outcome}"


def distinct(value: float, other: float) -> tuple[str, str]:
    """Two numbers with four significant digits, or as many as it takes to tell them apart."""
    digits = next((n for n in range(4, 18) if f"{value:.{n}g}" != f"{other:.{n}g}"), 4)
    return _rounded(value, digits), _rounded(other, digits)


def _rounded(value: float, digits: int) -> str:
    return f"{value:.0f}" if 10**digits <= abs(value) < 1e12 else f"{value:.{digits}g}"


def number(value: float) -> str:
    return _rounded(value, 4)


def configuration(params: Mapping[str, Any]) -> str:
    """`lr=0.01, optimizer=adam`."""
    return ", ".join(f"{name}={param_value(value)}" for name, value in params.items())


def param_value(value: Any, digits: int = 6) -> str:
    if isinstance(value, float):
        return f"{value:.0f}" if value.is_integer() and abs(value) < 1e6 else f"{value:.{digits}g}"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=repr)
