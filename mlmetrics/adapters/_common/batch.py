"""How many samples a batch holds."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

from mlmetrics._host.interrupts import pass_on_interrupt

_SAMPLE = (str, bytes, int, float, dict)


def batch_size(batch: Any, depth: int = 3) -> int | None:
    """The length of the batch's first array, or else of its first list of samples."""
    if type(batch) is tuple or type(batch) is list:
        parts = batch
    elif (size := _length(batch)) is not None:
        return size
    elif isinstance(batch, Mapping):
        parts = list(batch.values())
    elif isinstance(batch, (tuple, list)):
        parts = batch
    elif dataclasses.is_dataclass(batch):
        parts = [getattr(batch, field.name) for field in dataclasses.fields(batch)]
    else:
        return None
    for part in parts:
        if (size := _length(part)) is not None:
            return size
    # Before looking deeper: in (images, targets) for detection, an image's length is its channels.
    for part in (*parts, batch):
        if _lists_samples(part) and (part is not batch or type(part) is list):
            return len(part)
    for part in parts if depth else ():
        if (size := batch_size(part, depth - 1)) is not None:
            return size
    return None


def _length(array: Any) -> int | None:
    try:
        return int(array.shape[0])
    except (AttributeError, IndexError, KeyError, TypeError, ValueError) as error:
        pass_on_interrupt(error)
        graphs = getattr(array, "num_graphs", None)  # PyTorch Geometric
        return graphs if isinstance(graphs, int) else None


def _lists_samples(items: Any) -> bool:
    if not isinstance(items, (tuple, list)) or not items or not isinstance(items[0], _SAMPLE):
        return False
    first = items[0]
    if isinstance(first, dict):  # (inputs, targets) are dicts too, but with different keys
        return all(isinstance(item, dict) and item.keys() == first.keys() for item in items)
    return True
