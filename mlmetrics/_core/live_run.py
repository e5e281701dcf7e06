"""A run in the training process: a writer, an outcome, stop rules and a backend."""

from __future__ import annotations

import math
import time
from collections import ChainMap
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from mlmetrics._core.backend import Backend, Stats
from mlmetrics._core.config import Settings
from mlmetrics._core.outcome import Outcome
from mlmetrics._core.parent import ParentBackend, child_writer
from mlmetrics._core.point_writer import NullOutput, PointWriter
from mlmetrics._core.resume import Resumption, read_past
from mlmetrics._host.interrupts import suppress
from mlmetrics._journal.state import JournalState
from mlmetrics._model import Point
from mlmetrics._model.scalars import to_step
from mlmetrics._process import context, lifecycle
from mlmetrics._process.children import Address
from mlmetrics._process.failure import HIDDEN_EXIT, Failure
from mlmetrics._util.log import WarnOnce, guard

if TYPE_CHECKING:
    from mlmetrics.alerts._run_health import RunHealth
    from mlmetrics.sinks._base import BaseSink
    from mlmetrics.stop._evaluator import RuleEvaluator
    from mlmetrics.system._sampler import Sampler


class LiveRun:
    """What a public `Run` stands for. `opening` gives it its rules, sinks and backend."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.handle: Any = None  # The public `Run`, once there is one.
        self.timelines: Any = None  # What adapters keep of the run's trainings.
        self.is_trial = False  # of a search that an adapter follows
        self.on_end: list[Callable[[], object]] = []  # Called before the state is decided.
        self.given_rules: tuple[Any, ...] = ()
        self.rules: RuleEvaluator | None = None
        self.sinks: list[BaseSink] = []
        self.sampler: Sampler | None = None
        self.is_published = False  # Whether `log()` in a child process may join it.
        self.may_delegate = False  # Whether a child process may train for it.
        self.has_trials = False  # Whether other runs have taken its rules.
        self._on_finish: Callable[[], None] | None = None
        # The state and failure of the first call that ends it. A later SIGTERM changes neither.
        self._ended_by: tuple[str | None, Failure] | None = None
        self._once = WarnOnce()
        self.outcome = Outcome(self._append, self._step_reached, self._report_failure)
        self.attach(Backend(settings.address_without_journal()), PointWriter(NullOutput()))

    def attach(self, backend: Backend, writer: PointWriter) -> None:
        self.backend, self.writer, writer.folder = backend, writer, backend.address.directory
        self.resumption = Resumption(self.settings, backend, writer, self.rules)
        self._give_up_at = math.inf  # on values that a device has yet to compute

    @property
    def address(self) -> Address:
        return self.backend.address

    @property
    def job(self) -> str:
        return self.address.job

    @property
    def run_id(self) -> str:
        return self.address.run_id

    @property
    def params(self) -> Mapping[str, Any]:
        """Those that this process has logged."""
        return ChainMap(self.writer.params, self.writer.default_params)

    @property
    def exit_timeout(self) -> float:
        return self.settings.exit_timeout

    @property
    def is_open(self) -> bool:
        """Whether this process has started the run, and has not ended it."""
        return self.backend.is_owner and self.outcome.state is None

    @cached_property
    def health(self) -> RunHealth:
        """Its alerts and timed blocks."""
        from mlmetrics.alerts._run_health import RunHealth

        detectors = self.settings.alerts if self.backend.is_owner else ()
        step = partial(self._step_reached, None)
        return RunHealth(self._append, step, self._rank, detectors)

    def alert(self, message: str, level: str) -> None:
        self.health.alert(message, level, self._append_anywhere)

    def timed(self, name: str) -> AbstractContextManager[None]:
        """A child process runs beside the training, unless it does the training."""
        is_training = self.is_open or self.outcome.is_relayed
        return self.health.timed(name) if is_training else nullcontext()

    def fallback_writer(self) -> PointWriter:
        """The writer for a call that `writer` has refused because it is closed."""
        if isinstance(self.backend, ParentBackend):
            return child_writer(self.backend.target())
        if not context.exiting:
            message = "has finished, so what is logged to it is dropped. Start another with init()."
            self._once.warn("finished", f"Run {self.run_id!r} {message}")
            return PointWriter(NullOutput())
        if self.sinks:
            message = "was logged to after its exit. That is in the journal, but no sink has it."
            self._once.warn("late", f"Run {self.run_id!r} {message}")
        return child_writer(self.address)

    def journal_state(self) -> JournalState | None:
        self.writer.wait(self._give_up_at)
        return self.backend.journal_state()

    def drive(
        self, clock: Callable[[], int] | None, training: bool, on_finish: Callable[[], None] | None
    ) -> None:
        """See `Run.drive`."""
        self.writer.clock, self._on_finish = clock, on_finish
        if self.outcome.state is None:
            self.health.follow(clock, begins=training)
        if clock and training and self.outcome.state is None:
            with guard("resuming a run"):
                self.resumption.resume_at(to_step(clock()))

    def budget_used(self) -> Point:
        """The step and the seconds of training, as a Point, for rules such as Budget."""
        clock = self.writer.clock
        step = clock() if clock else self.writer.furthest_step()
        return Point(step, self.resumption.training_seconds(), time.time())

    def should_stop(self) -> bool:
        if self.rules and self.outcome.stop_reason is None and self.outcome.state is None:
            with guard("applying the stop rules"):
                self._apply_rules(self.rules)
        return self.outcome.stop_reason is not None

    def publish(self) -> None:
        """Let child processes find the run."""
        if self.is_open and self.address.records and not self.is_published:
            self.is_published = True
            lifecycle.publish()

    def stats(self) -> Stats:
        self.writer.wait(self._give_up_at)
        return self.backend.stats(self.writer.rejected)

    def flush(self, timeout: float | None) -> bool:
        deadline = self._deadline(timeout)
        arrived = self.writer.wait(deadline)
        return self.backend.flush(deadline) and arrived

    def on_sigterm(self) -> None:
        """The program handles SIGTERM itself, and may be killed before it has ended the run."""
        self.writer.note("sigterm")  # A replacement waits for the run, and takes no other id.
        if sending := self.backend.sending:
            sending.request(self._deadline(None))

    def finish(
        self, state: str | None = None, timeout: float | None = None, failure: Failure | None = None
    ) -> bool:
        """End the run, because of `failure` if there is one. True if every sink has all of it."""
        if not self.backend.is_owner:
            return True
        if self.backend.sending and timeout is not None:
            self.backend.sending.waits_in_full = True
        self.await_values(state, failure)
        deadline = self._deadline(timeout)
        self.begin_finish(state, deadline, failure)
        return self.await_finish(deadline)

    def await_values(self, state: str | None, failure: Failure | None) -> None:
        """Wait for deferred values. If the run ends badly its device may hang, so not for long."""
        badly = state in ("failed", "terminated") or failure or self.outcome.failure
        if badly or self.outcome.got_sigterm:
            self._give_up_at = min(self._give_up_at, self._deadline(self.exit_timeout / 2))
        try:
            self.writer.wait(self._give_up_at)
        except KeyboardInterrupt:
            self._give_up_at = 0.0
            raise

    def begin_finish(self, state: str | None, deadline: float, failure: Failure | None) -> None:
        # A signal handler can interrupt this and call it again, so each step is safe to repeat.
        if failure and not self._ended_by:
            self._ended_by = state, failure
        state, failure = self._ended_by or (state, failure)
        on_finish, self._on_finish = self._on_finish, None
        with guard("ending a run"):
            self.outcome.record(failure)
            while self.on_end:
                self.on_end.pop()()
        # A signal may have come in the middle of a step, or of a wait for a device.
        if on_finish and not self.outcome.got_sigterm:
            with guard("taking an adapter's last record"):
                on_finish()
        if self.outcome.state is None:
            self.writer.wait(self._give_up_at)
            if self.outcome.failure is HIDDEN_EXIT:
                self.backend.note_hidden_exit()
            if of_rank := self.health.failure_of_ranks(self.outcome.failure):
                self.outcome.record(of_rank)
            self.outcome.decide("failed" if of_rank else state, failure)
            self._close_writer()
        self.backend.close(self.outcome.state or "finished", deadline)

    def await_finish(self, deadline: float) -> bool:
        delivered = self.backend.await_close(deadline)
        lifecycle.unregister(self)
        return delivered

    def detach_after_fork(self) -> None:
        """In a forked child, where the parent's threads and journal file cannot be used."""
        self.backend.detach_after_fork()
        self.writer.close()
        self.writer.rejected, self.writer.clock = 0, None
        self.rules, self.timelines, self.on_end, self._on_finish = None, None, [], None
        self.outcome.failure = None
        vars(self).pop("health", None)
        self.attach(ParentBackend(self.address, is_forked=True), self.writer)

    def _apply_rules(self, rules: RuleEvaluator) -> None:
        # So that training stops at the step at which it would without `defer`, on every rank.
        self.writer.wait_for_watched()
        self.resumption.update_rules()
        if found := rules.stop_reason(self.budget_used):
            return self.outcome.stop(*found)
        writer, has_adapter = self.writer, self.writer.clock is not None
        if self.may_delegate and not has_adapter and self.backend.has_child_files():
            self._take_stop_of_child()
        is_recorded = self.backend.is_owner and self.address.records
        if rules.missing_metric.missing and is_recorded and not self.outcome.stop_reason:
            rules.missing_metric.check(writer.known, writer.step_of, has_adapter=has_adapter)

    def _take_stop_of_child(self) -> None:
        from mlmetrics.stop._reason import kind_of

        state = self.journal_state()
        if state and (run := read_past(state).run).stop_reason:
            self.outcome.stop(run.stop_reason, kind_of(run))

    def _close_writer(self) -> None:
        self.backend.stop_sampling()
        self.health.stop(self.outcome.state or "finished")
        self.writer.close()
        if not (rules := self.rules):
            return
        rules.close()
        if self.address.records and self.outcome.state != "failed":
            if rules.missing_metric.missing and (self.has_trials or self.backend.has_child_files()):
                rules.missing_metric.missing.clear()
            rules.warn_of_idle_rules(self.outcome.state == "finished", self.writer.known)

    def _append(self, records: bytes) -> None:
        self.writer.append(records)

    def _rank(self) -> int | None:
        return self.settings.group.rank if self.backend.is_owner else None

    def _report_failure(self, failure: Failure | None) -> None:
        self.health.report(failure)

    def _append_anywhere(self, records: bytes) -> None:
        if self.writer.append(records):
            self.fallback_writer().append(records)

    def _step_reached(self, known: int | None) -> int | None:
        if known is not None and not self.writer.clock:
            return known  # An adapter that has left by now knew it better than the writer.
        with suppress(Exception):
            if self.writer.clock or self.writer.step is not None:
                return int(self.budget_used().step)
        return None

    def _deadline(self, timeout: float | None) -> float:
        return time.monotonic() + (self.exit_timeout if timeout is None else timeout)
