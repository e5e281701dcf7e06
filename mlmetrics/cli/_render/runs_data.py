"""Runs as data, for the JSON and CSV of `runs`, `watch` and `show`."""

from __future__ import annotations

import argparse
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from mlmetrics._model import Point
from mlmetrics._model.names import chosen
from mlmetrics._util.plain import public_fields
from mlmetrics.analysis import divergence, progress
from mlmetrics.cli._render.runs_table import RunsTable
from mlmetrics.readers import RunView


def entries(views: Sequence[RunView], args: argparse.Namespace) -> list[dict[str, Any]]:
    """Each run for JSON. With --at, `at` has its points at the selected step."""
    if not (args.sort or args.at):
        return [entry(view, narrowed(view, args)) for view in views]
    table, found = RunsTable(views, args), []
    for view in table.listed():
        found.append(entry(table.whole(view), narrowed(table.whole(view), args)))
        if args.at:
            summaries = narrowed(view, args).metrics.items() if table.at else {}.items()
            found[-1]["at"] = {name: Point(s.step, s.last, s.timestamp) for name, s in summaries}
    return found


def entry(view: RunView, shown: RunView) -> dict[str, Any]:
    """The fields of `shown`, which is `view` with fewer metrics, and what follows from them all."""
    own = {name: getattr(shown, name) for name in public_fields(shown)}
    return {
        **own,
        "outcome": view.outcome,
        "divergence": divergence(view),
        "progress": progress(view),
    }


def narrowed(view: RunView, args: argparse.Namespace) -> RunView:
    """The run with only the metrics and params asked for, if any are."""

    def some(kind: str, patterns: list[str] | None, held: Mapping[str, Any]) -> Mapping[str, Any]:
        names = chosen(kind, patterns, list(held), strict=False) if patterns else held
        return {name: held[name] for name in names}

    return replace(
        view,
        metrics=some("metric", args.metric, view.metrics),
        params=some("param", args.param, view.params),
    )
