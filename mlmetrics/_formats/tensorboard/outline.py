"""What the first records of an event file tell of it, which is enough to sort files into runs."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from mlmetrics._formats.tensorboard.decode import Kinds, decode
from mlmetrics._formats.tensorboard.framing import FOOTER, HEADER, Window, record_size
from mlmetrics._formats.tensorboard.storage import Entry, Storage
from mlmetrics._util.protobuf import Malformed

_RECORDS, _SCALARS, _LARGEST = 200, 16, 2**16


class Outline(NamedTuple):
    tags: Collection[str]
    params: Mapping[str, Any]
    # Whether no tag has a second point.
    is_result: bool
    # Whether a longer file would give the same.
    is_final: bool = False


def outline_of(storage: Storage, entry: Entry) -> Outline:
    tags, params, kinds, at, records = list[str](), dict[str, Any](), Kinds(), 0, 0
    with suppress(OSError, Malformed), storage.open(entry.path) as read:
        window = Window(read, entry.size, 2**14)
        while records < _RECORDS and len(tags) < _SCALARS and at + HEADER <= entry.size:
            size = record_size(window[at : at + HEADER])
            if not size or at + size > entry.size:
                break
            if size <= _LARGEST:
                event = decode(window[at : at + size], HEADER, size - FOOTER, kinds)
                tags += (tag for tag, _ in event.scalars)
                params.update(event.params)
            at, records = at + size, records + 1
    is_final = records == _RECORDS or len(tags) >= _SCALARS
    return Outline(set(tags), params, len(set(tags)) == len(tags), is_final)
