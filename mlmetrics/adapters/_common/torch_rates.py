"""The learning rates and settings of PyTorch optimizers, and their names."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from mlmetrics.adapters._common.means import hold

# How an update is computed, not what it is.
_IMPLEMENTATION = ("capturable", "differentiable", "foreach", "fused", "name", "params")


def learning_rates(optimizers: Sequence[tuple[str | None, Any]], index: int) -> dict[str, Any]:
    """The rates of one of the (name, optimizer) pairs, as they are now."""
    position = sum(len(each.param_groups) for _, each in optimizers[:index]) if index else 0
    name, optimizer = optimizers[index]
    groups, rates = optimizer.param_groups, {}
    for number, group in enumerate(groups):
        if (rate := hold(group.get("lr"))) is None:
            continue
        if position + number == 0:
            rates["learning_rate"] = rate
            continue
        label = group.get("name")
        labels = (other.get("name") for _, each in optimizers for other in each.param_groups)
        if name is not None:
            label = f"{name}/{label or number}" if len(groups) > 1 else name
        elif not label or list(labels).count(label) > 1:
            label = position + number
        rates[f"learning_rate/{label}"] = rate
    return rates


def optimizer_params(optimizers: Sequence[tuple[str | None, Any]]) -> dict[str, Any]:
    """The settings of the (name, optimizer) pairs. One that differs among groups is a list."""
    params = {}
    for index, (name, optimizer) in enumerate(optimizers):
        while hasattr(getattr(optimizer, "optimizer", None), "param_groups"):  # a wrapper
            optimizer = optimizer.optimizer
        settings: dict[str, Any] = {"name": type(optimizer).__name__}
        for key in getattr(optimizer, "defaults", ()):
            # A scheduler has already changed the rate, to 0 if it warms up.
            found = (g.get(f"initial_{key}", g.get(key)) for g in optimizer.param_groups)
            values = list({repr(value): value for value in found}.values())
            if key not in _IMPLEMENTATION and values:
                key = "learning_rate" if key == "lr" else key
                settings[key] = values if len(values) > 1 else values[0]
        params[f"optimizer_{name or index}" if index else "optimizer"] = settings
    return params
