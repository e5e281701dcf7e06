"""Show which params matter most to a metric. It needs the stats extra.

examples:
  mlmetrics importance --job sweep
  mlmetrics importance -m val/accuracy --where optimizer=adam
"""

from __future__ import annotations

import argparse

from mlmetrics._util.log import logger
from mlmetrics.analysis._importance import assess
from mlmetrics.cli import _options
from mlmetrics.cli._commands import _deciding
from mlmetrics.cli._render import format
from mlmetrics.cli._render.output import print_json, safe
from mlmetrics.cli._render.table import Cell, Column, table
from mlmetrics.cli._render.terminal import BOLD, CYAN, Terminal

_BAR = 30


def add_arguments(parser: argparse.ArgumentParser) -> None:
    _deciding.add_sweep_options(parser)
    _options.add_json(parser)
    _options.add_event_options(parser)


def run(args: argparse.Namespace) -> int:
    over = _deciding.names(args.over) or "seed"
    result = assess(_deciding.selected(args), args.metric, args.mode, over=over, by=args.by)
    for warning in result.warnings:
        logger.warning("%s", warning)
    if args.json:
        print_json(result)
        return 0
    terminal, shares = Terminal.detect(), result.shares.values()
    block = "█" if terminal.unicode else "#"
    columns = [
        Column("param", [Cell(name) for name in result.shares], least=20),
        Column("share", [Cell(f"{share:.0%}") for share in shares], right=True),
        Column("", [Cell(block * round(_BAR * share), CYAN) for share in shares], rank=1),
    ]
    print(f"{terminal.paint(safe(result.objective.metric), BOLD)}: {format.count(result.n, 'run')}")
    print(*table(terminal, columns).lines, sep="\n")
    _deciding.conclude(terminal, result.notes, result.verdict)
    return 0
