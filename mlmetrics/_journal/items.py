"""The `media` notes of a journal: what they add up to, and which of them count."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from mlmetrics._journal.reader import Block
from mlmetrics._model import Attempt
from mlmetrics._model.attempts import Cutoff


class Tally(NamedTuple):
    """One name's items in one attempt."""

    attempt: int
    kind: str
    items: int
    lowest_step: int
    last_step: int


def notes_in(block: Block) -> list[dict[str, Any]]:
    """Without any that damage has left in another shape."""
    shape = {"name": str, "kind": str, "step": int, "time": float}.items()
    found = (each for each in block.notes() if type(each) is dict and each.get("type") == "media")
    return [each for each in found if all(type(each.get(key)) is kind for key, kind in shape)]


def counted(tallies: Sequence[Sequence[Any]], attempt: int, note: Mapping[str, Any]) -> list[Any]:
    """A name's tallies, oldest attempt first, with one more item."""
    step, others = int(note["step"]), [each for each in tallies if each[0] != attempt]
    old = next((Tally(*each) for each in tallies if each[0] == attempt), None)
    items, lowest = (old.items + 1, min(old.lowest_step, step)) if old else (1, step)
    return sorted([*others, [attempt, str(note["kind"]), items, lowest, step]])


def cutoff_of(attempts: Iterable[Attempt], number: int, name: str) -> int | None:
    """The step beyond which the name's items of this attempt of the journal are superseded."""
    cutoff = next((each.cutoff for each in attempts if each.in_journal == number), Cutoff())
    return cutoff.of(f"{name}/mean")  # A histogram goes with its moments.


def remaining(
    tallies: Mapping[str, Sequence[Sequence[Any]]], attempts: Sequence[Attempt]
) -> dict[str, Tally]:
    """For each name with an item that counts, the latest attempt's tally, up to its cutoff."""
    found = {}
    for name, rows in tallies.items():
        for tally in map(Tally._make, rows):
            if (limit := cutoff_of(attempts, tally.attempt, name)) is None:
                found[name] = tally
            elif tally.lowest_step <= limit:
                found[name] = tally._replace(last_step=min(tally.last_step, limit))
    return found


def fields_of(
    tallies: Mapping[str, Sequence[Sequence[Any]]], attempts: Sequence[Attempt]
) -> dict[str, Any]:
    """The arguments of `RunInfo`."""
    return {
        "media": {name: tally.kind for name, tally in remaining(tallies, attempts).items()},
        "media_count": sum(Tally(*row).items for rows in tallies.values() for row in rows),
    }
