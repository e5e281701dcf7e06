"""The options that every adapter takes."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Mapping
from typing import Any, TypedDict

from mlmetrics import Run
from mlmetrics._util.checks import whole
from mlmetrics.adapters._common import core


class AdapterOptions(TypedDict, total=False):
    """The type of every adapter's `**options`. docs/guide/metrics.md describes them."""

    run: Run | None
    every_n_steps: int | None
    every_n_secs: float | None
    rename: Mapping[str, str] | None
    prefix: str | None
    functions: Mapping[str, Callable[[], object]] | None
    skip_after_step: int | None
    describe: bool
    watch: Any


def checked_options(options: AdapterOptions) -> AdapterOptions:
    """All the options, with their defaults. A mistake raises here, before training."""
    known = AdapterOptions.__annotations__
    for name in options.keys() - known:
        raise TypeError(f"Unknown option {name!r}. Adapters take {', '.join(known)}.")
    run, seconds = options.get("run"), options.get("every_n_secs")
    if run is not None and not isinstance(run, Run):
        raise TypeError(f"run must be what mlmetrics.init() returns, not {run!r}.")
    if seconds is not None and not (isinstance(seconds, numbers.Real) and float(seconds) > 0):
        raise ValueError(f"every_n_secs must be a number above 0, not {seconds!r}.")
    if not isinstance(describe := options.get("describe", True), bool):
        raise TypeError(f"describe must be True or False, not {describe!r}.")
    core.offer()  # The adapter may go to a child process, which then needs the run's stop rules.
    steps = options.get("every_n_steps", 10 if seconds is None else None)
    return AdapterOptions(
        run=run,
        every_n_steps=step_count(steps, "every_n_steps"),
        every_n_secs=seconds,
        rename=checked_mapping("rename", options.get("rename")),
        prefix=_prefix(options.get("prefix")),
        functions=checked_mapping("functions", options.get("functions"), callable, "functions"),
        skip_after_step=step_count(options.get("skip_after_step"), "skip_after_step", 0),
        describe=describe,
        watch=None if options.get("watch") is False else options.get("watch"),
    )


def step_count(value: Any, option: str, least: int = 1) -> int | None:
    if isinstance(value, str):  # which `whole` would convert
        raise ValueError(f"{option} must be a whole number, not the text {value!r}.")
    return None if value is None else whole(value, option, least)


def _is_name(name: object) -> bool:
    return isinstance(name, str) and name != ""


def checked_mapping(
    option: str, given: Any, valid: Callable[[Any], bool] = _is_name, what: str = "new names"
) -> dict[str, Any]:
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
