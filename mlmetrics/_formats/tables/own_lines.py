"""Reads the `jsonl` sink's file straight into histories, a block of lines at a time."""

from __future__ import annotations

import json
import re
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from heapq import merge
from itertools import pairwise
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

from mlmetrics._formats.tables import parse
from mlmetrics._formats.tables.dialect import MAX_RUNS, Log, RunKey, Series, usual_spelling
from mlmetrics._formats.tables.table import Unreadable
from mlmetrics._model import MAX_NAME_LENGTH, MAX_NAMES, Attempt
from mlmetrics._model.facts import is_system
from mlmetrics._model.history import History, extend_history, over_columns
from mlmetrics._model.scalars import is_text
from mlmetrics._util.log import MALFORMED

_BLOCK = 2**17
_LINE = re.compile(
    r'^\{"name": (".*?"), "value": "?([-+.\w]+)"?, "global_step": (-?\d{1,18}), '
    r'"timestamp": "([-+:.\dT]{32})", ("job": .*)\}$',
    re.MULTILINE,
)
_POINT_KEYS = ("name", "value", "global_step", "timestamp")
_Append = Callable[[Any], None]


class _Part(NamedTuple):
    """What tells apart the points of one metric."""

    attempt: int
    is_superseded: bool


def is_own(path: Path) -> bool:
    with open(path, "rb") as file:
        return bool(_LINE.match(file.readline(_BLOCK).decode(errors="replace")))


class OwnLines:
    """The runs in the file. Lines that were edited or saved again are read too, more slowly."""

    def __init__(self, path: Path, *, growing: bool) -> None:
        self.problems: dict[str, str] = {}
        self._runs: dict[RunKey, dict[str, dict[_Part, History]]] = defaultdict(dict)
        # By a line's text before its value and after its time.
        self._appenders: dict[tuple[str, str], tuple[_Append, _Append, _Append]] = {}
        parse.check_size(path)
        number = 1
        with open(path, encoding="utf-8", errors="surrogateescape") as file:
            while block := file.read(_BLOCK) + file.readline(parse.MAX_LINE):
                rows = _LINE.findall(block)
                ends = block.count("\n")
                if len(rows) != ends + (block[-1] != "\n") or not self._add(rows):
                    self._add_one_by_one(block, number, growing)
                number += ends

    def logs(self) -> Iterator[Log]:
        for key, metrics in self._runs.items():
            series = [_series(*each) for each in metrics.items()]
            yield Log(key=key, series=series, fields={"attempts": _attempts(metrics)})

    def _add(self, rows: list[tuple[str, ...]]) -> bool:
        """Add all of the rows, or none if one is not a point."""
        names, value_texts, step_texts, stamps, tails = zip(*rows, strict=True)
        keys = list(zip(names, tails, strict=True))
        try:
            values, steps = array("d", map(float, value_texts)), array("q", map(int, step_texts))
            times = list(map(datetime.timestamp, map(datetime.fromisoformat, stamps)))
            for key in dict.fromkeys(keys):
                if key not in self._appenders:
                    self._begin(*key)
        except Unreadable:
            raise
        except MALFORMED:
            return False
        appenders = map(self._appenders.__getitem__, keys)
        for (add_step, add_value, add_time), step, value, time in zip(
            appenders, steps, values, times, strict=True
        ):
            add_step(step)
            add_value(value)
            add_time(time)
        return True

    def _add_one_by_one(self, block: str, first: int, growing: bool) -> None:
        lines = block.split("\n")
        for number, line in enumerate(lines, first):
            is_added = not line.strip() or ((row := _row(line)) and self._add([row]))
            if not (is_added or (growing and number == first + len(lines) - 1)):
                problem = f"has a line that is no JSON object of a point (line {number}), left out"
                self.problems.setdefault("json", problem)

    def _begin(self, quoted_name: str, tail: str) -> None:
        name, rest = json.loads(quoted_name), json.loads(f"{{{tail}}}")
        key = RunKey(rest["job"], rest["run_id"])
        if not all(text and isinstance(text, str) and is_text(text) for text in (name, *key)):
            raise ValueError("a name is not text")
        if len(name) > MAX_NAME_LENGTH:
            raise Unreadable(f"has a metric's name of more than {MAX_NAME_LENGTH} characters")
        part = _Part(int(rest.get("attempt", 0)), rest.get("superseded") is True)
        parts = self._runs[key].setdefault(name, {})
        if len(self._runs) > MAX_RUNS:
            raise Unreadable(f"has more than {MAX_RUNS:,} runs, which is the limit; split it")
        if len(self._runs[key]) > MAX_NAMES:
            raise Unreadable(f"has more than {MAX_NAMES:,} metrics, which is the limit")
        history = parts.setdefault(part, over_columns(array("q"), array("d"), array("d")))
        columns: tuple[Any, ...] = history.steps, history.values, history.timestamps
        self._appenders[quoted_name, tail] = columns[0].append, columns[1].append, columns[2].append


def _row(line: str) -> tuple[str, ...] | None:
    """A line of any JSON style, in the parts that `_LINE` gives."""
    try:
        row = json.loads(line)
        name, value, step, stamp = map(row.pop, _POINT_KEYS)
    except MALFORMED:
        return None
    return json.dumps(name), str(value), str(step), stamp, json.dumps(row)[1:-1]


def _attempts(metrics: dict[str, dict[_Part, History]]) -> tuple[Attempt, ...]:
    """As far as their points show them. The lines of release 0.2.0 have no attempt."""
    parts = [(name, *each) for name, own in metrics.items() for each in own.items() if each[1]]
    attempts = []
    undone: list[int] = []  # The last step of each superseded part so far.
    for number in sorted({part.attempt for _, part, _ in parts} - {0}):
        own = [each for each in parts if each[1].attempt == number]
        times = [end(history.timestamps) for _, _, history in own for end in (min, max)]
        steps = [end(h.steps) for name, _, h in own if not is_system(name) for end in (min, max)]
        step = min(steps) - 1 if steps and undone and min(steps) <= max(undone) else None
        attempts.append(Attempt(number, min(times), max(times), step, max(steps, default=None)))
        undone += [max(history.steps) for _, part, history in own if part.is_superseded]
    return tuple(attempts)


def _series(name: str, parts: dict[_Part, History]) -> Series:
    ordered = {part: _in_order(parts[part]) for part in sorted(parts)}
    kept = _joined(history for part, history in ordered.items() if not part.is_superseded)
    if not any(part.is_superseded for part in parts):
        return Series(name, usual_spelling(name), kept)
    attempts: dict[int, list[History]] = defaultdict(list)
    for part, history in ordered.items():
        attempts[part.attempt].append(history)
    by_time = (History(merge(*each, key=attrgetter("timestamp"))) for each in attempts.values())
    return Series(name, usual_spelling(name), kept, _joined(by_time))


def _in_order(history: History) -> History:
    """An export appends the earlier points that a rotated file lacked."""
    times, steps = history.timestamps, history.steps
    goes_back = (row for row, (a, b) in enumerate(pairwise(times)) if b < a)
    if any(steps[row + 1] < steps[row] for row in goes_back):
        return History(sorted(history, key=attrgetter("timestamp")))
    return history


def _joined(histories: Iterable[History]) -> History:
    first, *rest = list(histories) or [History()]
    joined = first[:] if rest else first
    for history in rest:
        extend_history(joined, history)
    return joined
