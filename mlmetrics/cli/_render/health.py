"""A run's alerts, and where its time went, in a terminal."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace

from mlmetrics._model.identity import distinct_name
from mlmetrics.analysis._attention import attention, tally, time_spent_if_quick
from mlmetrics.cli._render import format
from mlmetrics.cli._render.output import safe
from mlmetrics.cli._render.table import Cell, Column, table
from mlmetrics.cli._render.terminal import DIM, RED, YELLOW, Terminal
from mlmetrics.readers import RunView

_MOST_ALERTS, _MOST_RUNS, _STACK_LINES, _BAR = 10, 3, 12, 20
_STYLES = {"info": "", "error": RED}


def alerts_column(rows: Sequence[RunView]) -> Iterator[Column]:
    if any(texts := list(map(tally, rows))):
        cells = [Cell(text, YELLOW) if text else Cell("-", DIM) for text in texts]
        yield Column("alerts", cells, rank=2.3, least=10)


def urgent_lines(views: Sequence[RunView]) -> list[str]:
    """A line for each of the first few runs that need attention now."""
    found = ((view, attention(view)) for view in views)
    now = time.time()
    due = [(view, each.alert) for view, each in found if each and (each.until or now) >= now]
    return [f"{distinct_name(view, views)}: {alert}" for view, alert in due[:_MOST_RUNS]]


def alerts_table(terminal: Terminal, view: RunView) -> list[str]:
    """The latest alerts, and where the main thread was in the latest stall."""
    if not (alerts := view.alerts[-_MOST_ALERTS:]):
        return []
    ages = (format.duration(time.time() - alert.time) for alert in alerts)
    columns = [
        Column("alert", [Cell(a.kind, _STYLES.get(a.level, YELLOW)) for a in alerts]),
        Column("step", [Cell("-" if a.step is None else str(a.step)) for a in alerts], right=True),
        Column("age", list(map(Cell, ages)), right=True),
        Column("", [Cell(alert.message) for alert in alerts]),
    ]
    lines = table(replace(terminal, columns=None), columns).lines
    if earlier := len(view.alerts) - len(alerts):
        lines.append(terminal.paint(f"{earlier} earlier; --json has them all", DIM))
    if stall := next((alert for alert in reversed(alerts) if alert.stack), None):
        calls = (stall.stack or "").partition("\n\n")[0].splitlines()[1:][-_STACK_LINES:]
        lines.append(f"In the stall after step {stall.step} (--json has every thread):")
        lines += (terminal.paint(safe(line), DIM) for line in calls)
    return lines


def time_table(terminal: Terminal, view: RunView) -> list[str]:
    if not (spent := time_spent_if_quick(view)):
        return []
    names, seconds = zip(*spent.largest_first(), strict=True)
    shares, block = [each / spent.total for each in seconds], "█" if terminal.unicode else "#"
    texts = (f"{each:.1f}s" if each < 10 else format.duration(each) for each in seconds)
    columns = [
        Column("time spent", list(map(Cell, names))),
        Column(format.duration(spent.total), list(map(Cell, texts)), right=True),
        Column("share", [Cell(f"{share:.0%}") for share in shares], right=True),
        Column("", [Cell(block * round(_BAR * share), DIM) for share in shares], rank=1),
    ]
    return [*table(terminal, columns).lines, f"Goodput: {spent.goodput:.0%}"]
