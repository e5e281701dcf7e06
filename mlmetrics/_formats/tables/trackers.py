"""The dialects of what trackers write or let you download, this package's own files among them."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from mlmetrics._formats import description
from mlmetrics._formats.tables.cells import param
from mlmetrics._formats.tables.column import Column, Numbers, numbers
from mlmetrics._formats.tables.dialect import MAX_RUNS, Dialect, Log, RunKey
from mlmetrics._formats.tables.parse import RUN_TABLES
from mlmetrics._formats.tables.table import STEP_COLUMNS, Table, Unreadable, key_of
from mlmetrics._formats.tensorboard.dialects import Spelling, keras_spelling
from mlmetrics._model import STATES, Summary


def dvclive_folder(path: Path) -> Path | None:
    """The folder that dvclive was given, if `path` is one of the files of a metric in it."""
    below = (each for each in path.parents if each.parts[-2:] == ("plots", "metrics"))
    return next((each.parents[1] for each in below), None) if path.suffix == ".tsv" else None


def tensorboard_download(path: Path) -> tuple[str, str] | None:
    """The run and the tag in the name of a file that TensorBoard has made."""
    match = re.fullmatch(r"run[-_](.*?)-tag-(.+?)(?: ?\(\d+\))?", path.stem)
    return (match[1], match[2]) if match else None


class _OneMetric(Dialect):
    """A file of one metric, which its path names."""

    def _only_metric(self) -> Numbers:
        return next(self.metrics(), ("", numbers()))[1]


class DVCLive(_OneMetric):
    """A file for each metric, whose name is the file's path below plots/metrics."""

    @classmethod
    def matches(cls, table: Table) -> bool:
        return dvclive_folder(table.path) is not None

    def runs(self) -> Mapping[RunKey, dict[str, Numbers]]:
        folder = dvclive_folder(self.table.path) or Path()
        name = self.table.path.relative_to(folder / "plots/metrics").with_suffix("").as_posix()
        return {RunKey(): {name: self._only_metric()}}

    def shift(self) -> int:
        return 1


class TensorBoard(_OneMetric):
    """The download of one chart. Only the file's name says what it shows."""

    @classmethod
    def matches(cls, table: Table) -> bool:
        return len(table.columns) == 3 and table.has("wall_time", "step", "value")

    def runs(self) -> Mapping[RunKey, dict[str, Numbers]]:
        run, tag = tensorboard_download(self.table.path) or (".", "value")
        # Keras's two directories are one run, as they are in event files.
        self._keras = None
        if folder := re.fullmatch(r"(?:(.+)[_/])?(train|validation)", run):
            self._keras = keras_spelling("", folder[2], tag)
            if self._keras:
                run, tag = folder[1] or ".", f"{folder[2]}/{tag}"
        key = RunKey(None, None if run in (".", "") else run)
        return {key: {tag: self._only_metric()}}

    def shift(self) -> int:
        return int(self._keras is not None and self._keras.scope != "train/batch_")

    def spelling(self, name: str) -> Spelling | None:
        return self._keras or super().spelling(name)

    def unstyled(self, name: str) -> str:
        return name

    def fields(self) -> Mapping[str, Any]:
        return {"state": "finished"}


class Wandb(Dialect):
    """The download of one chart, with a column `<run> - <metric>` for each line in it."""

    run_columns = ()
    ignored = re.compile(r".*(__min|__max|__step)")

    @classmethod
    def matches(cls, table: Table) -> bool:
        lines = [name for name in table.columns if key_of(name) not in STEP_COLUMNS]
        if any(key_of(name).endswith("__min") and " - " in name for name in lines):
            return True
        is_named_so = table.path.name.lower().startswith("wandb_export")
        return is_named_so and all(" - " in name for name in lines)

    def runs(self) -> Mapping[RunKey, dict[str, Numbers]]:
        runs: dict[RunKey, dict[str, Numbers]] = defaultdict(dict)
        for column, values in self.metrics():
            run, _, name = column.rpartition(" - ")
            runs[RunKey(None, run or None)][name or column] = values
        return runs

    def unstyled(self, name: str) -> str:
        return name

    def fields(self) -> Mapping[str, Any]:
        return {"state": "finished"}


