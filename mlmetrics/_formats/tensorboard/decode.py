"""One Event message. Of histograms, images and text, only the place is noted."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from mlmetrics._formats.tensorboard import schema
from mlmetrics._formats.tensorboard.tensors import Number, number_in, stored
from mlmetrics._formats.tensorboard.text_params import params_in
from mlmetrics._util import protobuf as wire

_LONGEST_TEXT = 1 << 16
_NOTHING = (0, 0)

# Whether each tag of a directory holds scalars. Some writers say so on a tag's first event only.
Kinds = dict[str, bool]


_MEDIA = {"histograms": "histogram", "images": "image", "text": "text"}


class MediaValue(NamedTuple):
    """A histogram, an image or a text. `start` and `stop` count from the start of its record."""

    tag: str
    kind: str  # Empty where only the tag's first event says.
    start: int
    stop: int
    parts: int  # An image summary of TensorFlow 2 may hold several.
    caption: str | None


@dataclass(slots=True)
class Event:
    time: float = 0.0
    step: int = 0
    scalars: list[tuple[str, Number]] = field(default_factory=list)
    media: list[MediaValue] = field(default_factory=list)
    params: dict[str, Any] = field(default_factory=dict)
    description: str | None = None
    # Of a SessionLog.
    status: int = 0
    message: str = ""
    # Whether it is a time, a step and scalars, in that order, and nothing else.
    plain: bool = True


def decode(data: wire.Bytes, at: int, end: int, kinds: Kinds, *, damaged: bool = False) -> Event:
    """Raises Malformed. After damage, a tag's first event, and so its kind, may have been lost."""
    event, order = Event(), []
    for key, start, stop in wire.fields(data, at, end):
        order.append(key)
        if key == schema.WALL_TIME:
            event.time = stored(data, "d", start).value
        elif key == schema.STEP:
            event.step = wire.signed(wire.read_varint(data, start, stop)[0])
        elif key == schema.SUMMARY:
            for inner, first, last in wire.fields(data, start, stop):
                if inner == schema.VALUE:
                    _add_value(event, data, first, last, kinds, damaged)
        elif key == schema.SESSION_LOG:
            log = wire.spans(data, start, stop)
            event.status = _integer(data, log.get(schema.STATUS))
            event.message = _text(data, log.get(schema.MESSAGE))
        elif key == schema.LOG_MESSAGE:
            text = _text(data, wire.spans(data, start, stop).get(schema.LOG_TEXT))
            if text.startswith(schema.DESCRIPTION):
                event.description = text.removeprefix(schema.DESCRIPTION)
        elif key >> 3 <= 2:  # Such as a tf.train.Example, which has the same framing.
            raise wire.Malformed
    event.plain &= order in (
        [schema.WALL_TIME, schema.STEP, schema.SUMMARY],
        [schema.WALL_TIME, schema.SUMMARY],
    )
    return event


def _add_value(
    event: Event, data: wire.Bytes, at: int, end: int, kinds: Kinds, damaged: bool
) -> None:
    value, name = wire.spans(data, at, end), ""
    tag = _text(data, value.get(schema.TAG)) or _text(data, value.get(schema.NODE_NAME))
    is_scalar = None
    if schema.METADATA in value:
        metadata = wire.spans(data, *value[schema.METADATA])
        plugin = wire.spans(data, *metadata.get(schema.PLUGIN_DATA, _NOTHING))
        name = _text(data, plugin.get(schema.PLUGIN_NAME))
        if name == "hparams":
            event.params.update(_hparams(data, *plugin.get(schema.PLUGIN_CONTENT, _NOTHING)))
        elif name == "text" and schema.TENSOR in value:
            event.params.update(_text_params(tag, data, *value[schema.TENSOR]))
        if _integer(data, metadata.get(schema.DATA_CLASS)) == schema.SCALAR_CLASS:
            is_scalar = True
        elif name:
            is_scalar = name == "scalars"
    number = None
    if schema.SIMPLE_VALUE in value:
        number = stored(data, "f", value[schema.SIMPLE_VALUE][0])
    elif schema.TENSOR in value:
        known = kinds.setdefault(tag, damaged if is_scalar is None else is_scalar)
        if known if is_scalar is None else is_scalar:
            number = number_in(data, *value[schema.TENSOR])
    if number is not None and tag:
        event.scalars.append((tag, number))
    elif schema.HISTOGRAM in value or schema.IMAGE in value:
        kind, node = "image" if schema.IMAGE in value else "histogram", value.get(schema.NODE_NAME)
        caption = _text(data, node).partition(schema.CAPTION)[2] or None
        event.media.append(MediaValue(tag, kind, at, end, 1, caption))
    elif schema.TENSOR in value and (name in _MEDIA or not (name or kinds[tag])):
        fields = wire.fields(data, *value[schema.TENSOR]) if name in ("images", "") else ()
        images = sum(key == schema.STRING_VAL for key, _, _ in fields) - 2
        event.media.append(MediaValue(tag, _MEDIA.get(name, ""), at, end, images, None))
    event.plain &= number is not None and bool(tag and number.code)


def _hparams(data: wire.Bytes, at: int, end: int) -> Iterator[tuple[str, Any]]:
    session = wire.spans(data, at, end).get(schema.SESSION_START_INFO, _NOTHING)
    for key, start, stop in wire.fields(data, *session):
        if key == schema.HPARAM:
            entry = wire.spans(data, start, stop)
            value = wire.spans(data, *entry.get(schema.HPARAM_VALUE, _NOTHING))
            yield _text(data, entry.get(schema.HPARAM_NAME)), _hparam(data, value)


def _text_params(tag: str, data: wire.Bytes, at: int, end: int) -> dict[str, Any]:
    if end - at > _LONGEST_TEXT:
        return {}
    fields = list(wire.fields(data, at, end))
    texts = [_text(data, (start, stop)) for key, start, stop in fields if key == schema.STRING_VAL]
    shape = wire.fields(data, *wire.spans(data, at, end).get(schema.SHAPE, _NOTHING))
    sizes = [_integer(data, wire.spans(data, a, b).get(schema.DIMENSION_SIZE)) for _, a, b in shape]
    return params_in(tag, texts, is_table=sizes[1:] == [2])


def _hparam(data: wire.Bytes, value: dict[int, tuple[int, int]]) -> Any:
    if schema.NUMBER in value:
        # The plugin has only doubles, and a batch size of 32.0 is of no use to a tuner.
        number = stored(data, "d", value[schema.NUMBER][0]).value
        whole = math.isfinite(number) and number.is_integer() and abs(number) <= 2**53
        return int(number) if whole else number
    if schema.BOOL in value:
        return bool(_integer(data, value[schema.BOOL]))
    return _text(data, value[schema.STRING]) if schema.STRING in value else None


def _integer(data: wire.Bytes, span: tuple[int, int] | None) -> int:
    return wire.read_varint(data, *span)[0] if span else 0


def _text(data: wire.Bytes, span: tuple[int, int] | None) -> str:
    start, stop = span or _NOTHING
    return data[start : min(stop, start + _LONGEST_TEXT)].decode(errors="replace") if span else ""
