"""Puts a training or an evaluation that begins at the right steps of its run."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import mlmetrics
from mlmetrics._core import restart, resume, saved_state
from mlmetrics._core.handle import live_of
from mlmetrics._model.scalars import Unusable, to_value
from mlmetrics._util.log import logger
from mlmetrics.adapters._common.trainings import Restart, Training, trainings_of


def follow(run: mlmetrics.Run, new: Training, previous: Training, how: Restart) -> None:
    """Set the offsets of `new`, which comes after `previous` in the same run."""
    impl = live_of(run)
    if how == "over" or (how == "continues" and new.first and new.first >= previous.last):
        new.offset, new.epoch_offset = previous.offset, previous.epoch_offset
    else:
        new.offset = max(previous.end - new.first, 0)
        new.epoch_offset = max(previous.epochs + previous.epoch_offset - new.epochs, 0)
    if how != "unrelated":
        new.names |= previous.names
    if how == "over":
        restart.start_over(live_of(run), new.first + new.offset, previous.began, previous.names)
    is_afresh = how == "unrelated" and impl.rules and impl.rules.start_fold()
    if is_afresh and impl.outcome.stop_kind in ("Plateau", "Target"):
        impl.outcome.withdraw_stop()


def parse_state(run: mlmetrics.Run, state: Any) -> tuple[saved_state.SavedState, int, int] | None:
    """The run's state and the offsets in a tracker's `state_dict()`, unless it is another run's."""
    if not state:
        return None
    try:
        saved = saved_state.parse(state["run"])
        offsets = int(state["offset"]), int(state["epoch_offset"])
    except (LookupError, TypeError, ValueError) as error:
        logger.warning("The checkpoint's record of the run is ignored: %r", error)
        return None
    return (saved, *offsets) if (saved.job, saved.run_id) == (run.job, run.run_id) else None


def evaluation_step(run: mlmetrics.Run, prefix: str, model: object, step: int | None) -> int:
    """The run's step for weights at the framework's `step`, or for None the likeliest one."""
    if previous := trainings_of(run).latest.get(prefix):
        previous.catch_up(live_of(run))
    if step is not None:
        is_its = previous and (previous.trains(model) or previous.first < step <= previous.last)
        return step + (previous.offset if previous and is_its else 0)
    if previous:
        return previous.end
    state = live_of(run).journal_state()
    metrics = resume.read_past(state).run.metrics if state else {}
    return max((summary.step for summary in metrics.values()), default=0)


def value_at(run: mlmetrics.Run, name: str, step: int) -> float:
    """The last value of `name` up to `step`, or 0."""
    state = live_of(run).journal_state()
    history = resume.read_past(state, [name]).histories.get(name, ()) if state else ()
    values = [point.value for point in history if point.step <= step]
    return values[-1] if values else 0.0


def without_replacing(run: mlmetrics.Run, values: Mapping[str, Any], step: int) -> dict[str, Any]:
    """`values`, each under another name if its own has a different value at `step`.

    One that an earlier step has already is left out, or it would become the last value.
    """
    if (state := live_of(run).journal_state()) is None:
        return dict(values)
    known = resume.read_past(state).run.metrics
    later = [name for name in values if name in known and known[name].step != step]
    there = {name: summary.last for name, summary in known.items() if summary.step == step}
    for name, history in resume.read_past(state, later).histories.items() if later else ():
        there.update((name, point.value) for point in history if point.step == step)
    kept = {}
    for name, value in values.items():
        if name in there and not _differs(value, there[name]):
            if name in later:
                continue
        elif name in there:
            scope, slash, metric = name.rpartition("/")
            name = f"{scope}{slash}evaluated/{metric}"
        kept[name] = value
    return kept


def _differs(value: Any, other: float) -> bool:
    try:
        return not math.isclose(to_value(value), other, rel_tol=1e-5)
    except Unusable:
        return True  # so that the run says what is wrong with it
