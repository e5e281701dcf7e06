"""A run's attempts as a table."""

from __future__ import annotations

import time

from mlmetrics._model import Attempt
from mlmetrics.cli._render import format
from mlmetrics.cli._render.table import Cell, Column, table
from mlmetrics.cli._render.terminal import DIM, Terminal
from mlmetrics.readers import RunView

_MOST = 20
_UNKNOWN = Cell("-", DIM)


def attempts_table(terminal: Terminal, view: RunView) -> list[str]:
    """Nothing for a single attempt, of which the heading says everything."""
    if len(view.attempts) < 2:
        return []
    shown = view.attempts[-_MOST:]
    headers = "attempt", "started", "took", "resumed at", "last step", "ended"
    columns = [
        Column(header, cells, right=header in headers[2:5])
        for header, cells in zip(headers, zip(*map(_row, shown), strict=True), strict=True)
    ]
    if any(each.error for each in shown):
        errors = [Cell(str(each.error or "").partition("\n")[0]) for each in shown]
        columns.append(Column("error", errors, least=12))
    lines, hidden = table(terminal, columns).lines, len(view.attempts) - len(shown)
    return [*lines, f"--json has the {hidden:,} before these."] if hidden else lines


def _row(attempt: Attempt) -> list[Cell]:
    step, state = attempt.resume_step, attempt.state
    return [
        Cell(str(attempt.number)),
        Cell(time.strftime("%m-%d %H:%M:%S", time.localtime(attempt.start))),
        Cell(format.duration(attempt.end - attempt.start)),
        _UNKNOWN if step is None else Cell(str(step) if step >= 0 else "start"),
        _UNKNOWN if attempt.last_step is None else Cell(str(attempt.last_step)),
        Cell(state, format.STATE_STYLES.get(state, "")) if state else _UNKNOWN,
    ]
