"""How any table becomes runs. Each writer's dialect overrides what is particular to it."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple

from mlmetrics._formats.tables.parse import NO_STEPS
from mlmetrics._formats.tables.table import STEP_COLUMNS, Numbers, Table, Unreadable, key_of
from mlmetrics._formats.tensorboard.dialects import Spelling
from mlmetrics._model import MAX_NAME_LENGTH, MAX_NAMES, Summary
from mlmetrics._model.history import History
from mlmetrics._model.names import PHASES

MAX_RUNS = 10_000

_TIME_COLUMNS = ("timestamp", "_timestamp", "wall_time", "walltime", "datetime", "time", "date")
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

    def __init__(self, table: Table, modified: float, *, canonical: bool) -> None:
        self.table, self.canonical = table, canonical
        step_column = table.find(*self.step_columns)
        if step_column is None:
            raise Unreadable(NO_STEPS)
        self.step_column = step_column
        self.steps = table.steps(step_column)
        self._used = {step_column, table.find("job"), table.find(*self.run_columns)}
        self.times = self.read_times(modified)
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
            series = list(self.series(values))
            yield Log(key=key, series=series, params=params, fields=fields)

    def runs(self) -> Mapping[RunKey, dict[str, Numbers]]:
        """Each run's metrics."""
        keys, phases = self.run_keys(), self._phases()
        if not keys and not phases:
            return {RunKey(): dict(self.metrics())}
        runs: dict[RunKey, dict[str, Numbers]] = defaultdict(lambda: defaultdict(dict))
        for name, values in self.metrics():
            for line, value in values.items():
                runs[keys.get(line, RunKey())][phases.get(line, "") + name][line] = value
        return runs

    def run_keys(self) -> dict[int, RunKey]:
        jobs = self.table.texts(self.table.find("job"))
        ids = self.table.texts(self.table.find(*self.run_columns))
        return {line: RunKey(jobs.get(line), run_id) for line, run_id in ids.items()}

    def metrics(self) -> Iterator[tuple[str, Numbers]]:
        for name in self.table.columns:
            wanted = name not in self._used and not self.ignored.fullmatch(key_of(name))
            if wanted and (values := self.values(name)):
                yield name, values

    def values(self, name: str) -> Numbers:
        """A column's numbers, in the rows that have a step."""
        table = self.table
        values, others = table.numbers(name)
        if others and (values or not self.is_known):
            line = others[0]
            if values or re.search(r"\d", str(table.columns[name][line])):
                count = f" ({len(others):,} such cells)" if others[1:] else ""
                problem = f"has {table.shown(name, line)}, which is no number and is left out"
                table.report(f"text {name}", problem + count)
        if stepless := {line for line in values if line not in self.steps}:
            line, step = min(stepless), self.step_column
            has_text = line in table.columns[step]
            found = table.shown(step, line) if has_text else f"no {step!r} in line {line}"
            table.report("stepless", f"has {found}; rows without a number there are left out")
            return {line: value for line, value in values.items() if line not in stepless}
        return values

    def series(self, values: dict[str, Numbers]) -> Iterator[Series]:
        shift = self._shift
        for name, numbers in values.items():
            spelling = self.spelling(self.unstyled(name)) if self.canonical else None
            yield Series(name, spelling, self.history(name, numbers, shift))
        if self.canonical and values and self.counts_epochs():
            lines = sorted(set().union(*values.values()))
            epochs = {self.steps[line] + shift: line for line in lines}
            numbers = {line: float(epoch) for epoch, line in epochs.items()}
            yield Series("epoch", None, self.history("epoch", numbers, shift))

    def history(self, name: str, numbers: Numbers, shift: int = 0) -> History:
        if len(name) > MAX_NAME_LENGTH:
            raise Unreadable(f"has a metric's name of more than {MAX_NAME_LENGTH} characters")
        steps, times = self.steps, self.times
        lines = list(numbers) if self.is_known else self._in_order(name, list(numbers))
        return History((steps[line] + shift, numbers[line], times[line]) for line in lines)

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
        if not known:
            return {line: modified - back / 1000 for back, line in enumerate(reversed(self.steps))}
        times, latest = {}, next(iter(known.values()))
        for line in self.steps:
            times[line] = latest = known.get(line, latest)
        return times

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
        return {}

    def _phases(self) -> dict[int, str]:
        """The prefix of each row, where a column says which rows are of validation."""
        for name in filter(None, map(self.table.find, ("phase", "split", "mode", "stage", "set"))):
            words = self.table.texts(name)
            if words and all(word.lower() in PHASES for word in words.values()):
                return {line: f"{word}/" for line, word in words.items()}
        return {}

    def _in_order(self, name: str, lines: list[int]) -> list[int]:
        """Undoes a spreadsheet's sorting. Steps that repeat have no order but the file's."""
        steps = self.steps
        back = next((b for a, b in pairwise(lines) if steps[b] <= steps[a]), None)
        if back is None:
            return lines
        if len({steps[line] for line in lines}) == len(lines):
            return sorted(lines, key=steps.__getitem__)
        problem = f"repeats steps of {name!r}, from line {back}, and all are read as one run"
        advice = "if they are several, add a column `run`, else one `global_step` that counts on"
        self.table.report("repeats", f"{problem}; {advice}")
        return lines


class AnyTable(Dialect):
    is_known = False
