"""Histograms, images and text in event files, in the forms of TensorFlow 1 and 2 and of PyTorch."""

from __future__ import annotations

import math
import struct
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice, starmap

from mlmetrics._formats.tensorboard import encode, schema
from mlmetrics._formats.tensorboard.framing import has_checksum
from mlmetrics._formats.tensorboard.scan import MediaRecord
from mlmetrics._formats.tensorboard.storage import Storage
from mlmetrics._formats.tensorboard.tensors import shape_of
from mlmetrics._model.scalars import Unusable
from mlmetrics._util import protobuf as wire
from mlmetrics.media import Histogram, Image
from mlmetrics.media._histogram import of_bins
from mlmetrics.media._image import format_of
from mlmetrics.media._reduce import Distribution
from mlmetrics.media._stored import Damaged, Entry, readable
from mlmetrics.media._value import MAX_BYTES, encoded, restored

_Span = tuple[int, int]


def entries(storage: Storage, path: str, name: str, record: MediaRecord) -> Iterator[Entry]:
    """One for each image of a summary, and else one."""
    value = record.value
    for part in range(value.parts):
        read = partial(_read, storage, path, record, part)
        yield Entry(name, value.kind, record.step, record.time, read, value.caption)


def events(items: Iterable[Entry]) -> Iterator[bytes]:
    """The record of each histogram, image and text, in the form that most tools read."""
    return starmap(_event, readable(items))


def _event(entry: Entry, value: object) -> bytes:
    if isinstance(value, Histogram):
        content = _histogram_proto(value)
    elif isinstance(value, Image):
        # In a field that TensorBoard has given up. It shows one description for all of a tag's.
        caption = wire.sized(schema.NODE_NAME, _caption(value.caption)) if value.caption else b""
        content = _image_proto(value.data) + caption
    else:
        plugin = wire.sized(schema.PLUGIN_DATA, wire.sized(schema.PLUGIN_NAME, b"text"))
        text = wire.sized(schema.STRING_VAL, entry.read())
        tensor = wire.integer(schema.DTYPE, schema.STRING_TYPE), wire.sized(schema.SHAPE), text
        content = wire.sized(schema.TENSOR, *tensor) + wire.sized(schema.METADATA, plugin)
    return encode.summary(entry.timestamp, entry.step, entry.name, content)


def _caption(text: str) -> bytes:
    return (schema.CAPTION + text).encode(errors="replace")


def _histogram_proto(value: Histogram) -> bytes:
    count, edges = value.count, value.edges
    sums = value.mean * count, (value.std * value.std + value.mean * value.mean) * count
    numbers = (value.min, value.max, count, *sums) if count else (0.0,) * len(schema.MOMENTS)
    # A bucket has only its upper limit, so an empty one gives the first its lower.
    counts = [0, *value.counts] if edges else []
    return wire.sized(
        schema.HISTOGRAM,
        *map(wire.double, schema.MOMENTS, numbers),
        wire.sized(schema.BUCKET_LIMITS, struct.pack(f"<{len(edges)}d", *edges)),
        wire.sized(schema.BUCKETS, struct.pack(f"<{len(counts)}d", *counts)),
    )


def _image_proto(data: bytes) -> bytes:
    width, height = 0, 0  # TensorBoard takes the size from the image itself.
    if format_of(data) == "png" and len(data) >= 24:
        width, height = struct.unpack_from(">II", data, 16)
    size = wire.integer(schema.HEIGHT, height), wire.integer(schema.WIDTH, width)
    return wire.sized(schema.IMAGE, *size, wire.sized(schema.ENCODED_IMAGE, data))


def _read(storage: Storage, path: str, record: MediaRecord, part: int) -> bytes:
    """The item as a run's folder stores it."""
    if record.size > MAX_BYTES:
        raise Damaged(f"it takes {record.size:,} bytes, and the limit is {MAX_BYTES:,}")
    with storage.open(path) as read:
        data = read(record.at, record.size)
    if len(data) < record.size or not has_checksum(data):
        raise Damaged("its event file has changed")
    try:
        return _content(data, record, part)
    except (Unusable, LookupError, ValueError, struct.error) as error:
        raise Damaged(f"its summary is malformed ({error})") from error


def _content(data: bytes, record: MediaRecord, part: int) -> bytes:
    value = wire.spans(data, record.value.start, record.value.stop)
    if schema.IMAGE in value:
        return data[slice(*wire.spans(data, *value[schema.IMAGE])[schema.ENCODED_IMAGE])]
    if schema.HISTOGRAM in value:
        return _stored(_of_proto(data, value[schema.HISTOGRAM]))
    tensor = value[schema.TENSOR]
    if record.value.kind == "histogram":
        return _stored(_of_tensor(data, tensor))
    strings = _repeated(data, tensor, schema.STRING_VAL)
    if record.value.kind == "image":  # The first two strings are the width and the height.
        return list(islice(strings, part + 3))[part + 2]
    # TensorBoard shows a matrix of strings as a table.
    shape, cells = shape_of(data, *tensor), list(strings)
    width = max(shape[-1], 1) if shape[1:] else 1
    return b"\n".join(b"\t".join(cells[at : at + width]) for at in range(0, len(cells), width))


def _stored(distribution: Distribution) -> bytes:
    return encoded(restored(Histogram, lambda: distribution))


def _repeated(data: bytes, span: _Span, key: int) -> Iterator[bytes]:
    return (data[start:stop] for field, start, stop in wire.fields(data, *span) if field == key)


def _numbers(data: bytes, span: _Span, key: int, code: str = "d") -> list[float]:
    """Those of a repeated field, packed or not."""
    found = wire.fields(data, *span)
    packed = b"".join(data[start:stop] for field, start, stop in found if field >> 3 == key >> 3)
    return [number for (number,) in struct.iter_unpack("<" + code, packed)]


def _of_proto(data: bytes, span: _Span) -> Distribution:
    """As TensorBoard does, without the empty buckets at each end, and from the min to the max."""
    low, high, count, total, squares = (sum(_numbers(data, span, k)) for k in schema.MOMENTS)
    limits, counts = (
        _numbers(data, span, schema.BUCKET_LIMITS),
        _numbers(data, span, schema.BUCKETS),
    )
    if not (held := [index for index, each in enumerate(counts) if each]):
        return Distribution((), ())
    inner = [min(max(limit, low), high) for limit in limits[held[0] : held[-1]]]
    found = of_bins(counts[held[0] : held[-1] + 1], [low, *inner, high])
    if not count:
        return found
    mean = total / count
    return found._replace(mean=mean, std=math.sqrt(max(squares / count - mean * mean, 0.0)))


def _of_tensor(data: bytes, span: _Span) -> Distribution:
    """Each row is a bucket's lower edge, its upper edge and its count."""
    fields = wire.spans(data, *span)
    is_double = wire.read_varint(data, *fields[schema.DTYPE])[0] == schema.DOUBLE_TYPE
    typed, code = (schema.DOUBLE_VAL, "d") if is_double else (schema.FLOAT_VAL, "f")
    numbers = _numbers(data, span, schema.TENSOR_CONTENT, code) or _numbers(data, span, typed, code)
    if not any(counts := numbers[2::3]):
        return Distribution((), ())
    return of_bins(counts, [*numbers[::3], numbers[-2]])
