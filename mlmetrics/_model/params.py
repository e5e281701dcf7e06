"""Hyper-parameters as they are stored: flat, plain JSON, bounded, and without secrets."""

from __future__ import annotations

import dataclasses
import enum
import math
import os
import re
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence, Set, ValuesView
from itertools import islice
from operator import itemgetter
from typing import Any, NamedTuple

from mlmetrics._host.interrupts import pass_on_interrupt
from mlmetrics._model import MAX_NAME_LENGTH, MAX_PARAMS
from mlmetrics._model.scalars import OverLimit, Unusable, check_nesting, to_name
from mlmetrics._util.log import WarnOnce, short_repr
from mlmetrics._util.redaction import (
    Secrecy,
    environment_secrets,
    is_secret,
    secrecy,
    secrecy_in_pair,
    stand_in,
    without_known_secrets,
    without_secret_arguments,
    without_secrets,
)

# A param's size is the characters of its text, and `_ITEM` for each value in it.
MAX_SIZE = 100_000
_ITEM = 10
# For one call. Past that size, only params that are small are still taken.
_MAX_TOTAL_SIZE, _SMALL = 500_000, 200
_MAX_ENTRIES = 5 * MAX_PARAMS

_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+(?=>)")
_CONFIG_NAME = re.compile(r"(?i)(cfg|config(uration)?|args|arguments|params|opt(ion)?s|settings)$")
_once = WarnOnce()


def as_mapping(config: Any) -> Mapping[Any, Any] | None:
    """`config` if it is a mapping, the fields of a config object, or else None."""
    if isinstance(config, Mapping):
        return config
    kind = type(config)
    if (names := _field_names(kind)) is not None:
        return {name: getattr(config, name, None) for name in names}
    bases = {base.__name__ for base in kind.__mro__}
    if bases & {"Namespace", "SimpleNamespace"}:
        return dict(vars(config))
    if "BaseModel" in bases and hasattr(kind, "parse_obj"):
        return dict(iter(config))  # pydantic's own conversions would follow every reference.
    if hasattr(kind, "flag_values_dict"):  # absl
        return dict(config.flag_values_dict())
    if "ConfigDict" in bases and hasattr(kind, "items"):  # ml_collections
        return dict(config.items())
    if kind.__name__.endswith("Config") and hasattr(kind, "to_dict"):
        return dict(config.to_dict())
    # A plain class, or its instance. Only the name says that it is not, say, a model.
    owners = config.__mro__ if isinstance(config, type) else (config, *kind.__mro__)
    name = (config if isinstance(config, type) else kind).__name__
    if _CONFIG_NAME.search(name) and not _is_collection(config):
        return _attributes(owners) or None
    return None


def _attributes(owners: Sequence[object]) -> dict[str, Any]:
    """Public ones, without methods and properties. The first owner's win."""
    found = {}
    for owner in reversed(owners):
        for key, value in getattr(owner, "__dict__", {}).items():
            if not key.startswith("_") and not hasattr(type(value), "__get__"):
                found[key] = value
    return found


def _field_names(kind: Any) -> list[str] | None:
    if hasattr(kind, "__dataclass_fields__"):
        return [each.name for each in dataclasses.fields(kind)]
    if hasattr(kind, "__attrs_attrs__"):
        return [each.name for each in kind.__attrs_attrs__]
    if issubclass(kind, tuple) and hasattr(kind, "_fields"):
        return list(kind._fields)
    return None


def _warn(key: str, problem: Unusable) -> None:
    message = f"The param {short_repr(key)} is left out: {problem}."
    _once.warn(problem.cause if isinstance(problem, OverLimit) else message, message)


class _Branch(NamedTuple):
    """A mapping that waits to be flattened. `position` is its index at each level."""

    mapping: Mapping[Any, Any]
    prefix: str
    position: tuple[int, ...]
    ancestors: tuple[object, ...]


