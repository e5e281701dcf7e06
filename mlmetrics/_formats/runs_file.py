"""The file beside a `jsonl` sink's, with a line of JSON for each change to a run.

It is a file of its own because programs that read the sink's take every line for a point.
"""

from __future__ import annotations

import errno
import json
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from mlmetrics._formats import description
from mlmetrics._formats.tables.parse import MAX_BYTES, MAX_LINE
from mlmetrics._model import VIEW_STATES, RunInfo

_PLAIN: dict[str, Any] = {
    "job": str,
    "run_id": str,
    "state": str,
    "start_time": int | float,
    "end_time": int | float | None,
    "stop_reason": str | None,
    "params": dict,
    "labels": dict,
}


def beside(points: Path) -> Path:
    return points.with_name(points.name + ".runs")


def line(run: RunInfo) -> bytes:
    row = {key: getattr(run, key) for key in _PLAIN} | description.encode(run)
    if steps := [each.resume_step for each in run.attempts if each.resume_step is not None]:
        row["resume_steps"] = steps
    return json.dumps(row, default=dict).encode() + b"\n"


def read(points: Path) -> dict[tuple[str | None, str | None], dict[str, Any]]:
    """The latest fields of each run, by its job and id. Without the file there are none."""
    runs = {}
    for row in _rows(beside(points)):
        fields = {key: row.get(key) for key in _PLAIN} | description.decode(row)
        runs[fields.pop("job"), fields.pop("run_id")] = fields
    return runs


def _rows(path: Path) -> Iterator[dict[str, Any]]:
    with suppress(FileNotFoundError), open(path, "rb") as file:
        if os.fstat(file.fileno()).st_size > MAX_BYTES:
            raise OSError(errno.EFBIG, f"it is larger than {MAX_BYTES // 2**20} MiB")
        # The parts of a line that is too long are no JSON, and are passed over.
        while text := file.readline(MAX_LINE):
            with suppress(ValueError, RecursionError, AttributeError):
                row = json.loads(text)
                is_whole = all(isinstance(row.get(key), kind) for key, kind in _PLAIN.items())
                if is_whole and row["state"] in VIEW_STATES:
                    yield row
