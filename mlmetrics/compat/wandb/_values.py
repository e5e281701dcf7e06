"""`wandb.config` and `wandb.summary`: dictionaries whose keys are attributes too."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, MutableMapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from mlmetrics._model.params import as_mapping, flatten
from mlmetrics._util.env import env
from mlmetrics._util.log import logger
from mlmetrics._util.redaction import REDACTED
from mlmetrics.compat.wandb._unsupported import warnings
from mlmetrics.compat.wandb.errors import ConfigError, Error

_DEFAULTS = Path("config-defaults.yaml")


class Config(MutableMapping[str, Any]):
    """A view of the dictionary that `values()` gives. It tells `on_change` of whatever is set.

    The keys in `locked` keep their values.
    """

    __module__ = "mlmetrics.compat.wandb"  # as pickles name it

    _values: Callable[[], dict[str, Any]]
    _on_change: Callable[[dict[str, Any]], None] | None = None
    _locked: Collection[str] = ()

    def __init__(
        self,
        values: Callable[[], dict[str, Any]] | None = None,
        on_change: Callable[[dict[str, Any]], None] | None = None,
        locked: Collection[str] = (),
    ) -> None:
        own: dict[str, Any] = {}
        vars(self).update(_values=values or (lambda: own), _on_change=on_change, _locked=locked)

    def update(self, values: Any = None, allow_val_change: Any = None, **more: Any) -> None:  # type: ignore[override]
        changed = {**to_dict(values), **more}
        for key in changed.keys() & self._locked:
            del changed[key]
            message = f"wandb.config[{key!r}] keeps the value that the sweep's agent has chosen."
            warnings.warn(("locked", key), message)
        if self._on_change:
            self._on_change(changed)
        self._values().update(changed)

    def setdefaults(self, values: Any) -> None:
        self.update({key: value for key, value in to_dict(values).items() if key not in self})

    def as_dict(self) -> dict[str, Any]:
        return dict(self._values())

    _as_dict = as_dict

    @property
    def _items(self) -> dict[str, Any]:
        return self._values()

    def persist(self) -> None:
        self.update({key: value for key, value in self.items() if key not in self._locked})

    def __getitem__(self, key: str) -> Any:
        return self._values()[key]

    def __setitem__(self, key: str, value: Any) -> None:
        self.update({key: value})

    def __delitem__(self, key: str) -> None:
        del self._values()[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self.as_dict())

    def __len__(self) -> int:
        return len(self._values())

    def __getattr__(self, key: str) -> Any:
        if key.startswith("__") or key == "_values" or key not in self._values():
            raise AttributeError(f"there is no key {key!r}")
        return self._values()[key]

    __setattr__ = __setitem__

    def __getstate__(self) -> dict[str, Any]:
        return {"version": 1, "values": self.as_dict()}  # The values, and not the run.

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(_values=lambda: state["values"])

    def __repr__(self) -> str:
        return repr(self._values())


class Settings(SimpleNamespace):
    """`wandb.Settings`. One that was not set is None."""

    __module__ = "mlmetrics.compat.wandb"

    def __getattr__(self, name: str) -> None:
        if name.startswith("__"):
            raise AttributeError(name)


def before_init(name: str) -> Config:
    def refuse(values: object) -> None:
        raise Error(f"call wandb.init() before setting wandb.{name}")

    return Config(on_change=refuse)


def parse_config(
    params: Any, exclude: Iterable[str] | None = None, include: Iterable[str] | None = None
) -> dict[str, Any]:
    """The keys of a config that are in `include`, or all but those in `exclude`."""
    given = to_dict(params)
    wanted = set(include or given) - set(exclude or ())
    return {key: value for key, value in given.items() if key in wanted}


def initial(given: dict[str, Any], settings: Settings) -> tuple[dict[str, Any], list[str]]:
    """A new run's config, and the keys that a sweep's agent has set.

    As in wandb, `given` overrides the files of defaults, and the agent overrides both.
    """
    config: dict[str, Any] = {}
    paths = settings.config_paths or env("WANDB_CONFIG_PATHS") or ()
    for path in (_DEFAULTS, *map(Path, paths.split(",") if isinstance(paths, str) else paths)):
        try:
            config.update(_from_file(path) if path.exists() else {})
        except ConfigError as error:
            logger.warning("wandb.config has no defaults from %s.", error)
    chosen = to_dict(settings.sweep_param_path or env("WANDB_SWEEP_PARAM_PATH"))
    return _merged({**config, **given}, chosen), list(chosen)


def entries_without_secrets(config: Mapping[str, Any]) -> dict[str, Any]:
    """The entries that are stored as params whole, with nothing redacted."""

    def is_plain(key: str, value: Any) -> bool:
        refused: list[str] = []
        stored = repr(list(flatten({key: value}, lambda name, _: refused.append(name))))
        return not refused and REDACTED.rstrip("]") not in stored

    return {key: value for key, value in config.items() if is_plain(key, value)}


def nested(params: Mapping[str, Any]) -> dict[str, Any]:
    """Undoes the flattening of params."""
    config: dict[str, Any] = {}
    for name, value in params.items():
        branch, rest = config, name
        while "." in rest and isinstance(branch.setdefault(rest.partition(".")[0], {}), dict):
            branch, rest = branch[rest.partition(".")[0]], rest.partition(".")[2]
        branch[rest] = value
    return config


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


def _merged(base: Any, over: Any) -> Any:
    if not (isinstance(base, Mapping) and isinstance(over, Mapping)):
        return over
    return {**base, **{key: _merged(base.get(key), value) for key, value in over.items()}}


def _from_file(path: Path) -> dict[str, Any]:
    from mlmetrics._formats.tables.params import read_params

    try:
        found = read_params(path)
    except (ValueError, OSError) as error:
        raise ConfigError(f"the config file {path}: {error}") from None
    found.pop("wandb_version", None)
    # wandb's own files have `lr: {desc: ..., value: 0.1}`.
    return {
        k: v["value"] if isinstance(v, Mapping) and "value" in v else v for k, v in found.items()
    }
