"""Reads MLflow's SQL tables. Its client would migrate a database that an older MLflow made."""

from __future__ import annotations

import math
import sqlite3
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from mlmetrics._util.log import optional

SCHEMES = ("sqlite", "postgresql", "mysql", "mssql")


class _Page(list[Any]):
    token = None


class Database:
    """The three methods of `MlflowClient` that the reader calls, with answers of the same shape."""

    def __init__(self, sql: Any, connection: Any) -> None:
        self._sql, self._connection = sql, connection

    def search_experiments(self) -> _Page:
        rows = self._rows("experiments", "experiment_id name", lifecycle_stage="active")
        return _Page(SimpleNamespace(experiment_id=str(id_), name=name) for id_, name in rows)

    def search_runs(self, experiment_ids: Sequence[str]) -> _Page:
        return _Page(run for each in experiment_ids for run in self._runs(int(each)))

    def get_metric_history(self, run_id: str, key: str) -> list[Any]:
        rows = self._rows("metrics", "step value is_nan timestamp", run_uuid=run_id, key=key)
        return [
            SimpleNamespace(step=step, value=math.nan if is_nan else value, timestamp=timestamp)
            for step, value, is_nan, timestamp in rows
        ]

    def _runs(self, experiment: int) -> Iterator[Any]:
        chosen = {"experiment_id": experiment, "lifecycle_stage": "active"}
        rows = self._rows("runs", "run_uuid name status start_time end_time", **chosen)
        ids = self._select("runs", "run_uuid", **chosen)
        params, tags, metrics = (self._by_run(t, ids) for t in ("params", "tags", "latest_metrics"))
        for run_id, name, status, start, end in rows:
            info = SimpleNamespace(
                run_id=run_id,
                experiment_id=str(experiment),
                run_name=name or tags[run_id].get("mlflow.runName"),
                status=status,
                start_time=start,
                end_time=end,
            )
            data = SimpleNamespace(
                params=params[run_id], tags=tags[run_id], metrics=metrics[run_id]
            )
            yield SimpleNamespace(info=info, data=data)

    def _by_run(self, table: str, ids: Any) -> dict[str, dict[str, Any]]:
        query = self._select(table, "run_uuid key value")
        query = query.where(self._sql.column("run_uuid").in_(ids))
        found: dict[str, dict[str, Any]] = defaultdict(dict)
        for run_id, key, value in self._connection.execute(query):
            found[run_id][key] = value
        return found

    def _rows(self, table: str, columns: str, **equal: object) -> list[Any]:
        return list(self._connection.execute(self._select(table, columns, **equal)))

    def _select(self, table: str, columns: str, **equal: object) -> Any:
        sql = self._sql
        query = sql.select(*map(sql.column, columns.split())).select_from(sql.table(table))
        return query.where(*(sql.column(name) == value for name, value in equal.items()))


@contextmanager
def opened(store: str | Path, location: str) -> Iterator[Database]:
    """`store` is a database's URI, or an SQLite file."""
    sql = optional("sqlalchemy", "mlflow", f"Reading {location}")
    options: dict[str, Any] = {"poolclass": sql.pool.NullPool}
    if isinstance(store, Path):
        read_only = f"{store.as_uri()}?mode=ro"
        store, options["creator"] = "sqlite://", partial(sqlite3.connect, read_only, uri=True)
    try:
        with sql.create_engine(store, **options).connect() as connection:
            yield Database(sql, connection)
    except sql.exc.SQLAlchemyError as error:
        cause = " ".join(str(getattr(error, "orig", error)).split())[:500]
        kind = ConnectionError if isinstance(error, sql.exc.OperationalError) else ValueError
        raise kind(f"MLflow's tables cannot be read at {location}: {cause}") from None
