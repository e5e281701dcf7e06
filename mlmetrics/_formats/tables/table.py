"""A log's cells, by column, and the numbers in them."""

from __future__ import annotations

import json
import re
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from mlmetrics._formats.tables import cells
from mlmetrics._formats.tables.column import Column, Numbers, PackedCells, numbers
from mlmetrics._model import MAX_NAME_LENGTH, MAX_NAMES, MAX_STEP
from mlmetrics._model.scalars import is_text
from mlmetrics._util.log import short_repr

# The columns that can be a table's steps. Of several, the first here is.
STEP_COLUMNS = (
    *("training_iteration", "global_step", "trainer/global_step", "train/global_step"),
    "time/total_timesteps",
    *("step", "_step", "iteration", "iter", "steps", "iterations"),
    *("global_steps", "current_step", "current_steps", "train_step", "training_step", "step_num"),
    *("iter_num", "n_iter", "itr", "num_updates"),
    *("epoch", "epochs"),
    # Beside a column of epochs, these may well count something else.
    *("update", "updates", "timestep", "timesteps", "env_step", "env_steps", "total_timesteps"),
    *("num_steps", "round", "episode"),
)
MAX_LIST = 1000
# So many cells are held as objects before they are packed.
_UNPACKED_CELLS = 2**14


class Unreadable(ValueError):
    """Why a file cannot be read as a log, as a clause that follows its name."""


def key_of(header: str) -> str:
    """A header without its styling: "Global Step" is `global_step`."""
    return re.sub(r"[\s-]+", "_", header.strip().lower())