def flatten(
    params: Any, refuse: Callable[[str, Unusable], None] = _warn
) -> Iterator[tuple[str, Any]]:
    """The params of a mapping or config object, in its order. `refuse` is told of any left out."""
    converter = _Converter()
    found: dict[str, tuple[tuple[int, ...], Any]] = {}
    for position, name, value, ancestors in _leaves(params, refuse):
        try:
            if len(found) == MAX_PARAMS:
                refuse(name, too_many_params())
                break
            plain = converter.convert(value, to_name(name), ancestors)
            name = without_known_secrets(name, converter.secrets)
            if name in found and found[name][1] != plain:
                _once.warn(
                    ("twice", name), f"The param {name!r} is given twice; the later is kept."
                )
            found[name] = max(found.get(name, ((), None)), (position, plain), key=itemgetter(0))
        except Unusable as problem:
            refuse(name, problem)
    return ((name, found[name][1]) for name in sorted(found, key=lambda name: found[name][0]))


def too_many_params() -> OverLimit:
    return OverLimit("params", f"a run holds at most {MAX_PARAMS:,} params")


def _leaves(
    params: Any, refuse: Callable[[str, Unusable], None]
) -> Iterator[tuple[tuple[int, ...], str, Any, tuple[object, ...]]]:
    """Level by level, so that a limit costs the deepest entries, not those after a large branch."""
    queue = deque([_Branch(as_mapping(params) or {}, "", (), (params,))])
    left = _MAX_ENTRIES
    while queue:
        mapping, prefix, position, ancestors = queue.popleft()
        for index, (key, value) in enumerate(_items(mapping)):
            name = prefix + key
            if (left := left - 1) < 0:
                refuse(name, too_many_params())
                return
            try:
                if not (nested := _nested(value)):
                    yield (*position, index), name, value, ancestors
                    continue
                check_nesting(value, ancestors)
                if len(nested) > MAX_PARAMS:
                    raise Unusable("size", f"it has {len(nested):,} entries; {too_many_params()}")
                prefix_below = to_name(name) + "." if name else "."
                queue.append(_Branch(nested, prefix_below, (*position, index), (*ancestors, value)))
            except Unusable as problem:
                refuse(name, problem)


def _nested(value: Any) -> Mapping[Any, Any] | None:
    # A class within a config is a choice, as in `config_class=BertConfig`, and so is an enum.
    if value is None or isinstance(value, str | int | float | list | type | enum.Enum):
        return None
    try:
        return as_mapping(value)
    except Exception as error:
        pass_on_interrupt(error)
        raise Unusable("unreadable", f"reading it raised {type(error).__name__}") from None


