"""Tells which program wrote a file, and reads it in that program's dialect."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from mlmetrics._formats import description, runs_file
from mlmetrics._formats.tables import trackers, trainers
from mlmetrics._formats.tables.dialect import AnyTable, Dialect, Log
from mlmetrics._formats.tables.own_lines import OwnLines, is_own
from mlmetrics._formats.tables.parse import read_table

# The first that matches is used.
DIALECTS: tuple[type[Dialect], ...] = (
    trainers.Transformers,
    trackers.DVCLive,
    trackers.TensorBoard,
    trackers.Wandb,
    trainers.Ray,
    trainers.CatBoost,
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
    if is_own(path):
        own = OwnLines(path, growing=growing)
        return _described(path, LogFile(list(own.logs()), own.problems))
    table = read_table(path, growing=growing)
    if trackers.is_table_of_runs(table):
        logs = list(trackers.read_table_of_runs(table, modified))
    elif any(table.columns.values()):
        dialect = next(each for each in DIALECTS if each.matches(table))
        logs = list(dialect(table, modified, canonical=canonical).logs())
    else:
        logs = []  # It has only its header so far.
    found = LogFile(logs, table.problems)
    return _described(path, found) if table.is_json else found


def _described(path: Path, found: LogFile) -> LogFile:
    """With what the `jsonl` sink has said of its runs, in the file beside the points."""
    try:
        runs = runs_file.read(path)
    except OSError as error:
        cause = f"{runs_file.beside(path).name} cannot be read ({error.strerror})"
        found.problems["runs"] = f"lacks its runs' states, as {cause}"
        return found
    described = []
    for log in found.logs:
        job, run_id = log.key
        stored = {"rank": description.rank_in_id(run_id)} if job and run_id else {}
        fields = {**log.fields, **runs.get((job, run_id), stored)}
        described.append(replace(log, params=fields.pop("params", log.params), fields=fields))
    return LogFile(described, found.problems)
