"""The pieces that verdicts and notes are made of."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from mlmetrics._model.values import param_key
from mlmetrics.analysis._results import Findings


def count(amount: int, noun: str) -> str:
    return f"{amount:,} {noun}{'s' if amount != 1 else ''}"


def joined(items: Sequence[str], most: int = 5) -> str:
    """`a, b and c`, or the first few and how many more."""
    if len(items) > most:
        items = [*items[: most - 1], f"{len(items) - most + 1:,} more"]
    return " and ".join(filter(None, (", ".join(items[:-1]), *items[-1:])))


def correction(comparison: Findings) -> str:
    """A sentence if there are several gaps, whose intervals are then wider than their heading."""
    gaps = sum(group.gap_interval is not None for group in comparison.groups)
    if gaps < 2:
        return ""
    return (
        f"The gaps' intervals are corrected for {gaps:,} comparisons (Bonferroni), so all hold at "
        f"once at {100 * comparison.confidence:g}% confidence."
    )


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


def configuration_names(held: Sequence[Mapping[str, Any]], names: Sequence[str]) -> list[str]:
    """A name for each configuration that fits no other: `lr=0.01, without dropout`."""
    columns = {name: param_values(held, name) for name in names}
    rows = [
        {name: columns[name][index] for name in names if name in params}
        for index, params in enumerate(held)
    ]
    # For each set of names that a row has: by their values, the names of all rows that have those.
    fitting: dict[tuple[str, ...], dict[tuple[str | None, ...], set[str]]] = {}
    for own in {tuple(row) for row in rows}:
        fitting[own] = defaultdict(set)
        for row in rows:
            fitting[own][tuple(map(row.get, own))].update(row)
    found = []
    for row in rows:
        parts = [f"{name}={text}" for name, text in row.items()]
        # What it lacks is said only where its values alone would also fit another.
        wider = fitting[tuple(row)][tuple(row.values())]
        if lacked := [name for name in names if name in wider and name not in row]:
            parts.append(f"{'' if parts else 'the configuration '}without {joined(lacked)}")
        found.append(", ".join(parts) or "the one configuration")
    return found


def param_values(held: Sequence[Mapping[str, Any]], name: str) -> list[str | None]:
    """Each one's value as text, with as many digits as it takes to tell different values apart."""
    values = [params[name] for params in held if name in params]
    different = len(set(map(param_key, values)))
    enough = (n for n in range(6, 18) if len({param_value(v, n) for v in values}) >= different)
    digits = next(enough, 6)
    return [param_value(params[name], digits) if name in params else None for params in held]


def param_value(value: Any, digits: int = 6) -> str:
    if isinstance(value, float):
        return f"{value:.0f}" if value.is_integer() and abs(value) < 1e6 else f"{value:.{digits}g}"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=repr)
