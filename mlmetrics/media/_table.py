"""Rows and columns, such as a model's worst cases."""

from __future__ import annotations

import base64
import json
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from itertools import chain, islice
from typing import Any, NamedTuple

from mlmetrics._model.scalars import Unusable
from mlmetrics._util.format import count
from mlmetrics._util.redaction import environment_secrets, without_known_secrets
from mlmetrics.media import _arrays
from mlmetrics.media._image import Image
from mlmetrics.media._text import Text
from mlmetrics.media._value import Media, Ready, decoded, problem_of, weight_of

MAX_CELLS = 5_000_000
_PLAIN = frozenset({type(None), bool, int, float, str})


class Cells(NamedTuple):
    names: Sequence[str]
    columns: Sequence[Sequence[Any]]


class Table(Media[Cells]):
    """A table. A cell is a number, a string, a bool, None or an `Image`; the rest become strings.

    Args:
        rows: Sequences or mappings, one for each row; or a mapping of names to columns, a data
            frame or a matrix. A data frame's index becomes a column if it is named or not numbers.
        columns: The names of the columns. Of mappings or a data frame, only these are taken.
    """

    __module__ = "mlmetrics.media"
    media_kind = "table"

    def __init__(self, rows: Any = None, *, columns: Any = None) -> None:
        self._take_snapshot(partial(self._snapshot, rows, columns))

    @property
    def columns(self) -> list[str]:
        return list(self._content().names)

    @property
    def rows(self) -> list[list[Any]]:
        return list(map(list, zip(*self._content().columns, strict=True)))

    def _brief(self) -> str:
        names, columns = self._content()
        return f"{count(len(columns[0]) if columns else 0, 'row')}, {count(len(names), 'column')}"

    def _encoded(self) -> bytes:
        names, columns = self._content()
        redact = partial(without_known_secrets, known=environment_secrets())
        columns = [[redact(c) if type(c) is str else c for c in column] for column in columns]
        dump = json.JSONEncoder(separators=(",", ":"), default=_image_as_json).encode
        # Row by row, since one call would keep the GIL from the training until it is done.
        rows = ",".join(map(dump, zip(*columns, strict=True)) if columns else ())
        return f'{{"columns":{dump(names)},"rows":[{rows}]}}'.encode()

    @staticmethod
    def _decode(stored: bytes) -> Cells:
        fields = json.loads(stored)
        names = list(map(str, fields["columns"]))
        columns = _transposed(fields["rows"], len(names))
        return Cells(names, [[_from_json(cell) for cell in column] for column in columns])

    def _snapshot(self, rows: Any, wanted: Any) -> Callable[[], Cells]:
        if rows is None and isinstance(wanted, Mapping):
            rows, wanted = wanted, None
        names, columns = _columns_of(() if rows is None else rows, wanted)
        _check_size(sum(map(len, columns)))
        if len(lengths := {len(column) for column in columns}) > 1:
            raise Unusable("shape", f"its columns have from {min(lengths)} to {max(lengths)} cells")
        cells = Cells(list(map(str, names)), list(map(_plain_column, columns)))
        self._weight = sum(map(_bytes_in, cells.columns))
        return Ready(cells)


def _check_size(cells: int) -> None:
    if cells > MAX_CELLS:
        raise Unusable("size", f"it has more than {MAX_CELLS:,} cells, which is the limit")


def _columns_of(data: Any, wanted: Iterable[Any] | None) -> tuple[Sequence[Any], Sequence[Any]]:
    """The names, and the cells of each column."""
    names = None if wanted is None else list(wanted)
    if hasattr(data, "iloc"):
        data = data.to_frame() if data.ndim == 1 else data
        data = data if names is None else data[names]
        if names is None and (any(data.index.names) or data.index.dtype.kind not in "iu"):
            data = data.reset_index(allow_duplicates=True)
        return list(data.columns), [column for _, column in data.items()]
    if isinstance(data, Mapping) or hasattr(data, "columns"):  # such as a frame of polars
        names = names or list(getattr(data, "column_names", getattr(data, "columns", data)))
        if any(isinstance(data[n], str) or not hasattr(data[n], "__len__") for n in names):
            raise Unusable("shape", "each column must be a sequence; for one row, pass [row]")
        return names, [data[name] for name in names]
    if isinstance(data, str | bytes) or not isinstance(data, Iterable):
        message = f"Table takes rows, columns or a data frame, not a {type(data).__name__}"
        raise Unusable("type", message, TypeError)
    if len(shape := getattr(data, "shape", ())) == 2:
        _check_size(math.prod(shape))
        data = _as_list(data)
    rows = list(islice(data, MAX_CELLS + 1))
    if rows and all(isinstance(row, Mapping) for row in rows):
        names = names or list(dict.fromkeys(chain.from_iterable(rows)))
        _check_size(len(rows) * len(names))
        return names, [[row.get(name) for row in rows] for name in names]
    rows = [row if isinstance(row, list | tuple) else _as_row(row) for row in rows]
    if names is None:
        names = list(getattr(rows[0], "_fields", range(len(rows[0])))) if rows else []
    _check_size(len(rows) * len(names))
    return names, _transposed(rows, len(names))


def _as_row(row: Any) -> Sequence[Any]:
    return _as_list(row) if len(getattr(row, "shape", ())) else [row]


def _transposed(rows: Sequence[Sequence[Any]], width: int) -> list[Sequence[Any]]:
    for index, row in enumerate(rows):
        if len(row) != width:
            raise Unusable("shape", f"row {index} has {count(len(row), 'cell')}, not {width}")
    return list(zip(*rows, strict=True)) if rows else [()] * width


def _as_list(array: Any) -> Any:
    tensor = _arrays.plain_tensor(array)
    if _arrays.library_of(tensor) == "tensorflow":
        tensor = tensor.numpy()
    if getattr(getattr(tensor, "dtype", None), "kind", "") in ("M", "m") and not hasattr(
        tensor, "iloc"
    ):
        tensor = tensor.astype(str)  # Times would become integers.
    return tensor.tolist() if hasattr(tensor, "tolist") else list(tensor)


def _plain_column(column: Any) -> Sequence[Any]:
    if hasattr(column, "to_pylist"):  # of Arrow
        column = column.to_pylist()
    cells = _as_list(column) if hasattr(column, "shape") else list(column)
    return cells if _PLAIN.issuperset(map(type, cells)) else list(map(_plain_cell, cells))


def _plain_cell(cell: Any) -> Any:
    if hasattr(cell, "getpixel"):  # of PIL
        cell = Image(cell)
    if hasattr(cell, "shape"):
        cell = _as_list(cell)
    if isinstance(cell, Media) and (problem := problem_of(cell)):
        raise Unusable(problem.cause, f"in a cell, {problem}", problem.error)
    if type(cell) in _PLAIN or isinstance(cell, Image):
        return cell
    if type(cell).__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(cell, bytes):
        return cell.decode(errors="replace")
    return cell.text if isinstance(cell, Text) else str(cell)


def _bytes_in(column: Sequence[Any]) -> int:
    if {str, Image}.isdisjoint(map(type, column)):
        return 32 * len(column)
    return sum(
        32 + (len(c) if type(c) is str else weight_of(c) if isinstance(c, Image) else 0)
        for c in column
    )


def _image_as_json(image: Image) -> dict[str, str | None]:
    return {"image": base64.b64encode(image.data).decode(), "caption": image.caption}


def _from_json(cell: Any) -> Any:
    if type(cell) in _PLAIN:
        return cell
    image = decoded(Image, base64.b64decode(cell["image"]))
    image.caption = cell["caption"] and str(cell["caption"])
    return image
