"""Summaries that a run has taken over without their points, as from a model's checkpoint.

They come in a `carried` note, and stand for all that earlier attempts logged under their names.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from mlmetrics._model import Attempt, Point, cutoff
from mlmetrics._model.history import History, RunningSummary


def summaries(
    note: Mapping[str, Any], attempts: Mapping[int, Attempt]
) -> dict[str, RunningSummary]:
    """The note's summaries. Of one that is partly superseded, what is known of the rest."""
    limit, found = cutoff(attempts.values(), note["attempt"]), {}
    for name, (count, *rows) in note["metrics"].items():
        last, low, high = (row and Point(*row) for row in rows)
        if limit is None or last.step <= limit:
            found[name] = RunningSummary(count, last, low, high)
        elif kept := sorted({point for point in (low, high) if point and point.step <= limit}):
            found[name] = RunningSummary.of(History(kept))
    return found


def missing_attempt(note: Mapping[str, Any], attempts: Mapping[int, Attempt]) -> Attempt:
    """An attempt numbered 0, as long as the training time that this journal has not seen."""
    own = [attempt for attempt in attempts.values() if attempt.number]
    seen = sum(attempt.end - attempt.start for attempt in own if attempt.number < note["attempt"])
    seconds = max(note["seconds"] - seen, 0.0)
    start = min([note["start"], *(attempt.start - seconds for attempt in own)])
    return Attempt(0, start, start + seconds)
