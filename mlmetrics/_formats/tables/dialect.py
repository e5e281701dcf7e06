"""How any table becomes runs. Each writer's dialect overrides what is particular to it."""

from __future__ import annotations

import re
from array import array
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from heapq import nlargest
from itertools import groupby, islice, pairwise
from operator import lt
from typing import Any, NamedTuple

from mlmetrics._formats.tables.cells import is_missing
from mlmetrics._formats.tables.column import Column, Numbers, numbers, only
from mlmetrics._formats.tables.parse import NO_STEPS
from mlmetrics._formats.tables.table import MAX_LIST, STEP_COLUMNS, Table, Unreadable, key_of
from mlmetrics._formats.tensorboard.dialects import Spelling
from mlmetrics._model import MAX_NAME_LENGTH, MAX_NAMES, MAX_STEP, Summary
from mlmetrics._model.history import History, over_columns, take_rows
from mlmetrics._model.names import PHASES
from mlmetrics._util.log import short_repr

MAX_RUNS = 10_000
# The kind of problem that is the same in each log of a sweep.
UNREAD = "unread"

_TIME_COLUMNS = ("timestamp", "_timestamp", "wall_time", "walltime", "datetime", "time", "date")
_TOTAL_STEPS = ("total_steps", "max_steps", "total_iters", "max_iters", "max_iter")
_TOTAL_EPOCHS = ("total_epochs", "max_epochs", "num_epochs")
_PHASE = "|".join(PHASES)
_PHASED = re.compile(rf"({_PHASE})[_/ .-](.+)|(.+)[_/ ]({_PHASE})", re.IGNORECASE)


class RunKey(NamedTuple):
    """What a file says of a run's identity. The rest comes from where the file lies."""

    job: str | None = None
    run_id: str | None = None


class Series(NamedTuple):
    """One metric: its name in the file, the parts of its canonical name, and its points."""

    name: str
    spelling: Spelling | None
    history: History
    # With the points that a resume has superseded, if there are any.
    whole: History | None = None


@dataclass(frozen=True, kw_only=True)
class Log:
    """What one file holds of one run."""

    key: RunKey
    series: list[Series]
    params: Mapping[str, Any] = field(default_factory=dict)
    # What the file says of `RunInfo`'s other fields, such as `state`.
    fields: Mapping[str, Any] = field(default_factory=dict)
    # Only for a file that has summaries and no curves.
    summaries: Mapping[str, Summary] | None = None
    # Whether any event files of this run are only a copy of this log.
    is_original: bool = False


def usual_spelling(name: str, scope: str = "") -> Spelling:
    """The parts of a name such as `val_loss` or `Loss/train`. One with no phase is in `scope`."""
    if re.fullmatch(r"(train[_/])?(lr|learning_rate)", name):
        return Spelling("", "learning_rate")
    if match := _PHASED.fullmatch(name):
        phase, metric = match[1] or match[4], match[2] or match[3]
        return Spelling(f"{PHASES[phase.lower()]}/", metric)
    return Spelling(scope, name)


