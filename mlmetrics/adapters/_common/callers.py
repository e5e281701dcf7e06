"""Every use of a caller's local variables: two facts that frameworks do not tell a callback.

Each is a local of a function named `train`, and is only read. If it is not found, the result is
None, and the adapter warns of what is missing.
"""

import inspect
import traceback
from collections.abc import Iterator, Mapping
from typing import Any


def calling_trainer(state: Any) -> Any:
    """The Transformers Trainer whose `train` is under way. A callback is given only its state."""
    for variables in _locals_of_train():
        owner = variables.get("self")
        if hasattr(type(owner), "training_step") and getattr(owner, "state", None) is state:
            return owner
    return None


def xgboost_training_sets() -> list[str] | None:
    """The evaluation sets that are the training data. An estimator names all `validation_N`."""
    for variables in _locals_of_train():
        if "dtrain" in variables and "evals" in variables:
            return [name for data, name in variables["evals"] if data is variables["dtrain"]]
    return None


def _locals_of_train() -> Iterator[Mapping[str, Any]]:
    frames = (frame for frame, _ in traceback.walk_stack(inspect.currentframe()))
    return (frame.f_locals for frame in frames if frame.f_code.co_name == "train")
