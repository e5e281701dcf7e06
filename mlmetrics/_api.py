"""The current run, and the functions that use it. The core is imported with the first run."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeGuard, cast, overload

from mlmetrics._process import context, forks

if TYPE_CHECKING:
    from mlmetrics._core.run import Run
    from mlmetrics.sinks import Sink
    from mlmetrics.stop import Rule


class _NoWriter:
    """A closed writer for when there is no run, so that the hot path need not test for one."""

    def log(self, *arguments: object) -> bool:
        return True

    log_many = log_params = log


class CurrentRun:
    """Decides which run the module's functions use, and starts one when there is none.

    The candidates, in order: the run of the enclosing `with` block, the latest that this thread
    started, that of a block which started this thread, the latest of any thread, and in a child
    process the parent's.
    """

    def __init__(self) -> None:
        self._thread = threading.local()
        self._parents_run: Run | None = None
        self._started: list[Run] = []  # by any thread, and still open
        self._set_latest(None)
        self.reset_lock()

    def reset_lock(self) -> None:
        # Held while a run is being started, so that threads which log at once share one.
        self._lock = threading.RLock()
        # What a signal handler logs while its own thread is starting the run.
        self._deferred: list[tuple[str, tuple[Any, ...]]] | None = None

    def of_thread(self) -> Run | None:
        return getattr(self._thread, "run", None)

    def is_latest(self, run: Run) -> bool:
        return run in (self._latest, self.of_thread()) and not run._tokens

    def owned(self, *, of_block: bool = True) -> Run | None:
        """The current run, if this process owns one. During exit, that is the one it had last."""
        entered, own = self._entered(), self.of_thread()
        # A block that has finished its run must not log to that of another thread's trial.
        latest = None if entered and entered._impl.is_owner else self._latest
        if of_block and context.blocks and not entered and not _is_open(own):
            from mlmetrics._core.helper_threads import run_of_block

            latest = run_of_block(latest if _is_open(latest) else None)
        for run in (entered, own, latest):
            if _is_open(run):
                return run
        last = entered or self._latest
        return last if context.exiting and last and last._impl.is_owner else None

    def existing(self) -> Run | None:
        """The current run, without starting one."""
        return self.owned() or self._of_parent()

    def get_or_start(self) -> Run:
        if run := self.owned():
            return run
        with self.starting():
            from mlmetrics._core.run import implicit_run

            return self.existing() or self.set(implicit_run())

    def set(self, run: Run) -> Run:
        self._set_latest(run)
        run._impl.publish()
        return run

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
        getattr(run, method)(*arguments)
        if context.exiting and run._impl.state is None:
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
        blocks, context.blocks = context.blocks, {}
        token = context.entered.set(cast("Run", self))  # A variable cannot be unset.
        self._set_latest(None)
        try:
            yield
        finally:
            context.blocks = blocks
            self._set_latest(latest)
            self._thread.run = of_thread
            context.entered.reset(token)

    def _set_latest(self, run: Run | None) -> None:
        self._latest = self._thread.run = run
        self._started = [each for each in dict.fromkeys([*self._started, run]) if _is_open(each)]
        self.refresh()

    def refresh(self) -> None:
        """Set the writer for calls outside any block: a closed one if it depends on the thread."""
        run = self._latest
        alone = all(each is run or not _is_open(each) for each in [*self._started, *context.blocks])
        # Named as in `Run`, so that the hot path can take it from either.
        self._writer = run._writer if run and alone else _NoWriter()

    def _entered(self) -> Run | None:
        run = _entered(self)
        return None if isinstance(run, CurrentRun) else run

    def _of_parent(self) -> Run | None:
        from mlmetrics._core import ranks
        from mlmetrics._core.run import handle_on
        from mlmetrics._process import children

        addresses = children.inherited()
        for run in (self._entered(), self._latest):
            if run and not run._impl.is_owner and (not addresses or run._impl.address in addresses):
                return run
        known = self._parents_run
        if addresses and (known is None or known._impl.address != addresses[-1]):
            self._parents_run = handle_on(addresses[-1], ranks.detect())
        # After the parent's run has ended, a late child still adds to it rather than start another.
        return self._parents_run


def _is_open(run: Run | None) -> TypeGuard[Run]:
    return run is not None and run._impl.is_owner and run._impl.state is None


current = CurrentRun()
context.on_change = current.refresh
_entered = context.entered.get
forks.register("current run", in_child=current.reset_lock)


@overload
def log(name: str, value: Any, step: Any = None) -> None: ...
@overload
def log(values: Mapping[Any, Any], /, step: Any = None) -> None: ...
def log(name: Any, value: Any = ..., step: Any = None) -> None:  # type: ignore[misc]
    """Record one value in the current run, starting one from the environment if there is none.

    `value` is a number, or any framework's scalar or one-element array. Without `step`, it is the
    adapter's current step, else this name's previous step plus one. A bad argument warns, once.

    `log(values, step)` with a mapping is `log_many(values, step)`.
    """
    if _entered(current)._writer.log(name, value, step):
        current.call("log", name, value, step)


def log_many(values: Mapping[str, Any], step: Any = None) -> None:
    """Record several values as one measurement. Nested mappings flatten with "/"."""
    if _entered(current)._writer.log_many(values, step):
        current.call("log_many", values, step)


def log_params(params: Any) -> None:
    """Record hyper-parameters, from a mapping or a config object such as a dataclass.

    Nested ones flatten with ".", and secrets are redacted.
    """
    if _entered(current)._writer.log_params(params):
        current.call("log_params", params)


def init(
    job: str | None = None,
    run_id: str | None = None,
    *,
    params: Any = None,
    labels: Mapping[str, str] | None = None,
    name: str | None = None,
    objective: tuple[str, str] | str | None = None,
    total_steps: int | None = None,
    dir: str | os.PathLike[str] | None = None,
    pushgateway: str | None = None,
    sinks: Iterable[str | Sink] = (),
    stop: Iterable[Rule] = (),
    resume_step: int | None = None,
    rank: int | None = None,
    system: bool = False,
    strict: bool | None = None,
    defer: bool | None = None,
) -> Run:
    """Start a run and make it the current one. The same `job` and `run_id` resume a run.

    This thread's previous run is finished first, unless it is in a `with` block or an argument is
    bad.

    Args:
        job: The group of runs to compare, such as a sweep. Default: MLMETRICS_JOB, else the
            script's name.
        run_id: Default: MLMETRICS_RUN_ID, else KATIB_TRIAL_NAME, else a new id.
        params: Hyper-parameters, as for `log_params()`.
        labels: Prometheus labels of the run, such as `{"team": "vision"}`, in addition to
            MLMETRICS_LABELS.
        name: A name to show for the run. It need not be unique. Default: MLMETRICS_NAME.
        objective: The metric that the run is judged by, and "min" or "max", as in
            `("val/loss", "min")`. Default: MLMETRICS_OBJECTIVE.
        total_steps: The step at which training will end, for progress and the time left.
        dir: The directory for journals. Default: MLMETRICS_DIR, else `.mlmetrics`.
        pushgateway: A Pushgateway's URL or `host:port`, in addition to MLMETRICS_PUSHGATEWAY.
        sinks: Sink objects, or texts such as `"jsonl=out.jsonl"`, in addition to MLMETRICS_SINKS.
        stop: Rules that end training, such as those of `mlmetrics.stop`.
        resume_step: The checkpoint's step. Earlier attempts' points beyond it are superseded.
        rank: This process's global rank; only rank 0 records. Default: detected.
        system: Whether to sample CPU, memory and GPU use in the background.
        strict: Whether a bad argument to `log()` raises. Default: MLMETRICS_STRICT, else it warns.
        defer: Whether `log()` of a PyTorch CUDA or JAX scalar returns without waiting for its
            value, which is then written in the background. Default: MLMETRICS_DEFER, else off.
    """
    previous = current.of_thread()
    with current.starting():
        from mlmetrics._core.run import checked_run

        run, open_ = checked_run(
            job,
            run_id,
            params=params,
            labels=labels,
            name=name,
            objective=objective,
            total_steps=total_steps,
            dir=dir,
            pushgateway=pushgateway,
            sinks=sinks,
            stop=stop,
            resume_step=resume_step,
            rank=rank,
            system=system,
            strict=strict,
            defer=defer,
        )
        if not _is_open(previous) or previous._tokens:
            open_()
            return current.set(run)
    previous._impl.finish(None, None)  # Without the lock, as this may wait for sinks.
    with current.starting():
        open_()
        return current.set(run)


def current_run() -> Run:
    """The run that `log()` would use, started from the environment if there is none."""
    return current.get_or_start()


def flush(timeout: float | None = None) -> bool:
    """Send now. True once every sink has all that was logged so far."""
    run = current.owned()
    return run.flush(timeout) if run else True


def finish(state: str | None = None, *, timeout: float | None = None) -> bool:
    """End the current run, as exit would. True if every sink has all of it."""
    run = current.owned(of_block=False)
    return run.finish(state, timeout=timeout) if run else True


def should_stop() -> bool:
    """Whether a stop rule of the current run has fired. Once true, it stays true for that run."""
    run = current.owned()
    return run.should_stop() if run else False
