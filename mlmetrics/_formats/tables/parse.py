"""From bytes to a table: CSV with any usual separator, JSON lines, or a JSON list of rows."""

from __future__ import annotations

import codecs
import csv
import io
import json
import re
import threading
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from mlmetrics._formats.tables.column import Column
from mlmetrics._formats.tables.table import STEP_COLUMNS, Table, Unreadable, key_of
from mlmetrics._model.scalars import flatten_values

MAX_BYTES = 256 * 2**20
MAX_CELLS = 10_000_000
MAX_LINE = 16 * 2**20
# Of JSON lines, before the first one that is an object.
MAX_BAD_LINES = 1_000
# The header must begin within these rows and bytes.
_HEAD_ROWS, _HEAD_BYTES = 50, 2**18
_BLOCK = 2**17
# Tables of a row for each run: this package's, and wandb's.
RUN_TABLES = ({"run_id", "state", "start_time"}, {"name", "state"}, {"name", "created", "runtime"})
WORKBOOKS = (".xlsx", ".xls", ".ods")
NO_STEPS = "has no column of steps; name one `step`, `iteration` or `epoch` in its header"

# Objects, in lines or in a list, maybe after a comment.
_JSON = re.compile(r"\s*([#/`].*\n){0,5}(\[\s*)?\{")
_STEP_KEY = re.compile(rf'"({"|".join(STEP_COLUMNS)})"\s*:', re.IGNORECASE)
_TOTAL = re.compile(r"(grand )?totals?:?", re.IGNORECASE)
_csv_limit = threading.Lock()


def is_log(path: Path) -> bool:
    """Whether a file begins as a log does. A CSV file that is not UTF-8 counts, for its message."""
    with open(path, "rb") as file:
        head = file.read(_HEAD_BYTES)
    try:
        text = _decode(head)
    except Unreadable:
        return path.suffix.lower() in (".csv", ".tsv")
    if not _JSON.match(text):
        return _find_header(text) is not None
    if text.lstrip().startswith("["):
        return bool(_STEP_KEY.search(text))
    if '"log_history"' in text:
        return True
    lines = text.lstrip().split("\n", _HEAD_ROWS)[:_HEAD_ROWS]
    # A .json file of one object with no line end is a config or a state, as json.dump() saves it.
    if not lines[0].rstrip().endswith("}") or (len(lines) == 1 and path.suffix == ".json"):
        return False
    rows = filter(None, map(_json_object, lines))
    return any(key_of(name) in STEP_COLUMNS for row in rows for name, _ in flatten_values(row))


def read_table(path: Path, *, growing: bool) -> Table:
    """`growing` says that the file may still be written to, so its last row may not be whole."""
    if path.suffix.lower() in WORKBOOKS:
        raise Unreadable("is a workbook; save its sheet as CSV")
    check_size(path)
    with open(path, "rb") as file:
        head, table = _decode(file.read(_HEAD_BYTES)), Table(path)
    if head.startswith("version https://git-lfs"):
        raise Unreadable("is a Git LFS pointer, not the log itself; fetch that with `git lfs pull`")
    if _JSON.match(head):
        _read_json(table, head, growing)
    elif "\n" in head or "\r" in head or (head and not growing):
        _read_csv(table, head, growing)
    for column in table.columns.values():
        column.compact()
    return table


def check_size(path: Path) -> None:
    if path.stat().st_size > MAX_BYTES:
        raise Unreadable(f"is larger than {MAX_BYTES // 2**20} MiB, which is the limit; split it")


def _decode(data: bytes) -> str:
    return "".join(_decoded([data]))


def _decoded(blocks: Iterable[bytes]) -> Iterator[str]:
    """Incrementally, as a block or the file may end within a character."""
    decoder, line = codecs.getincrementaldecoder("utf-8-sig")(), 1
    for block in blocks:
        try:
            yield decoder.decode(block)
        except UnicodeDecodeError as error:
            line += block.count(b"\n", 0, error.start)
            raise Unreadable(f"is not UTF-8 text (line {line}); save it as UTF-8") from None
        line += block.count(b"\n")


def _blocks(path: Path) -> Iterator[str]:
    with open(path, "rb") as file:
        yield from _decoded(iter(partial(file.read, _BLOCK), b""))


