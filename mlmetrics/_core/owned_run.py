"""A run in the process that started it: its stop rules, its journal and its final state."""

from __future__ import annotations

import sys
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from mlmetrics._core.base_run import BaseRun, Clock, Error, OnFinish, Stats
from mlmetrics._core.child_run import child_writer
from mlmetrics._core.config import Settings
from mlmetrics._core.point_writer import NullOutput, PointWriter, RecentOutput, RecordOutput
from mlmetrics._core.session import Session
from mlmetrics._journal import files
from mlmetrics._model.scalars import to_step
from mlmetrics._process import context, lifecycle
from mlmetrics._process.children import Address
from mlmetrics._util.log import WarnOnce, guard
from mlmetrics._util.threads import run_in_thread

if TYPE_CHECKING:
    from mlmetrics._core.resume import Rerun
    from mlmetrics._journal.state import JournalState
    from mlmetrics._model.history import History
    from mlmetrics.sinks._base import BaseSink
    from mlmetrics.stop._evaluator import RuleEvaluator
    from mlmetrics.system._sampler import Sampler


class Recipe(NamedTuple):
    """The arguments of `init()` that are not settings. `lenient`: `log()` has started the run."""

    rank: int | None = None
    sinks: Any = ()
    pushgateway: str | None = None
    system: bool = False
    resume_step: int | None = None
    lenient: bool = True


class OwnedRun(BaseRun):
    """A run of this process. It checks arguments and applies stop rules, but records nothing."""

    is_owner = True

    def __init__(
        self,
        settings: Settings,
        recipe: Recipe,
        evaluator: RuleEvaluator | None,
        address: Address | None = None,
        output: RecordOutput | None = None,
    ) -> None:
        self._observers = evaluator.observers if evaluator else {}
        output = output or (RecentOutput() if settings.group.rank else NullOutput())
        writer = PointWriter(output, strict=settings.strict, observers=self._observers)
        super().__init__(address or settings.address_without_journal(), settings.group, writer)
        self.settings, self.recipe, self.evaluator = settings, recipe, evaluator
        self._on_finish: OnFinish = None
        self._once = WarnOnce()

    def begin(self, params: object) -> None:
        histories = self._restore(self.recipe.resume_step)
        if params is not None:
            self.writer.log_params(params)
        if self.evaluator:
            self.evaluator.start(histories)
        if sys.modules.keys() & {"IPython", "hydra", "optuna"}:
            from mlmetrics._core import hosts

            hosts.watch(self, implicit=self.recipe.lenient)

    def fallback_writer(self) -> PointWriter:
        if context.exiting:
            return child_writer(self.address)
        message = "has finished, so what is logged to it is dropped. Start another with init()."
        self._once.warn("finished", f"Run {self.address.run_id!r} {message}")
        return PointWriter(NullOutput())

    def drive(self, clock: Clock | None, training: bool, on_finish: OnFinish) -> None:
        self.writer.clock, self._on_finish = clock, on_finish
        if clock and training:
            with guard("resuming a run"):
                self.resume_at(to_step(clock()))

    def finish(self, state: str | None, timeout: float | None, error: Error = None) -> bool:
        self._end(state, error)
        return True

    def _restore(self, step: int | None) -> Mapping[str, History]:
        """Continue from earlier attempts. Returns their points of the metrics that rules watch."""
        return {}

    def _current_step(self) -> int:
        clock = self.writer.clock
        return clock() if clock else self.writer.step or 0

    def _end(self, state: str | None, error: BaseException | None) -> str:
        """Stop taking points, and return the final state. Safe to call again."""
        on_finish, self._on_finish = self._on_finish, None
        with guard("ending a run"):
            if error is not None:
                self.fail(error)
                # A SIGTERM handler that calls sys.exit() ends the run as terminated, not as failed.
                if self.failure and not isinstance(error, SystemExit):
                    state = state or self.failure.state
            while self.on_end:
                self.on_end.pop()()
        # A signal may have come in the middle of a step, or of a wait for a device.
        if on_finish and not self.got_sigterm():
            with guard("taking an adapter's last record"):
                on_finish()
        if self.state is None:
            usual = "stopped" if self.stop_reason else "finished"
            usual = self.failure.state if self.failure else usual
            state = state or ("terminated" if self.got_sigterm() else usual)
            if state == "failed" and self.failure:
                with guard("recording why a run has failed"):
                    self.note_failure()
            self.state = state
            self._close()
        return self.state

    def _close(self) -> None:
        self.writer.close()
        if self.evaluator:
            self.evaluator.close()


