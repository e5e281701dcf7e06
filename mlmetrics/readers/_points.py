"""The points of many runs as one long table: a DataFrame, or a Parquet file."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from mlmetrics._model.history import History
from mlmetrics._model.names import chosen
from mlmetrics._util.log import optional
from mlmetrics.readers._frames import Series, points_frame
from mlmetrics.readers._view import RunView, chunks, counted_parts

_KEYS = ("job", "run_id", "metric")
# What bounds the memory of writing a file: the points, and the pieces of histories that hold them.
_ROW_GROUP, _PIECES = 1 << 18, 1 << 13
_MAGIC = b"PAR1"


def frame_of_runs(runs: Sequence[RunView], metrics: str | Iterable[str] | None) -> Any:
    """Each run's metrics by name, and each metric's points in the order logged."""
    known = sorted({name for run in runs for name in run.metrics})
    names = None if metrics is None else set(chosen("metric", metrics, known, strict=bool(runs)))
    wanted = (run for run in runs if names is None or not names.isdisjoint(run.metrics))
    found = [counted_parts(run, (run.job, run.run_id), names) for run in wanted]
    counts = {key: count for own, _ in found for key, count in own.items()}
    return points_frame(_KEYS, counts, chain.from_iterable(parts for _, parts in found))


def write_parquet(runs: Sequence[RunView], path: Path) -> int:
    """Replace the file once the new one is whole, and return the number of points."""
    arrow = optional("pyarrow", "pyarrow", "Parquet")
    parquet = optional("pyarrow.parquet", "pyarrow", "Parquet")
    _check_replaceable(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary, written = path.with_name(f".{path.name}.{os.getpid()}.tmp"), 0
    # Without Arrow's own schema in the file, every program reads the keys as plain text.
    options = {"store_schema": False, "use_dictionary": list(_KEYS), "compression": "zstd"}
    try:
        with parquet.ParquetWriter(temporary, _table(arrow, []).schema, **options) as writer:
            for group in _row_groups(runs):
                writer.write_table(table := _table(arrow, group))
                written += len(table)
        os.replace(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)
    return written


def _check_replaceable(path: Path) -> None:
    if path.is_dir():
        raise ValueError(f"{path} is a directory; name a file, such as {path / 'points.parquet'}")
    if path.exists() and not (path.is_file() and _beginning(path) in (b"", _MAGIC)):
        raise ValueError(f"{path} is not a Parquet file, so it is not replaced; name another")


def _beginning(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(len(_MAGIC))


def _row_groups(runs: Sequence[RunView]) -> Iterator[list[Series]]:
    group: list[Series] = []
    size = 0
    for run in runs:
        for chunk in chunks(run, list(run.metrics)):
            for name, history in chunk.items():
                for start in range(0, len(history), _ROW_GROUP):
                    piece = history[start : start + _ROW_GROUP]
                    group.append(((run.job, run.run_id, name), piece))
                    size += len(piece)
                    if size >= _ROW_GROUP or len(group) >= _PIECES:
                        yield group
                        group, size = [], 0
    if group:
        yield group


def _table(arrow: Any, series: Sequence[Series]) -> Any:
    numpy = optional("numpy", "numpy", "Parquet")
    histories = [history for _, history in series]
    rows = numpy.arange(len(series), dtype="int32").repeat(list(map(len, histories)))
    table = {}
    for index, name in enumerate(_KEYS):
        texts = arrow.array([key[index] for key, _ in series], arrow.string())
        table[name] = texts.dictionary_encode().take(rows)
    columns = zip(*(history.to_numpy() for history in (History(), *histories)), strict=True)
    steps, values, seconds = map(numpy.concatenate, columns)
    times = arrow.array((seconds * 1e6).round().astype("int64"), arrow.timestamp("us", "UTC"))
    return arrow.table({**table, "step": steps, "value": values, "timestamp": times})