def _lines(path: Path, newline: str | None) -> Iterator[str]:
    """Of a file that `_blocks` has passed, so only a character cut short at its end is ignored."""
    with open(path, encoding="utf-8-sig", errors="ignore", newline=newline) as file:
        yield from file


def _counts(path: Path, marks: str) -> Counter[str]:
    found: Counter[str] = Counter()
    for block in _blocks(path):
        found.update({mark: block.count(mark) for mark in marks})
    return found


def _unquoted(path: Path, separator: str) -> int:
    count = quotes = 0
    for block in _blocks(path):
        parts = block.split('"')
        count += sum(part.count(separator) for part in parts[quotes % 2 :: 2])
        quotes += len(parts) - 1
    return count


def _check_cells(count: int) -> None:
    """Cells are counted before they are parsed, so that a refusal comes quickly."""
    if count > MAX_CELLS:
        raise Unreadable(f"has more than {MAX_CELLS:,} cells, which is the limit; split it")


def _read_json(table: Table, head: str, growing: bool) -> None:
    _check_cells(max(_counts(table.path, ":{[\n\r").values()))
    table.is_json = True
    is_list = re.match(r"\s*\[", head)
    if is_list or '"log_history"' in head:
        text = "".join(_blocks(table.path))
        _check_cells(text.count(","))
        state = _json_object(f'{{"log_history": {text}}}' if is_list else text)
        if state is None or not isinstance(state.get("log_history"), list):
            raise Unreadable("is not a whole JSON document; it may be half written")
        for number, entry in enumerate(state.pop("log_history"), 1):
            _add_object(table, number, entry if isinstance(entry, dict) else {})
        if not is_list:
            table.extras["trainer_state"] = state
        return
    bad = 0
    for number, line in enumerate(_lines(table.path, None), 1):
        if line.isspace():
            continue
        if len(line) > MAX_LINE:
            problem = f"has a line of more than {MAX_LINE:,} characters (line {number}), left out"
            table.report("long", problem)
        elif (row := _json_object(line)) is not None:
            if "training_iteration" in row and "config" in row:
                table.extras["config"] = row.pop("config")
            _add_object(table, number, row)
        elif line.endswith("\n") or not growing:
            table.report("json", f"has a line that is no JSON object (line {number}), left out")
            if not table.columns and (bad := bad + 1) > MAX_BAD_LINES:
                break
    if not table.columns and "json" in table.problems:
        raise Unreadable("is not JSON lines, which has one whole object in each line")


def _json_object(text: str) -> dict[str, Any] | None:
    if "{" in text:
        with suppress(ValueError, RecursionError):
            return found if isinstance(found := json.loads(text), dict) else None
    return None


def _add_object(table: Table, number: int, row: dict[str, Any]) -> None:
    cells = dict(flatten_values(row))
    for name, value in cells.items():
        column = table.column(name)
        if isinstance(value, str | int | float):
            column.add(number, value)
        elif value is not None:
            column.add(number, json.dumps(value, default=str))
    table.end_row(len(cells))


def _read_csv(table: Table, head: str, growing: bool) -> None:
    separator, titles = _find_header(head) or (",", None)
    counts = _counts(table.path, f"\0\n\r{separator}")
    if counts["\0"]:
        raise Unreadable("has NUL bytes, so it is damaged or not UTF-8 text; save it as UTF-8")
    if titles is None:
        raise Unreadable(NO_STEPS)
    rows = max(counts["\n"], counts["\r"])
    if rows + counts[separator] > MAX_CELLS:  # Unless most are in Ray's quoted lists.
        _check_cells(rows + _unquoted(table.path, separator))
    columns: list[Column[Any] | None] = []
    with _long_cells():
        for line, row in islice(_whole_rows(table, separator, growing), titles, None):
            row = [cell.strip() for cell in row]
            if not columns or _is_repeated_header(row, table):
                columns, width = _add_header(table, row), len(row)
            elif any(row) and not row[0].startswith("#"):
                if any(row[len(columns) :]):
                    raise Unreadable(
                        f"has {len(row)} cells in line {line}, but {len(columns)} in its header; "
                        "with decimal commas, separate the cells by semicolons"
                    )
                if len(row) < min(width, len(columns)):
                    problem = f"has fewer cells in line {line} than in its header"
                    table.report("short", f"{problem}; they are taken for the first columns")
                for column, cell in zip(columns, row, strict=False):
                    if cell and column is not None:
                        column.add(line, cell)
                    elif cell:
                        problem = f"has a cell in line {line} under no header"
                        table.report("unnamed", f"{problem}; such columns are left out")
                table.end_row(len(row))
    _drop_total_row(table)