class Points(Dialect):
    """A row for each point, as from `to_pandas()` or MLflow's download."""

    _NAME_COLUMNS = ("metric", "name", "key", "tag")
    ignored = re.compile(r"|unnamed:_\d+|attempt|superseded")

    @classmethod
    def matches(cls, table: Table) -> bool:
        return table.has("value") and table.find(*cls._NAME_COLUMNS) is not None

    def runs(self) -> Mapping[RunKey, dict[str, Numbers]]:
        table, keys = self.table, self.run_keys()
        self._used.add(name_column := table.find(*self._NAME_COLUMNS))
        names, value_column = table.texts(name_column), table.find("value") or ""
        runs: dict[RunKey, dict[str, Numbers]] = defaultdict(lambda: defaultdict(numbers))
        # Without a column of runs, repeated steps may be of several.
        self.is_known = False
        found, self.is_known = self.metrics_in(value_column), bool(keys)
        withdrawn = table.texts(table.find("superseded"))
        for column, values in found.items():
            lines, index = values.lines, column.removeprefix(value_column)
            rows = zip(values.items(), keys.at(lines, RunKey()), names.at(lines), strict=True)
            for (line, value), key, name in rows:
                if not withdrawn or withdrawn.get(line, "").lower() != "true":
                    runs[key][(name or "value") + index].add(line, value)
        return runs


def is_table_of_runs(table: Table) -> bool:
    return not table.is_json and any(table.has(*keys) for keys in RUN_TABLES)


def read_table_of_runs(table: Table, modified: float) -> Iterator[Log]:
    """What `mlmetrics runs --csv` prints: a row for each run, with its summaries."""
    if not table.has(*RUN_TABLES[0]):
        raise Unreadable(
            "has a row for each run and no curves; in wandb, export a chart's data instead"
        )
    rows: dict[int, dict[str, Any]] = defaultdict(dict)
    for name in table.columns:
        kind, dot, rest = name.partition(".")
        key = key_of(kind) + dot + rest
        cells: Column[Any] | dict[int, Any]
        if key in ("start_time", "end_time"):
            cells, others = table.times(name)
        elif dot and key_of(kind) in ("last", "step", "min", "min_step", "max", "max_step"):
            cells, others = table.numbers(name, whole=key_of(kind).endswith("step"))
        else:
            # The apostrophe keeps a spreadsheet from taking text for a formula.
            texts = table.texts(name).items()
            cells = {line: re.sub(r"^'(?=\s*[=+@＝＋－＠-])", "", text) for line, text in texts}
            others = []
            if key.startswith("param."):
                values = table.numbers(name)[0]
                cells = {line: _param(str(text), values.get(line)) for line, text in cells.items()}
        if others:
            table.report(name, f"has {table.shown(name, others[0])}, which cannot be read")
        for line, cell in cells.items():
            rows[line][key] = cell
    if len(rows) > MAX_RUNS:
        raise Unreadable(f"has more than {MAX_RUNS:,} runs, which is the limit; split it")
    return (_run(row, modified) for _, row in sorted(rows.items()) if "run_id" in row)


def _param(text: str, number: float | None) -> Any:
    value = param(text)
    return number if number is not None and isinstance(value, str) and "," in text else value


def _run(row: dict[str, Any], modified: float) -> Log:
    def having(prefix: str) -> dict[str, Any]:
        return {key[len(prefix) :]: row[key] for key in row if key.startswith(prefix)}

    def step(key: str) -> int | None:
        return int(row[key]) if abs(row.get(key, float("inf"))) < 2**63 else None

    start = row.get("start_time", modified)
    summaries = {}
    for name, last in having("last.").items():
        steps = [step(f"{kind}.{name}") for kind in ("step", "min_step", "max_step")]
        summaries[name] = Summary(
            last=last,
            step=steps[0] or 0,
            timestamp=row.get("end_time", start),
            count=len(set(steps) - {None}),  # At least: the table has no count.
            min=row.get(f"min.{name}"),
            max=row.get(f"max.{name}"),
            min_step=steps[1],
            max_step=steps[2],
        )
    state = row.get("state", "").lower()
    fields = {
        "state": state if state in STATES else "lost",
        "start_time": start,
        "labels": having("label."),
        **{name: row.get(name) for name in ("end_time", "stop_reason")},
        **description.decode(row),
    }
    key = RunKey(row.get("job"), row["run_id"])
    return Log(key=key, series=[], params=having("param."), fields=fields, summaries=summaries)
