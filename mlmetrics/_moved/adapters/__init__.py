"""Migrates the adapters that releases 0.1.0 and 0.2.0 pickled."""

from typing import Any


class Part:
    """Stands for an internal object in an old pickle. Only its attributes are read."""

    _wind_up = reject = warn = None  # bound methods, which are looked up while loading


def upgrade_adapter(state: dict[str, Any]) -> dict[str, Any]:
    """The attributes that today's adapter pickles, for an old one's."""
    new = {name: value for name, value in state.items() if not isinstance(value, Part)}
    options = state.get("_options") or state.get("_tracker")
    if recorder := state.get("_recorder"):  # 0.1.0
        options, new["_position"] = recorder._options, (recorder.output.step, recorder.epoch, 0)
    elif "_saved" in new:  # a Loop
        options, *new["_position"] = new.pop("_saved")
    elif binding := state.get("binding"):  # an EpochTracker
        new["_position"] = binding.step, state["epoch"], round(state["_tokens"])
    if "_timer" in new:  # a LoggingMetricHook
        timer = new.pop("_timer")
        new["_period"] = timer and (timer._every_secs, timer._every_steps)
    return new | {"_options": {"describe": True, **vars(options)}}
