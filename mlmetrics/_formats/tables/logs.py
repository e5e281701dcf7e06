"""Tells which program wrote a file, and reads it in that program's dialect."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from mlmetrics._formats import description, runs_file
from mlmetrics._formats.tables import trackers, trainers
from mlmetrics._formats.tables.dialect import AnyTable, Dialect, Log
from mlmetrics._formats.tables.parse import read_table
from mlmetrics._formats.tables.table import Table

# The first that matches is used.
DIALECTS: tuple[type[Dialect], ...] = (
    trainers.Transformers,
    trackers.DVCLive,
    trackers.TensorBoard,
    trackers.Wandb,
    trainers.Ray,
    trackers.Points,
    trainers.Detectron2,
    trainers.MMEngine,
    trainers.Ultralytics,
    trainers.Lightning,
    trainers.Keras,
    AnyTable,
)


class LogFile(NamedTuple):
    """A file's runs, and what the user must be told of it: by kind, clauses to follow its name."""

    logs: list[Log]
    problems: dict[str, str]


def read_log(path: Path, modified: float, *, canonical: bool, growing: bool) -> LogFile:
    """Raises `Unreadable` if nothing in the file can be trusted."""
    table = read_table(path, growing=growing)
    if trackers.is_table_of_runs(table):
        logs = list(trackers.read_table_of_runs(table, modified))
    elif any(table.columns.values()):
        dialect = next(each for each in DIALECTS if each.matches(table))
        logs = list(dialect(table, modified, canonical=canonical).logs())
    else:
        logs = []  # It has only its header so far.
    return LogFile(_described(logs, table) if table.is_json else logs, table.problems)


def _described(logs: list[Log], table: Table) -> list[Log]:
    """With what the `jsonl` sink has said of its runs, in the file beside the points."""
    try:
        runs = runs_file.read(table.path)
    except OSError as error:
        name = runs_file.beside(table.path).name
        table.report("runs", f"lacks its runs' states, as {name} cannot be read ({error.strerror})")
        return logs
    described = []
    for log in logs:
        job, run_id = log.key
        stored = {"rank": description.rank_in_id(run_id)} if job and run_id else {}
        fields = {**log.fields, **runs.get((job, run_id), stored)}
        described.append(replace(log, params=fields.pop("params", log.params), fields=fields))
    return described
