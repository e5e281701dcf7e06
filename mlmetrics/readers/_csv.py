"""A table of runs as CSV in which a spreadsheet finds no formula."""

from __future__ import annotations

import csv
import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime, timezone
from typing import Any

from mlmetrics._model import RunInfo
from mlmetrics._util.format import param, printable
from mlmetrics.readers._frames import TIMES, run_rows


def csv_lines(runs: Sequence[RunInfo], escape: Callable[[str], str] = printable) -> Iterator[str]:
    """The header, and a line for each run. `escape` takes control characters out of text."""
    columns, rows = run_rows(runs)
    yield _line(_cell(name, escape) for name in columns)
    for row in rows:
        yield _line(
            _time(value) if name in TIMES else _cell(value, escape)
            for name, value in zip(columns, row, strict=True)
        )


def _line(cells: Iterable[Any]) -> str:
    line = io.StringIO()
    # All text is quoted, so that a spreadsheet that splits at semicolons finds no new cell in it.
    csv.writer(line, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC).writerow(cells)
    return line.getvalue()


def _time(seconds: float | None) -> str:
    return "" if seconds is None else datetime.fromtimestamp(seconds, timezone.utc).isoformat()


def _cell(value: Any, escape: Callable[[str], str]) -> Any:
    if value is None or type(value) in (int, float):
        return value
    text = escape(value if isinstance(value, str) else param(value))
    # A spreadsheet takes these, also in their wide forms, as the start of a formula.
    return f"'{text}" if text.lstrip().startswith(tuple("=+-@＝＋－＠")) else text
