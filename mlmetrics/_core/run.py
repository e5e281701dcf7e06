"""A run: the recorder, the stop rules and the background, wired together."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from contextvars import Token
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from mlmetrics._core import config, resume
from mlmetrics._core.point_writer import NullOutput, PointWriter, RecordOutput
from mlmetrics._core.session import Session
from mlmetrics._delivery.sender import SinkStats
from mlmetrics._model import ENDED, Point
from mlmetrics._model.params import as_mapping
from mlmetrics._model.scalars import Unusable, to_step
from mlmetrics._process import children, context, lifecycle
from mlmetrics._util.env import parse_bool
from mlmetrics._util.log import WarnOnce, guard, short_repr
from mlmetrics._util.threads import run_in_thread
from mlmetrics.sinks import _registry
from mlmetrics.sinks._base import BaseSink
from mlmetrics.stop import _evaluator
from mlmetrics.system._sampler import Sampler

if TYPE_CHECKING:
    from typing_extensions import Self

    from mlmetrics.sinks import Sink
    from mlmetrics.stop import Rule


@dataclass(frozen=True, kw_only=True)
class Stats:
    """Points logged and rejected in this attempt, and how far each sink has come."""

    logged: int
    rejected: int
    sinks: tuple[SinkStats, ...]


class Run:
    """One training run. Takes the arguments of `init()`, but is current only in a `with` block."""

    # Set for a run that `log()` starts: a bad setting then warns instead of raising.
    _lenient = False
    _session: Session | None
    _sampler: Sampler | None

    def __init__(
        self,
        job: str | None = None,
        run_id: str | None = None,
        *,
        params: Mapping[str, Any] | None = None,
        labels: Mapping[str, str] | None = None,
        dir: str | os.PathLike[str] | None = None,
        pushgateway: str | None = None,
        sinks: Iterable[str | Sink] = (),
        stop: Iterable[Rule] = (),
        resume_step: int | None = None,
        rank: int | None = None,
        system: bool = False,
        strict: bool | None = None,
    ) -> None:
        settings = config.resolve(
            job=job,
            run_id=run_id,
            labels=labels,
            dir=dir,
            rank=rank,
            strict=strict,
            lenient=self._lenient,
        )
        if params is not None and as_mapping(params) is None:
            raise TypeError(f"params must be a mapping, not a {type(params).__name__}")
        try:
            resume_step = None if resume_step is None else to_step(resume_step)
        except Unusable as problem:
            raise problem.error(f"resume_step: {problem}") from None
        if captured := context.captured_to:
            settings = replace(settings, root=captured, disabled=False, signals=False)
        self._prepare(settings, _evaluator.checked(stop))
        if children.is_importing_main():
            self._join(None)
            return
        if parse_bool(system or False, "system") and settings.records:
            self._sampler = Sampler(settings.interval)
        records = settings.records and not captured
        outlets = _registry.configured(sinks, pushgateway, lenient=self._lenient) if records else []
        try:
            if settings.records:
                self._open_session(outlets)
            self._begin(params, resume_step)
        except BaseException as error:
            if self._session:
                self._session.start()
            self.finish(lifecycle.state_after(error), timeout=0)
            raise

    def _prepare(self, settings: config.Settings, rules: tuple[Rule, ...]) -> None:
        self._settings, self._rules = settings, rules
        self._evaluator = _evaluator.RuleEvaluator(rules)
        self._session = None
        self._address = children.Address(
            settings.job, settings.run_id, "", 0, False, settings.strict
        )
        self._is_guest = False
        self._state: str | None = None
        self._stop_reason: str | None = None
        self._resumed = False
        self._sampler = None
        self._on_finish: Callable[[], None] | None = None
        self._earlier_time, self._began = 0.0, time.monotonic()
        self._sigterms = lifecycle.sigterms()
        self._tokens: list[Token[Run]] = []
        self._once = WarnOnce()
        self._record_to(NullOutput())

    def _open_session(self, sinks: list[BaseSink]) -> None:
        self._session = session = Session(self._settings, self._ending, lenient=self._lenient)
        session.on_fork, self._address = self._detach_after_fork, session.address
        self._record_to(session.journal.writer)
        session.attach(sinks)

    def _record_to(self, destination: RecordOutput) -> None:
        observers = self._evaluator.observers
        self._writer = PointWriter(destination, strict=self._settings.strict, observers=observers)

    def _begin(self, params: object, resume_step: int | None) -> None:
        writer = self._writer
        if params is not None:
            writer.log_params(params)
        self._evaluator.begin(self.job, self.run_id)
        self._take_over(resume_step, asked=True)
        if self._sampler:
            self._sampler.start(lambda sample: writer.log_background(sample, self._progress().step))
        if self._session:
            self._session.start()

    @property
    def job(self) -> str:
        return self._address.job

    @property
    def run_id(self) -> str:
        return self._address.run_id

    @property
    def stop_reason(self) -> str | None:
        """Why `should_stop()` has returned True, in words."""
        return self._stop_reason

    @property
    def rules(self) -> tuple[Rule, ...]:
        return self._rules

    @property
    def rank(self) -> int:
        return self._settings.group.rank

    @property
    def world_size(self) -> int:
        return self._settings.group.size

    def log(self, name: str, value: Any, step: Any = None) -> None:
        """Record one value. See `mlmetrics.log`."""
        if self._writer.log(name, value, step):
            self._elsewhere().log(name, value, step)

    def log_many(self, values: Mapping[str, Any], step: Any = None) -> None:
        """Record several values as one measurement. See `mlmetrics.log_many`."""
        if self._writer.log_many(values, step):
            self._elsewhere().log_many(values, step)

    def log_params(self, params: Mapping[str, Any]) -> None:
        """Record hyper-parameters. See `mlmetrics.log_params`."""
        if self._writer.log_params(params):
            self._elsewhere().log_params(params)

    def drive(
        self,
        clock: Callable[[], int] | None,
        *,
        training: bool = False,
        on_finish: Callable[[], None] | None = None,
    ) -> None:
        """For adapters: an omitted step is `clock()` from now on, until this is called with None.

        `training` says that training begins at that step, so earlier attempts' later points are
        superseded. Only an attempt's first beginning counts. `on_finish` is the adapter's last
        chance to log if the run ends under it, as after an exception; SIGTERM gives none.
        """
        self._on_finish = on_finish
        self._writer.clock = clock
        if clock and training and not self._resumed and self._is_open():
            with guard("resuming a run"):
                self._take_over(to_step(clock()), asked=False)

    def should_stop(self) -> bool:
        """Whether a stop rule has fired or `stop()` was called. Once true, it stays true."""
        if self._stop_reason is None and self._rules and self._is_open():
            with guard("applying the stop rules"):
                if reason := self._evaluator.stop_reason(self._spent):
                    self.stop(reason)
                elif self._session and self._evaluator.missing_metric.missing:
                    writer = self._writer
                    driven = writer.clock is not None
                    self._evaluator.missing_metric.look(writer.known, writer.step_of, driven=driven)
        return self._stop_reason is not None

    def stop(self, reason: str) -> None:
        """Make `should_stop()` true, so that adapters end training and the run ends `stopped`."""
        if self._stop_reason is None and self._state is None:
            self._stop_reason = str(reason).encode(errors="replace").decode() or "stopped"
            if self._session:
                self._session.journal.note("stop", reason=self._stop_reason)

    def flush(self, timeout: float | None = None) -> bool:
        """Send now. True once every sink has all that was logged so far."""
        deadline = self._deadline(timeout)
        return self._session.flush(deadline) if self._session else True

    def finish(self, state: str | None = None, *, timeout: float | None = None) -> bool:
        """End the run. True if every sink has all of it. In a child process this does nothing."""
        if state is not None and state not in ENDED:
            raise ValueError(f"state must be one of {', '.join(ENDED)}, not {short_repr(state)}")
        deadline = self._deadline(timeout)
        if self._session:
            self._session.begin_finish(state, deadline)
            return self._session.await_finish(deadline)
        if not self._is_guest:
            self._ending(state)
        return True

    def stats(self) -> Stats:
        """Points logged and rejected, and for each sink those delivered, pending and given up."""
        logged, senders = (
            (run_in_thread(session.logged), session.senders)
            if (session := self._session)
            else (0, [])
        )
        sinks = tuple(sender.stats() for sender in senders)
        return Stats(logged=logged, rejected=self._writer.rejected, sinks=sinks)

    def __enter__(self) -> Self:
        self._tokens.append(context.entered.set(self))
        self._announce()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        token = self._tokens.pop()
        with suppress(ValueError):  # A fixture may leave in another context than it entered in.
            context.entered.reset(token)
        if not self._tokens:
            state = lifecycle.state_after(error)
            self.finish(None if isinstance(error, SystemExit) and self._terminated() else state)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (self._settings, self._address)

    def __deepcopy__(self, memo: object) -> Self:
        return self  # Frameworks copy callbacks and configs, which must go on logging to this run.

    def __repr__(self) -> str:
        return f"Run(job={self.job!r}, run_id={self.run_id!r}, state={self._state or 'running'!r})"

    def _is_open(self) -> bool:
        return self._state is None and not self._is_guest

    def _announce(self) -> None:
        """Let child processes find the run."""
        if self._session and not self._session.current:
            self._session.current = True
            lifecycle.publish()

    def _deadline(self, timeout: float | None) -> float:
        return time.monotonic() + (self._settings.exit_timeout if timeout is None else timeout)

    def _terminated(self) -> bool:
        return lifecycle.sigterms() > self._sigterms

    def _progress(self) -> Point:
        clock = self._writer.clock
        step = clock() if clock else self._writer.step or 0
        return Point(step, self._earlier_time + time.monotonic() - self._began, time.time())

    def _spent(self) -> Point:
        """What a rule without a metric is shown."""
        now, writer = self._progress(), self._writer
        return now if writer.clock else now._replace(step=writer.furthest_step())

    def _elsewhere(self) -> PointWriter:
        """Where a call goes that the run's own recorder no longer takes."""
        if self._is_guest:
            parents = children.inherited() if self._follows_parent else ()
            return children.guest(parents[-1] if parents else self._address)
        if not context.exiting:
            message = "has finished, so what is logged to it is dropped. Start another with init()."
            self._once.warn("finished", f"Run {self.run_id!r} {message}")
            return PointWriter(NullOutput())
        if self._session and self._session.senders:
            message = "was logged to after its exit. That is in the journal, but no sink has it."
            self._once.warn("late", f"Run {self.run_id!r} {message}")
        return children.guest(self._address)

    def _join(self, address: children.Address | None) -> None:
        """Become a handle on another process's run: by default, the parent's current one."""
        self._is_guest, self._follows_parent = True, address is None
        self._session, self._address = None, address or self._address
        self._record_to(NullOutput())
        self._writer.close()

    def _detach_after_fork(self) -> None:
        self._join(self._address)

    def _take_over(self, step: int | None, *, asked: bool) -> None:
        """Bring the steps, the training time and the rules to where the run had come by `step`."""
        self._resumed = step is not None
        if not self._session:
            return
        journal, watched = self._session.journal, self._evaluator.observers
        if journal.attempt > 1:
            past = run_in_thread(lambda: resume.recall(journal, step, watched))
            steps = {name: summary.step for name, summary in past.run.metrics.items()}
            self._writer.continue_from(steps, set(past.run.params))
            self._earlier_time = past.training_time
            if watched:
                self._evaluator.replay(past.histories)
        # A model that is fine-tuned under a new id begins at a later step too, but resumes nothing.
        elif step and (asked or self._settings.id_source != "generated"):
            resume.warn_of_missing_journal(self._settings, self.run_id, step)

    def _ending(self, state: str | None) -> str:
        """Take no more points, and settle the final state."""
        on_finish, self._on_finish = self._on_finish, None
        # A signal may have come in the middle of a step, or of a wait for a device.
        if on_finish and not self._terminated():
            with guard("taking an adapter's last record"):
                on_finish()
        if self._state is None:
            usual = "stopped" if self._stop_reason else "finished"
            self._state = state or ("terminated" if self._terminated() else usual)
            if self._sampler:
                self._sampler.stop()
            self._writer.close()
            self._evaluator.end()
            if self._session:
                self._evaluator.warn_of_idle_rules(self._state, self._writer.known)
        return self._state


class _ImplicitRun(Run):
    _lenient = True


def implicit() -> Run:
    """The run that `log()` starts. If even that fails, one that records nothing."""
    with guard("starting a run"):
        return _ImplicitRun()
    run = Run.__new__(Run)
    run._prepare(config.resolve(lenient=True), ())
    return run


def handle_on(address: children.Address) -> Run:
    return _unpickle(config.resolve(lenient=True), address)


def _unpickle(settings: config.Settings, address: children.Address) -> Run:
    run = Run.__new__(Run)
    run._prepare(settings, ())
    run._join(address)
    return run