class RecordedRun(OwnedRun):
    """A run of this process with a journal, and optionally sinks and system metrics."""

    def __init__(
        self,
        settings: Settings,
        recipe: Recipe,
        evaluator: RuleEvaluator | None,
        sinks: list[BaseSink],
        sampler: Sampler | None,
    ) -> None:
        self.session = session = Session(settings, self._end, lenient=recipe.lenient)
        super().__init__(settings, recipe, evaluator, session.address, session.journal.writer)
        self.sinks, self.sampler = sinks, sampler
        self.resumed = False
        self.handed_on_rules = False  # to the runs of trials, or to a child process
        self.shared_params: dict[str, Any] | None = None  # once children can read its template
        self.rerun: Rerun | None = None

    def begin(self, params: object) -> None:
        try:
            if self.sinks:
                self.session.attach(self.sinks)
            super().begin(params)
            if self.session.sending:
                self.session.sending.carry_on(self)
            if self.sampler:
                record = self.writer.log_background
                self.sampler.start(lambda sample: record(sample, self._current_step()))
        finally:
            self.session.start()  # Also after a failure, which its threads must record.

    def fallback_writer(self) -> PointWriter:
        if context.exiting and self.session.senders:
            message = "was logged to after its exit. That is in the journal, but no sink has it."
            self._once.warn("late", f"Run {self.address.run_id!r} {message}")
        return super().fallback_writer()

    def journal_state(self) -> JournalState:
        return self.session.journal.state

    def resume_at(self, step: int) -> None:
        if not self.resumed and self.state is None:
            self.supersede(step)

    def apply_rules(self) -> None:
        super().apply_rules()
        if self.shared_params is not None and not self.writer.clock:
            from mlmetrics._core.delegated_run import take_childs_stop

            take_childs_stop(self)
        if self.evaluator and self.stop_reason is None:
            writer, warner = self.writer, self.evaluator.missing_metric
            if warner.missing:
                warner.check(writer.known, writer.step_of, has_adapter=writer.clock is not None)

    def publish(self) -> None:
        if not self.session.current:
            self.session.current = True
            lifecycle.publish()

    def flush(self, timeout: float | None) -> bool:
        return self.session.flush(self._deadline(timeout))

    def finish(self, state: str | None, timeout: float | None, error: Error = None) -> bool:
        deadline = self._deadline(timeout)
        if self.session.sending and timeout is not None:
            self.session.sending.waits_in_full = True
        self.session.begin_finish(state, deadline, error)
        return self.session.await_finish(deadline)

    def stats(self) -> Stats:
        logged = run_in_thread(self.session.logged)
        sinks = tuple(sender.stats() for sender in self.session.senders)
        return Stats(logged=logged, rejected=self.writer.rejected, sinks=sinks)

    def _deadline(self, timeout: float | None) -> float:
        return time.monotonic() + (self.settings.exit_timeout if timeout is None else timeout)

    def supersede(self, step: int) -> None:
        histories = self._restore(step, explicit=False)
        if self.evaluator and self._observers and self.address.attempt > 1:
            self.evaluator.start(histories)
        if self.session.sending and self.address.attempt > 1:
            self.session.sending.settle()

    def begins_at(self, step: int) -> None:
        """The first attempt on this disk trains from `step`."""
        self.resumed = True
        self.note("begins", step=step)
        if self.session.sending:
            self.session.sending.settle()

    def _restore(self, step: int | None, *, explicit: bool = True) -> Mapping[str, History]:
        self.resumed = step is not None
        # A model that is fine-tuned under a new id begins at a later step too, but resumes nothing.
        has_past = step and (explicit or self.settings.id_source != "generated")
        if self.address.attempt == 1 and step is not None and (has_past or not step):
            self.begins_at(step)
        if self.address.attempt == 1 and not has_past:
            return {}
        from mlmetrics._core import resume

        return resume.restore(self, step)

    def _close(self) -> None:
        if self.sampler:
            self.sampler.stop()
        super()._close()
        if self.evaluator and self.state != "failed":
            if self.evaluator.missing_metric.missing and (
                self.handed_on_rules or self.has_child_files()
            ):
                self.evaluator.missing_metric.missing.clear()
            self.evaluator.warn_of_idle_rules(self.state == "finished", self.writer.known)

    def has_child_files(self) -> bool:
        directory, child = self.session.journal.directory, f"{self.address.attempt:04}-"
        names = dict(files.journals(directory)) if directory else {}
        return any(name.startswith(child) for name in names)