def _items(mapping: Mapping[Any, Any]) -> Iterator[tuple[str, Any]]:
    for key in list(islice(mapping, MAX_SIZE // _ITEM)):
        try:
            value = mapping[key]
        except Exception as error:  # OmegaConf resolves a value on access, and can fail to.
            pass_on_interrupt(error)
            value = f"<{type(error).__name__}>"
        yield _text(key)[: MAX_NAME_LENGTH + 1], value


def _text(thing: object) -> str:
    try:
        if isinstance(thing, os.PathLike | bytes):
            return os.fsdecode(thing)
        if isinstance(thing, str):
            return str.__str__(thing)
        # An address would make the same param differ from run to run.
        return _ADDRESS.sub("", str(thing))
    except Exception as error:
        pass_on_interrupt(error)
        return f"<{type(thing).__name__}>"


class _Converter:
    """Turns the values of one call into JSON values, and refuses those that are too large."""

    def __init__(self) -> None:
        self._total = self._left = self._allowed = 0
        self.secrets = environment_secrets()

    def convert(self, value: Any, name: str, ancestors: tuple[object, ...]) -> Any:
        self._left = self._allowed = max(min(MAX_SIZE, _MAX_TOTAL_SIZE - self._total), _SMALL)
        return self._plain(value, secrecy(name), ancestors)

    def _require(self, size: int) -> None:
        if size <= self._left:
            return
        if size <= MAX_SIZE and self._allowed < MAX_SIZE:
            message = f"the params of one call hold at most {_MAX_TOTAL_SIZE:,} characters"
            raise OverLimit("total size", message)
        raise Unusable(
            "size",
            f"a param holds at most {MAX_SIZE:,} characters or {MAX_SIZE // _ITEM:,} values; "
            "log its path, shape or hash instead",
        )

    def _spend(self, size: int) -> None:
        self._require(size)
        self._left, self._total = self._left - size, self._total + size

    def _plain(self, value: Any, level: Secrecy, ancestors: tuple[object, ...]) -> Any:
        if isinstance(value, enum.Enum):
            value = value.value if isinstance(value.value, str) else value.name
        if isinstance(value, int) and value.bit_length() > 2000:  # Python refuses to write it.
            value = f"<integer of {value.bit_length()} bits>"
        if value is None or isinstance(value, bool):
            self._spend(_ITEM)
            return value
        if isinstance(value, int | float):
            self._spend(_ITEM)
            number = int(value) if isinstance(value, int) else float(value)
            return _redacted(number, level)
        if isinstance(value, str | bytes | bytearray):
            self._require(len(value))
        elif not isinstance(value, range | type):
            held = self._contents(value, ancestors)
            if held is not value or _is_collection(value):
                return self._container(held, level, (*ancestors, value))
        text = _text(value)
        self._spend(max(len(text), _ITEM))
        text = without_secrets(_redacted(text, level), self.secrets)
        return text.encode(errors="replace").decode()

    def _contents(self, value: Any, ancestors: tuple[object, ...]) -> Any:
        """A config object's fields, an array's elements, or else `value` itself."""
        check_nesting(value, ancestors)
        if (nested := _nested(value)) is not None:
            return nested
        try:
            if not (hasattr(value, "tolist") or hasattr(value, "numpy")):
                return value
            # An array with no elements can still make a great many empty lists.
            shape = getattr(value, "shape", None)
            sizes = [len(value)] if shape is None else [max(size, 1) for size in shape]
            self._require(math.prod(sizes) * _ITEM)
            return (value if hasattr(value, "tolist") else value.numpy()).tolist()
        except Unusable:
            raise
        except Exception as error:
            pass_on_interrupt(error)
            return value

    def _container(self, held: Any, level: Secrecy, ancestors: tuple[object, ...]) -> Any:
        if not _is_collection(held):
            return self._plain(held, level, ancestors)
        self._require(len(held) * _ITEM)
        self._spend(0 if len(held) else _ITEM)
        if isinstance(held, Mapping):
            plain = {}
            for key, item in _items(held):
                self._spend(len(key) + 1)
                shown = without_known_secrets(key, self.secrets)
                plain[shown] = self._plain(item, max(level, secrecy(key)), ancestors)
            if isinstance(name := plain.get("name"), str) and "value" in plain:
                # A variable, as Kubernetes lists them.
                plain["value"] = _redacted(plain["value"], secrecy(name[:MAX_NAME_LENGTH]))
            return plain
        try:
            items = list(held)
        except Exception as error:  # OmegaConf again.
            pass_on_interrupt(error)
            return f"<{type(error).__name__}>"
        values = [self._plain(item, level, ancestors) for item in items]
        if isinstance(held, Set):
            return sorted(values, key=repr)
        if len(values) == 2 and all(isinstance(value, str) for value in values):
            values[1] = _redacted(values[1], secrecy_in_pair(values[0]))
        return without_secret_arguments(values)


def _redacted(value: Any, level: Secrecy) -> Any:
    return stand_in(value, level) if level and is_secret(value, level) else value


def _is_collection(value: object) -> bool:
    is_text = isinstance(value, str | bytes | bytearray)
    return isinstance(value, Mapping | Sequence | Set | ValuesView) and not is_text
