"""The hyper-parameters that trainers save beside their logs."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

from mlmetrics._formats.tables.table import Unreadable
from mlmetrics._util.log import optional

# Of these, the first that a folder has and that gives any params is used.
NAMES = (
    *("hparams.yaml", "args.yaml", "opt.yaml", "params.yaml", "params.json", "hparams.json"),
    *("args.json", "config.yaml", ".hydra/config.yaml"),
    *("hparams.yml", "args.yml", "params.yml", "config.yml", "config.json"),
    *("hyperparameters.json", "hyperparameters.yaml", "hyperparams.json", "hyperparams.yaml"),
)
MAX_BYTES, MAX_VALUES = 2**18, 100_000


def read_params(path: Path) -> dict[Any, Any]:
    if path.stat().st_size > MAX_BYTES:
        raise Unreadable(f"is larger than {MAX_BYTES // 1024} KiB, which is the limit")
    try:
        text = path.read_text(encoding="utf-8-sig")
        _check_count(text.count(","))  # Now, since PyYAML takes seconds to parse that many.
        params = json.loads(text) if path.suffix == ".json" else _load_yaml(text)
    except Unreadable:
        raise
    except ImportError as error:
        raise Unreadable(f"cannot be read ({error})") from None
    except Exception as error:  # PyYAML lets errors of many types through.
        raise Unreadable(f"cannot be parsed ({' '.join(str(error).split())[:200]})") from None
    if params is not None and not isinstance(params, dict):
        raise Unreadable("is not a mapping of names to values")
    _check_size(params)
    # Transformers saves the model's architecture as config.json, but only once it has finished.
    is_of_model = path.name == "config.json" and "transformers_version" in (params or {})
    return {} if is_of_model else params or {}


def _check_size(params: object) -> None:
    """YAML's references let a small file stand for billions of values."""
    waiting, seen = [params], 0
    while waiting:
        value = waiting.pop()
        if isinstance(value, dict | list | tuple | set):
            items: Iterable[object] = value.values() if isinstance(value, dict) else value
            waiting.extend(items)
            _check_count(seen := seen + len(value))


def _check_count(values: int) -> None:
    if values > MAX_VALUES:
        raise Unreadable(f"has more than {MAX_VALUES:,} values, which is the limit")


def _load_yaml(text: str) -> Any:
    loader = _loader()(text)
    try:
        return loader.get_single_data()
    finally:
        loader.dispose()


@cache
def _loader() -> Any:
    """A safe loader that gives Python objects, which Lightning saves, as plain data."""
    yaml = optional("yaml", "PyYAML", "YAML")

    def plain(loader: Any, tag: str, node: Any) -> Any:
        if isinstance(node, yaml.MappingNode):
            return loader.construct_mapping(node, deep=True)
        if isinstance(node, yaml.ScalarNode):
            return node.value or tag.partition("python/name:")[2]
        items = loader.construct_sequence(node, deep=True)
        return str(Path(*map(str, items))) if "pathlib." in tag else items

    def merge_within_limit(loader: Any, node: Any) -> None:
        yaml.SafeLoader.flatten_mapping(loader, node)
        if len(node.value) > MAX_VALUES:
            raise ValueError(f"its merge keys make more than {MAX_VALUES:,} values")

    loader: Any = type("Loader", (yaml.SafeLoader,), {"flatten_mapping": merge_within_limit})
    loader.add_multi_constructor("", plain)
    # PyYAML alone takes 1e-05 for text.
    exponent = re.compile(r"[-+]?[0-9]+(\.[0-9]*)?[eE][-+]?[0-9]+$")
    loader.add_implicit_resolver("tag:yaml.org,2002:float", exponent, list("-+0123456789"))
    return loader
