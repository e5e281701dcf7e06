"""The names of the learning rates of PyTorch optimizers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from mlmetrics.adapters._common.means import hold


def learning_rates(optimizers: Sequence[tuple[str | None, Any]], index: int) -> dict[str, Any]:
    """The rates of one of the (name, optimizer) pairs, as they are now."""
    position = sum(len(each.param_groups) for _, each in optimizers[:index])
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
