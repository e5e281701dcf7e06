"""The ways to name a run: by its id, its name, its job and id, or a short form of its id."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import TypeVar

from mlmetrics._model import RunInfo

_Run = TypeVar("_Run", bound=RunInfo)

# Anything shorter is more likely a typo.
_SHORTEST = 6
# The ids that init() makes, and hashes and UUIDs such as MLflow's.
_GENERATED = re.compile(r"\d{8}-\d{6}-([0-9a-f]{9})")
_HASH = re.compile(r"(?=.*[a-f])[0-9a-f]{8}(-?[0-9a-f]{4}){2,}")


def find(runs: Sequence[_Run], text: str, *, loose: bool = True) -> list[_Run]:
    """The runs that `text` names, in the first way that names any.

    Unless `loose`, only an id that a program made up may be shortened, so that `trial-1`, which
    has not started or is gone, is not taken for `old-trial-1`.
    """
    ways: tuple[Callable[[RunInfo], bool], ...] = (
        lambda run: run.run_id == text,
        lambda run: run.name == text,
        lambda run: f"{run.job}/{run.run_id}" == text,
        lambda run: (loose or is_generated(run.run_id)) and _abbreviates(text, run.run_id),
    )
    return next(filter(None, (list(filter(way, runs)) for way in ways)), [])


def distinct_name(run: RunInfo, among: Sequence[RunInfo]) -> str:
    """The run's name, with or in place of it whatever is needed to tell it from the others."""
    others = [other for other in among if (other.job, other.run_id) != (run.job, run.run_id)]
    if run.name and all(run.name not in (other.name, other.run_id) for other in others):
        return run.name
    is_unique = all(run.run_id != other.run_id for other in others)
    run_id = run.run_id if is_unique else f"{run.job}/{run.run_id}"
    return f"{run.name} ({run_id})" if run.name else run_id


def is_generated(run_id: str) -> bool:
    return bool(_GENERATED.fullmatch(run_id) or _HASH.fullmatch(run_id))


def short_id(run_id: str) -> str:
    """The random part of an id that a program made up. Any other id stays whole."""
    if match := _GENERATED.fullmatch(run_id):
        return match[1]
    return run_id[:8] if _HASH.fullmatch(run_id) else run_id


def _abbreviates(text: str, run_id: str) -> bool:
    if not isinstance(text, str) or len(text) < _SHORTEST:
        return False
    return run_id.endswith(text) or (run_id.startswith(text) and is_generated(run_id))
