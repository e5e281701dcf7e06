"""A run in a few numbers: aggregates of each metric, wall time and time to accuracy."""

from __future__ import annotations

import math
import os
import re
import statistics
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from mlmetrics._model import NotFound, Point, training_time
from mlmetrics._model.columns import extremes
from mlmetrics._model.history import History
from mlmetrics._model.names import matching
from mlmetrics._util.checks import checked_mode, finite, reaches
from mlmetrics._util.log import logger
from mlmetrics.analysis import _summary_config
from mlmetrics.analysis._bare_tags import with_bare_tags

if TYPE_CHECKING:
    from mlmetrics.readers import RunView

PEAKS = {
    "peak_host_memory_bytes": re.compile(r"system/memory(_peak)?_bytes"),
    "peak_gpu_memory_bytes": re.compile(r"system/gpu\d+/memory(_peak)?_bytes"),
}


def time_to_accuracy(
    histories: Mapping[str, Sequence[Point]],
    tag: str,
    threshold: float,
    *,
    mode: str = "max",
    start_time: float | None = None,
) -> Point | None:
    """The first point of `tag` at or past `threshold`, with the seconds until then as its value.

    None if it is never reached. The time runs from `start_time`, else from the earliest point of
    any metric. For a resumed run use `summarize`, which leaves out the time between attempts.
    """
    if not isinstance(histories, Mapping):
        raise TypeError(
            f"histories must be a mapping like view.histories(), not a {type(histories).__name__}"
        )
    mode, threshold = checked_mode(mode), finite(threshold, "threshold")
    start = None if start_time is None else _seconds(start_time, "start_time")
    point = first_reaching(histories, tag, threshold, mode)
    if point is None:
        return None
    if start is None:
        start = min(point.timestamp for history in histories.values() for point in history)
    _check_order(start, point.timestamp, f"{tag!r} reached {threshold:g}")
    return point._replace(value=point.timestamp - start)


def summarize(
    view: RunView,
    config: Mapping[str, Any] | str | os.PathLike[str] | None = None,
    *,
    start_time: float | None = None,
    stop_time: float | None = None,
) -> dict[str, Point | None]:
    """`<tag>_<strategy>` for each metric, `total_wall_time`, peak memory and `time_to_accuracy`.

    `config` is a mapping or a JSON file, with any of `default_aggregation_strategies`,
    `metric_to_aggregation_strategies`, `tags_to_ignore` and `time_to_accuracy`. `start_time` and
    `stop_time` replace the run's own in the two times; they select no points. A value is None
    where there is none: an accuracy never reached, or no finite point to aggregate.
    """
    if not hasattr(view, "histories"):
        raise TypeError(
            f"view must be what mlmetrics.read().run(run_id) gives, not a {type(view).__name__}"
        )
    wanted = _summary_config.parse(_summary_config.collection(_summary_config.load(config)))
    view = with_bare_tags(view, wanted)
    start = view.start_time if start_time is None else _seconds(start_time, "start_time")
    stop = view.end_time if stop_time is None else _seconds(stop_time, "stop_time")
    histories = {tag: history for tag, history in view.histories().items() if history}
    if not histories:
        logger.warning("Run %r has no metrics, so its summary is empty.", view.run_id)
        return {}

    result = {
        f"{tag}_{strategy}": aggregate(histories[tag], strategy)
        for tag, strategies in wanted.plan(histories).items()
        for strategy in strategies
    }
    if stop is None:  # It is running or lost: the time is that up to its last sign of life.
        stop = max(
            view.liveness.heartbeat, *(max(history.timestamps) for history in histories.values())
        )
    if start_time is not None or stop_time is not None:
        _check_order(start, stop, "the run's end" if stop_time is None else "stop_time")
    last_step = max(history[-1].step for history in histories.values())
    result["total_wall_time"] = Point(last_step, training_time(view, start, stop), stop)

    if goal := wanted.goal:
        point = first_reaching(histories, goal.tag, goal.threshold, goal.mode)
        if point and start_time is not None:
            _check_order(start, point.timestamp, f"{goal.tag!r} reached {goal.threshold:g}")
        result["time_to_accuracy"] = point and point._replace(
            value=training_time(view, start, point.timestamp)
        )
    return result | peaks(view, histories)


def aggregate(history: History, strategy: str) -> Point | None:
    if strategy == "final":
        return history[-1]
    if strategy in ("min", "max"):
        ends = extremes(history.values)
        return history[ends[strategy == "max"]] if ends else None
    values = list(filter(math.isfinite, history.values))
    if not values:
        return None
    if strategy == "median":
        values.sort()
        values = values[(len(values) - 1) // 2 : len(values) // 2 + 1]
    try:
        return history[-1]._replace(value=statistics.fmean(values))
    except OverflowError:  # A loss that explodes can pass the largest float in sum.
        return history[-1]._replace(value=sum(value / len(values) for value in values))


def peaks(view: RunView, histories: Mapping[str, History]) -> dict[str, Point | None]:
    if len(view.attempts) > 1 and any(tag.startswith("system/") for tag in histories):
        # Memory that an attempt took just before it died is what a user is looking for.
        histories = view.histories(superseded=True)
    found: dict[str, Point | None] = {}
    for key, pattern in PEAKS.items():
        highs = (aggregate(h, "max") for tag, h in histories.items() if pattern.fullmatch(tag))
        if peak := max(filter(None, highs), key=lambda point: point.value, default=None):
            found[key] = peak
    return found


def first_reaching(
    histories: Mapping[str, Sequence[Point]], pattern: str, threshold: float, mode: str
) -> Point | None:
    tags = sorted(matching(pattern, histories))
    if not tags:
        raise NotFound("metric", pattern, histories)
    if len(tags) > 1:
        raise ValueError(
            f"time to accuracy takes one metric, and {pattern!r} matches "
            + ", ".join(map(repr, tags))
        )
    return next((p for p in histories[tags[0]] if reaches(p.value, threshold, mode)), None)


def _seconds(moment: Any, source: str) -> float:
    """Seconds since the epoch, from those or from a datetime."""
    return finite(moment.timestamp() if hasattr(moment, "timestamp") else moment, source)


def _check_order(start: float, then: float, what: str) -> None:
    if start > then:
        raise ValueError(
            f"start_time, {start:.3f}, is later than {what}, at {then:.3f}; "
            "times are in seconds since the epoch"
        )