def _drop_total_row(table: Table) -> None:
    """A spreadsheet sums the steps too, so its last row would pass for a point."""
    first = next(iter(table.columns.values()), None)
    if not (first and _TOTAL.fullmatch(first[last := first.lines[-1]])):
        return
    is_last = all(column.lines[-1] <= last for column in table.columns.values() if column)
    if is_last and sum(map(bool, map(_TOTAL.fullmatch, first.values()))) == 1:
        table.report("total", f"has totals in line {last}, which are left out")
        for column in table.columns.values():
            if last in column:
                column.lines.pop()
                column.data.pop()


def _whole_rows(table: Table, separator: str, growing: bool) -> Iterator[tuple[int, list[str]]]:
    """Each row with the number of its first line, up to the last whole row."""
    last_line: str | None = ""

    def lines() -> Iterator[str]:
        nonlocal last_line
        for last_line in _lines(table.path, ""):  # noqa: UP028
            yield last_line
        last_line = None

    reader = csv.reader(lines(), delimiter=separator, skipinitialspace=True)
    line, width = 1, 0
    for row in reader:
        if last_line is None:
            table.report("end", f"has a quote in line {line} that never closes, so it ends there")
            return
        if not last_line.endswith(("\n", "\r")) and "".join(row).strip():
            # Only the last cell can be cut short without showing it.
            is_closed = last_line.endswith('"')
            if len(row) < width or (growing and not is_closed):
                problem = f"ends within line {line}, which may be half written and is left out"
                table.report("end", f"{problem}; if it is whole, add a line end after it")
                return
            if row[-1] and not is_closed:
                table.report("end", f"has no line end after line {line}; check its last number")
        yield line, row
        line, width = reader.line_num + 1, len(row) or width


def _add_header(table: Table, row: list[str]) -> list[Column[Any] | None]:
    while row and not row[-1]:
        row = row[:-1]
    if twice := next((name for name, count in Counter(row).items() if name and count > 1), None):
        raise Unreadable(f"has two columns named {twice!r}; rename one")
    # Of the columns without a name, only pandas's index is kept.
    return [table.column(name) if name or not index else None for index, name in enumerate(row)]


def _is_repeated_header(row: list[str], table: Table) -> bool:
    """As where files were joined, or a resumed training wrote its header again."""
    if not (step := table.find(*STEP_COLUMNS)) or step not in row:
        return False
    return len(row) > 1 and not any(re.fullmatch(r"[\d.,e+-]+", cell) for cell in row)


def _find_header(head: str) -> tuple[str, int] | None:
    """The separator that gives the widest header, and the rows above that header."""
    found = []
    for separator in ",;\t|":
        rows = csv.reader(io.StringIO(head, newline=""), delimiter=separator, skipinitialspace=True)
        with _long_cells(), suppress(csv.Error):
            for index, row in enumerate(islice(rows, _HEAD_ROWS)):
                if _is_header(row):
                    found.append((len(row), separator, index))
                    break
    return max(found, key=lambda each: each[0])[1:] if found else None


def _is_header(row: list[str]) -> bool:
    keys = {key_of(cell) for cell in row}
    if len(keys - {""}) < 2 and not has_index(row):
        return False
    # A name beside its value, as in the tables that Stable-Baselines3 prints.
    if len(keys - {""}) == 2 and any(re.fullmatch(r"\d[\d.e+]*", key) for key in keys):
        return False
    is_of_runs = any(table <= keys for table in RUN_TABLES)
    return is_of_runs or has_index(row) or not keys.isdisjoint(STEP_COLUMNS)


def has_index(header: list[str]) -> bool:
    """Whether it is a Keras history as pandas saves it, with the epochs under no name."""
    return (
        bool(header) and key_of(header[0]) in ("", "unnamed:_0") and "loss" in map(key_of, header)
    )


@contextmanager
def _long_cells() -> Iterator[None]:
    """Ray writes whole arrays into a cell, and `csv` has one limit for the process."""
    with _csv_limit:
        before = csv.field_size_limit(MAX_BYTES)
        try:
            yield
        finally:
            csv.field_size_limit(before)
