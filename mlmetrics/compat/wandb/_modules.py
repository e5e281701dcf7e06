"""wandb's submodules, from which scripts and libraries import the names of its classes."""

from __future__ import annotations

import secrets
from types import ModuleType
from typing import Any

from mlmetrics.compat.wandb import errors
from mlmetrics.compat.wandb._alerts import AlertLevel
from mlmetrics.compat.wandb._media import Histogram, Image, Table
from mlmetrics.compat.wandb._run import Run
from mlmetrics.compat.wandb._summary import Metric
from mlmetrics.compat.wandb._unsupported import Placeholder
from mlmetrics.compat.wandb._values import Config, Settings, parse_config


def generate_id(length: int = 8) -> str:
    """A random run id."""
    return secrets.token_hex(length)[:length]


class Api:
    """wandb's client for its servers. It exists for annotations; use `mlmetrics.read()`."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise errors.UnsupportedError("wandb.Api needs wandb's servers; use mlmetrics.read()")


class RunDisabled:
    """What older releases of wandb gave for `mode="disabled"`. Libraries test for it."""


def _stand_ins(*names: str) -> dict[str, Any]:
    return {name: Placeholder(name) for name in names}


_MEDIA = {"Histogram": Histogram, "Image": Image, "Table": Table} | _stand_ins(
    *("Audio", "BoundingBoxes2D", "Classes", "Graph", "Html", "ImageMask"),
    *("JoinedTable", "Media", "Molecule", "Object3D", "Plotly", "Video", "WBValue"),
)
_PLOTS = (
    *("CustomChart", "bar", "confusion_matrix", "histogram", "line", "line_series"),
    *("plot_table", "pr_curve", "roc_curve", "scatter"),
)
_PUBLIC_API = {"Api": Api, **_stand_ins("File", "Project", "Run", "Runs", "Sweep")}

_NAMES: dict[str, dict[str, Any]] = {
    "apis": {"PublicApi": Api},
    "apis.public": _PUBLIC_API,
    "apis.public.runs": _PUBLIC_API,
    "data_types": _MEDIA,
    "helper": {"parse_config": parse_config},
    "plot": dict.fromkeys(_PLOTS, Placeholder("plot")),
    "sdk": {
        "Config": Config,
        "Settings": Settings,
        "AlertLevel": AlertLevel,
        **_stand_ins("Artifact"),
    },
    "sdk.artifacts": {},
    "sdk.artifacts.artifact": _stand_ins("Artifact"),
    "sdk.data_types": {},
    "sdk.data_types.base_types": {},
    "sdk.data_types.base_types.media": _MEDIA,
    "sdk.data_types.base_types.wb_value": _MEDIA,
    **{f"sdk.data_types.{name}": _MEDIA for name in ("audio", "histogram", "html", "image")},
    **{f"sdk.data_types.{name}": _MEDIA for name in ("table", "video")},
    "sdk.lib": {"RunDisabled": RunDisabled},
    "sdk.lib.config_util": {"ConfigError": errors.ConfigError},
    "sdk.lib.disabled": {"RunDisabled": RunDisabled},
    "sdk.lib.runid": {"generate_id": generate_id},
    "sdk.wandb_alerts": {"AlertLevel": AlertLevel},
    "sdk.wandb_config": {"Config": Config},
    "sdk.wandb_metric": {"Metric": Metric},
    "sdk.wandb_run": {"Run": Run},
    "sdk.wandb_settings": {"Settings": Settings},
    "sdk.wandb_summary": {"Summary": Config, "SummaryDict": Config},
    "util": {"generate_id": generate_id},
    "wandb_run": {"Run": Run},
}


def add_to(package: ModuleType) -> None:
    """Make the submodules, as attributes of `package` and of each other."""
    for path, names in _NAMES.items():
        parent, _, name = path.rpartition(".")
        module = ModuleType(f"{package.__name__}.{path}")
        vars(module).update(names, __path__=[])
        vars(_find(package, parent))[name] = module


def by_name(package: ModuleType, name: str) -> dict[str, ModuleType]:
    """The entries of `sys.modules` that let `import` find the submodules below `name`."""
    return {f"{name}.{path}": _find(package, path) for path in (*_NAMES, "errors")}


def _find(module: ModuleType, path: str) -> ModuleType:
    for name in filter(None, path.split(".")):
        module = getattr(module, name)
    return module
