"""What counts as a name, a value and a step. No framework is imported to find out."""

from __future__ import annotations

import enum
import numbers
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from mlmetrics._host.interrupts import pass_on_interrupt, suppress
from mlmetrics._model import MAX_NAME_LENGTH, MAX_NAMES, MAX_STEP
from mlmetrics._util.log import short_repr

# By the library that a value is from.
_ADVICE = dict.fromkeys(("PIL", "matplotlib"), "; wrap it in mlmetrics.media.Image")
_MAX_DEPTH = 20
# The entries of one call's mappings, at all levels.
_MAX_ENTRIES = 2 * MAX_NAMES


class Unusable(Exception):
    """A bad argument. `cause` tells kinds of fault apart, and `error` is what `strict` raises."""

    def __init__(self, cause: str, message: str, error: type[Exception] = ValueError) -> None:
        super().__init__(message)
        self.cause, self.error = cause, error


class OverLimit(Unusable):
    """A fault that many names of one call may share. It warns once in all, not once for each."""


# For types met before, the quickest call that gives a float. It may fail or give something else
# for another instance, and `to_value` then decides.
QUICK: dict[type, Callable[[Any], Any]] = {int: float, bool: float}


def is_text(text: object) -> bool:
    """Whether it is a string that UTF-8 can carry: one without lone surrogates."""
    return isinstance(text, str) and (
        text.isascii() or text.encode(errors="ignore").decode() == text
    )


def to_name(name: object) -> str:
    if not isinstance(name, str):
        raise Unusable("name", "a name must be text", TypeError)
    if not 0 < len(name) <= MAX_NAME_LENGTH:
        raise Unusable("name", f"a name must have 1 to {MAX_NAME_LENGTH} characters")
    if not is_text(name):
        raise Unusable("name", "a name must be valid Unicode")
    return str.__str__(name)


def to_value(value: Any) -> float:
    number = _number(value, "value")
    try:
        converted = float(number)
    except (OverflowError, ValueError) as error:
        pass_on_interrupt(error)
        raise Unusable("value range", "the value does not fit a float") from None
    remember_conversion(type(value))
    return converted


def not_as_text(value: Any) -> Any:
    """For a framework's mapping, where a string is no sample: `log()` then warns of it."""
    try:
        return to_value(value) if isinstance(value, str) else value
    except Unusable as problem:
        return problem


def to_step(step: Any) -> int:
    number = _number(step, "step")
    try:
        whole = int(number)
    except (OverflowError, ValueError) as error:
        pass_on_interrupt(error)
        whole = None
    if whole is None or whole != number or isinstance(number, bool):
        raise Unusable(
            "step", f"the step {short_repr(number)} is not a whole number; pass an integer"
        )
    if abs(whole) > MAX_STEP:
        raise Unusable("step range", "the step must be within ±2^53")
    return whole


def check_nesting(value: object, ancestors: tuple[object, ...]) -> None:
    if any(value is each for each in ancestors):
        raise OverLimit("cycle", "it refers back to something that holds it; leave that out")
    if len(ancestors) > _MAX_DEPTH:
        raise OverLimit("depth", f"it is nested more than {_MAX_DEPTH} levels deep")


def flatten_values(values: Mapping[Any, Any]) -> Iterator[tuple[Any, Any]]:
    """The names and values in nested mappings, with the keys joined by "/".

    A mapping that holds itself or is too large has an `Unusable` in place of its values.
    """
    too_large = OverLimit(
        "entries", f"its mapping is too large; a call takes {_MAX_ENTRIES:,} entries"
    )
    left = _MAX_ENTRIES

    def walk(
        mapping: Mapping[Any, Any], prefix: str, ancestors: tuple[object, ...]
    ) -> Iterator[tuple[Any, Any]]:
        nonlocal left
        if len(mapping) > left:
            raise too_large
        left -= len(mapping)
        for key, value in list(mapping.items()):
            text = key if isinstance(key, str) else _number_as_name(key)
            if not text or len(text) > MAX_NAME_LENGTH:
                yield key, value  # `to_name` will say what is wrong with it.
            elif type(value) is float or not isinstance(value, Mapping):
                yield prefix + text, value
            else:
                try:
                    check_nesting(value, ancestors)
                    yield from list(walk(value, f"{prefix}{text}/", (*ancestors, value)))
                except OverLimit as problem:
                    if problem is too_large and prefix:
                        raise  # The whole branch goes, or its first part would use up the names.
                    yield prefix + text, problem

    if len(values) > left:
        return iter([(next(iter(values)), too_large)])
    return walk(values, "", (values,))


