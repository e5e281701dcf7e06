"""The options that every adapter takes."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypedDict

from mlmetrics import Run


class AdapterOptions(TypedDict, total=False):
    """For `**options: Unpack[AdapterOptions]`; docs/metrics.md describes them."""

    run: Run | None
    every_n_steps: int | None
    every_n_secs: float | None
    rename: Mapping[str, str] | None
    prefix: str | None
    functions: Mapping[str, Callable[[], object]] | None
    skip_after_step: int | None


@dataclass(frozen=True)
class Options:
    run: Run | None = None
    every_n_steps: int | None = 10
    every_n_secs: float | None = None
    rename: Mapping[str, str] = field(default_factory=dict)
    prefix: str = ""
    functions: Mapping[str, Callable[[], object]] = field(default_factory=dict)
    skip_after_step: int | None = None


def parse(options: AdapterOptions) -> Options:
    """Check the options now, so that a mistake shows before training has begun."""
    known = AdapterOptions.__annotations__
    for name in options.keys() - known:
        raise TypeError(f"Unknown option {name!r}. Adapters take {', '.join(known)}.")
    run, seconds = options.get("run"), options.get("every_n_secs")
    if run is not None and not isinstance(run, Run):
        raise TypeError(f"run must be what mlmetrics.init() returns, not {run!r}.")
    if seconds is not None and not (isinstance(seconds, numbers.Real) and float(seconds) > 0):
        raise ValueError(f"every_n_secs must be a number above 0, not {seconds!r}.")
    steps = options.get("every_n_steps", 10 if seconds is None else None)
    last = options.get("skip_after_step")
    return Options(
        run=run,
        every_n_steps=None if steps is None else whole("every_n_steps", steps, least=1),
        every_n_secs=seconds,
        rename=_mapping("rename", options.get("rename"), _is_name, "new names"),
        prefix=_prefix(options.get("prefix")),
        functions=_mapping("functions", options.get("functions"), callable, "functions"),
        skip_after_step=None if last is None else whole("skip_after_step", last, least=0),
    )


def whole(name: str, value: Any, *, least: int) -> int:
    """`value` as an int. A checkpoint may give it as a tensor or a float."""
    try:
        if not isinstance(value, bool) and int(value) == value and value >= least:
            return int(value)
    except (TypeError, ValueError, OverflowError):
        pass
    raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}.")


def _is_name(name: object) -> bool:
    return isinstance(name, str) and name != ""


def _mapping(option: str, given: Any, valid: Callable[[Any], bool], what: str) -> dict[str, Any]:
    if given is None:
        return {}
    if isinstance(given, Mapping) and all(_is_name(k) and valid(v) for k, v in given.items()):
        return dict(given)
    raise TypeError(f"{option} must map names to {what}, not be {given!r}.")


def _prefix(prefix: object) -> str:
    if prefix is None:
        return ""
    if not isinstance(prefix, str):
        raise TypeError(f"A prefix must be text, not {prefix!r}.")
    return prefix + "/" if prefix and prefix[-1] not in "/_.-:" else prefix
