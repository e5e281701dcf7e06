"""The number in any framework's tensor. No framework is imported to find it."""

from __future__ import annotations

from typing import Any

from mlmetrics._model.scalars import Unusable


def unwrap(thing: Any, role: str) -> Any:
    if _is_traced(thing):
        raise Unusable(
            f"{role} traced",
            f"the {role} is being traced by tf.function or jax.jit, and holds no number yet; "
            "return it from the compiled function and log it outside",
            TypeError,
        )
    if not hasattr(thing, "item") and hasattr(thing, "numpy"):
        thing = thing.numpy()
    if not hasattr(thing, "item"):
        if isinstance(thing, list | tuple):
            message = f"the {role} is a {type(thing).__name__}, not a scalar; pass one number"
            raise Unusable(f"{role} shape", message, TypeError)
        return thing
    shape = tuple(getattr(thing, "shape", ()))
    if any(size != 1 for size in shape):
        message = f"the {role} has shape {shape}, not one element; reduce it, with mean() say"
        raise Unusable(f"{role} shape", message)
    # item() would give 0.0 for a masked element.
    if type(thing).__module__.startswith("numpy.ma") and thing.mask.any():
        raise Unusable(f"{role} masked", f"the {role} is masked; log NaN if that is what it means")
    return thing.item()


def _is_traced(thing: Any) -> bool:
    for kind in type(thing).__mro__:
        library, name = kind.__module__.partition(".")[0], kind.__name__
        if name in ("Tracer", "KerasTensor", "SymbolicTensor") and library != "builtins":
            return True
        if (library, name) == ("tensorflow", "Tensor") and not hasattr(thing, "numpy"):
            return True
    return False
