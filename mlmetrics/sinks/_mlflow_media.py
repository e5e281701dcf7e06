"""Images, text and tables as the artifacts that MLflow's own `log_image` and `log_table` make.

Those functions name a file at random, or add to one. Here the name follows from the content, so
that an item which is sent twice is stored once.
"""

from __future__ import annotations

import hashlib
import io
import json
import re
import uuid
from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module
from typing import Any

from mlmetrics.media import Image, Table
from mlmetrics.media._image import format_of
from mlmetrics.media._stored import Entry
from mlmetrics.sinks._text import distinct

_THUMBNAIL = 256


def artifacts(entry: Entry, value: Any, milliseconds: int) -> Iterator[tuple[str, bytes]]:
    """The path and the content of each file. The item's own is the first."""
    legal = re.sub(r"[^A-Za-z0-9_./ -]|^\.|\.$", "_", entry.name)
    key = distinct(entry.name, legal, 120).replace("/", "~")
    digest = hashlib.sha256(entry.read() + repr(entry.caption).encode()).digest()[:16]
    stem = f"{key}/step_{entry.step:08}_{digest.hex()[:8]}"
    if isinstance(value, Image):
        path = f"images/{key}+step+{entry.step}+timestamp+{milliseconds}+{uuid.UUID(bytes=digest)}"
        yield f"{path}.{format_of(value.data)}", value.data
        yield f"{path}+compressed.webp", _thumbnail(value)
        if value.caption:
            yield f"captions/{stem}.txt", value.caption.encode(errors="replace")
    elif isinstance(value, Table):
        images: dict[str, bytes] = {}

        def reference(image: Image) -> dict[str, str]:
            path = f"table_images/{stem}/{len(images) // 2}"
            whole, small = f"{path}.{format_of(image.data)}", f"{path}+compressed.webp"
            images.update({whole: image.data, small: _thumbnail(image)})
            return {"type": "image", "filepath": whole, "compressed_filepath": small}

        # JSON has no NaN, and MLflow's own tables have null in its place.
        rows = [[None if _is_nonfinite(cell) else cell for cell in row] for row in value.rows]
        content = json.dumps({"columns": value.columns, "data": rows}, default=reference)
        yield f"tables/{stem}.json", content.encode()
        yield from images.items()
    else:
        yield f"text/{stem}.txt", entry.read()


def _is_nonfinite(cell: object) -> bool:
    return isinstance(cell, float) and cell - cell != 0


def _thumbnail(image: Image) -> bytes:
    """Without Pillow the image itself, which a browser shows whatever its file is called."""
    with suppress(ImportError, OSError, KeyError, ValueError):
        small = import_module("PIL.Image").open(io.BytesIO(image.data))
        small.thumbnail((_THUMBNAIL, _THUMBNAIL))
        small.save(encoded := io.BytesIO(), "WEBP")
        return encoded.getvalue()
    return image.data
