"""A log's cells, by column, and the numbers in them."""

from __future__ import annotations

import re
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from mlmetrics._formats.tables import cells
from mlmetrics._model import MAX_NAME_LENGTH, MAX_NAMES, MAX_STEP
from mlmetrics._model.scalars import is_text
from mlmetrics._util.log import short_repr

# The columns that can be a table's steps. Of several, the first here is.
STEP_COLUMNS = (
    *("training_iteration", "global_step", "trainer/global_step", "train/global_step"),
    "time/total_timesteps",
    *("step", "_step", "iteration", "iter", "steps", "iterations", "epoch", "epochs"),
)

# A column's values by line number. An empty cell has no entry.
Numbers = dict[int, float]


class Unreadable(ValueError):
    """Why a file cannot be read as a log, as a clause that follows its name."""


def key_of(header: str) -> str:
    """A header without its styling: "Global Step" is `global_step`."""
    return re.sub(r"[\s-]+", "_", header.strip().lower())


class Table:
    """The cells of a file. Each column maps line numbers to text, or to JSON values."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.columns: dict[str, dict[int, Any]] = {}
        # What a JSON file holds beside its rows.
        self.extras: dict[str, Any] = {}
        # What the user must be told, by kind. Each is a clause that follows the file's name.
        self.problems: dict[str, str] = {}
        self.is_json = False
        self._keys: dict[str, str] = {}

    def column(self, name: str) -> dict[int, Any]:
        """The cells of a column, which is added if need be."""
        if name not in self.columns:
            if len(name) > 2 * MAX_NAME_LENGTH or not is_text(name):  # It may name a run too.
                raise Unreadable(f"has a column whose name is too long or not text: {name[:40]!a}")
            if len(self.columns) == MAX_NAMES:
                raise Unreadable(f"has more than {MAX_NAMES:,} columns, which is the limit")
            self.columns[name] = {}
            self._keys.setdefault(key_of(name), name)
        return self.columns[name]

    def find(self, *keys: str) -> str | None:
        """The header of the first of these columns that the table has, however it is styled."""
        return next((self._keys[key] for key in keys if key in self._keys), None)

    def has(self, *keys: str) -> bool:
        return all(key in self._keys for key in keys)

    def report(self, kind: str, problem: str) -> None:
        self.problems.setdefault(kind, problem)

    def texts(self, name: str | None) -> dict[int, str]:
        column = {} if name is None else self.columns[name]
        texts = ((line, str(cell)) for line, cell in column.items() if cell != "")
        return {line: text.encode(errors="replace").decode() for line, text in texts}

    def numbers(self, name: str, *, whole: bool = False) -> tuple[Numbers, list[int]]:
        """A column's numbers, and the lines where it holds something else."""
        column = self.columns[name]
        if (plain := self._plain_numbers(column, whole)) is not None:
            return plain, []
        found, others = {}, []
        for line, cell in column.items():
            try:
                value = self._number(cell, whole)
            except cells.Ambiguous:
                raise Unreadable(
                    f"has {cell!r} in line {line}, column {name!r}, where the mark could stand for "
                    "decimals or for thousands; save it with decimal points and no digit groups"
                ) from None
            if value is not None:
                found[line] = value
            elif not (isinstance(cell, str) and cell.strip().lower() in cells.MISSING):
                others.append(line)
        return found, others

    def steps(self, name: str) -> dict[int, int]:
        """The lines that have a number in this column, which must be whole."""
        steps = {}
        for line, value in self.numbers(name, whole=True)[0].items():
            if not (value.is_integer() and abs(value) < MAX_STEP):
                raise Unreadable(
                    f"has {self.shown(name, line)}, but a step must be a whole number below 2^53; "
                    "add a column `step` that counts the rows"
                )
            steps[line] = int(value)
        return steps

    def times(self, name: str) -> tuple[Numbers, list[int]]:
        """A column as seconds since 1970, and the lines where it holds something else."""
        found, others = {}, []
        for line, cell in self.columns[name].items():
            time = cells.date_time(cell) if isinstance(cell, str) else None
            with suppress(cells.Ambiguous):
                time = time or cells.unix_time(self._number(cell, False) or 0)
            if time is None:
                others.append(line)
            else:
                found[line] = time
        return found, others

    def shown(self, name: str, line: int) -> str:
        return f"{short_repr(self.columns[name][line], 40)} in line {line}, column {name!r}"

    def _plain_numbers(self, column: dict[int, Any], whole: bool) -> Numbers | None:
        """The usual column, without a pattern match for each cell."""
        with suppress(ValueError, OverflowError):
            if self.is_json:
                is_plain = {int, float}.issuperset(map(type, column.values()))
            else:
                text = "".join(column.values())
                doubtful = "." in text and (whole or self._commas)
                is_plain = text.isascii() and "_" not in text and not doubtful
            if is_plain:
                return dict(zip(column, map(float, column.values()), strict=True))
        return None

    def _number(self, cell: Any, whole: bool) -> float | None:
        if isinstance(cell, str):
            return cells.number(cell, self._mark, whole=whole)
        with suppress(OverflowError):
            return float(cell) if type(cell) in (int, float) else None
        return None

    @cached_property
    def _commas(self) -> bool:
        has_one = any("," in "".join(column.values()) for column in self.columns.values())
        return has_one and self._mark == ","

    @cached_property
    def _mark(self) -> str | None:
        return cells.decimal_mark(self._marked_cells())

    def _marked_cells(self) -> Iterable[str]:
        for column in self.columns.values():
            for cell in column.values():
                if isinstance(cell, str) and ("." in cell or "," in cell):
                    yield cell
