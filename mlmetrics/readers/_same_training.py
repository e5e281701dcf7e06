"""What the views of two sources show: whether they are of one training, and which has more."""

from __future__ import annotations

import math
import re
from collections.abc import Collection
from dataclasses import replace
from functools import partial

from mlmetrics._model import Metrics, Summary
from mlmetrics._model.loader import Histories
from mlmetrics._model.objective import mode_of
from mlmetrics._model.outcome import step_of
from mlmetrics.readers._files import last_time
from mlmetrics.readers._view import RunView

# Tables round their values, some to four decimals.
_is_about = partial(math.isclose, rel_tol=1e-3, abs_tol=5e-5)
_is_float32_of = partial(math.isclose, rel_tol=1e-6)
# One writer may flush its last points this many seconds after the other.
_LAG = 5.0


def contradict(first: RunView, second: RunView) -> bool:
    """Whether a metric ends with different values at the same step."""
    pairs = ((first.metrics[n], second.metrics[n]) for n in first.metrics.keys() & second.metrics)
    return any(
        a.step == b.step and math.isfinite(a.last) and not _is_about(a.last, b.last)
        for a, b in pairs
    )


def is_recorded_by(view: RunView, other: RunView) -> bool:
    """Whether both have one curve of a loss or a score, under any name, from the same time."""
    if view.start_time > last_time(other) + _LAG or last_time(view) < other.start_time - _LAG:
        return False
    return any(
        all(map(_is_float32_of, _ends(ours), _ends(theirs)))
        for name, ours in other.metrics.items()
        if ours.min != ours.max and mode_of(name, [other])
        for theirs in view.metrics.values()
    )


def has_more(view: RunView, other: RunView) -> bool:
    """Whether it has points where the other has none, or more of what the other has too."""
    ours, theirs = _by_tag(view), _by_tag(other)
    shared = ours.keys() & theirs.keys()

    def size(run: RunView, metrics: dict[str, Summary]) -> tuple[int, int]:
        """Of equals, the one whose names no writer has altered."""
        return sum(metrics[tag].count for tag in shared), len(shared - run.metrics.keys())

    return size(view, ours) > size(other, theirs) if theirs else bool(ours)


def completed(view: RunView, other: RunView) -> RunView:
    """`view` with what only the other source has: metrics, params, and the planned steps."""
    tags, curves = _by_tag(view), list(map(_ends, view.metrics.values()))
    added = {
        name: summary
        for name, summary in other.metrics.items()
        if _tag(name) not in tags
        and not any(all(map(_is_about, _ends(summary), curve)) for curve in curves)
    }
    if added:
        loader = view.loader._replace(load=partial(_from_both, view, other, added.keys()))
        view = replace(view, metrics=Metrics({**view.metrics, **added}), loader=loader)
    if other.media_count > view.media_count:
        loader = view.loader._replace(load_media=other.loader.load_media)
        view = replace(view, media=other.media, media_count=other.media_count, loader=loader)
    if other.total_steps and not view.total_steps:
        is_short = other.incomplete and (step_of(view) or 0) < other.total_steps
        view = replace(view, total_steps=other.total_steps, incomplete=is_short)
    return replace(view, params={**other.params, **view.params})


def _from_both(
    view: RunView,
    other: RunView,
    added: Collection[str],
    names: Collection[str] | None,
    superseded: bool,
) -> Histories:
    wanted = [name for name in added if names is None or name in names]
    rest = other.loader.load(wanted, superseded) if wanted else {}
    return {**view.loader.load(names, superseded), **rest}


def _ends(summary: Summary) -> tuple[float, ...]:
    return tuple(math.inf if v is None else v for v in (summary.last, summary.min, summary.max))


def _by_tag(view: RunView) -> dict[str, Summary]:
    return {_tag(name): summary for name, summary in view.metrics.items()}


def _tag(name: str) -> str:
    """As tensorboardX spells it, which makes `mAP50_B_` of `mAP50(B)`."""
    return re.sub(r"[^-/\w.]", "_", name)