class Dialect:
    """Any table with a column of steps or epochs, and a column for each metric."""

    step_columns: tuple[str, ...] = STEP_COLUMNS
    run_columns: tuple[str, ...] = ("run_id", "run", "run_name", "trial_id")
    # The columns that are no metrics.
    ignored = re.compile(r"|unnamed:_\d+")
    # Whether a known program wrote it, so that columns of text and repeated steps are as meant.
    is_known = True
    is_original = False

    def __init__(self, table: Table, modified: float, *, canonical: bool) -> None:
        self.table, self.canonical = table, canonical
        step_column = table.find(*self.step_columns)
        if step_column is None:
            raise Unreadable(NO_STEPS)
        self.step_column = step_column
        self.steps = table.steps(step_column)
        self._used = {step_column, table.find("job"), table.find(*self.run_columns)}
        self.times = self.read_times(modified)
        self._totals = self._total_column()
        # "Epoch" or "EPOCH" shows that someone has styled the header.
        self._is_styled = step_column != step_column.lower()

    @classmethod
    def matches(cls, table: Table) -> bool:
        return True

    def logs(self) -> Iterator[Log]:
        runs = self.runs()
        if len(runs) > MAX_RUNS:
            raise Unreadable(f"has more than {MAX_RUNS:,} runs, which is the limit; split it")
        self._shift = self.shift() if self.canonical else 0
        params, fields = self.params(), self.fields()
        for key, values in runs.items():
            if len(values) > MAX_NAMES:
                raise Unreadable(f"has more than {MAX_NAMES:,} metrics, which is the limit")
            own = {**self._extent(values), **fields}
            series = list(self.series(values))
            yield Log(
                key=key, series=series, params=params, fields=own, is_original=self.is_original
            )
        self._report_unread()

    def runs(self) -> Mapping[RunKey, dict[str, Numbers]]:
        """Each run's metrics."""
        keys, phases = self.run_keys(), self._phases()
        if not keys and not phases:
            return {RunKey(): dict(self.metrics())}
        runs: dict[RunKey, dict[str, Numbers]] = defaultdict(lambda: defaultdict(numbers))
        for name, values in self.metrics():
            lines = values.lines
            rows = zip(values.items(), keys.at(lines, RunKey()), phases.at(lines, ""), strict=True)
            for (line, value), key, phase in rows:
                runs[key][f"{phase}/{name}" if phase else name].add(line, value)
        return runs

    def run_keys(self) -> Column[RunKey]:
        jobs = self.table.texts(self.table.find("job"))
        ids = self.table.texts(self.table.find(*self.run_columns))
        known: dict[RunKey, RunKey] = {}
        keys = map(RunKey, jobs.at(ids.lines), ids.values())
        return Column([known.setdefault(key, key) for key in keys], ids.lines)

    def metrics(self) -> Iterator[tuple[str, Numbers]]:
        for name in self._unread():
            yield from self.metrics_in(name).items()

    def metrics_in(self, name: str) -> dict[str, Numbers]:
        """A column's numbers, and those of its lists, in the rows that have a step."""
        table = self.table
        values, others = table.numbers(name)
        found, others = table.lists(name, others)
        found = {name: values, **found} if values else found
        if found:
            self._used.add(name)
        if others and (
            found or (not self.is_known and _has_digits(table.columns[name][others[0]]))
        ):
            self._used.add(name)
            count = f" ({len(others):,} such cells)" if others[1:] else ""
            is_list = str(table.columns[name][others[0]]).startswith("[")
            what = f"list of at most {MAX_LIST:,} numbers" if is_list else "number"
            problem = f"has {table.shown(name, others[0])}, which is no {what} and is left out"
            table.report(f"text {name}", problem + count)
        stepped = {each: self._with_steps(column) for each, column in found.items()}
        return {each: column for each, column in stepped.items() if column}

    def series(self, values: dict[str, Numbers]) -> Iterator[Series]:
        shift = self._shift
        for name, column in values.items():
            spelling = self.spelling(self.unstyled(name)) if self.canonical else None
            yield Series(name, spelling, self.history(name, column, shift))
        if self.canonical and values and self.counts_epochs():
            lines = sorted(set().union(*values.values()))
            epochs = {self.steps[line] + shift: line for line in lines}
            column = numbers(sorted((line, epoch) for epoch, line in epochs.items()))
            yield Series("epoch", None, self.history("epoch", column, shift))

    def history(self, name: str, column: Numbers, shift: int = 0) -> History:
        """The histories of full columns share their steps and times."""
        if len(name) > MAX_NAME_LENGTH:
            raise Unreadable(f"has a metric's name of more than {MAX_NAME_LENGTH} characters")
        steps, times = self.steps.at(column.lines), self.times.at(column.lines)
        if shift or not isinstance(steps, array):
            steps = array("q", (step + shift for step in steps))
        history = over_columns(
            steps, column.data, times if isinstance(times, array) else array("d", times)
        )
        return history if self.is_known else self._in_order(name, history, column.lines)

    def spelling(self, name: str) -> Spelling | None:
        """The parts of a column's canonical name, if it has one."""
        has_twin = self.table.has(f"val_{key_of(name)}")
        return usual_spelling(name, "train/" if has_twin else "")

    def shift(self) -> int:
        """What makes the file's steps count from 1."""
        return int(self.counts_epochs() and 0 in self.steps.values())

    def counts_epochs(self) -> bool:
        return key_of(self.step_column) in ("epoch", "epochs", "", "unnamed:_0")

    def unstyled(self, name: str) -> str:
        is_styled = self._is_styled or (" " in name and name.istitle())
        return "_".join(name.lower().split()) if is_styled else name

    def params(self) -> Mapping[str, Any]:
        return {}

    def fields(self) -> Mapping[str, Any]:
        return {}

    def read_times(self, modified: float) -> Numbers:
        """Each row's time. Rows without any end at the file's own, a millisecond apart."""
        known = self._time_column()
        if known.lines == self.steps.lines:
            return known
        if not known:
            ages = reversed(range(len(self.steps)))
            return Column(array("d", (modified - age / 1000 for age in ages)), self.steps.lines)
        times, latest = array("d"), known.data[0]
        for line in self.steps:
            times.append(latest := known.get(line, latest))
        return Column(times, self.steps.lines)

    def _unread(self) -> list[str]:
        return [
            name
            for name, column in self.table.columns.items()
            if column and name not in self._used and not self.ignored.fullmatch(key_of(name))
        ]

    def _report_unread(self) -> None:
        cells = {name: self.table.columns[name].values() for name in self._unread()}
        if names := [name for name in cells if not all(map(is_missing, cells[name]))]:
            some = ", ".join(short_repr(name, 40) for name in names[:8]) + (
                ", ..." if names[8:] else ""
            )
            self.table.report(UNREAD, f"has columns that are left out, as no metrics: {some}")

    def _with_steps(self, values: Numbers) -> Numbers:
        table, step = self.table, self.step_column
        if values.lines == self.steps.lines:
            return values
        if (line := next((line for line in values if line not in self.steps), None)) is None:
            return values
        has_text = line in table.columns[step]
        found = table.shown(step, line) if has_text else f"no {step!r} in line {line}"
        table.report("stepless", f"has {found}; rows without a number there are left out")
        return only(values, self.steps.__contains__)

    def _total_column(self) -> Numbers:
        """The step at which training will end, by line. One that keeps changing is a counter."""
        name = self.table.find(*(_TOTAL_EPOCHS if self.counts_epochs() else _TOTAL_STEPS))
        totals = self.table.numbers(name, whole=True)[0] if name else numbers()
        if not all(total.is_integer() and total > 0 for total in totals.data):
            return numbers()
        # It may change at a resume, or from one run's rows to the next one's.
        if not totals or 2 * sum(1 for _ in groupby(totals.data)) > len(totals) + 1:
            return numbers()
        self._used.add(name)
        return totals

    def _extent(self, values: Mapping[str, Numbers]) -> dict[str, Any]:
        """Whether a run's rows stop short of the total that they name."""
        lines = sorted(set().union(*values.values())) if self._totals else []
        total = next(filter(None, map(self._totals.get, reversed(lines))), None)
        if total is None or total >= MAX_STEP:
            return {}
        steps = set(self.steps.at(lines))
        last, before = (*nlargest(2, steps), max(steps) - 1)[:2]
        # The row after the last would have been due at this step, counted from 1.
        due = last + (last - before) + (0 in steps)
        return {"total_steps": int(total), "incomplete": due <= total}

    def _time_column(self) -> Numbers:
        table = self.table
        for name in filter(None, map(table.find, _TIME_COLUMNS)):
            times, others = table.times(name)
            others = [line for line in others if line in self.steps]
            if key_of(name) == "time" and others and (times or table.numbers(name)[0]):
                continue  # It is a duration.
            self._used.add(name)
            if others:
                problem = f"has {table.shown(name, others[0])}, which is not read as a time"
                advice = "write times as 2025-01-31 14:05:00, or as seconds since 1970"
                table.report("time", f"{problem}, so points get the file's own; {advice}")
            elif times:
                return times
        return numbers()

    def _phases(self) -> Column[str]:
        """The phase of each row, where a column says which rows are of validation."""
        for name in filter(None, map(self.table.find, ("phase", "split", "mode", "stage", "set"))):
            words = self.table.texts(name)
            if words and all(word.lower() in PHASES for word in words.values()):
                self._used.add(name)
                return words
        return Column([])

    def _in_order(self, name: str, history: History, lines: Sequence[int]) -> History:
        """Undoes a spreadsheet's sorting. Steps that repeat have no order but the file's."""
        steps = history.steps
        if all(map(lt, steps, islice(steps, 1, None))):
            return history
        back = next(row for row, (a, b) in enumerate(pairwise(steps), 1) if b <= a)
        if steps.count(steps[back]) == 1 and len(set(steps)) == len(steps):
            return take_rows(history, sorted(range(len(steps)), key=steps.__getitem__))
        problem = f"repeats steps of {name!r}, from line {lines[back]}, and all are read as one run"
        advice = "if they are several, add a column `run`, else one `global_step` that counts on"
        self.table.report("repeats", f"{problem}; {advice}")
        return history


def _has_digits(cell: object) -> bool:
    """Whether it is probably a number in another form, which a time of day is not."""
    return bool(re.search(r"\d", text := str(cell))) and ":" not in text


class AnyTable(Dialect):
    is_known = False
