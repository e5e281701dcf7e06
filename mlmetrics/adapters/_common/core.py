"""All that the adapters ask of `_core` beyond the public `Run`."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from mlmetrics._api import current
from mlmetrics._core import ranks, restart, resume, saved_state
from mlmetrics._core.delegated_run import delegate
from mlmetrics._core.failure import Failure, step_reached
from mlmetrics._core.owned_run import OwnedRun
from mlmetrics._core.run import Run, implementation, implicit_run, prepare, rebind
from mlmetrics._core.template import Template, share, template_of
from mlmetrics._model import RunError, Summary
from mlmetrics._model.history import History
from mlmetrics._util.log import guard

T = TypeVar("T")

_PRINTED = re.compile(r"^(?:[\w<>]+\.)*(\w+)(?:: (.*)|\n\Z)", re.M | re.S)


def held_by(run: Run, make: Callable[[Run], T]) -> T:
    """The one object that `run` holds for the adapters."""
    found: T = vars(run).get("trainings") or vars(run).setdefault("trainings", make(run))
    return found


def at_end(run: Run, function: Callable[[], object]) -> None:
    implementation(run).on_end.append(function)


def existing_run() -> Run | None:
    return current.existing()


def is_implicit(run: Run) -> bool:
    """Whether a call of `log()` or an adapter started the run, rather than the user."""
    impl = implementation(run)
    return isinstance(impl, OwnedRun) and impl.recipe.lenient and current.is_latest(run)


def has_ended(run: Run) -> bool:
    return implementation(run).state is not None


def directory(run: Run) -> Path | None:
    impl = implementation(run)
    return impl.settings.root if isinstance(impl, OwnedRun) else None


def params(run: Run) -> dict[str, Any]:
    """The user's own, as this process has logged them."""
    return dict(implementation(run).writer.params)


def summaries(run: Run) -> Mapping[str, Summary]:
    state = implementation(run).journal_state()
    return resume.read_past(state).run.metrics if state else {}


def histories(run: Run, names: Collection[str]) -> Mapping[str, History]:
    state = implementation(run).journal_state() if names else None
    return resume.read_past(state, names).histories if state else {}


def make_current(run: Run) -> Run:
    with current.starting():
        return current.set(run)


def start_implicit() -> Run:
    with current.starting():
        return current.set(implicit_run())


def template(run: Run | None) -> Template:
    return template_of(run) if run else Template()


def offer_template(given: Run | None) -> None:
    """The adapter may be on its way to a child process, which then needs the run's stop rules."""
    with guard("handing a run's settings on"):
        if run := given or current.owned():
            share(run)


def start_beside(parent: Run | None, labels: Mapping[str, str]) -> Run:
    if parent is not None:
        with guard("starting a trial's run"):
            own = template_of(parent)
            labels = {**own.arguments.get("labels", {}), "parent": parent.run_id, **labels}
            return Run(
                run_id=f"{parent.run_id}-{os.urandom(4).hex()}",
                **{**own.arguments, "labels": labels},
                params=own.params,
                sinks=own.sinks,
                stop=own.rules,
            )
    return implicit_run(labels=labels)


def finish(run: Run) -> None:
    """Unlike `Run.finish`, this takes no notice of an exception that is being handled."""
    implementation(run).finish(None, None)


def reopen(run: Run) -> None:
    """Begin a new attempt of an implicit run that has finished. Its outcome stays."""
    old = implementation(run)
    assert isinstance(old, OwnedRun)
    with current.starting():
        settings = replace(old.settings, run_id=run.run_id, id_source="argument")
        rebind(run, new := prepare(run, settings, old.recipe, (), None)())
    new.failure = old.failure
    if old.stop_reason:
        new.stop(old.stop_reason, old.stop_kind)


def failure(run: Run) -> str | None:
    """ "failed" or "terminated", if an exception has ended the run's latest training."""
    found = implementation(run).failure
    return found.state if found else None


def fail(run: Run, error: BaseException | str | None) -> None:
    impl = implementation(run)
    if not isinstance(error, str):
        impl.fail(error)
    elif impl.state is None:
        found = _PRINTED.search(error.rpartition('\n  File "')[2].partition("\n")[2])
        kind, message = (found[1], found[2] or "") if found else ("Exception", error)
        step = impl.failure.error.step if impl.failure and impl.failure.error else None
        described = RunError(kind, message, step_reached(impl) if step is None else step)
        impl.failure = Failure("failed", described, seen=True)


def recover(run: Run) -> None:
    if not has_ended(run):
        implementation(run).recover()


def parse_state(run: Run, state: object) -> saved_state.SavedState | None:
    """What `Run.state_dict()` gave, unless it is another run's. Raises ValueError."""
    saved = saved_state.parse(state)
    return saved if (saved.job, saved.run_id) == (run.job, run.run_id) else None


def begin_training(run: Run, saved: Any, declare: Callable[[], None]) -> None:
    """Call `declare`, which says where training begins, and load a checkpoint's state."""
    impl = implementation(run)
    if saved and impl.address.attempt == 1:  # first, or it would warn of its empty disk
        saved_state.load(impl, saved)
    declare()
    if saved and impl.address.attempt > 1:
        saved_state.load(impl, saved)


def train_for_parent(run: Run, prefix: str) -> tuple[int, int] | None:
    """If `run` is another process's, take its stop rules. Returns its step and epoch so far."""
    child = delegate(run)
    return child.reached(prefix) if child else None


def start_over(run: Run, step: int, since: float, names: Collection[str]) -> None:
    restart.start_over(run, step, since, names)


def start_fold(run: Run) -> None:
    """Start Plateau and Target afresh, for another model."""
    impl = implementation(run)
    if impl.evaluator and impl.evaluator.start_fold() and impl.stop_kind in ("Plateau", "Target"):
        impl.stop_reason, impl.stop_kind = None, ""
        impl.note("stop", reason=None, kind=None)


def set_rank(given: Run | None, rank: int, world_size: int) -> None:
    group = ranks.of_framework = ranks.Group(rank, world_size)
    for run in filter(None, {given, current.existing()}):
        restart.set_group(run, group)
