"""The module-level functions, which use the current run."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING, Any, overload

from mlmetrics._core.current import current
from mlmetrics._process import context

if TYPE_CHECKING:
    from mlmetrics._core.handle import Run
    from mlmetrics.alerts import Detector
    from mlmetrics.sinks import Sink
    from mlmetrics.stop import Rule

_entered: Any = context.entered.get


@overload
def log(name: str, value: Any, step: Any = None) -> None: ...
@overload
def log(values: Mapping[Any, Any], /, step: Any = None) -> None: ...
def log(name: Any, value: Any = ..., step: Any = None) -> None:  # type: ignore[misc]
    """Record one value in the current run, starting one from the environment if there is none.

    `value` is a number, or any framework's scalar or one-element array; or a string, or a value of
    `mlmetrics.media`. Without `step`, it is the adapter's current step, else this name's previous
    step plus one. A bad argument warns, once.

    `log(values, step)` with a mapping is `log_many(values, step)`.

    A name is any text that is not empty, and a step any integer: steps may repeat or go back. A
    number is converted to float64 at once, and NaN and infinities are data. Consecutive calls with
    the same step, within a second of the first, share one timestamp.
    """
    if _entered(current).writer.log(name, value, step):
        current.call("log", name, value, step)


def log_many(values: Mapping[str, Any], step: Any = None) -> None:
    """Record several values as one measurement. Nested mappings flatten with "/".

    A sink gets all of the values or none.
    """
    if _entered(current).writer.log_many(values, step):
        current.call("log_many", values, step)


def log_params(params: Any) -> None:
    """Record hyper-parameters, from a mapping or a config object such as a dataclass.

    Nested ones flatten with ".", and secrets are redacted.
    """
    if _entered(current).writer.log_params(params):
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
    fork_from: tuple[Any, int] | None = None,
    rank: int | None = None,
    system: bool = False,
    alerts: Iterable[Detector] | None = None,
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
            MLMETRICS_LABELS. These names are taken: job, run, instance, metric, state, schema,
            stop_reason, param, value, via and attempt.
        name: A name to show for the run. It need not be unique. Default: MLMETRICS_NAME.
        objective: The metric that the run is judged by, and "min" or "max", as in
            `("val/loss", "min")`. Default: MLMETRICS_OBJECTIVE.
        total_steps: The step at which training will end, for progress and the time left.
        dir: The directory for journals. Default: MLMETRICS_DIR, else `.mlmetrics`.
        pushgateway: A Pushgateway's URL or `host:port`, in addition to MLMETRICS_PUSHGATEWAY.
        sinks: Sink objects, or texts such as `"jsonl=out.jsonl"`, in addition to MLMETRICS_SINKS.
        stop: Rules that end training, such as those of `mlmetrics.stop`.
        resume_step: The checkpoint's step. Earlier attempts' points beyond it are superseded.
        fork_from: A run and one of its steps, as in `("base", 200)`, of which this run is a branch.
            The run is an id, a `Run` or a `RunView`.
        rank: This process's global rank; only rank 0 records. Default: detected.
        system: Whether to sample CPU, memory and GPU use in the background.
        alerts: Detectors of `mlmetrics.alerts`, or `()` for none. Default: all four, unless
            MLMETRICS_ALERTS is false. With any of them, divergence is detected too.
        strict: Whether a bad argument to `log()` raises. Default: MLMETRICS_STRICT, else it warns.
        defer: Whether `log()` of a PyTorch CUDA or JAX scalar returns without waiting for its
            value, which is then written in the background. Default: MLMETRICS_DEFER, else off.
    """
    previous = current.of_thread()
    with current.starting():
        from mlmetrics._core import opening
        from mlmetrics._core.handle import handle_of

        run = opening.checked_run(
            params,
            stop,
            job=job,
            run_id=run_id,
            labels=labels,
            name=name,
            objective=objective,
            total_steps=total_steps,
            dir=dir,
            pushgateway=pushgateway,
            sinks=sinks,
            resume_step=resume_step,
            fork_from=fork_from,
            rank=rank,
            system=system,
            alerts=alerts,
            strict=strict,
            defer=defer,
        )
        if not (previous and previous.is_open) or current.is_in_block(previous):
            return handle_of(current.set(opening.open_run(run, params)))
    previous.finish()  # Without the lock, as this may wait for sinks.
    with current.starting():
        return handle_of(current.set(opening.open_run(run, params)))


def current_run() -> Run:
    """The run that `log()` would use, started from the environment if there is none."""
    run = current.get_or_start()
    from mlmetrics._core.handle import handle_of

    return handle_of(run)


def flush(timeout: float | None = None) -> bool:
    """Send now. True once every sink has all that was logged so far.

    `timeout` defaults to MLMETRICS_EXIT_TIMEOUT.
    """
    run = current.owned()
    return run.flush(timeout) if run else True


def finish(state: str | None = None, *, timeout: float | None = None) -> bool:
    """End the current run, as exit would. True if every sink has all of it.

    `timeout` defaults to MLMETRICS_EXIT_TIMEOUT. Without `state`, a call in `finally` or `except`
    while an error is raised fails the run. A later `log()` starts a new run.
    """
    if not (run := current.owned(of_block=False)):
        return True
    from mlmetrics._core.handle import handle_of

    return handle_of(run).finish(state, timeout=timeout)


def should_stop() -> bool:
    """Whether a stop rule of the current run has fired. Once true, it stays true for that run."""
    run = current.owned()
    return run.should_stop() if run else False


def alert(message: str, *, level: str = "warning") -> None:
    """Record an alert of your own in the current run, at its current step, and log it.

    `level` is "info", "warning" or "error". The same message again within a minute is dropped.
    """
    current.get_or_start().alert(message, level)


@contextmanager
def timed(name: str) -> Iterator[None]:
    """Count a block's time under `name` in `analysis.time_spent`. It also decorates a function.

    The time of a block inside another counts for the inner one only. Nothing is counted without a
    run, around an adapter's steps, or in a process or thread that runs beside the training.
    """
    with run.timed(name) if (run := current.existing()) else nullcontext():
        yield
