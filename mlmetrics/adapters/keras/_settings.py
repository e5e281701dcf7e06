"""What Keras knows of a training: its hyper-parameters, its name and this process's rank."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import keras
import numpy as np

from mlmetrics._host.interrupts import suppress
from mlmetrics.adapters._common.ranks import jax_rank, rank_in_strategy, torch_distributed

_NOT_HYPERPARAMETERS = ("name", "jit_compile", "is_legacy_optimizer")


def fit_params(
    model: Any, optimizers: Mapping[str, Any], epochs: int | None, *, fresh: bool
) -> dict[str, Any]:
    """Unless the optimizers are `fresh`, a callback may have changed their rates since."""
    params: dict[str, Any] = {"epochs": epochs, "loss": _loss_name(getattr(model, "loss", None))}
    for name, optimizer in optimizers.items():
        config = {}
        with suppress(Exception):  # a schedule of the user's need not have get_config
            config = _plain(optimizer.get_config())
        if not fresh and not isinstance(config.get("learning_rate"), Mapping):
            config.pop("learning_rate", None)
        params[name] = {**config, "name": type(optimizer).__name__}
    return {name: value for name, value in params.items() if value is not None}


def chosen_name(model: Any) -> str | None:
    """The model's name, unless Keras made it from the class's."""
    stem = re.sub(r"_\d+$|_", "", model.name).lower()
    return None if stem in ("model", type(model).__name__.replace("_", "").lower()) else model.name


def global_rank(model: Any) -> tuple[int, int] | None:
    """This process's rank and the number of ranks, if the backend trains on several."""
    backend = keras.backend.backend()
    if backend == "jax":
        return jax_rank()
    if backend == "torch":
        group = torch_distributed()
        return (group.get_rank(), group.get_world_size()) if group else None
    return rank_in_strategy(getattr(model, "distribute_strategy", None))


def _plain(config: Mapping[str, Any]) -> dict[str, Any]:
    plain = {}
    for key, value in config.items():
        if value is None or key in _NOT_HYPERPARAMETERS:
            continue
        if isinstance(value, Mapping) and "class_name" in value:  # a schedule
            inner = value.get("config")
            value = {"name": value["class_name"], **(_plain(inner) if type(inner) is dict else {})}
        elif isinstance(value, float | np.floating) and float(np.float32(value)) == float(value):
            value = float(str(np.float32(value)))  # 0.001, which a variable gives as 0.00100000005
        plain[key] = value
    return plain


def _loss_name(loss: Any) -> Any:
    if isinstance(loss, Mapping):
        return {output: _loss_name(each) for output, each in loss.items()}
    if isinstance(loss, list | tuple):
        return [_loss_name(each) for each in loss]
    if loss is None or isinstance(loss, str):
        return loss
    return getattr(loss, "__name__", type(loss).__name__)
