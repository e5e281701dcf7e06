"""Turns params and a run's description into notes. A run that has neither loads none of this."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from mlmetrics._core.point_writer import PointWriter
from mlmetrics._journal import format
from mlmetrics._model import MAX_PARAMS
from mlmetrics._model.description import CHECKS
from mlmetrics._model.params import as_mapping, flatten
from mlmetrics._model.scalars import OverLimit, Unusable
from mlmetrics._util.log import guard, short_repr

_MAX_DEFAULT_PARAMS = MAX_PARAMS // 2


def log_params(writer: PointWriter, params: Any, default: bool) -> bool | None:
    notes, taken, problems, is_config = [], {}, [], True
    with guard("reading params"):
        is_config = as_mapping(params) is not None
        for key, value in flatten(params, lambda *refused: problems.append(refused)):
            try:
                notes.append(_param_note(writer, key, value, default))
                taken[key] = value
            except Unusable as problem:
                problems.append((key, problem))
    if not is_config:
        message = "log_params() takes a mapping or a config object, such as a dataclass"
        fault = Unusable("mapping", message, TypeError)
        writer.reject("params", f"A {type(params).__name__}", fault, 0, lenient=default)
    if not default:
        writer.params.update(taken)
    if writer.on_params:
        writer.on_params(taken, default)
    closed = writer.append(b"".join(notes)) if notes else None
    for key, fault in problems:
        writer.reject(key, f"The param {short_repr(key)}", fault, 0, lenient=default)
    return closed


def describe(
    writer: PointWriter, fields: Mapping[str, Any], params: Any, default: bool
) -> bool | None:
    checked, problems = {}, []
    for key, value in fields.items():
        try:
            if value is not None:
                checked[key] = CHECKS[key](value, "it")
        except (TypeError, ValueError) as error:
            problems.append((key, Unusable("description", str(error), type(error))))
    if checked and writer.append(format.pack_note("about", **checked, default=default)):
        return True
    for key, fault in problems:
        writer.reject(key, f"The run's {key}", fault, 0, lenient=default)
    return None if params is None else log_params(writer, params, default)


def _param_note(writer: PointWriter, key: str, value: Any, default: bool) -> bytes:
    # Defaults are counted apart, so that they leave room for the user's own.
    keys = writer.default_keys if default else writer.param_keys
    most = _MAX_DEFAULT_PARAMS if default else MAX_PARAMS
    if key not in keys and len(keys) >= most:
        whose = " from frameworks" if default else ""
        raise OverLimit(f"params{whose}", f"a run holds at most {most:,} params{whose}")
    keys.add(key)
    marks = {"default": True} if default else {}
    return format.pack_note("param", key=key, value=value, **marks)
