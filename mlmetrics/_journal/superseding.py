"""Starts a run's summaries over, as after a resume, since extremes cannot be taken back."""

from __future__ import annotations

import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from mlmetrics._journal import carried
from mlmetrics._model import cutoff

if TYPE_CHECKING:
    from mlmetrics._journal.state import JournalState


def summarize_again(state: JournalState) -> None:
    known, description, attempts = state.offsets(), state.description, state.attempts
    taken = carried.summaries(description, attempts)
    noted = sorted({each.attempt for each in taken.values()})

    def before(number: int) -> list[Any]:
        """What the summaries of the attempts before `number` depend on."""
        points = sum(file.points for file in known if file.attempt < number)
        numbers = [number - 1, *noted, *(each - 1 for each in noted)]
        return [number, points, *(cutoff(attempts.values(), n) for n in numbers)]

    def summarize(first: float, stop: float) -> None:
        for file in (file for file in known if first <= file.attempt < stop):
            covered = {name for name, each in taken.items() if file.attempt < each.attempt}
            file.names = {key: name for key, name in file.names.items() if name not in covered}
            for block in state.blocks(file, names=file.names):
                state.summarize(file, block)

    settled = state.settled
    if settled and settled[0] == before(settled[0][0]):
        first, stored = settled[0][0], settled[1]
    else:
        rows = {name: each.summary for name, each in taken.items()}
        first, stored = 0, {n: ["", s.count, s.last, s.low, s.high] for n, s in rows.items()}
    state.load_summaries(stored)
    description.has_carried = bool(taken)
    if description.carried or description.stored:
        attempts[0] = carried.missing_attempt(description, attempts)
    resumed = max((a.number for a in attempts.values() if a.resume_step is not None), default=0)
    summarize(first, resumed)
    state.settled = [before(resumed), state.dump_summaries()]
    summarize(resumed, math.inf)


def rows_up_to(limit: int, steps: Sequence[int]) -> Callable[[Sequence[int]], Sequence[int]] | None:
    """What leaves out of ascending rows those whose steps pass `limit`. None if no step does."""
    cut = bisect_right(steps, limit)
    if max(steps[:cut], default=limit) > limit or min(steps[cut:], default=math.inf) <= limit:
        return lambda rows: [row for row in rows if steps[row] <= limit]
    # Steps mostly rise, and then one row divides the kept from the superseded.
    return (lambda rows: rows[: bisect_left(rows, cut)]) if cut < len(steps) else None
