"""The public `Run`: it checks arguments, and passes each call on to a `LiveRun`."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, overload

from mlmetrics._core import opening, saved_state
from mlmetrics._core.backend import Stats
from mlmetrics._core.current import current
from mlmetrics._core.live_run import LiveRun
from mlmetrics._core.ranks import Group
from mlmetrics._model import ENDED
from mlmetrics._process.children import Address
from mlmetrics._process.failure import failure_of
from mlmetrics._util.log import logger, short_repr

if TYPE_CHECKING:
    from typing_extensions import Self

    from mlmetrics.alerts import Detector
    from mlmetrics.sinks import Sink
    from mlmetrics.stop import Rule


class Run:
    """One training run. Takes the arguments of `init()`, but is current only in a `with` block.

    A pickled run loads as a handle, which logs to the same journal but cannot flush or finish.
    """

    __module__ = "mlmetrics"  # A pickle names only public classes.

    def __init__(
        self,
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
    ) -> None:
        self._live = opening.checked_run(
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
        self._live.handle = self
        opening.open_run(self._live, params)

    @property
    def job(self) -> str:
        return self._live.job

    @property
    def run_id(self) -> str:
        return self._live.run_id

    @property
    def stop_reason(self) -> str | None:
        """Why `should_stop()` has returned True, in words."""
        return self._live.outcome.stop_reason

    @property
    def rules(self) -> tuple[Rule, ...]:
        return self._live.given_rules

    @property
    def rank(self) -> int:
        return self._live.settings.group.rank

    @property
    def world_size(self) -> int:
        return self._live.settings.group.size

    @overload
    def log(self, name: str, value: Any, step: Any = None) -> None: ...
    @overload
    def log(self, values: Mapping[Any, Any], /, step: Any = None) -> None: ...
    def log(self, name: Any, value: Any = ..., step: Any = None) -> None:  # type: ignore[misc]
        """Record one value, or a mapping of them. See `mlmetrics.log`."""
        if self._live.writer.log(name, value, step):
            self._live.fallback_writer().log(name, value, step)

    def log_many(self, values: Mapping[str, Any], step: Any = None) -> None:
        """Record several values as one measurement. See `mlmetrics.log_many`."""
        if self._live.writer.log_many(values, step):
            self._live.fallback_writer().log_many(values, step)

    def log_params(self, params: Any) -> None:
        """Record hyper-parameters. See `mlmetrics.log_params`."""
        if self._live.writer.log_params(params):
            self._live.fallback_writer().log_params(params)

    def describe(
        self,
        *,
        name: str | None = None,
        note: str | None = None,
        objective: tuple[str, str] | str | None = None,
        total_steps: int | None = None,
        params: Any = None,
        default: bool = False,
    ) -> None:
        """Set what was not known at `init()`. None leaves a field as it is.

        Adapters pass `default=True`: the user's own values then win, whichever come first, and a
        bad value warns even in a strict run.
        """
        fields = {"name": name, "note": note, "objective": objective, "total_steps": total_steps}
        if self._live.writer.describe(fields, params, default):
            self._live.fallback_writer().describe(fields, params, default)

    def drive(
        self,
        clock: Callable[[], int] | None,
        *,
        training: bool = False,
        on_finish: Callable[[], None] | None = None,
    ) -> None:
        """For adapters: an omitted step is `clock()` from now on, until this is called with None.

        `training` says that training begins at that step, so earlier attempts' later points are
        superseded; only the first such call of an attempt does so. `on_finish` is the last
        chance to log if the run ends under it, as after an exception; SIGTERM gives none.
        """
        self._live.drive(clock, training, on_finish)

    def should_stop(self) -> bool:
        """Whether a stop rule has fired or `stop()` was called. Once true, it stays true."""
        return self._live.should_stop()

    def stop(self, reason: str) -> None:
        """Make `should_stop()` true, so that adapters end training and the run ends `stopped`."""
        self._live.outcome.stop(reason)

    def alert(self, message: str, *, level: str = "warning") -> None:
        """Record an alert of your own. See `mlmetrics.alert`."""
        self._live.alert(message, level)

    def timed(self, name: str) -> AbstractContextManager[None]:
        """Count a block's time under `name`. See `mlmetrics.timed`."""
        return self._live.timed(name)

    def flush(self, timeout: float | None = None) -> bool:
        """Send now. True once every sink has all that was logged so far."""
        return self._live.flush(timeout)

    def finish(self, state: str | None = None, *, timeout: float | None = None) -> bool:
        """End the run. True if every sink has all of it. In a child process this does nothing.

        Without `state`, a call in `finally` or `except` while an error is raised fails the run.
        """
        if state is not None and state not in ENDED:
            raise ValueError(f"state must be one of {', '.join(ENDED)}, not {short_repr(state)}")
        failure = None if state else self._live.outcome.being_handled()
        return self._live.finish(state, timeout, failure)

    def state_dict(self) -> dict[str, Any]:
        """The run's summaries, training time and stop rules' state, to save with a checkpoint.

        It is small and JSON-serialisable, and holds no history.
        """
        return saved_state.save(self._live)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Carry on from `state_dict()`, even on an empty disk. Call it before logging.

        Earlier attempts' points beyond the state's step are superseded, as by `resume_step`.
        Another run's state makes this run a branch of that one, as `fork_from` does.
        """
        saved_state.load(self._live, saved_state.parse(state))

    def stats(self) -> Stats:
        """Points logged and rejected, and for each sink those delivered, pending and given up."""
        return self._live.stats()

    def __enter__(self) -> Self:
        current.enter_block(self._live)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if current.leave_block(self._live):
            self._live.finish(failure=failure_of(error))

    def __getstate__(self) -> dict[str, Any]:
        address, group = self._live.address, self._live.settings.group
        return {"version": 1, "address": tuple(address), "group": tuple(group)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._live = opening.parents_run(Address(*state["address"]), Group(*state["group"]))
        self._live.handle = self

    def __copy__(self) -> Self:
        return self  # Frameworks copy callbacks and configs, which must go on logging to this run.

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __repr__(self) -> str:
        state = self._live.outcome.state or "running"
        return f"Run(job={self.job!r}, run_id={self.run_id!r}, state={state!r})"


def handle_of(run: LiveRun) -> Run:
    """The one public `Run` of `run`."""
    handle: Run = run.handle or Run.__new__(Run)
    handle._live, run.handle = run, handle
    return handle


def existing_run(*, for_trial: bool = False) -> Run | None:
    """The current run, without starting one. `for_trial` passes over other threads' trials."""
    return handle_of(run) if (run := current.existing(for_trial=for_trial)) else None


def _is_not_repeated(record: logging.LogRecord) -> bool:
    """A rank that records nothing leaves the warnings to rank 0, which has the same."""
    if record.levelno != logging.WARNING or getattr(record, "on_any_rank", False):
        return True
    run = current.owned()
    return run is None or run.settings.group.rank == 0 or run.settings.records


logger.addFilter(_is_not_repeated)


def live_of(run: Run) -> LiveRun:
    """For a `Run` that a user has passed in."""
    return run._live
