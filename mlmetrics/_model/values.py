"""How values compare: params with one another, and numbers with a threshold."""

from __future__ import annotations

import json
import math
from array import array
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import lru_cache
from typing import Any

from mlmetrics._model import RunInfo

_JSON = json.JSONEncoder(sort_keys=True, default=repr)


def param_key(value: Any) -> str:
    """Text that is equal for equal params. 1 equals 1.0 and NaN itself, but True is not 1."""
    return _scalar_key(value) if type(value) in (float, int, str) else _key(value)


def _key(value: Any) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if type(value) is int or (type(value) is float and math.isfinite(value)):
        return repr(value)  # As JSON has it, in a tenth of the time.
    return _JSON.encode(value)


# Grouping asks for each value a dozen times.
_scalar_key = lru_cache(maxsize=1 << 16, typed=True)(_key)


def differing_params(runs: Iterable[RunInfo], prefer: Collection[str] = ()) -> list[str]:
    """The params that vary, most distinct values first.

    A run that has logged nothing may not have all of its params yet, so one that it lacks is no
    difference. Of a param and an adapter's copy of it, such as `lr` and `optimizer.learning_rate`,
    only the one in `prefer`, or else the shorter, is given.
    """
    known = [run for run in runs if run.params]
    spread = {
        name: len(
            {
                param_key(run.params[name]) if name in run.params else None
                for run in known
                if name in run.params or run.metrics
            }
        )
        for name in {name for run in known for name in run.params}
    }
    varying = sorted(
        (name for name in spread if spread[name] > 1), key=lambda n: (n not in prefer, len(n), n)
    )
    kept: list[str] = []
    for name in varying:
        if not any(_is_copy(name, other, known) for other in kept):
            kept.append(name)
    return sorted(kept, key=lambda name: (-spread[name], name))


def _is_copy(name: str, original: str, runs: Iterable[RunInfo]) -> bool:
    short, long = sorted((f"_{_stem(name)}", f"_{_stem(original)}"), key=len)
    if not long.endswith(short):
        return False
    for run in runs:
        if name in run.params and original in run.params:
            a, b = run.params[name], run.params[original]
            if not (_equal(a, b) if type(a) is type(b) is float else param_key(a) == param_key(b)):
                return False
        elif name in run.params or (original in run.params and run.metrics):
            return False
    return True


def _stem(name: str) -> str:
    return name.rpartition(".")[2].lower().replace("learning_rate", "lr")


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
