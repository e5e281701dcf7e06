"""A run's state as it travels in a model's checkpoint: `Run.state_dict()`."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from mlmetrics._core.live_run import LiveRun
from mlmetrics._model import MAX_NAMES, Point
from mlmetrics._model.scalars import Unusable, to_name, to_step
from mlmetrics._util.log import short_repr
from mlmetrics._util.threads import run_in_thread

_VERSION = 1


@dataclass(frozen=True, kw_only=True)
class SavedState:
    version: int = _VERSION
    job: str
    run_id: str
    step: int
    start: float
    attempt_start: float
    seconds: float
    rank: int = 0  # The order of the attempt that saved it.
    # For each name: its count, and its last, least and greatest point.
    metrics: dict[str, list[Any]]
    rules: list[dict[str, Any]] = field(default_factory=list)


def save(run: LiveRun) -> dict[str, Any]:
    used = run.budget_used()
    metrics, starts = _read(run)
    step = max(
        [used.step, *(last[0] for _, last, _, _ in metrics.values() if not run.writer.clock)]
    )
    saved = SavedState(
        job=run.address.job,
        run_id=run.address.run_id,
        step=step,
        start=min([*starts.values(), used.timestamp - used.value]),
        attempt_start=starts.get(run.address.attempt, 0.0),
        seconds=used.value,
        rank=_rank(run),
        metrics=metrics,
        rules=run.rules.state_dict() if run.rules else [],
    )
    # Plain lists and strict JSON, which any checkpoint format takes. float() reads "NaN" back.
    return dict(json.loads(json.dumps(asdict(saved)), parse_constant=str))


def parse(state: object) -> SavedState:
    """Raises ValueError for what `save` cannot have given."""
    try:
        if not isinstance(state, Mapping) or state["version"] > _VERSION:
            raise TypeError
        if len(state["metrics"]) > MAX_NAMES or not math.isfinite(
            state["start"] + state["seconds"]
        ):
            raise ValueError
        return SavedState(
            job=str(state["job"]),
            run_id=str(state["run_id"]),
            step=to_step(state["step"]),
            start=float(state["start"]),
            attempt_start=float(state["attempt_start"]),
            seconds=max(float(state["seconds"]), 0.0),
            rank=int(state.get("rank", 0)),
            metrics={
                to_name(name): [
                    int(count),
                    _point(last),
                    low and _point(low),
                    high and _point(high),
                ]
                for name, (count, last, low, high) in state["metrics"].items()
            },
            rules=[dict(rule) for rule in state["rules"]],
        )
    except (AttributeError, LookupError, OverflowError, TypeError, ValueError, Unusable):
        raise ValueError(
            "the state must be what Run.state_dict() gave, in this version of mlmetrics or an "
            f"earlier one, not {short_repr(state)}"
        ) from None


def load(run: LiveRun, saved: SavedState) -> None:
    """Carry on from `saved`. Of its summaries, the journal takes only what it lacks."""
    if _read(run)[1].get(run.address.attempt) == saved.attempt_start:
        return  # This attempt saved it, as when a loop goes back to its best weights.
    if run.address.attempt > 1:
        run.resumption.resume_at(saved.step)
    elif run.backend.is_owner:
        run.resumption.begins_at(saved.step)
    metrics, _ = _read(run)
    # What was logged after the checkpoint's step is superseded, so it need not be there.
    journal = run.journal_state()
    # What a store has given may be an estimate, which the checkpoint replaces.
    if (journal and journal.description.has_carried) or any(
        last.step <= saved.step and metrics.get(name, [0])[0] < count
        for name, (count, last, _, _) in saved.metrics.items()
    ):
        fields = {"start": saved.start, "seconds": saved.seconds, "metrics": saved.metrics}
        run.writer.note("carried", attempt=run.address.attempt, rank=saved.rank, **fields)
        metrics = _read(run)[0] or saved.metrics
        run.writer.continue_from({name: row[1].step for name, row in metrics.items()}, set())
    if run.backend.sending:
        run.backend.sending.rules_are_loaded()
    run.resumption.has_trained(saved.seconds)
    if run.rules:
        run.rules.load_state_dict(saved.rules)


def _read(run: LiveRun) -> tuple[dict[str, list[Any]], dict[int, float]]:
    """The journal's summaries, and when each attempt began."""
    if (journal := run.journal_state()) is None:
        return {}, {}

    def read() -> tuple[dict[str, list[Any]], dict[int, float]]:
        with journal.lock:
            journal.update()
            rows = {n: [s.count, s.last, s.low, s.high] for n, s in journal.summaries.items()}
            return rows, {number: attempt.start for number, attempt in journal.attempts.items()}

    return run_in_thread(read)


def _rank(run: LiveRun) -> int:
    journal = run.journal_state()
    order = run_in_thread(journal.info).order if journal else None
    return order.rank if order else 0


def _point(row: Any) -> Point:
    step, value, timestamp = row
    return Point(to_step(step), float(value), float(timestamp))
