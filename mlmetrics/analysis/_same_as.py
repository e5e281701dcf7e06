"""Whether a run repeats the curves of a golden run."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from mlmetrics._model.history import History
from mlmetrics._model.measures import is_timing
from mlmetrics._model.names import chosen
from mlmetrics.analysis._diff import aligned, is_close
from mlmetrics.analysis._wording import count, distinct
from mlmetrics.readers import NoHistory, RunView


class Match(NamedTuple):
    """Whether the curves agree, in a clause, and the first step at which they do not."""

    agrees: bool
    reason: str
    step: int | None = None


def match(run: RunView, golden: RunView, metrics: str | Iterable[str], tolerance: float) -> Match:
    """The run must have each point of these metrics, or of all but timings, and end with them."""
    names = chosen("metric", metrics, sorted(golden.metrics))
    names = names or [name for name in sorted(golden.metrics) if not is_timing(name)]
    try:
        own, wanted = run.loader.load(names, False), golden.loader.load(names, False)
    except NoHistory as error:
        return Match(False, f"the curves cannot be compared: {error}")
    if not (points := sum(map(len, wanted.values()))):
        return Match(False, "the golden run has no curve to compare with")
    found = (_parting(name, own.get(name, History()), wanted[name], tolerance) for name in wanted)
    if not (partings := sorted(filter(None, found))):
        return Match(True, f"agrees at {count(points, 'point')} of {count(len(wanted), 'metric')}")
    step, _, clause = partings[0]
    more = f"; {len(partings)} of {len(wanted)} metrics differ" if partings[1:] else ""
    return Match(False, f"the curves part at step {step}, where {clause}{more}", step)


def _parting(
    name: str, own: History, golden: History, tolerance: float
) -> tuple[int, bool, str] | None:
    """The step, whether a value is only absent there, and a clause that says what differs."""
    last = max(golden.steps, default=0)
    for step, value, wanted in aligned(own, golden):
        if wanted is None:
            if step > last:
                return step, True, f"{name} goes on beyond the golden run's last step, {last}"
        elif value is None:
            return step, True, f"only the golden run has {name}"
        elif not is_close(value, wanted, tolerance):
            return step, False, f"{name} is {', not '.join(distinct(value, wanted))}"
    return None
