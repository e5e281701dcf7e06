"""Reads the files that the sink writes."""

import json
import math
import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing

from mlmetrics.readers import Reader, RunView


def open_location(location: str) -> Reader | None:
    """A reader if the location is ours. This only recognises it, and reads nothing."""
    return SqliteReader(location) if location.endswith(".sqlite") else None


class SqliteReader(Reader):
    """The runs in an SQLite file."""

    def find_runs(self, job: str | None, run_id: str | None) -> Iterator[RunView]:
        # `job` and `run_id` are hints. The base class leaves out the runs that do not match.
        try:
            with closing(sqlite3.connect(self.location)) as database:
                database.execute("BEGIN")  # States and points are then of the same moment.
                for row in database.execute("SELECT * FROM runs").fetchall():
                    yield read_run(database, row)
        except sqlite3.Error as error:
            raise ValueError(f"{self.location} cannot be read: {error}") from error


def read_run(database: sqlite3.Connection, row: tuple) -> RunView:
    job, run_id, state, start_time, end_time, params, labels = row
    points = defaultdict(list)
    for name, step, value, timestamp in database.execute(
        "SELECT name, step, value, timestamp FROM points"
        " WHERE job = ? AND run_id = ? ORDER BY rowid",
        (job, run_id),
    ):
        # SQLite stores NaN as NULL.
        points[name].append((step, math.nan if value is None else value, timestamp))
    return RunView.from_points(
        job,
        run_id,
        points,
        state=state,
        start_time=start_time,
        end_time=end_time,
        params=json.loads(params),
        labels=json.loads(labels),
    )