class Table:
    """The cells of a file. Each column maps line numbers to text, or to JSON values."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.columns: dict[str, Column[Any]] = {}
        # What a JSON file holds beside its rows.
        self.extras: dict[str, Any] = {}
        # What the user must be told, by kind. Each is a clause that follows the file's name.
        self.problems: dict[str, str] = {}
        self.is_json = False
        self._keys: dict[str, str] = {}
        self._unpacked = 0

    def column(self, name: str) -> Column[Any]:
        """The cells of a column, which is added if need be."""
        if name not in self.columns:
            if len(name) > 2 * MAX_NAME_LENGTH or not is_text(name):  # It may name a run too.
                raise Unreadable(f"has a column whose name is too long or not text: {name[:40]!a}")
            if len(self.columns) == MAX_NAMES:
                raise Unreadable(f"has more than {MAX_NAMES:,} columns, which is the limit")
            self.columns[name] = Column(PackedCells())
            self._keys.setdefault(key_of(name), name)
        return self.columns[name]

    def end_row(self, width: int) -> None:
        self._unpacked += width
        if self._unpacked > max(_UNPACKED_CELLS, 32 * len(self.columns)):
            self._unpacked = 0
            for column in self.columns.values():
                column.data.pack()

    def find(self, *keys: str) -> str | None:
        """The header of the first of these columns that the table has, however it is styled."""
        return next((self._keys[key] for key in keys if key in self._keys), None)

    def has(self, *keys: str) -> bool:
        return all(key in self._keys for key in keys)

    def report(self, kind: str, problem: str) -> None:
        self.problems.setdefault(kind, problem)

    def texts(self, name: str | None) -> Column[str]:
        texts: Column[str] = Column([])
        known: dict[str, str] = {}
        for line, cell in () if name is None else self.columns[name].items():
            if (text := str(cell)) not in known:
                known[text] = text.encode(errors="replace").decode()
            if text:
                texts.add(line, known[text])
        texts.compact()
        return texts

    def numbers(self, name: str, *, whole: bool = False) -> tuple[Numbers, Sequence[int]]:
        """A column's numbers, and the lines where it holds something else."""
        column = self.columns[name]
        if (plain := self._plain_numbers(column, whole)) is not None:
            return plain, []
        found, others = numbers(), array("I")
        for line, cell in column.items():
            try:
                value = self._number(cell, whole)
            except cells.Ambiguous:
                raise Unreadable(
                    f"has {cell!r} in line {line}, column {name!r}, where the mark could stand for "
                    "decimals or for thousands; save it with decimal points and no digit groups"
                ) from None
            if value is not None:
                found.add(line, value)
            elif not cells.is_missing(cell):
                others.append(line)
        return found, others

    def lists(self, name: str, lines: Iterable[int]) -> tuple[dict[str, Numbers], Sequence[int]]:
        """The lists of numbers in these lines, as columns `<name>/<index>`, and the other lines."""
        found: dict[str, Numbers] = defaultdict(numbers)
        others = array("I")
        for line in lines:
            if (items := _items(self.columns[name][line])) is None:
                others.append(line)
            for index, value in items or ():
                found[name + index].add(line, value)
        if len(found) > MAX_LIST:
            return {}, array("I", lines)
        return found, others

    def steps(self, name: str) -> Column[int]:
        """The lines that have a number in this column, which must be whole."""
        found = self.numbers(name, whole=True)[0]
        if not (all(map(float.is_integer, found.data)) and all(map(_is_exact, found.data))):
            line = next(n for n, v in found.items() if not (v.is_integer() and _is_exact(v)))
            raise Unreadable(
                f"has {self.shown(name, line)}, but a step must be a whole number below 2^53; "
                "add a column `step` that counts the rows"
            )
        return Column(array("q", map(int, found.data)), found.lines)

    def times(self, name: str) -> tuple[Numbers, Sequence[int]]:
        """A column as seconds since 1970, and the lines where it holds something else."""
        plain = self._plain_numbers(self.columns[name], False)
        if plain and all(map(cells.is_unix_time, plain.data)):
            return plain, []
        found, others = numbers(), array("I")
        for line, cell in self.columns[name].items():
            time = cells.date_time(cell) if isinstance(cell, str) else None
            with suppress(cells.Ambiguous):
                time = time or cells.unix_time(self._number(cell, False) or 0)
            if time is None:
                others.append(line)
            else:
                found.add(line, time)
        found.compact()
        return found, others

    def shown(self, name: str, line: int) -> str:
        return f"{short_repr(self.columns[name][line], 40)} in line {line}, column {name!r}"

    def _plain_numbers(self, column: Column[Any], whole: bool) -> Numbers | None:
        """The usual column, without a pattern match for each cell."""
        values = array("d")
        for chunk in column.data.chunks():
            if self.is_json:
                is_plain = {int, float}.issuperset(map(type, chunk))
            else:
                text = "".join(chunk)
                doubtful = "." in text and (whole or self._commas)
                is_plain = text.isascii() and "_" not in text and not doubtful
            if not is_plain:
                return None
            try:
                values.extend(map(float, chunk))
            except (ValueError, OverflowError):
                return None
        return Column(values, column.lines)

    def _number(self, cell: Any, whole: bool) -> float | None:
        if isinstance(cell, str):
            return cells.number(cell, self._mark, whole=whole)
        with suppress(OverflowError):
            return float(cell) if type(cell) in (int, float) else None
        return None

    @cached_property
    def _commas(self) -> bool:
        chunks = (chunk for column in self.columns.values() for chunk in column.data.chunks())
        return any("," in "".join(chunk) for chunk in chunks) and self._mark == ","

    @cached_property
    def _mark(self) -> str | None:
        return cells.decimal_mark(self._marked_cells())

    def _marked_cells(self) -> Iterable[str]:
        for column in self.columns.values():
            for cell in column.values():
                if isinstance(cell, str) and ("." in cell or "," in cell):
                    yield cell


def _is_exact(step: float) -> bool:
    return abs(step) < MAX_STEP


def _items(cell: object) -> list[tuple[str, float]] | None:
    """The numbers in a list, as JSON, Python or numpy write it, each after its "/<index>"."""
    if not (isinstance(cell, str) and cell.startswith("[") and len(cell) < 40 * MAX_LIST):
        return None
    with suppress(ValueError, TypeError, OverflowError, RecursionError):
        if cell.count("[") > 1:
            return list(_nested_items(json.loads(cell), ""))
        if cell.endswith("]") and "_" not in cell:
            texts = re.findall(r"""[^\s,"']+""", cell[1:-1])
            return [(f"/{index}", float(text)) for index, text in enumerate(texts)]
    return None


def _nested_items(value: Any, path: str) -> Iterator[tuple[str, float]]:
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from _nested_items(item, f"{path}/{index}")
    else:
        yield path, value + 0.0
