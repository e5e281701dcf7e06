"""The sink `sqlite=PATH`."""

import json
import os
import sqlite3
from contextlib import closing

from mlmetrics.sinks import BaseSink, Batch, Finding

TABLES = """
CREATE TABLE IF NOT EXISTS runs (
    job, run_id, state, start_time, end_time, params, labels, PRIMARY KEY (job, run_id));
CREATE TABLE IF NOT EXISTS points (job, run_id, attempt, name, step, value, timestamp);
"""


class SqliteSink(BaseSink):
    """Stores runs and their points in an SQLite file. mlmetrics does the retries."""

    def __init__(self, target: str | None) -> None:
        if not target:
            raise ValueError("it needs a path, as in sqlite=runs.sqlite")
        self.path = os.path.abspath(target)
        # The cursor is saved under this text, so every spelling of one path must give the same.
        self.spec = f"sqlite={self.path}"

    def send(self, batch: Batch, timeout: float) -> None:
        run, key = batch.run, (batch.run.job, batch.run.run_id)
        params, labels = json.dumps(dict(run.params)), json.dumps(dict(run.labels))
        # One transaction, so a batch that fails leaves nothing that its retry would repeat.
        with closing(sqlite3.connect(self.path, timeout)) as database, database:
            database.executescript(TABLES)
            database.execute(
                "REPLACE INTO runs VALUES (?, ?, ?, ?, ?, ?, ?)",
                (*key, run.state, run.start_time, run.end_time, params, labels),
            )
            if batch.resume_step is not None:
                database.execute(
                    "DELETE FROM points WHERE job = ? AND run_id = ? AND attempt < ? AND step > ?",
                    (*key, batch.attempt, batch.resume_step),
                )
            database.executemany(
                "INSERT INTO points VALUES (?, ?, ?, ?, ?, ?, ?)",
                [
                    (*key, batch.attempt, name, point.step, point.value, point.timestamp)
                    for name, point in batch.points
                ],
            )

    def check(self, timeout: float) -> Finding:
        folder = os.path.dirname(self.path)
        if os.access(folder, os.W_OK):
            return Finding("ok", "its folder is writable")
        return Finding("problem", f"{folder} is not a writable folder", "Create it.")
