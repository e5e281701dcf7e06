"""A table of runs as CSV in which a spreadsheet finds no formula."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime, timezone
from typing import Any

from mlmetrics._model import RunInfo
from mlmetrics._util.format import param, printable
from mlmetrics.readers._frames import TIMES, run_rows

# Line breaks and tabs. A lone carriage return would hide text on a terminal, and a spreadsheet
# that splits at tabs must find no formula after one.
_KEPT = re.compile(r"(\r?\n|\t(?! *[-=+@＝＋－＠]))")


def csv_lines(
    runs: Sequence[RunInfo],
    escape: Callable[[str], str] = printable,
    whole: Sequence[RunInfo] | None = None,
) -> Iterator[str]:
    """The header, and a record for each run, as `run_rows` has them."""
    columns, rows = run_rows(runs, whole)
    yield csv_line(csv_cell(name, escape) for name in columns)
    for row in rows:
        yield csv_line(
            _time(value) if name in TIMES else csv_cell(value, escape)
            for name, value in zip(columns, row, strict=True)
        )


def csv_line(cells: Iterable[Any]) -> str:
    """Not the csv module's, which before Python 3.12 quotes a gap and so makes it empty text."""
    return ",".join(map(_field, cells)) + "\n"


def _field(cell: Any) -> str:
    # All text is quoted, so that a spreadsheet that splits at semicolons finds no new cell in it.
    if isinstance(cell, str):
        return '"' + cell.replace('"', '""') + '"'
    return "" if cell is None else repr(cell)


def _time(seconds: float | None) -> str | None:
    return None if seconds is None else datetime.fromtimestamp(seconds, timezone.utc).isoformat()


def csv_cell(value: Any, escape: Callable[[str], str] = printable) -> Any:
    """`escape` takes control characters out of text, but for line breaks and tabs."""
    if value is None or type(value) in (int, float):
        return value
    parts = _KEPT.split(value if isinstance(value, str) else param(value))
    text = "".join(part if index % 2 else escape(part) for index, part in enumerate(parts))
    # A spreadsheet takes these, also in their wide forms, as the start of a formula.
    return f"'{text}" if text.lstrip().startswith(tuple("=+-@＝＋－＠")) else text
