"""The media that a report or a notebook holds in place of a server, within a budget."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

from mlmetrics._util.format import count
from mlmetrics.readers import RunView
from mlmetrics.ui import _media
from mlmetrics.ui._catalog import key_of

_MOST_STEPS = 100  # of one name in one run


@dataclass(frozen=True)
class StoredMedia:
    answers: Sequence[str]  # Each is the JSON of a question's name, its query and its answer.
    note: str  # States the budget, and what it has left out.


def stored_media(runs: Sequence[RunView], budget: int, names: Sequence[str] = ()) -> StoredMedia:
    """Every name's last step comes first, and then ever closer steps of each in turn."""
    index, left = _media.MediaIndex(), budget
    answers: list[str] = []

    def store(name: str, query: dict[str, str], answer: Any, *, is_free: bool = False) -> bool:
        nonlocal left
        text = json.dumps([name, query, answer], separators=(",", ":"))
        if fits := is_free or len(text) <= left:
            left -= len(text)
            answers.append(text)
        return fits

    lines = [
        _Line({"id": key_of(run), "name": name}, kind, index.by_step(run, name), [])
        for run in runs
        for name, kind in run.media.items()
        if name in names or not names
    ]
    maps = [line for line in lines if line.kind == "histogram"]
    others = [line for line in lines if line.kind != "histogram"]
    turns = zip_longest(*(_coarse_to_fine(sorted(line.by_step)) for line in others))
    shown, too_large = 0, set()
    for number, steps in enumerate([*turns] or [()]):
        for line, step in zip(others, steps, strict=False):
            # Once a step does not fit, the name's other steps are not even read.
            if step is not None and id(line) not in too_large:
                answer = _media.items(line.by_step, step)
                if store("item", {**line.query, "step": str(step)}, answer):
                    line.held.append(step)
                    shown += len(answer["items"])
                else:
                    too_large.add(id(line))
        for line in maps if number == 0 else ():
            answer = _media.series(line.by_step, line.kind)
            if not store("media", line.query, answer):
                break
            shown += len(answer["steps"])
            if others and left < budget / 2:  # The rest is for the other kinds' earlier steps.
                break
    for line in others:
        answer = {"steps": sorted(line.held), "total": len(line.by_step), "map": None}
        store("media", line.query, answer, is_free=True)
    total = sum(len(entries) for line in lines for entries in line.by_step.values())
    some = "all" if shown == total else f"{shown:,} of"
    note = f"holds {some} {count(total, 'media item')}, within a budget of {budget // 10**6} MB."
    return StoredMedia(answers, note)


@dataclass(frozen=True)
class _Line:
    """One name of one run."""

    query: dict[str, str]
    kind: str
    by_step: _media.ByStep
    held: list[int]


def _coarse_to_fine(steps: Sequence[int]) -> Iterator[int]:
    """The last, the first, the middle, the quarters and so on."""
    steps = _media.spread(steps, _MOST_STEPS)
    strides = (2**power for power in range(len(steps).bit_length(), -1, -1))
    return iter(dict.fromkeys([*steps[-1:], *(step for n in strides for step in steps[::n])]))
