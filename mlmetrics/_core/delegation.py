"""A training that a child process does for its parent's run, as under Lightning's `ddp_spawn`."""

from __future__ import annotations

from pathlib import Path

from mlmetrics._core import resume
from mlmetrics._core.live_run import LiveRun
from mlmetrics._core.parent import ParentBackend, child_writer
from mlmetrics._core.point_writer import NullOutput
from mlmetrics._core.template import template_of
from mlmetrics._journal.state import JournalState
from mlmetrics.stop._evaluator import RuleEvaluator


def delegate(run: LiveRun) -> bool:
    """Let a handle on another process's run apply its stop rules and report how training ends.

    False if it is no handle, or does so already.
    """
    if not isinstance(run.backend, ParentBackend) or run.outcome.is_relayed:
        return False
    backend = ParentBackend(run.backend.target(), is_forked=run.backend.is_forked)
    run.given_rules = run.given_rules or template_of(run).rules
    run.rules = RuleEvaluator(run.given_rules, run) if run.given_rules else None
    writer = child_writer(backend.address, run.rules.observers if run.rules else {})
    writer.params.update(run.writer.params)
    if not isinstance(writer.output, NullOutput):
        backend.state = JournalState(Path(backend.address.directory))
    run.attach(backend, writer)
    run.outcome.is_relayed = True
    if run.rules:
        run.rules.start({})
    return True


def reached(run: LiveRun, prefix: str) -> tuple[int, int]:
    """The step and epoch of an earlier training in this attempt, which another child did."""
    state = run.journal_state()
    past = resume.read_past(state).run if state else None
    if not past or not past.attempts or past.attempts[-1].resume_step is None:
        return 0, 0
    steps = (s.step for name, s in past.metrics.items() if name.startswith(prefix + "train/"))
    epoch = past.metrics.get(prefix + "epoch")
    return max(steps, default=0), int(epoch.last) if epoch else 0
