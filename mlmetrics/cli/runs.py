"""List runs, with the params that differ and the metrics that matter."""

from __future__ import annotations

import argparse

from . import _options
from ._output import print_json, safe

__all__: list[str] = []


def add_arguments(parser: argparse.ArgumentParser) -> None:
    _options.add_location(parser)
    _options.add_json(parser)
    _options.add_event_options(parser)


def run(args: argparse.Namespace) -> int:
    views = _options.chosen_runs(_options.open_reader(args), args)
    if args.json:
        print_json(views)
    else:
        for view in views:
            print(safe(view.job), safe(view.run_id), view.state)
    return 0
