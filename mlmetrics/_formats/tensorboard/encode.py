"""The records that the tensorboard sink writes."""

from __future__ import annotations

import json
import math
import struct
from collections.abc import Mapping
from typing import Any

from mlmetrics._formats.tensorboard import schema
from mlmetrics._formats.tensorboard.framing import frame
from mlmetrics._model import Point
from mlmetrics._util.protobuf import double, integer, sized, varint


def version(time: float) -> bytes:
    return _event(time, 0, sized(schema.FILE_VERSION, b"brain.Event:2"))


def scalar(name: str, point: Point) -> bytes:
    """As a `simple_value`, the one form that every TensorBoard and every tool around it reads."""
    try:
        value = struct.pack("<f", point.value)
    except OverflowError:
        value = struct.pack("<f", math.copysign(math.inf, point.value))
    return summary(point.timestamp, point.step, name, varint(schema.SIMPLE_VALUE), value)


def session(time: float, step: int, status: int, message: str = "") -> bytes:
    parts = integer(schema.STATUS, status), sized(schema.MESSAGE, message.encode())
    return _event(time, step, sized(schema.SESSION_LOG, *parts))


def description(time: float, text: str) -> bytes:
    """As a log message: a summary would be a metric to programs that read every tag."""
    message = (schema.DESCRIPTION + text).encode(errors="replace")
    return _event(time, 0, sized(schema.LOG_MESSAGE, sized(schema.LOG_TEXT, message)))


def hparams(time: float, params: Mapping[str, Any]) -> bytes:
    entries = (
        sized(
            schema.HPARAM,
            sized(schema.HPARAM_NAME, name.encode(errors="replace")),
            sized(schema.HPARAM_VALUE, _hparam(value)),
        )
        for name, value in params.items()
    )
    start = sized(schema.SESSION_START_INFO, *entries, double(schema.SESSION_START_TIME, time))
    plugin = sized(schema.PLUGIN_NAME, b"hparams"), sized(schema.PLUGIN_CONTENT, start)
    metadata = sized(schema.METADATA, sized(schema.PLUGIN_DATA, *plugin))
    return summary(time, 0, "_hparams_/session_start_info", metadata)


def _hparam(value: Any) -> bytes:
    if isinstance(value, bool):
        return integer(schema.BOOL, value)
    if isinstance(value, float) or (isinstance(value, int) and abs(value) <= 2**53):
        return double(schema.NUMBER, value)
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return sized(schema.STRING, text.encode(errors="replace"))


def summary(time: float, step: int, tag: str, *content: bytes) -> bytes:
    value = sized(schema.VALUE, sized(schema.TAG, tag.encode()), *content)
    return _event(time, step, sized(schema.SUMMARY, value))


def _event(time: float, step: int, content: bytes) -> bytes:
    return frame(double(schema.WALL_TIME, time) + integer(schema.STEP, step) + content)
