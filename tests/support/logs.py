"""Writes other tools' logs, and reads them back as plain pairs."""

import json
import os
import time
from pathlib import Path

import mlmetrics
from tests.support import pairs


def write(path, text, *, age=3600):
    """By default the file is old enough to count as finished."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    os.utime(path, (int(time.time()) - age,) * 2)
    return path


def json_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def curves(location, **options):
    """Each metric's (step, value) pairs, of the only run there."""
    [view] = mlmetrics.read(location, **options).runs()
    return {name: pairs(history) for name, history in view.histories().items()}
