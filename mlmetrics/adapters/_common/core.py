"""All that the adapters ask of `_core` beyond the public `Run`."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any, TypeVar

from mlmetrics._core import delegation, opening, ranks, restart, resume, saved_state
from mlmetrics._core.current import current
from mlmetrics._core.handle import Run, handle_of, live_of
from mlmetrics._core.handle import existing_run as existing_run
from mlmetrics._core.template import Template, template_of
from mlmetrics._core.template import offer as offer
from mlmetrics._model import Summary
from mlmetrics._model.history import History
from mlmetrics._process.failure import Failure
from mlmetrics._util.log import guard
from mlmetrics.alerts._steps import StepTimer

T = TypeVar("T")

_PRINTED = re.compile(r"^(?:[\w<>]+\.)*(\w+)(?:: (.*)|\n\Z)", re.M | re.S)


def held_by(run: Run, make: Callable[[Run], T]) -> T:
    """The one object that `run` holds for the adapters."""
    live = live_of(run)
    if live.timelines is None:
        new = make(run)
        live.timelines = live.timelines or new  # Another thread may have been quicker.
    found: T = live.timelines
    return found


def step_timer(run: Run | None) -> StepTimer:
    return StepTimer(live_of(run).health if run else None)


def at_end(run: Run, function: Callable[[], object]) -> None:
    live_of(run).on_end.append(function)


def is_implicit(run: Run) -> bool:
    return current.is_implicit(live_of(run))


def has_ended(run: Run) -> bool:
    return live_of(run).outcome.state is not None


def records(run: Run) -> bool:
    return live_of(run).address.records


def is_ending_badly(run: Run) -> bool:
    outcome = live_of(run).outcome
    return outcome.failure is not None or outcome.got_sigterm


def directory(run: Run) -> Path:
    return live_of(run).settings.root


def params(run: Run) -> dict[str, Any]:
    """The user's own, as this process has logged them."""
    return dict(live_of(run).writer.params)


def summaries(run: Run) -> Mapping[str, Summary]:
    state = live_of(run).journal_state()
    return resume.read_past(state).run.metrics if state else {}


def histories(run: Run, names: Collection[str]) -> Mapping[str, History]:
    state = live_of(run).journal_state() if names else None
    return resume.read_past(state, names).histories if state else {}


def make_current(run: Run) -> None:
    with current.starting():
        current.set(live_of(run))


def start_implicit() -> Run:
    with current.starting():
        return handle_of(current.set(opening.implicit_run()))


def template(run: Run | None) -> Template:
    return template_of(live_of(run)) if run else Template()


def enter_trial(run: Run) -> None:
    live_of(run).is_trial = True
    run.__enter__()


def start_beside(parent: Run | None, labels: Mapping[str, str]) -> Run:
    if parent is not None:
        with guard("starting a trial's run"):
            own = template(parent)
            labels = {**own.arguments.get("labels", {}), "parent": parent.run_id, **labels}
            return Run(
                run_id=f"{parent.run_id}-{os.urandom(4).hex()}",
                **{**own.arguments, "labels": labels},
                params=own.params,
                sinks=own.sinks,
                stop=own.rules,
            )
    return handle_of(opening.implicit_run(labels))


def finish(run: Run) -> None:
    """Unlike `Run.finish`, this takes no notice of an exception that is being handled."""
    live_of(run).finish()


def reopen(run: Run) -> None:
    with current.starting():
        restart.reopen(live_of(run))


def failure(run: Run) -> str | None:
    """The state that an exception has given the run so far: "failed" or "terminated"."""
    found = live_of(run).outcome.failure
    return found.state if found else None


def fail(run: Run, error: BaseException | str | None) -> None:
    """`error` may be a traceback that a tuner or a launcher has kept only as text."""
    outcome = live_of(run).outcome
    if not isinstance(error, str):
        outcome.fail(error)
    elif found := _PRINTED.search(error.rpartition('\n  File "')[2].partition("\n")[2]):
        outcome.record(Failure("failed", found[1], found[2] or ""))
    else:
        outcome.record(Failure("failed", "Exception", error))


def recover(run: Run) -> None:
    if not has_ended(run):
        live_of(run).outcome.recover()


def fork_step(run: Run) -> int:
    """The step at which a branch has left its parent, or 0."""
    return live_of(run).writer.fork_step


def parse_state(state: object) -> saved_state.SavedState:
    """What `Run.state_dict()` gave. Raises ValueError."""
    return saved_state.parse(state)


def begin_training(run: Run, saved: Any, declare: Callable[[], None]) -> None:
    """Call `declare`, which says where training begins, and load a checkpoint's state."""
    live = live_of(run)
    if saved and live.address.attempt == 1:  # first, or it would warn of its empty disk
        saved_state.load(live, saved)
    declare()
    if saved and live.address.attempt > 1:
        saved_state.load(live, saved)


def train_for_parent(run: Run, prefix: str) -> tuple[int, int] | None:
    """If `run` is another process's, take its stop rules. Returns its step and epoch so far."""
    live = live_of(run)
    return delegation.reached(live, prefix) if delegation.delegate(live) else None


def start_over(run: Run, step: int, since: float, names: Collection[str]) -> None:
    restart.start_over(live_of(run), step, since, names)


def start_fold(run: Run) -> None:
    """Start Plateau and Target afresh, for another model."""
    live = live_of(run)
    if live.rules and live.rules.start_fold() and live.outcome.stop_kind in ("Plateau", "Target"):
        live.outcome.withdraw_stop()


def jax_rank() -> tuple[int, int] | None:
    return ranks.of_jax()


def set_rank(given: Run | None, rank: int, world_size: int) -> None:
    group = ranks.of_framework = ranks.Group(rank, world_size)
    for run in filter(None, {given, existing_run()}):
        restart.set_group(live_of(run), group)
