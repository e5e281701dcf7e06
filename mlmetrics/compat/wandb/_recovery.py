"""Records what a wandb script that died had logged, but not yet written to its journal."""

from __future__ import annotations

from pathlib import Path

from mlmetrics.compat.wandb._events import EventFiles
from mlmetrics.compat.wandb._history import Rows
from mlmetrics.compat.wandb._recorder import Recorder


def recover(directory: Path) -> None:
    """Record the open row and the rest of the event files, if the run is a wandb script's."""
    recorder = Recorder(directory)
    if recorder.shared.exists():
        rows = Rows(recorder)
        EventFiles(recorder, rows).read()
        rows.end()
        recorder.shared.remove()
