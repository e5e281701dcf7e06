"""Which runs a command shows."""

from __future__ import annotations

import argparse
from collections.abc import Iterable, Sequence

from mlmetrics._model import NotFound
from mlmetrics._model.identity import find
from mlmetrics._model.names import matching
from mlmetrics._model.outcome import OUTCOMES
from mlmetrics._model.where import select
from mlmetrics.readers._base import Reader, job_runs, only
from mlmetrics.readers._view import RunView


def add_state(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--state",
        action="append",
        type=str.lower,
        choices=OUTCOMES,
        metavar="STATE",
        help=f"only runs with this state or outcome; may be repeated ({', '.join(OUTCOMES)})",
    )


def runs(reader: Reader, args: argparse.Namespace, *, strict: bool = True) -> list[RunView]:
    """The runs that --job, --run and --where select. Unless `strict`, a name may match nothing."""
    views = job_runs(reader, args.job) if strict else reader.runs(args.job)
    passed = select(views, args.where, strict=strict)
    if not args.run:
        return passed
    wanted = {id(view) for text in args.run for view in _named(views, text, strict)}
    return [view for view in passed if id(view) in wanted]


def _named(views: Sequence[RunView], text: str, strict: bool) -> list[RunView]:
    if found := find(views, text):
        # Runs may share a name, but a short id must be that of one.
        if strict and text not in (found[0].name, found[0].run_id):
            only(found, text)
        return found
    names = set(matching(text, {name for v in views for name in (v.run_id, v.name) if name}))
    if not names and strict:
        raise NotFound("run", text, (view.run_id for view in views))
    return [view for view in views if view.run_id in names or view.name in names]


def in_states(views: Iterable[RunView], states: Sequence[str] | None) -> list[RunView]:
    return [v for v in views if not states or v.state in states or v.outcome in states]
