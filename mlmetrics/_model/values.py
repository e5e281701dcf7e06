"""How values compare: params with one another, and numbers with a threshold."""

from __future__ import annotations

import json
import math
from array import array
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from mlmetrics._model import RunInfo


def param_key(value: Any) -> str:
    """Text that is equal for equal params. 1 equals 1.0 and NaN itself, but True is not 1."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return json.dumps(value, sort_keys=True, default=repr)


def differing_params(runs: Iterable[RunInfo]) -> list[str]:
    """The params that vary, most distinct values first. Runs with no params yet do not count."""
    known = [run.params for run in runs if run.params]
    spread = {
        name: len({param_key(params[name]) if name in params else None for params in known})
        for name in {name for params in known for name in params}
    }
    return sorted((name for name in spread if spread[name] > 1), key=lambda n: (-spread[n], n))


def as_number(value: Any) -> float | None:
    """A number, or text that spells one, as params from a command line or MLflow do."""
    if isinstance(value, int | float) and not isinstance(value, bool):
        return value
    if isinstance(value, str) and "_" not in value:  # Python would read the folder 1_2 as 12.
        for kind in (int, float):
            with suppress(ValueError):
                return kind(value)
    return None


def holds(value: float, operator: str, threshold: float) -> bool:
    """Whether `value operator threshold` is true. What is equal but for rounding is equal."""
    if _equal(value, threshold):
        return operator in ("=", "<=", ">=")
    if operator in ("=", "!="):
        return operator == "!="
    return value < threshold if operator in ("<", "<=") else value > threshold


def _equal(value: float, threshold: float) -> bool:
    if value == threshold:
        return True
    with suppress(OverflowError):
        if math.isnan(value) or math.isnan(threshold):
            return math.isnan(value) and math.isnan(threshold)
        if isinstance(value, float) and math.isfinite(value):
            # A framework that computes in float32 gives 0.699999988 for 7 in 10.
            rounded = array("f", [threshold])[0]
            return value == rounded or math.isclose(value, threshold, rel_tol=1e-12)
    return False
