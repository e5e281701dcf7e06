"""Loads what releases 0.1.0 and 0.2.0 pickled, which users have in saved models.

Those pickles name private modules that are gone. `pickle` looks a module up in `sys.modules`, so
each gets an empty stand-in there, which finds a name only when a pickle asks for it.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from functools import partial, wraps
from importlib import import_module
from types import ModuleType, SimpleNamespace
from typing import Any


def _public(module: str, name: str) -> Callable[[], Any]:
    return lambda: getattr(import_module(module), name)


class _Fields(tuple[Any, ...]):
    """Stands in for a named tuple."""

    def __new__(cls, *fields: Any) -> Any:
        return fields


class _Discarded:
    """Stands in for a part that today's object makes for itself."""

    def __init__(self, *arguments: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        pass


def _run(address: Iterable[Any], group: Iterable[int]) -> Any:
    kind = _public("mlmetrics", "Run")()
    run = kind.__new__(kind)
    run.__setstate__({"version": 1, "address": address, "group": group})
    return run


def _first_run(settings: Any, address: Iterable[Any]) -> Any:
    return _run(address, settings.group)


def history_state(old: Any) -> dict[str, Any]:
    """Today's state of a history, from its slots."""
    slots = old[1] if isinstance(old, tuple) else old
    return {"columns": (slots["_steps"], slots["_values"], slots["_times"])}


def run_fields(old: dict[str, Any]) -> dict[str, Any]:
    """Today's fields of a `RunInfo`, from those of which some had an underscore."""
    given = {name.removeprefix("_"): value for name, value in old.items()}
    beat = given.pop("heartbeat"), given.pop("heartbeat_interval")
    liveness = _public("mlmetrics._model", "Liveness")()
    return {"liveness": liveness(*beat, given.pop("may_have_ended", False)), **given}


def also_old_views(init: Callable[..., None]) -> Callable[..., None]:
    """A view was pickled as a call of its class, with the fields of then."""

    @wraps(init)
    def __init__(self: Any, **given: Any) -> None:
        if "_load" in given:
            loader = _public("mlmetrics._model.loader", "HistoryLoader")()(given.pop("_load"))
            given = {**run_fields(given), "loader": loader}
        init(self, **given)

    return __init__


def sink_state(old: dict[str, Any]) -> dict[str, Any]:
    """Today's state of a sink, from all the attributes that it had."""
    if "_json" in old:
        format = "JSON" if old["_json"] else "TEXT"
        arguments = {"path": old["_path"], "format": format, "metrics": old["_metrics"]}
    elif old["spec"] == "trainjob":
        arguments = {"metrics": old["_metrics"], "total_steps": old["_total"]}
    else:
        at = old["_endpoint"]
        url = f"{at.url}?{at.query}".removesuffix("?")
        arguments = {"url": url, "interval": old["interval"], "http": at.http}
    public = {name: value for name, value in old.items() if not name.startswith("_")}
    return {"arguments": arguments, "attributes": public}


def _wandb_config(values: dict[str, Any]) -> Any:
    return _public("mlmetrics.compat.wandb", "Config")()(lambda: values)


class _Part:
    """Stands in for an object inside an adapter. `upgrade_adapter` reads its attributes."""

    _wind_up = reject = warn = None  # bound methods, which are looked up while loading


def _parts(*names: str) -> dict[str, Callable[[], Any]]:
    return dict.fromkeys(names, lambda: _Part)


def upgrade_adapter(state: dict[str, Any]) -> dict[str, Any]:
    """The attributes that an adapter pickles today, for those of an old one."""
    new = {name: value for name, value in state.items() if not isinstance(value, _Part)}
    options = state.get("_options") or state.get("_tracker")
    if recorder := state.get("_recorder"):  # 0.1.0
        options = vars(recorder)["_options"]
        new["_position"] = recorder.output.step, recorder.epoch, 0
    elif "_saved" in new:  # a Loop
        options, *new["_position"] = new.pop("_saved")
    elif binding := state.get("binding"):  # an EpochTracker
        new["_position"] = binding.step, state["epoch"], round(state["_tokens"])
    if "_timer" in new:  # a LoggingMetricHook
        if getattr(new["_formatter"], "__module__", "").startswith("mlmetrics."):
            new["_formatter"] = None  # the default
        timer = new.pop("_timer")
        new["_period"] = timer and (vars(timer)["_every_secs"], vars(timer)["_every_steps"])
    return new | {"_options": {"describe": True, **vars(options)}}


# For each old module under `mlmetrics`, what gives each of its names today.
_OLD: dict[str, dict[str, Callable[[], Any]]] = {
    "_config": {"Settings": lambda: SimpleNamespace},
    "_core.run": {"handle_on": lambda: _run},
    "_history": {"History": _public("mlmetrics.readers", "History")},
    "_process.family": {"Address": lambda: _Fields},
    "_ranks": {"Group": lambda: _Fields},
    "_run": {"_unpickle": lambda: _first_run},
    "compat.wandb._config": {
        "Settings": _public("mlmetrics.compat.wandb", "Settings"),
        "Values": lambda: _wandb_config,
    },
    "adapters._common.binding": _parts("RunBinding"),
    "adapters._common.options": _parts("TrackerConfig"),
    "adapters._means": _parts("Batches", "Sums", "_Spares"),
    "adapters._names": _parts("Names"),
    "adapters._options": _parts("Options"),
    "adapters._output": _parts("Guard", "Output"),
    "adapters._passes": _parts("Open"),
    "adapters._recorder": _parts("Recorder"),
    "adapters._tf_sampling": {
        "LoggingMetricHook": _public("mlmetrics.adapters.tensorflow", "LoggingMetricHook"),
        "_format": lambda: None,
    },
}
# Names that have gone from a module that is still there.
_GONE: dict[str, dict[str, Callable[[], Any]]] = {
    "sinks._otlp.sink": {"_Upload": lambda: _Discarded},
}


def gone_from(module: str) -> Callable[[str], Any]:
    """The `__getattr__` of a module in `_GONE`."""
    return partial(_find, module, _GONE[module.removeprefix("mlmetrics.")])


def register() -> None:
    for short, names in _OLD.items():
        module = f"mlmetrics.{short}"
        stand_in = sys.modules[module] = ModuleType(module)
        vars(stand_in)["__getattr__"] = partial(_find, module, names)


def _find(module: str, names: dict[str, Callable[[], Any]], name: str) -> Any:
    if name not in names:
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    return names[name]()
