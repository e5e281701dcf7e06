"""Results as data that is valid JSON for every parser."""

from __future__ import annotations

import dataclasses
import json
import math
from collections.abc import Mapping
from typing import Any

# The metadata of a dataclass's field that only the package uses, and that no output shows.
INTERNAL = {"internal": True}


def public_fields(data: Any) -> list[str]:
    """The names of a dataclass's fields, less the internal ones."""
    fields = dataclasses.fields(data)
    return [f.name for f in fields if f.name[0] != "_" and not f.metadata.get("internal")]


def plain(data: Any) -> Any:
    """Dataclasses and named tuples become objects, and numbers that JSON lacks become text."""
    if data is None or type(data) in (str, int):
        return data
    if isinstance(data, float):
        # "NaN", "Infinity" and "-Infinity": what float() and JavaScript's Number() both read.
        return data if math.isfinite(data) else json.dumps(data)
    if isinstance(data, Mapping):
        return {key: plain(value) for key, value in data.items()}
    if hasattr(data, "_asdict"):
        return plain(data._asdict())
    if isinstance(data, list | tuple):
        return [plain(item) for item in data]
    if dataclasses.is_dataclass(data):
        return {name: plain(getattr(data, name)) for name in public_fields(data)}
    return data
