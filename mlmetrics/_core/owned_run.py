"""A run in the process that started it: its stop rules, its journal and its final state."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from mlmetrics._core import resume
from mlmetrics._core.base_run import BaseRun, Clock, Stats
from mlmetrics._core.child_run import child_writer
from mlmetrics._core.config import Settings
from mlmetrics._core.point_writer import NullOutput, PointWriter, RecordOutput
from mlmetrics._core.session import Session
from mlmetrics._model import Point
from mlmetrics._model.scalars import to_step
from mlmetrics._process import context, lifecycle
from mlmetrics._process.children import Address
from mlmetrics._util.log import WarnOnce, guard
from mlmetrics._util.threads import run_in_thread

if TYPE_CHECKING:
    from mlmetrics.sinks._base import BaseSink
    from mlmetrics.stop._evaluator import RuleEvaluator
    from mlmetrics.system._sampler import Sampler


class OwnedRun(BaseRun):
    """A run of this process. It checks arguments and applies stop rules, but records nothing."""

    is_owner = True

    def __init__(
        self,
        settings: Settings,
        evaluator: RuleEvaluator | None,
        address: Address | None = None,
        output: RecordOutput | None = None,
    ) -> None:
        self._observers = evaluator.observers if evaluator else {}
        writer = PointWriter(
            output or NullOutput(), strict=settings.strict, observers=self._observers
        )
        super().__init__(address or settings.address_without_journal(), settings.group, writer)
        self._settings, self._evaluator = settings, evaluator
        self._on_finish: Callable[[], None] | None = None
        self._earlier_seconds, self._began = 0.0, time.monotonic()
        self._once = WarnOnce()

    def begin(self, params: object, resume_step: int | None) -> None:
        if params is not None:
            self.writer.log_params(params)
        histories = self._restore(resume_step)
        if self._evaluator:
            self._evaluator.start(histories)

    def fallback_writer(self) -> PointWriter:
        if context.exiting:
            return child_writer(self.address)
        message = "has finished, so what is logged to it is dropped. Start another with init()."
        self._once.warn("finished", f"Run {self.address.run_id!r} {message}")
        return PointWriter(NullOutput())

    def drive(
        self, clock: Clock | None, training: bool, on_finish: Callable[[], None] | None
    ) -> None:
        self.writer.clock, self._on_finish = clock, on_finish

    def apply_rules(self) -> None:
        if self._evaluator and (found := self._evaluator.stop_reason(self._budget_used)):
            self.stop(*found)

    def finish(self, state: str | None, timeout: float | None) -> bool:
        self._end(state)
        return True

    def _restore(self, step: int | None) -> resume.Histories:
        """Continue from earlier attempts. Returns their points of the metrics that rules watch."""
        return {}

    def _current_step(self) -> int:
        clock = self.writer.clock
        return clock() if clock else self.writer.step or 0

    def _budget_used(self) -> Point:
        """The step and the seconds of training, as a Point, for rules such as Budget."""
        step = self._current_step() if self.writer.clock else self.writer.furthest_step()
        return Point(step, self._earlier_seconds + time.monotonic() - self._began, time.time())

    def _end(self, state: str | None) -> str:
        """Stop taking points, and return the final state. Safe to call again."""
        on_finish, self._on_finish = self._on_finish, None
        # A signal may have come in the middle of a step, or of a wait for a device.
        if on_finish and not self.got_sigterm():
            with guard("taking an adapter's last record"):
                on_finish()
        if self.state is None:
            usual = "stopped" if self.stop_reason else "finished"
            self.state = state or ("terminated" if self.got_sigterm() else usual)
            self._close()
        return self.state

    def _close(self) -> None:
        self.writer.close()
        if self._evaluator:
            self._evaluator.close()


class RecordedRun(OwnedRun):
    """A run of this process with a journal, and optionally sinks and system metrics."""

    def __init__(
        self,
        settings: Settings,
        evaluator: RuleEvaluator | None,
        sinks: list[BaseSink],
        sampler: Sampler | None,
        *,
        lenient: bool,
    ) -> None:
        self.session = session = Session(settings, self._end, lenient=lenient)
        super().__init__(settings, evaluator, session.address, session.journal.writer)
        self._sinks, self._sampler = sinks, sampler
        self._resumed = False

    def begin(self, params: object, resume_step: int | None) -> None:
        try:
            if self._sinks:
                self.session.attach(self._sinks)
            super().begin(params, resume_step)
            if self._sampler:
                record = self.writer.log_background
                self._sampler.start(lambda sample: record(sample, self._current_step()))
        finally:
            self.session.start()  # Also after a failure, which its threads must record.

    def fallback_writer(self) -> PointWriter:
        if context.exiting and self.session.senders:
            message = "was logged to after its exit. That is in the journal, but no sink has it."
            self._once.warn("late", f"Run {self.address.run_id!r} {message}")
        return super().fallback_writer()

    def drive(
        self, clock: Clock | None, training: bool, on_finish: Callable[[], None] | None
    ) -> None:
        super().drive(clock, training, on_finish)
        if clock and training and not self._resumed and self.state is None:
            with guard("resuming a run"):
                histories = self._restore(to_step(clock()), explicit=False)
                if self._evaluator and self._observers and self.address.attempt > 1:
                    self._evaluator.start(histories)

    def apply_rules(self) -> None:
        super().apply_rules()
        if self._evaluator and self.stop_reason is None:
            writer, warner = self.writer, self._evaluator.missing_metric
            if warner.missing:
                warner.check(writer.known, writer.step_of, has_adapter=writer.clock is not None)

    def stop(self, reason: str, kind: str = "") -> bool:
        if first := super().stop(reason, kind):
            self.session.journal.note("stop", reason=self.stop_reason, kind=kind)
        return first

    def publish(self) -> None:
        if not self.session.current:
            self.session.current = True
            lifecycle.publish()

    def flush(self, timeout: float | None) -> bool:
        return self.session.flush(self._deadline(timeout))

    def finish(self, state: str | None, timeout: float | None) -> bool:
        deadline = self._deadline(timeout)
        self.session.begin_finish(state, deadline)
        return self.session.await_finish(deadline)

    def stats(self) -> Stats:
        logged = run_in_thread(self.session.logged)
        sinks = tuple(sender.stats() for sender in self.session.senders)
        return Stats(logged=logged, rejected=self.writer.rejected, sinks=sinks)

    def _deadline(self, timeout: float | None) -> float:
        return time.monotonic() + (self._settings.exit_timeout if timeout is None else timeout)

    def _restore(self, step: int | None, *, explicit: bool = True) -> resume.Histories:
        self._resumed = step is not None
        journal = self.session.journal
        if journal.attempt > 1:
            past = run_in_thread(lambda: resume.read_past(journal, step, self._observers))
            steps = {name: summary.step for name, summary in past.run.metrics.items()}
            self.writer.continue_from(steps, set(past.run.params))
            self._earlier_seconds = past.training_seconds
            return past.histories
        # A model that is fine-tuned under a new id begins at a later step too, but resumes nothing.
        if step and (explicit or self._settings.id_source != "generated"):
            resume.warn_of_missing_journal(self._settings, journal.run_id, step)
        return {}

    def _close(self) -> None:
        if self._sampler:
            self._sampler.stop()
        super()._close()
        if self._evaluator and self.state != "failed":
            self._evaluator.warn_of_idle_rules(self.state == "finished", self.writer.known)
