"""Which run a call goes to. The rest of the core is imported with the first run."""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar, Token
from typing import TYPE_CHECKING, Any, NamedTuple, TypeGuard

from mlmetrics._host.interrupts import suppress
from mlmetrics._process import context, forks

if TYPE_CHECKING:
    from mlmetrics._core.live_run import LiveRun
    from mlmetrics._util.log import WarnOnce

_entered: ContextVar[Any] = context.entered


class _NoWriter:
    """A closed writer for when there is no run, so that the hot path need not test for one."""

    def log(self, *arguments: object) -> bool:
        return True

    log_many = log_params = log


class _Block(NamedTuple):
    """A run's `with` block."""

    thread: threading.Thread
    older_threads: list[threading.Thread]
    tokens: list[Token[Any]]  # one for each time that it is entered


class CurrentRun:
    """Decides which run the module's functions use, and starts one when there is none.

    The candidates, in order: the run of the enclosing `with` block, the latest that this thread
    started, that of a block which started this thread, the latest of any thread, and in a child
    process the parent's.
    """

    def __init__(self) -> None:
        self._thread = threading.local()
        self._parents_run: LiveRun | None = None
        self._started: list[LiveRun] = []  # by any thread, and still open
        self._blocks: dict[LiveRun, _Block] = {}
        self._once: WarnOnce | None = None
        self._set_latest(None)
        self.reset_lock()

    def reset_lock(self) -> None:
        # Held while a run is being started, so that threads which log at once share one.
        self._lock = threading.RLock()
        # What a signal handler logs while its own thread is starting the run.
        self._deferred: list[tuple[str, tuple[Any, ...]]] | None = None

    def of_thread(self) -> LiveRun | None:
        return getattr(self._thread, "run", None)

    def is_in_block(self, run: LiveRun) -> bool:
        return run in self._blocks

    def is_implicit(self, run: LiveRun) -> bool:
        """Whether `log()` or an adapter has started `run`, and it is still theirs to replace."""
        is_latest = run in (self._latest, self.of_thread()) and not self.is_in_block(run)
        return run.backend.is_owner and run.settings.implicit and is_latest

    def owned(self, *, of_block: bool = True, for_trial: bool = False) -> LiveRun | None:
        """The current run, if this process owns one. During exit, that is the one it had last."""
        entered, own = self._entered(), self.of_thread()
        # A block that has finished its run must not log to that of another thread's trial.
        latest = None if entered and entered.backend.is_owner else self._latest
        if of_block and self._blocks and not entered and not _is_open(own):
            latest = self._of_helper_thread(latest if _is_open(latest) else None, for_trial)
        for run in (entered, own, latest):
            if _is_open(run):
                return run
        last = entered or self._latest
        return last if context.exiting and last and last.backend.is_owner else None

    def existing(self, *, for_trial: bool = False) -> LiveRun | None:
        """The current run, without starting one. `for_trial` passes over other threads' trials."""
        return self.owned(for_trial=for_trial) or self._of_parent()

    def get_or_start(self) -> LiveRun:
        if run := self.owned():
            return run
        with self.starting():
            from mlmetrics._core import opening

            return self.existing() or self.set(opening.implicit_run())

    def set(self, run: LiveRun) -> LiveRun:
        self._set_latest(run)
        run.publish()
        return run

    def enter_block(self, run: LiveRun) -> None:
        block = _Block(threading.current_thread(), threading.enumerate(), [])
        self._blocks.setdefault(run, block).tokens.append(_entered.set(run))
        self._thread.has_had_block = True
        run.publish()
        self.refresh()

    def leave_block(self, run: LiveRun) -> bool:
        """Whether that was the run's outermost block."""
        if block := self._blocks.get(run):
            with suppress(ValueError):  # A fixture may leave in another context than it entered in.
                _entered.reset(block.tokens.pop())
            if block.tokens:
                return False
            del self._blocks[run]
        self.refresh()
        return True

    def call(self, method: str, *arguments: Any) -> None:
        """The slow path of the logging functions, taken when their writer is closed."""
        if (run := self.owned()) is None:
            if sys.is_finalizing():
                return  # Nothing can be imported any more, so no run can start.
            with self._lock:
                if self._deferred is not None:
                    return self._deferred.append((method, arguments))
                run = self.get_or_start()
        if len(self._started) > 1 and not all(map(_is_open, self._started)):
            self._started = list(filter(_is_open, self._started))
            self.refresh()
        if getattr(run.writer, method)(*arguments):
            getattr(run.fallback_writer(), method)(*arguments)
        if context.exiting and run.outcome.state is None:
            run.finish()  # It began after the exit handler, so nobody else will finish it.

    @contextmanager
    def starting(self) -> Iterator[None]:
        """Around the start of a run. Calls that interrupt it are made afterwards."""
        with self._lock:
            outer, self._deferred = self._deferred, []
            try:
                yield
            finally:
                calls, self._deferred = self._deferred, outer
        for method, arguments in calls or ():
            self.call(method, *arguments)

    @contextmanager
    def hidden(self) -> Iterator[None]:
        """Run a block as if no run had been started, and bring the current one back afterwards."""
        latest, of_thread = self._latest, self.of_thread()
        blocks, self._blocks = self._blocks, {}
        token = _entered.set(self)  # A variable cannot be unset.
        self._set_latest(None)
        try:
            yield
        finally:
            self._blocks = blocks
            self._set_latest(latest)
            self._thread.run = of_thread
            _entered.reset(token)

    def refresh(self) -> None:
        """Set the writer for calls outside any block: a closed one if it depends on the thread."""
        run = self._latest
        alone = all(each is run or not _is_open(each) for each in [*self._started, *self._blocks])
        # Named as in `LiveRun`, so that the hot path can take it from either.
        self.writer = run.writer if run and alone else _NoWriter()

    def _set_latest(self, run: LiveRun | None) -> None:
        self._latest = self._thread.run = run
        self._started = [each for each in dict.fromkeys([*self._started, run]) if _is_open(each)]
        self.refresh()

    def _entered(self) -> LiveRun | None:
        run = _entered.get(self)
        return None if run is self else run

    def _of_helper_thread(self, latest: LiveRun | None, for_trial: bool) -> LiveRun | None:
        """Python does not tell which thread has started another, so this goes by when each began.

        `latest` is the open run that `init()` has started last.
        """
        me = threading.current_thread()
        if me is threading.main_thread() or getattr(self._thread, "has_had_block", False):
            return latest
        blocks = [(r, b) for r, b in list(self._blocks.items()) if not (for_trial and r.is_trial)]
        innermost = {block.thread: (run, block) for run, block in blocks}
        if len(innermost) == 1:
            [(run, block)] = innermost.values()
            if run is latest or latest is None or me not in block.older_threads:
                return run
        if innermost:
            from mlmetrics._util.log import WarnOnce

            self._once = self._once or WarnOnce(most=20)
            target = f"run {latest.run_id!r}" if latest else "a run of its own"
            self._once.warn(
                me.name.rstrip("0123456789_-").partition("-")[0],
                f"The thread {me.name!r} is in no `with` block while other threads' runs are, so "
                f"it logs to {target}. To log to a trial's run, call that run's own log(), or "
                "start the thread's work with contextvars.copy_context().run.",
            )
        return latest

    def _of_parent(self) -> LiveRun | None:
        from mlmetrics._core import opening, ranks
        from mlmetrics._process import children

        addresses = children.inherited()
        for run in (self._entered(), self._latest):
            if run and not run.backend.is_owner and (not addresses or run.address in addresses):
                return run
        known = self._parents_run
        if addresses and (known is None or known.address != addresses[-1]):
            self._parents_run = opening.parents_run(addresses[-1], ranks.detect())
        # After the parent's run has ended, a late child still adds to it rather than start another.
        return self._parents_run


def _is_open(run: LiveRun | None) -> TypeGuard[LiveRun]:
    return run is not None and run.is_open


current = CurrentRun()
forks.register("current run", in_child=current.reset_lock)
