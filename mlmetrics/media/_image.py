"""A picture, from an array, a PIL image, a figure or a file."""

from __future__ import annotations

import io
import math
import os
import re
import stat
from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from typing import Any

from mlmetrics._model.scalars import Unusable
from mlmetrics._util.log import short_repr
from mlmetrics._util.redaction import without_known_secrets
from mlmetrics.media import _arrays, _pixels
from mlmetrics.media._value import MAX_BYTES, Media, Ready

MAX_PIXELS = 2**25
MAX_CAPTION = 1000
# The formats that every browser shows and that hold no script. These are stored as they come.
_FORMATS = re.compile(
    rb"(?P<png>\x89PNG\r\n\x1a\n)|(?P<jpeg>\xff\xd8\xff)|(?P<gif>GIF8[79]a)|(?P<webp>RIFF.{4}WEBP)",
    re.DOTALL,
)


class Image(Media[bytes]):
    """One image, or a batch as a grid. It needs the media extra, unless it is an image's file.

    Args:
        source: Any framework's array or a list of them, a PIL image, a matplotlib figure, or the
            path or the bytes of a file. A figure is drawn at once; the rest is encoded later.
        caption: Shown beneath it.
        layout: The array's axes: "HW", "HWC", "CHW", "NHW", "NHWC" or "NCHW". By default an axis
            of size 1, 3 or 4, first or last in an image, is the channels.
        value_range: The values of black and white. By default integers are 0 to 255. Floats are 0
            to 1 or else -1 to 1, either give or take a quarter, or else 0 to 255 if any is above
            16. Values that fit none of these are stretched from their least to their greatest.
            NaN is black.
    """

    __module__ = "mlmetrics.media"
    media_kind = "image"
    caption: str | None = None

    def __init__(
        self,
        source: Any,
        *,
        caption: object = None,
        layout: str | None = None,
        value_range: tuple[float, float] | None = None,
    ) -> None:
        self.caption = (
            None if caption is None else without_known_secrets(str(caption))[:MAX_CAPTION]
        )
        self._take_snapshot(partial(self._snapshot, source, layout, value_range))

    @property
    def data(self) -> bytes:
        """The encoded image: PNG, or the JPEG, GIF or WebP file that was given."""
        return self._content()

    def to_numpy(self) -> Any:
        """Bytes of shape (height, width) if it is grey, else (height, width, 3 or 4)."""
        try:
            pillow = _pillow()
        except Unusable as problem:
            raise ModuleNotFoundError(str(problem), name="PIL") from None
        with pillow.open(io.BytesIO(self.data)) as opened:
            return _arrays.numpy().array(_in_usual_mode(opened))

    def _brief(self) -> str:
        size = f"{format_of(self.data)}, {len(self.data):,} bytes"
        return f"{size}, {short_repr(self.caption)}" if self.caption else size

    def _encoded(self) -> bytes:
        return self.data

    @staticmethod
    def _decode(stored: bytes) -> bytes:
        if not format_of(stored):
            raise ValueError("it is no PNG, JPEG, GIF or WebP image")
        return stored

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "caption": self.caption}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self.caption = state["caption"]

    def _repr_png_(self) -> bytes | None:
        return self.data if not self._problem and format_of(self.data) == "png" else None

    def _repr_jpeg_(self) -> bytes | None:
        return self.data if not self._problem and format_of(self.data) == "jpeg" else None

    def _snapshot(self, source: Any, layout: object, value_range: Any) -> Callable[[], bytes]:
        if isinstance(source, str | os.PathLike):
            source = _read(source)
        elif figure := _figure_of(source):
            figure.savefig(drawn := io.BytesIO(), format="png", pil_kwargs={"compress_level": 1})
            source = drawn.getvalue()
        if isinstance(source, bytes | bytearray):
            _check_size(len(source), MAX_BYTES, "bytes")
            self._weight = len(source)
            if format_of(source):
                return Ready(bytes(source))
            source = _opened(source)
        if isinstance(source, _pillow().Image):
            _check_size(source.width * source.height, MAX_PIXELS, "pixels")
            if source.mode[0] not in "FI":  # Those have more than 8 bits, and are scaled as arrays.
                self._weight = 4 * source.width * source.height
                return partial(_encode, source.copy())
        return self._of_array(source, layout, value_range)

    def _of_array(self, source: Any, given: object, value_range: Any) -> Callable[[], bytes]:
        if value_range is not None:
            value_range = tuple(map(float, value_range))
            if len(value_range) != 2 or not 0 < value_range[1] - value_range[0] < math.inf:
                raise Unusable("range", "value_range must be the values of black and white, rising")
        if isinstance(source, list | tuple) and not any(type(row) is list for row in source):
            usual = (_in_usual_mode(s) if isinstance(s, _pillow().Image) else s for s in source)
            source = [_arrays.on_host(_arrays.plain_tensor(each)) for each in usual]
            if len({each.shape for each in source}) > 1:
                raise Unusable("shape", "its images differ in size; log a list of Image instead")
            if source and given is None and source[0].ndim > 1:
                given = "N" + _pixels.layout_of(source[0].shape, None)
        tensor = _arrays.plain_tensor(source)
        if not hasattr(tensor, "shape"):
            tensor = _arrays.on_host(tensor)
        layout = _pixels.layout_of(shape := tuple(tensor.shape), given)
        _check_size(_pixels.pixel_count(shape, layout), MAX_PIXELS, "pixels")
        array = _arrays.on_host(tensor).copy("K")
        self._weight = array.nbytes
        return lambda: _encode(_pillow().fromarray(_pixels.to_pixels(array, layout, value_range)))


