"""What a run hands on: to the runs of its trials, and to a child process that trains for it.

A child asks its parent for this when it needs it. Sinks hold credentials, so a template is never
written to a file, nor put in a pickled callback, which may be saved with a model.
"""

from __future__ import annotations

import pickle
import sys
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from mlmetrics._core.live_run import LiveRun
from mlmetrics._core.parent import ParentBackend
from mlmetrics._host.interrupts import pass_on_interrupt, suppress
from mlmetrics._process import channel, lifecycle
from mlmetrics._util.log import WarnOnce, short_repr

_TOPIC = "template"
_once = WarnOnce()


@dataclass(frozen=True, kw_only=True)
class Template:
    """A run's own params, rules and sinks, and its other `arguments` of `init()`."""

    arguments: dict[str, Any] = field(default_factory=dict)
    params: dict[str, Any] = field(default_factory=dict)
    rules: tuple[Any, ...] = ()
    sinks: tuple[Any, ...] = ()


def template_of(run: LiveRun) -> Template:
    run.has_trials = True
    if isinstance(run.backend, ParentBackend):
        run.fallback_writer()  # Its file shows the parent that the rules were used elsewhere.
        wanted = run.backend.target()[:3]
        parts: Template | None = None if run.backend.is_forked else channel.ask(_TOPIC, wanted)
        if parts:
            return replace(parts, rules=_each_loaded(parts.rules), sinks=_each_loaded(parts.sinks))
    settings = run.settings
    arguments = {
        "job": settings.job,
        "dir": settings.root,
        "labels": dict(settings.labels),
        "objective": settings.objective,
        "strict": settings.strict,
        "defer": settings.defer,
        "system": run.sampler is not None,
        "alerts": settings.alerts,
        "rank": settings.given_rank,
    }
    params, sinks = dict(run.writer.params), tuple(run.sinks)
    return Template(arguments=arguments, params=params, rules=run.given_rules, sinks=sinks)


def offer() -> None:
    """Answer children from now on, whenever a run is open. For an adapter that is being made."""
    lifecycle.on_change = _serve_open_runs
    _serve_open_runs()


def _serve_open_runs() -> None:
    runs = _open_runs()
    for run in runs:
        run.may_delegate = True
    if runs:
        channel.offer(_TOPIC, _answer)
    else:
        channel.withdraw(_TOPIC)


def _open_runs() -> list[LiveRun]:
    return [run for run in lifecycle.open_runs() if isinstance(run, LiveRun)]


def _answer(wanted: object) -> Template | None:
    for run in _open_runs():
        if run.address[:3] == wanted:
            own = template_of(run)
            return replace(own, rules=_each_pickled(own.rules), sinks=_each_pickled(own.sinks))
    return None


def _each_pickled(parts: Iterable[object]) -> tuple[tuple[str, bytes], ...]:
    # joblib's workers do not import the main script, so its classes must travel by value.
    module = sys.modules.get("cloudpickle") or sys.modules.get("joblib.externals.cloudpickle")
    found = []
    for part in parts:
        content = b""
        with suppress(Exception):  # The process that misses it says so.
            content = (module or pickle).dumps(part)
        found.append((short_repr(part), content))
    return tuple(found)


def _each_loaded(parts: Iterable[tuple[str, bytes]]) -> tuple[Any, ...]:
    found = []
    for name, content in parts:
        try:
            found.append(pickle.loads(content))
        except Exception as error:
            pass_on_interrupt(error)
            message = f"{name} cannot be pickled, so the training in a child process lacks it."
            _once.warn(name, message + " Train in the process that calls init().")
    return tuple(found)
