"""The runs of the directory that ended, or were killed, before a sink had all of them."""

from __future__ import annotations

import shlex
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from mlmetrics._journal import unsent
from mlmetrics.cli._render.format import count
from mlmetrics.readers._run_folders import is_run
from mlmetrics.sinks._base import Finding

_MOST_NAMED = 5


def findings(root: Path) -> Iterator[Finding]:
    by_sink: dict[str, list[unsent.Unsent]] = defaultdict(list)
    for entry in unsent.left_in(root):
        if is_run(entry.directory):
            by_sink[entry.sink].append(entry)
    for sink, entries in sorted(by_sink.items()):
        names = sorted(f"{entry.job}/{entry.run_id}" for entry in entries)
        shown = ", ".join(names[:_MOST_NAMED]) + (", ..." if len(names) > _MOST_NAMED else "")
        command = shlex.join(["mlmetrics", "export", str(root), "--to", sink])
        if refused := sum(entry.refused for entry in entries):
            fix = f"It has refused points of {count(refused, 'run')}. To see why: {command}"
        elif entries[0].needs_export:
            fix = f"To send them: {command}"
        else:
            fix = f"The next run with this directory and sink sends them. Or now: {command}"
        yield Finding("warning", f"{sink} lacks a part of {count(len(names), 'run')}: {shown}", fix)