def format_of(data: bytes | bytearray) -> str | None:
    """One of "png", "jpeg", "gif" and "webp", if it begins as such a file does."""
    found = _FORMATS.match(data)
    return found.lastgroup if found else None


@cache
def _pillow() -> Any:
    try:
        module = import_module("PIL.Image")
    except ImportError:
        message = f"images need the Pillow package: {_arrays.EXTRA}"
        raise Unusable("Pillow", message, ModuleNotFoundError) from None
    module.preinit()  # The background thread then imports nothing.
    return module


def _figure_of(source: Any) -> Any:
    """A figure, pyplot itself, or the figure of axes."""
    found = (source, getattr(source, "figure", None))
    return next((each for each in found if hasattr(each, "savefig")), None)


def _check_size(size: int, limit: int, unit: str) -> None:
    if size > limit:
        raise Unusable("size", f"it has {size:,} {unit}, and the limit is {limit:,}; scale it down")


def _read(path: str | os.PathLike[str]) -> bytes:
    status = os.stat(path)
    if not stat.S_ISREG(status.st_mode):
        raise Unusable("file", f"{os.fspath(path)} is not a file")
    _check_size(status.st_size, MAX_BYTES, "bytes")
    with open(path, "rb") as file:
        return file.read()


def _opened(data: bytes | bytearray) -> Any:
    try:
        return _pillow().open(io.BytesIO(data), formats=["BMP", "TIFF", "PPM"])
    except OSError:
        raise Unusable(
            "format", "its file is no PNG, JPEG, GIF, WebP, BMP, TIFF or PPM image"
        ) from None


def _in_usual_mode(image: Any) -> Any:
    if image.mode in ("L", "RGB", "RGBA") or image.mode[0] in "FI":
        return image
    has_alpha = image.mode[-1] in "Aa" or "transparency" in image.info
    return image.convert("L" if image.mode == "1" else "RGBA" if has_alpha else "RGB")


def _encode(image: Any) -> bytes:
    # The quickest compression, since training shares its cores with this.
    _in_usual_mode(image).save(encoded := io.BytesIO(), "PNG", compress_level=1)
    return encoded.getvalue()
