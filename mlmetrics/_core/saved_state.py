"""A run's state as it travels in a model's checkpoint: `Run.state_dict()`."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from dataclasses import astuple, dataclass, replace
from typing import Any

from mlmetrics._core.live_run import LiveRun
from mlmetrics._core.resume import read_past
from mlmetrics._model import MAX_NAMES, Parent
from mlmetrics._model.digest import Digest
from mlmetrics._model.facts import (
    AttemptFacts,
    digests_from_json,
    facts_from_json,
    facts_to_json,
)
from mlmetrics._model.scalars import Unusable, to_name, to_step
from mlmetrics._util.log import short_repr

_VERSION = 2


@dataclass(frozen=True, kw_only=True)
class SavedState:
    job: str
    run_id: str
    step: int
    seconds: float
    metrics: Mapping[str, Digest]
    has_gap: bool
    attempts: list[AttemptFacts]  # Mentions of them. The last one has saved the state.
    parent: Parent | None
    rules: list[dict[str, Any]]


def save(run: LiveRun) -> dict[str, Any]:
    used, journal = run.budget_used(), run.journal_state()
    info = read_past(journal).run if journal else None
    totals = info.totals if info else None
    metrics = totals.metrics if totals else {}
    steps = [] if run.writer.clock else [d.last.step for d in metrics.values() if d.last]
    saved = {
        "version": _VERSION,
        "job": run.address.job,
        "run_id": run.address.run_id,
        "step": max([used.step, *steps]),
        "seconds": used.value,
        "metrics": metrics,
        "has_gap": bool(totals and totals.has_gap),
        "attempts": [facts_to_json(each.mention()) for each in (totals.facts if totals else ())],
        "parent": astuple(info.parent) if info and info.parent else None,
        "rules": run.rules.state_dict() if run.rules else [],
    }
    # Plain lists and strict JSON, which any checkpoint format takes. float() reads "NaN" back.
    return dict(json.loads(json.dumps(saved), parse_constant=str))


def parse(state: object) -> SavedState:
    """Raises ValueError for what `save` cannot have given."""
    try:
        if not isinstance(state, Mapping) or state["version"] > _VERSION:
            raise TypeError
        seconds, attempts = max(float(state["seconds"]), 0.0), _attempts(state)
        times = seconds + sum(each.start + each.end for each in attempts)
        if len(state["metrics"]) > MAX_NAMES or not math.isfinite(times):
            raise ValueError
        step, parent = to_step(state["step"]), state.get("parent")
        if attempts:  # The journal learns only now and then that an attempt is still alive.
            *earlier, last = attempts
            own = max(seconds - sum(each.end - each.start for each in earlier), 0.0)
            attempts[-1] = replace(last, end=last.start + own, last_step=step)
        return SavedState(
            job=str(state["job"]),
            run_id=str(state["run_id"]),
            step=step,
            seconds=seconds,
            metrics={to_name(n): d for n, d in digests_from_json(state["metrics"]).items()},
            has_gap=bool(state.get("has_gap")),
            attempts=attempts,
            parent=Parent(str(parent[0]), str(parent[1]), to_step(parent[2])) if parent else None,
            rules=[dict(rule) for rule in state["rules"]],
        )
    except (AttributeError, LookupError, OverflowError, TypeError, ValueError, Unusable):
        raise ValueError(
            "the state must be what Run.state_dict() gave, in this version of mlmetrics or an "
            f"earlier one, not {short_repr(state)}"
        ) from None


def load(run: LiveRun, saved: SavedState) -> None:
    """Carry on from `saved`. Of its summaries, only what the journal lacks comes to count."""
    # Every rank may load what rank 0 has saved.
    own_ids = run.run_id, run.run_id.removesuffix(f".rank{run.settings.group.rank}")
    if saved.job != run.job or saved.run_id not in own_ids:
        run.resumption.fork(Parent(saved.job, saved.run_id, saved.step))
        if run.address.attempt == 1:
            steps = {name: d.last.step for name, d in saved.metrics.items() if d.last}
            run.writer.continue_from(steps, set())
        return
    if saved.parent:
        run.resumption.fork(saved.parent)
    journal = run.journal_state()
    now = read_past(journal).run.attempts if journal else ()
    if now and saved.attempts and now[-1].id == saved.attempts[-1].id:
        return  # This attempt saved it, as when a loop goes back to its best weights.
    if run.backend.sending:
        run.backend.sending.rules_are_loaded()
    if journal and saved.run_id == run.run_id:
        mentions = [facts_to_json(each) for each in saved.attempts]
        run.writer.note("loaded", attempts=mentions, metrics=saved.metrics, has_gap=saved.has_gap)
    if run.address.attempt > 1:
        run.resumption.resume_at(saved.step)
    elif run.backend.is_owner:
        run.resumption.begins_at(saved.step)
    if journal:
        metrics = read_past(journal).run.metrics
        run.writer.continue_from({name: each.step for name, each in metrics.items()}, set())
    run.resumption.has_trained(saved.seconds)
    if run.rules:
        run.rules.load_state_dict(saved.rules)


def _attempts(state: Mapping[str, Any]) -> list[AttemptFacts]:
    if state["version"] > 1:
        return [facts_from_json(each).mention() for each in state["attempts"]]
    # Release 0.2.0 named only the attempt that saved it, which then stands for all.
    start, key = float(state["start"]), int(state["attempt_start"] * 1000)
    after = max(int(state.get("rank", 0)) - 1, 0)
    return [AttemptFacts(id=key, after=after, start=start, end=start)] if key else []
