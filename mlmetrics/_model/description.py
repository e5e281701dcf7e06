"""Checks of what describes a run: its name, note, objective, total steps and labels."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import Any

from mlmetrics._model import MAX_NAME_LENGTH, MAX_STEP, RESERVED_LABELS, Objective
from mlmetrics._model.scalars import is_text
from mlmetrics._util.checks import checked_mode, whole
from mlmetrics._util.log import short_repr
from mlmetrics._util.redaction import REDACTED, Secrecy, secrecy, without_known_secrets

MAX_NOTE_LENGTH = 5_000


def checked_text(value: object, source: str, most: int = MAX_NAME_LENGTH) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{source} must be text, not {short_repr(value)}")
    if not (0 < len(value) <= most and is_text(value)):
        raise ValueError(f"{source} must be 1 to {most:,} characters of valid Unicode")
    return str.__str__(value)


def checked_name(value: object, source: str) -> str:
    return without_known_secrets(checked_text(value, source))[:MAX_NAME_LENGTH]


def checked_note(value: object, source: str) -> str:
    return without_known_secrets(checked_text(value, source, MAX_NOTE_LENGTH))[:MAX_NOTE_LENGTH]


def checked_objective(value: object, source: str) -> Objective:
    """From `(metric, mode)` or `"metric:mode"`. The metric's name may hold colons."""
    parts = [part.strip() for part in value.rsplit(":", 1)] if isinstance(value, str) else value
    if not isinstance(parts, tuple | list) or len(parts) != 2:
        example = "val/loss:min" if isinstance(value, str) else "('val/loss', 'min')"
        raise (ValueError if isinstance(value, str) else TypeError)(
            f"{source} must be a metric and 'min' or 'max', as in {example}, "
            f"not {short_repr(value)}"
        )
    metric = checked_text(parts[0], f"the metric of {source}")
    return Objective(metric, checked_mode(parts[1], f"the mode of {source}"))


def checked_total_steps(value: object, source: str) -> int:
    if (total := whole(value, source, 1)) > MAX_STEP:
        raise ValueError(f"{source} must be at most 2^53")
    return total


CHECKS: Mapping[str, Callable[[object, str], Any]] = {
    "name": checked_name,
    "note": checked_note,
    "objective": checked_objective,
    "total_steps": checked_total_steps,
}


def checked_labels(labels: object, source: str) -> dict[str, str]:
    if not isinstance(labels, Mapping):
        raise TypeError(f"{source} must be a mapping of names to text, not {short_repr(labels)}")
    for name, value in labels.items():
        if not isinstance(name, str) or not re.fullmatch(r"(?!__)[A-Za-z_][A-Za-z0-9_]*", name):
            raise ValueError(
                f"{source}: {short_repr(name)} is not a Prometheus label name; "
                "use letters, digits and underscores, and start with a letter"
            )
        if name in RESERVED_LABELS:
            raise ValueError(f"{source}: {name!r} is a label of the schema; choose another name")
        if not (isinstance(value, int | float) or is_text(value)):
            raise TypeError(
                f"{source}: the value of {name!r} must be text, not {short_repr(value)}"
            )
    return {
        name: REDACTED
        if secrecy(name) == Secrecy.SURE and len(str(value)) >= 6
        else without_known_secrets(str(value))
        for name, value in labels.items()
    }


def without_empty(labels: Mapping[str, str]) -> dict[str, str]:
    """To Prometheus an empty label is no label, so no source keeps one."""
    return {name: value for name, value in labels.items() if value}
