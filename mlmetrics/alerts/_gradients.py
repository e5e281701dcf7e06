"""Tells a PyTorch rank's own work from its wait in the all-reduce, which makes all seem alike."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable
from typing import Any

from mlmetrics.alerts._steps import StepTimer


def time_gradients(timer: StepTimer, parameters: Iterable[Any]) -> Callable[[], None]:
    """Begin the timer's wait when this rank has its gradients. Returns what removes the hooks."""
    reference = weakref.ref(timer)  # The parameters outlive the training.

    def is_ready(parameter: Any) -> None:
        if alive := reference():
            alive.begin_wait()

    # The first parameters get their gradients last. The others stand in if those are unused.
    trained = [each for each in parameters if each.requires_grad and each.is_leaf]
    chosen = trained[:2] + trained[2:][-1:]
    hooks = [each.register_post_accumulate_grad_hook(is_ready) for each in chosen]

    def remove() -> None:
        for hook in hooks:
            hook.remove()

    return remove
