"""Metrics from Stable-Baselines3's `learn`. The step counts environment steps."""

from __future__ import annotations

import inspect
import weakref
from collections.abc import Mapping
from functools import partial
from typing import Any

from typing_extensions import Unpack

import mlmetrics
from mlmetrics._host.interrupts import suppress
from mlmetrics._model.scalars import not_as_text
from mlmetrics._util.log import needs
from mlmetrics.adapters._common.adapter_options import AdapterOptions
from mlmetrics.adapters._common.picklable import Picklable
from mlmetrics.adapters._common.tracker import EpochTracker
from mlmetrics.adapters._common.versions import warn_if_old

with needs("stable_baselines3", "stable-baselines3", __name__):
    import stable_baselines3
    from stable_baselines3.common.callbacks import BaseCallback
    from stable_baselines3.common.logger import Figure, HParam, Image, KVWriter, Video

warn_if_old(stable_baselines3)

__all__ = ["MetricsCallback"]

_NOT_PARAMS = ("env", "verbose", "tensorboard_log", "device")


class MetricsCallback(Picklable, BaseCallback):
    """Records all that the model's logger dumps, with `eval/<m>` as `val/<m>`.

    docs/guide/metrics.md describes the options that all adapters share. Here `every_n_steps` is
    1,000 by default, and times only `perf/steps_per_second` and `functions`.

    That speed includes the time of updates and evaluations. The steps of a further `learn` of the
    same model go on, even with `reset_num_timesteps=True`, but one from 0 after an exception
    supersedes the first try. A loaded model goes on from its checkpoint, given the same run id and
    `reset_num_timesteps=False`.
    """

    _UNDER_WAY = ("_training", "model", "locals", "globals", "parent")  # Each learn() sets them.
    _training: _Writer | None

    def __init__(self, **options: Unpack[AdapterOptions]) -> None:
        if options.get("every_n_secs") is None:
            options.setdefault("every_n_steps", 1000)
        super().__init__(**options)

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(locals={}, globals={}, parent=None)
        super().__setstate__(state)

    def _on_training_start(self) -> None:
        model, outputs = self.model, self.model.logger.output_formats
        options = self._options.copy()
        if options.get("watch") is True:
            options["watch"] = model.policy
        tracker = EpochTracker(**options)
        tracker.start(model.num_timesteps, model=model, within="learn")
        tracker.begin_epoch()
        self._training = _Writer(tracker, model)
        with tracker.guard:
            outputs.append(self._training)
            tracker.at_close(partial(outputs.remove, self._training))
            total = int(self.locals["total_timesteps"])
            tracker.describe(params=_params(model), total_steps=total or None)

    def _on_step(self) -> bool:
        if self._training is None:
            return True
        self._training.tracker.advance(self.model.num_timesteps)
        return not self._training.tracker.should_stop()

    def _on_training_end(self) -> None:
        training, self._training = self._training, None
        if training:
            with training.tracker.guard:
                training.end(self.model)
            training.tracker.close()


class _Writer(KVWriter):
    """One of the logger's outputs, for the length of a `learn`."""

    def __init__(self, tracker: EpochTracker, model: Any) -> None:
        self.tracker, self._model, self._began = tracker, weakref.ref(model), model.start_time
        self._steps: dict[str, int] = {}  # each key's latest

    def write(self, values: Mapping[str, Any], excluded: object, step: int = 0) -> None:
        tracker, model = self.tracker, self._model()
        # Before Python 3.12, a `learn` that has raised may not have been noticed yet.
        if model is None or model.start_time != self._began or not tracker.active:
            return
        with tracker.guard:
            # Not `step`, which is 0 unless given. A callback before ours may dump at a new step.
            tracker.advance(model.num_timesteps)
            scopes: dict[str, dict[str, Any]] = {}
            for key, value in values.items():
                self._steps[key] = model.num_timesteps
                if isinstance(value, HParam):
                    tracker.describe(params=value.hparam_dict)
                elif isinstance(value, Video):
                    tracker.warn(f"{key!r} is not recorded, as it is not a number.")
                elif key != "time/total_timesteps":
                    scope, name = _spelling(key)
                    scopes.setdefault(scope, {})[name] = _loggable(value)
            named = (tracker.named(each, scope=scope).items() for scope, each in scopes.items())
            tracker.log_named({name: value for items in named for name, value in items})

    def end(self, model: Any) -> None:
        """Record what has not been dumped yet, unless it would be a second value at this step."""
        pending = model.logger.name_to_value.items()
        self.write({k: v for k, v in pending if self._steps.get(k) != model.num_timesteps}, None)

    def close(self) -> None:
        pass

    def __reduce__(self) -> tuple[Any, ...]:
        return object, ()  # A copy of the model has an output that the logger passes over.


def _loggable(value: Any) -> Any:
    if isinstance(value, Image):
        return mlmetrics.media.Image(value.image, layout=value.dataformats)
    return mlmetrics.media.Image(value.figure) if isinstance(value, Figure) else not_as_text(value)


def _spelling(key: Any) -> tuple[str, Any]:
    if key == "train/learning_rate":
        return "", "learning_rate"
    if isinstance(key, str) and key.startswith("eval/"):
        return "val/", key.removeprefix("eval/")
    return "", key


def _params(model: Any) -> dict[str, Any]:
    """The arguments of the algorithm's constructors, as the model holds them now."""
    params = {"algorithm": type(model).__name__, "n_envs": model.n_envs}
    for kind in type(model).__mro__:
        constructor = vars(kind).get("__init__")
        for name in inspect.signature(constructor).parameters if constructor else ():
            value = vars(model).get(name)
            if value is not None and name not in _NOT_PARAMS and not name.startswith("_"):
                # A schedule gives its first value.
                is_schedule = callable(value) and name.startswith(("learning_rate", "clip_range"))
                params[name] = value(1.0) if is_schedule else value
    # Environments in other processes are not asked: one that cannot answer would die of it.
    with suppress(AttributeError):
        params["env"] = model.env.unwrapped.envs[0].spec.id
    return {**params, "policy": model.policy_class.__name__}
