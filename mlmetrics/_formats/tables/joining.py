"""Joins the logs that one training has spread over several files."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from mlmetrics._formats.tables.dialect import Log, Series, usual_spelling
from mlmetrics._formats.tables.folders import is_trainer_state
from mlmetrics._model.names import PHASES

_COMPARED = 50


class Part(NamedTuple):
    """What one file has of a run, and the phase that its path names."""

    path: Path
    log: Log
    phase: str = ""


def joined(parts: Sequence[Part]) -> Iterator[tuple[Log, list[Path]]]:
    """The trainings in the logs of one place, and their files. Logs that disagree stay apart."""
    # Each of a Trainer's states holds the whole of the run until then.
    latest = max((p for p in parts if is_trainer_state(p.path)), key=_extent, default=None)
    parts = [part for part in parts if part is latest or not is_trainer_state(part.path)]
    phases = {part.phase for part in parts}
    trainings: list[tuple[Log, list[Path]]] = []
    for path, log, phase in parts:
        # Beside a log of no phase, such as `history.csv`, `training.log` is no more than a name.
        is_name = len(phases) == 1 or ("" in phases and PHASES.get(phase.lower()) == "train")
        series = (each for each in log.series if each.history or each.whole)
        log = replace(log, series=[s if is_name else _in_phase(s, phase) for s in series])
        for index, (other, paths) in enumerate(trainings):
            if log.summaries is None and other.summaries is None and _agree(other, log):
                trainings[index] = _union(other, log), [*paths, path]
                break
        else:
            trainings.append((log, [path]))
    return iter(trainings)


def _extent(part: Part) -> tuple[int, int]:
    histories = [each.history for each in part.log.series if each.history]
    return max((max(h.steps) for h in histories), default=0), sum(map(len, histories))


def _in_phase(series: Series, phase: str) -> Series:
    name = series.name
    if not phase or name == "epoch" or name.startswith(f"{phase}/") or usual_spelling(name).scope:
        return series
    name = f"{phase}/{name}"
    return series._replace(name=name, spelling=series.spelling and usual_spelling(name))


def _agree(first: Log, second: Log) -> bool:
    """Whether what both have, they have alike. A copy may be rounded, or shorter."""
    others = {each.name: each.history for each in second.series if each.name != "epoch"}
    for each in first.series:
        if other := others.get(each.name):
            ours, theirs = ({p.step: p.value for p in h[:_COMPARED]} for h in (each.history, other))
            shared = [(ours[step], theirs[step]) for step in ours.keys() & theirs.keys()]
            if not shared or any(abs(a - b) > 1e-3 * abs(a) + 5e-5 for a, b in shared):
                return False
    return True


def _union(first: Log, second: Log) -> Log:
    series = {each.name: each for each in first.series}
    for each in second.series:
        if each.name not in series or len(each.history) > len(series[each.name].history):
            series[each.name] = each
    fields: dict[str, Any] = {**second.fields, **first.fields}
    extents = [
        log.fields.get("incomplete") for log in (first, second) if "total_steps" in log.fields
    ]
    if extents:
        fields["incomplete"] = all(extents)
    return replace(
        first, series=list(series.values()), params={**second.params, **first.params}, fields=fields
    )