def _number_as_name(key: object) -> str | None:
    """Class numbers and thresholds are usual as keys: {"recall": {0: ..., 1: ...}}."""
    if isinstance(key, enum.Enum):
        return key.name
    with suppress(Unusable, ValueError):
        number = _number(key, "key")
        # A float32 prints as it was written, and its float64 does not.
        return str(key if isinstance(key, numbers.Real) else number)
    return None


def remember_conversion(kind: Any) -> None:
    library = kind.__module__
    if library == "numpy" and kind.__name__.startswith(("float", "int", "uint", "bool")):
        QUICK[kind] = float
    elif (library, kind.__name__) == ("numpy", "ndarray"):
        QUICK[kind] = kind.item
    elif (library, kind.__name__) == ("torch", "Tensor"):
        QUICK[kind] = lambda tensor: tensor.item() if tensor.is_cpu else None


def _number(thing: Any, role: str) -> Any:
    """The plain real number that `thing` holds."""
    if isinstance(thing, int | float):
        return thing
    if thing is ... and role == "value":
        message = "log() was given no value; call log(name, value) or log({name: value})"
        raise Unusable("no value", message, TypeError)
    if isinstance(thing, Unusable):  # As `flatten_values` gives it.
        raise thing
    try:
        number = _unwrap(thing, role)
    except Unusable:
        raise
    except Exception as error:
        pass_on_interrupt(error)
        reason = str(error).strip().partition("\n")[0][:200]
        message = f"the {role}, a {type(thing).__name__}, gave no number ({reason})"
        raise Unusable(f"{role} unreadable", message, TypeError) from None
    if isinstance(number, numbers.Real) or type(number).__name__ == "Decimal":
        return number
    advice = _ADVICE.get(type(number).__module__.partition(".")[0], "")
    advice = "; use float(), or media.Text" if isinstance(number, str) else advice
    # The repr of a container can be vast.
    is_simple = number is None or isinstance(number, str | bytes | complex)
    shown = f" {short_repr(number)}" if is_simple else f", a {type(number).__name__},"
    message = f"the {role}{shown} is not a real number{advice if role == 'value' else ''}"
    raise Unusable(f"{role} {type(number).__name__}", message, TypeError)


def _unwrap(thing: Any, role: str) -> Any:
    """The number in any framework's tensor."""
    if is_traced(thing):
        raise Unusable(
            f"{role} traced",
            f"the {role} is being traced by tf.function or jax.jit, and holds no number yet; "
            "return it from the compiled function and log it outside",
            TypeError,
        )
    if is_being_captured(thing):
        message = "a CUDA graph is being captured, so it holds no number; log it after replay()"
        raise Unusable(f"{role} traced", message, TypeError)
    if _is_unreduced(thing):
        message = (
            f"the {role} is a DTensor of which this rank has only a share; call full_tensor() on "
            "every rank, and log the result"
        )
        raise Unusable(f"{role} unreduced", message)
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


def is_being_captured(thing: Any) -> bool:
    """Whether reading this tensor now would invalidate the CUDA graph that is being captured."""
    is_cuda = getattr(thing, "is_cuda", False) is True and "torch" in sys.modules
    return is_cuda and bool(sys.modules["torch"].cuda.is_current_stream_capturing())


def _is_unreduced(thing: Any) -> bool:
    """Reducing it here would be a collective call, which the other ranks may not make."""
    placements = enumerate(thing.placements) if type(thing).__name__ == "DTensor" else ()
    return any(not each.is_replicate() and thing.device_mesh.size(i) > 1 for i, each in placements)


def is_traced(thing: Any) -> bool:
    for kind in type(thing).__mro__:
        library, name = kind.__module__.partition(".")[0], kind.__name__
        if name in ("Tracer", "KerasTensor", "SymbolicTensor") and library != "builtins":
            return True
        if (library, name) == ("tensorflow", "Tensor") and not hasattr(thing, "numpy"):
            return True
    return False
