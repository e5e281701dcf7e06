"""A caller's local variables, for facts that frameworks do not tell a callback.

docs/private-apis.md lists each, with what happens if it is not found.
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


def caller_locals(package: str, *functions: str, having: str | None = None) -> dict[str, Any]:
    """The locals of the nearest calling function of `package` with one of these names, or {}.

    `having` is a local that it must have.
    """
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        if frame.f_code.co_name in functions:
            module = frame.f_globals.get("__name__", "")
            if module.partition(".")[0] == package and (not having or having in frame.f_locals):
                return frame.f_locals
    return {}


def xgboost_training_sets() -> list[str] | None:
    """The evaluation sets that are the training data. An estimator names all `validation_N`."""
    for variables in _locals_of_train():
        if "dtrain" in variables and "evals" in variables:
            return [name for data, name in variables["evals"] if data is variables["dtrain"]]
    return None


def _locals_of_train() -> Iterator[Mapping[str, Any]]:
    frames = (frame for frame, _ in traceback.walk_stack(inspect.currentframe()))
    return (frame.f_locals for frame in frames if frame.f_code.co_name == "train")
