"""The number in a TensorProto of one element."""

from __future__ import annotations

import math
import struct
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from mlmetrics._formats.tensorboard import schema
from mlmetrics._util import protobuf as wire


class Number(NamedTuple):
    value: float
    # For a float or a double that is stored as such: "f" or "d", and where it lies.
    code: str = ""
    offset: int = 0


def _small_float(bits: int, *, exponent: int, mantissa: int, bias: int, special: str) -> float:
    """`special` tells how a format spells NaN and the infinities."""
    sign, magnitude = divmod(bits % (2 << exponent + mantissa), 1 << exponent + mantissa)
    power, fraction = divmod(magnitude, 1 << mantissa)
    if special == "ieee" and power == (1 << exponent) - 1:
        value = math.nan if fraction else math.inf
    elif (special == "all ones" and magnitude == 0x7F) or (
        special == "minus zero" and sign and not magnitude
    ):
        value = math.nan
    else:
        value = math.ldexp(fraction + (bool(power) << mantissa), max(power, 1) - bias - mantissa)
    return -value if sign else value


def _floating(exponent: int, mantissa: int, bias: int, special: str) -> Callable[[int], float]:
    return partial(_small_float, exponent=exponent, mantissa=mantissa, bias=bias, special=special)


def _signed(width: int) -> Callable[[int], float]:
    return lambda bits: (bits + (1 << width - 1)) % (1 << width) - (1 << width - 1)


_FLOAT_VAL, _DOUBLE_VAL, _INT_VAL, _HALF_VAL, _FLOAT8_VAL = 5, 6, 7, 13, 18

# dtype: (its bytes, the field that holds it if tensor_content does not, a struct code or a decoder)
_DTYPES: dict[int, tuple[int, int, str | Callable[[int], float]]] = {
    1: (4, _FLOAT_VAL, "f"),
    2: (8, _DOUBLE_VAL, "d"),
    19: (2, _HALF_VAL, _floating(5, 10, 15, "ieee")),  # half
    14: (2, _HALF_VAL, _floating(8, 7, 127, "ieee")),  # bfloat16
    24: (1, _FLOAT8_VAL, _floating(5, 2, 15, "ieee")),
    25: (1, _FLOAT8_VAL, _floating(4, 3, 7, "all ones")),
    26: (1, _FLOAT8_VAL, _floating(4, 3, 8, "minus zero")),
    27: (1, _FLOAT8_VAL, _floating(4, 3, 11, "minus zero")),
    28: (1, _FLOAT8_VAL, _floating(5, 2, 16, "minus zero")),
    33: (1, _FLOAT8_VAL, _floating(2, 1, 1, "none")),  # float4
    9: (8, 10, _signed(64)),
    10: (1, 11, bool),
    22: (4, 16, int),  # uint32
    23: (8, 17, int),  # uint64
    # The other integers, with the quantized ones.
    **dict.fromkeys((3, 13), (4, _INT_VAL, _signed(32))),
    **dict.fromkeys((5, 15), (2, _INT_VAL, _signed(16))),
    **dict.fromkeys((6, 11), (1, _INT_VAL, _signed(8))),
    29: (1, _INT_VAL, _signed(4)),
    31: (1, _INT_VAL, _signed(2)),
    **dict.fromkeys((16, 17), (2, _INT_VAL, int)),
    **dict.fromkeys((4, 12, 30, 32), (1, _INT_VAL, int)),
}


def stored(data: wire.Bytes, code: str, offset: int) -> Number:
    (value,) = struct.unpack("<" + code, data[offset : offset + struct.calcsize(code)])
    return Number(value, code, offset)


def number_in(data: wire.Bytes, at: int, end: int) -> Number | None:
    """None for a tensor of several elements, or of what is not a real number."""
    found = wire.spans(data, at, end)
    dtype = wire.read_varint(data, *found[schema.DTYPE])[0] if schema.DTYPE in found else 0
    if dtype not in _DTYPES or not _has_one_element(data, *found.get(schema.SHAPE, (0, 0))):
        return None
    size, number, decode = _DTYPES[dtype]
    start, stop = found.get(schema.TENSOR_CONTENT, (0, 0))
    raw = start < stop or isinstance(decode, str) or number == _FLOAT8_VAL
    if start == stop:  # The typed field, packed or not.
        start, stop = next((span for field, span in found.items() if field >> 3 == number), (0, 0))
    if start == stop:
        return Number(0.0)  # TensorFlow leaves zeros out.
    if raw and stop - start != size:
        return None
    if isinstance(decode, str):
        return stored(data, decode, start)
    if raw:
        return Number(float(decode(int.from_bytes(data[start:stop], "little"))))
    return Number(float(decode(wire.read_varint(data, start, stop)[0])))


def _has_one_element(data: wire.Bytes, at: int, end: int) -> bool:
    for field, start, stop in wire.fields(data, at, end):
        if field == schema.DIMENSION:
            size = wire.spans(data, start, stop).get(schema.DIMENSION_SIZE)
            if size is None or wire.read_varint(data, *size)[0] != 1:
                return False
    return True


def shape_of(data: wire.Bytes, at: int, end: int) -> list[int]:
    shape = wire.spans(data, at, end).get(schema.SHAPE, (0, 0))
    dimensions = (span for field, *span in wire.fields(data, *shape) if field == schema.DIMENSION)
    sizes = (wire.spans(data, *span).get(schema.DIMENSION_SIZE) for span in dimensions)
    return [wire.read_varint(data, *size)[0] if size else 0 for size in sizes]
