"""`wandb.config` and `wandb.summary`: dictionaries whose keys are attributes too."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from mlmetrics._model.params import as_mapping
from mlmetrics.compat.wandb._unsupported import Error


class Values(MutableMapping[str, Any]):
    """A view of `values` that tells `on_change` of whatever is set."""

    _values: dict[str, Any]
    _on_change: Callable[[dict[str, Any]], None] | None

    def __init__(
        self, values: dict[str, Any], on_change: Callable[[dict[str, Any]], None] | None = None
    ) -> None:
        vars(self).update(_values=values, _on_change=on_change)

    def update(self, values: Any = None, allow_val_change: Any = None, **more: Any) -> None:  # type: ignore[override]
        changed = {**to_dict(values), **more}
        if self._on_change:
            self._on_change(changed)
        self._values.update(changed)

    def setdefaults(self, values: Any) -> None:
        self.update({key: value for key, value in to_dict(values).items() if key not in self})

    def as_dict(self) -> dict[str, Any]:
        return dict(self._values)

    _as_dict = as_dict

    @property
    def _items(self) -> dict[str, Any]:
        return self._values

    def persist(self) -> None:
        self.update(self._values)

    def __getitem__(self, key: str) -> Any:
        return self._values[key]

    def __setitem__(self, key: str, value: Any) -> None:
        self.update({key: value})

    def __delitem__(self, key: str) -> None:
        del self._values[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __getattr__(self, key: str) -> Any:
        if key.startswith("__") or key not in self._values:
            raise AttributeError(f"there is no key {key!r}")
        return self._values[key]

    __setattr__ = __setitem__

    def __reduce__(self) -> tuple[Any, ...]:
        return Values, (self.as_dict(),)  # A checkpoint holds the values, not the run.

    def __repr__(self) -> str:
        return repr(self._values)


class Settings(SimpleNamespace):
    """`wandb.Settings`. Only `mode` has an effect, and one that was not set is None."""

    def __getattr__(self, name: str) -> None:
        if name.startswith("__"):
            raise AttributeError(name)


def before_init(name: str) -> Values:
    def refuse(values: object) -> None:
        raise Error(f"call wandb.init() before setting wandb.{name}")

    return Values({}, refuse)


def to_dict(config: Any) -> dict[str, Any]:
    """From a mapping, absl's flags, any object's attributes, or a YAML or JSON file."""
    if config is None:
        return {}
    if isinstance(config, str | os.PathLike):
        return _from_file(Path(config))
    if hasattr(type(config), "flag_values_dict"):
        return dict(config.flag_values_dict())
    if (mapping := as_mapping(config)) is not None:
        return dict(mapping)
    if not hasattr(config, "__dict__"):
        raise TypeError(f"config must be a mapping or an object, not a {type(config).__name__}")
    return {key: value for key, value in vars(config).items() if not key.startswith("_")}


def _from_file(path: Path) -> dict[str, Any]:
    from mlmetrics._formats.tables.params import read_params

    try:
        found = read_params(path)
    except (ValueError, OSError) as error:
        raise Error(f"the config file {path}: {error}") from None
    found.pop("wandb_version", None)
    # wandb's own files have `lr: {desc: ..., value: 0.1}`.
    return {
        k: v["value"] if isinstance(v, Mapping) and "value" in v else v for k, v in found.items()
    }
