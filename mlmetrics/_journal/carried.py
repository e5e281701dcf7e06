"""Summaries that a run has taken over without their points.

A `carried` note has those of a model's checkpoint, and a `stored` note those that a sink's store
held. Each stands for all that earlier attempts logged under its names, so a name takes its count
from one note only.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from operator import attrgetter
from typing import Any, NamedTuple

from mlmetrics._journal.description import Description
from mlmetrics._model import Attempt, AttemptOrder, Point, cutoff
from mlmetrics._model.history import RunningSummary
from mlmetrics._model.succession import points_beyond

Note = Mapping[str, Any]


class Carried(NamedTuple):
    """A summary that stands for the attempts before `attempt`."""

    attempt: int
    summary: RunningSummary
    # If a resume has cut it: the step of that, and the summary before. Then it is an estimate.
    cut: tuple[int, RunningSummary] | None = None


def summaries(description: Description, attempts: Mapping[int, Attempt]) -> dict[str, Carried]:
    """For each name, the best that the notes know of the points that are not superseded."""
    found: dict[str, dict[object, Carried]] = {}
    for note, limit in _notes(description, attempts):
        # A later note of one predecessor is made from its points, and replaces the earlier.
        source = note["attempt"], note.get("began")
        for name, (count, *rows) in note["metrics"].items():
            whole = RunningSummary(count, *(row and Point(*row) for row in rows))
            if limit is None or all(row[0] <= limit for row in rows if row):
                found.setdefault(name, {})[source] = Carried(note["attempt"], whole)
            elif kept := _up_to(whole, limit):
                found.setdefault(name, {})[source] = Carried(note["attempt"], kept, (limit, whole))
    return {name: _best(list(each.values())) for name, each in found.items()}


def missing_attempt(description: Description, attempts: Mapping[int, Attempt]) -> Attempt:
    """An attempt numbered 0, as long as the training time that this journal has not seen."""
    own = [attempt for attempt in attempts.values() if attempt.number]
    notes = [note for note, _ in _notes(description, attempts)]
    unseen = (
        note["seconds"]
        - sum(each.end - each.start for each in own if each.number < note["attempt"])
        for note in notes
    )
    seconds = max(0.0, *unseen)
    start = min([*(note["start"] for note in notes), *(each.start - seconds for each in own)])
    return Attempt(0, start, start + seconds)


def orders(description: Description, attempts: Mapping[int, Attempt]) -> dict[int, AttemptOrder]:
    """Each attempt's place: after every attempt that it knows of, whatever the clocks say."""
    known: dict[int, int] = {}
    for note, _ in _notes(description, attempts):
        known[note["attempt"]] = max(note.get("rank", 0), known.get(note["attempt"], 0))
    found, rank, trained, first = {}, 0, 0.0, min(attempts, default=0)
    for number in sorted(attempts):
        attempt = attempts[number]
        if number:
            start = int(attempt.start * 1000)
            rank = max(start, rank + 1, known.get(number, 0) + 1)
            idle = attempt.start - attempts[first].start - trained
            step = description.begins_at if number == 1 else attempt.resume_step
            found[number] = AttemptOrder(rank, start, max(idle, 0.0), max(step or 0, 0))
        trained += attempt.end - attempt.start
    return found


def _notes(
    description: Description, attempts: Mapping[int, Attempt]
) -> Iterator[tuple[Note, int | None]]:
    """Each note, with the step beyond which its points are superseded."""
    if note := description.carried:
        yield note, cutoff(attempts.values(), note["attempt"])
    for note in description.stored:
        yield note, cutoff(attempts.values(), note["attempt"] - 1)


def _up_to(summary: RunningSummary, limit: int) -> RunningSummary | None:
    """What is known of the points up to the step `limit`. Their count is an estimate."""
    known = summary.low, summary.high, summary.last
    kept = sorted(point for point in known if point and point.step <= limit)
    if not kept:
        return None
    count = max(summary.count - points_beyond(summary, limit), len({p.step for p in kept}))
    finite, value = [point for point in kept if math.isfinite(point.value)], attrgetter("value")
    low, high = min(finite, key=value, default=None), max(finite, key=value, default=None)
    return RunningSummary(count, kept[-1], low, high)


def _best(found: list[Carried]) -> Carried:
    best = max(found, key=lambda each: (each.attempt, not each.cut, each.summary.count))
    summary = best.summary
    lows = [each.summary.low for each in (best, *found) if each.summary.low]
    highs = [each.summary.high for each in (best, *found) if each.summary.high]
    summary.low = min(lows, key=lambda point: point.value, default=None)
    summary.high = max(highs, key=lambda point: point.value, default=None)
    return best
