"""What an array means as an image: which axis is which, and which values are black and white."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from mlmetrics._model.scalars import Unusable
from mlmetrics._util.log import short_repr
from mlmetrics.media._arrays import numpy

_LAYOUTS = ("HW", "HWC", "CHW", "NHW", "NHWC", "NCHW")
_CHANNELS = (1, 3, 4)
_ROW = 8  # images of a batch, unless it has more than eight rows
_GREY = 128  # between the images of a batch


def layout_of(shape: Sequence[int], given: object) -> str:
    """The name of each axis."""
    fitting = [
        layout
        for layout in _LAYOUTS
        if len(layout) == len(shape)
        and ("C" not in layout or shape[layout.index("C")] in _CHANNELS)
    ]
    if not all(shape):
        raise Unusable("shape", f"its array is empty, with shape {shape}")
    if given is not None:
        if str(given).upper() in fitting:
            return str(given).upper()
        message = f"layout={short_repr(given)} does not fit its shape {shape}"
        raise Unusable(
            "layout", f"{message}; use one of {', '.join(_LAYOUTS)}, with 1, 3 or 4 channels"
        )
    likely = [layout for layout in fitting if layout != "NHW"]
    if likely[1:]:
        choices = " or ".join(f'layout="{layout}"' for layout in likely)
        raise Unusable(
            "shape", f"its shape {shape} could have channels last or first; give {choices}"
        )
    if likely:
        return likely[0]
    # Feature maps with channels last have the same number of axes as a batch of grey images.
    if fitting and shape[2] > 4 and not shape[0] == shape[1] > shape[2]:
        return "NHW"
    cure = 'give layout="NHW" for a batch of grey images, or ' if fitting else ""
    raise Unusable(
        "shape",
        f"its shape {shape} is not clearly an image's; {cure}"
        "reshape it to a height, a width and 1, 3 or 4 channels",
    )


def pixel_count(shape: Sequence[int], layout: str) -> int:
    return math.prod(size for size, axis in zip(shape, layout, strict=True) if axis != "C")


def to_pixels(array: Any, layout: str, value_range: tuple[float, float] | None) -> Any:
    """Bytes of shape (height, width) or (height, width, channels). A batch becomes a grid."""
    np = numpy()
    absent = [axis for axis in "NC" if axis not in layout]
    order = [*layout, *absent]
    batch = array.reshape(array.shape + (1,) * len(absent)).transpose([*map(order.index, "NHWC")])
    if value_range or batch.dtype != np.uint8:
        low, high = value_range or _range_of(batch)
        with np.errstate(all="ignore"):
            scaled = (batch.astype(np.result_type(batch, np.float32)) - low) * (255 / (high - low))
            batch = np.rint(np.nan_to_num(scaled, copy=False).clip(0, 255)).astype(np.uint8)
    count, height, width, channels = batch.shape
    columns = min(count, max(_ROW, math.isqrt(count)))
    rows = -(-count // columns)
    grid = np.full((rows * (height + 1) - 1, columns * (width + 1) - 1, channels), _GREY, np.uint8)
    for index, image in enumerate(batch):
        top, left = index // columns * (height + 1), index % columns * (width + 1)
        grid[top : top + height, left : left + width] = image
    return grid[..., 0] if channels == 1 else grid


def _range_of(array: Any) -> tuple[float, float]:
    """The values that stand for black and white."""
    np = numpy()
    if array.dtype.kind == "b":
        return 0, 1
    low, high = float(array.min()), float(array.max())
    if not math.isfinite(low + high):
        finite = array[np.isfinite(array)]
        low, high = (float(finite.min()), float(finite.max())) if finite.size else (0, 1)
    is_float = array.dtype.kind == "f"
    # A model's output overshoots a little, which must not change the scale of all of it.
    if is_float and low >= -1.25 and high <= 1.25:
        return (0, 1) if low >= -0.25 else (-1, 1)
    if low >= 0 and high <= 255 and (high > 16 or not is_float):
        return 0, 255
    return (low, high) if low < high else (min(low, 0), max(high, 0))
