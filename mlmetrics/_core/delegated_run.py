"""A training that a child process does for its parent's run, as under Lightning's `ddp_spawn`."""

from __future__ import annotations

from pathlib import Path

from mlmetrics._core import resume
from mlmetrics._core.base_run import Clock, OnFinish
from mlmetrics._core.child_run import ChildRun, child_writer
from mlmetrics._core.owned_run import RecordedRun
from mlmetrics._core.point_writer import NullOutput
from mlmetrics._core.run import Run, implementation, rebind
from mlmetrics._core.template import template_of
from mlmetrics._journal.state import JournalState
from mlmetrics._model.scalars import to_step
from mlmetrics._util.log import guard
from mlmetrics.stop._evaluator import RuleEvaluator
from mlmetrics.stop._reason import kind_of


def delegate(run: Run) -> DelegatedRun | None:
    """If `run` is a mere handle on another process's run, give it that run's stop rules."""
    impl = implementation(run)
    if isinstance(impl, ChildRun) and not isinstance(impl, DelegatedRun):
        rebind(run, delegated := DelegatedRun(impl, run))
        return delegated
    return None


def take_childs_stop(parent: RecordedRun) -> None:
    """Stop `parent` if a rule has fired in a child process that trained for it."""
    if parent.has_child_files():
        run = resume.read_past(parent.journal_state()).run
        if run.stop_reason:
            parent.stop(run.stop_reason, kind_of(run))


class DelegatedRun(ChildRun):
    """A handle that applies the stop rules, and tells the journal how its training has ended."""

    def __init__(self, handle: ChildRun, run: Run) -> None:
        address = handle.target()
        rules = run.rules or template_of(run).rules
        super().__init__(address, handle.group)
        self.stop_reason, self.forked_from = handle.stop_reason, handle.forked_from
        self.evaluator = RuleEvaluator(rules, run) if rules else None
        self.writer = child_writer(address, self.evaluator.observers if self.evaluator else {})
        self._state: JournalState | None = None
        self._resumed = False
        if self.evaluator:
            self.evaluator.start({})

    def journal_state(self) -> JournalState | None:
        if not isinstance(self.writer.output, NullOutput):
            self._state = self._state or JournalState(Path(self.address.directory))
        return self._state

    def drive(self, clock: Clock | None, training: bool, on_finish: OnFinish) -> None:
        self.writer.clock = clock
        if clock and training:
            with guard("resuming a run"):
                self.resume_at(to_step(clock()))

    def resume_at(self, step: int) -> None:
        if self._resumed or not (state := self.journal_state()):
            return
        self._resumed = True
        names = self.evaluator.observers if self.evaluator else ()
        past = resume.read_past(state, names)
        if past.run.attempts and past.run.attempts[-1].resume_step is None:
            past = resume.read_past(state, names, (step, self.note))
        self.earlier_seconds = past.training_seconds
        if self.evaluator and self.address.attempt > 1:
            self.evaluator.start(past.histories)

    def reached(self, prefix: str) -> tuple[int, int]:
        """The step and epoch of an earlier training in this attempt, which another child did."""
        state = self.journal_state()
        run = resume.read_past(state).run if state else None
        if not run or not run.attempts or run.attempts[-1].resume_step is None:
            return 0, 0
        steps = (s.step for name, s in run.metrics.items() if name.startswith(prefix + "train/"))
        epoch = run.metrics.get(prefix + "epoch")
        return max(steps, default=0), int(epoch.last) if epoch else 0

    def stop(self, reason: str, kind: str = "") -> bool:
        if first := super().stop(reason, kind):
            self.note("outcome", state="stopped")
        return first

    def fail(self, error: BaseException | None) -> None:
        super().fail(error)
        if self.failure:
            self._report(self.failure.state)

    def recover(self) -> None:
        super().recover()
        self._report("stopped" if self.stop_reason else None)

    def _report(self, state: str | None) -> None:
        self.note_failure()
        self.note("outcome", state=state)
