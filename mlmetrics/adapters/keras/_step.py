"""Access to one call of `model.train_function`, where Keras has no hook."""

from collections.abc import Callable, Sequence
from typing import Any

import keras

ON_JAX = keras.backend.backend() == "jax"


class StepWrapper:
    """Replaces the next call of `train_function` by `around(train_function, *arguments)`.

    It removes itself as it is called, so nothing is left on the model if an exception ends `fit`.
    """

    def __init__(self, model: Any, around: Callable[..., Any]) -> None:
        self.model, self.around, self.original = model, around, model.train_function
        vars(model)["train_function"] = self

    def __call__(self, *arguments: Any) -> Any:
        vars(self.model)["train_function"] = self.original
        return self.around(self.original, *arguments)


def unwrap(model: Any) -> None:
    """Remove wrappers that were never called."""
    while isinstance(wrapper := vars(model).get("train_function"), StepWrapper):
        vars(model)["train_function"] = wrapper.original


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
