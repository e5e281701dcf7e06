"""The state that a training step takes and returns on JAX."""

from collections.abc import Sequence
from typing import Any

import keras

ON_JAX = keras.backend.backend() == "jax"


def show_jax_state(model: Any, state: Sequence[Any], *, weights: bool) -> None:
    """Fill the variables that JAX empties for an epoch: the metrics, counters and rates."""
    trainable, frozen, optimizer, metrics = state
    pairs = list(zip(model.metrics_variables, metrics, strict=True))
    if optimizer:
        pairs += [
            p for p in zip(model.optimizer.variables, optimizer, strict=True) if not p[0].shape
        ]
    if weights:
        pairs += zip(model.trainable_variables, trainable, strict=True)
        pairs += zip(model.non_trainable_variables, frozen, strict=True)
    for variable, value in pairs:
        variable.assign(value)
