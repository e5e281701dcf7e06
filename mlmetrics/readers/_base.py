"""What every source answers."""

from __future__ import annotations

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import TYPE_CHECKING, Protocol

from mlmetrics._delivery.feed import Source
from mlmetrics._model import STATES, NotFound, RunInfo, heartbeat_ceased
from mlmetrics._model.history import History
from mlmetrics._util.log import short_repr
from mlmetrics.readers._frames import points_frame, runs_frame

if TYPE_CHECKING:
    from pandas import DataFrame

    from mlmetrics._delivery.snapshot_feed import SnapshotFeeds


class LoadHistories(Protocol):
    def __call__(self, names: Collection[str] | None, superseded: bool) -> Mapping[str, History]:
        """The histories of those of `names` that have points, or of all."""


class LoadAttempt(Protocol):
    def __call__(self, number: int, since: float) -> Mapping[str, History]:
        """One attempt's points from that time on, superseded or not. Each metric's times rise."""


class NoHistory(LookupError):
    """The source keeps only the latest state."""


@dataclass(frozen=True, kw_only=True, repr=False)
class RunView(RunInfo):
    """A run as it was when it was read. Ask the reader again to see a live run's progress."""

    _load: LoadHistories = field(repr=False, compare=False)
    _load_attempt: LoadAttempt | None = field(default=None, repr=False, compare=False)

    def history(self, name: str, *, superseded: bool = False) -> History:
        """One metric's points, in the order logged. `superseded` adds those that a resume undid."""
        found = self._load([name], superseded)
        if name not in found and name not in self.metrics:
            raise NotFound("metric", name, self.metrics)
        return found.get(name) or History()

    def histories(self, *, superseded: bool = False) -> Mapping[str, History]:
        """The history of every metric."""
        return self._load(None, superseded)

    def to_pandas(self, *, superseded: bool = False) -> DataFrame:
        """A row for each point, with the columns metric, step, value and timestamp (UTC)."""
        return points_frame(self.histories(superseded=superseded))


def view_of(run: RunInfo, load: LoadHistories, *, alive: bool | None = None) -> RunView:
    """`alive` is for a source that knows. Otherwise the heartbeat decides whether a run is lost."""
    given = {each.name: getattr(run, each.name) for each in fields(RunInfo)}
    if run.state == "running" and (
        heartbeat_ceased(run, time.time()) if alive is None else not alive
    ):
        given["state"] = "lost"
    return RunView(**given, _load=load)


class Reader(ABC):
    """The runs in one place. `mlmetrics.read()` makes one. Threads may share it."""

    # Fit to show: no credentials.
    _location: str

    @abstractmethod
    def _find(self, job: str | None, run_id: str | None) -> list[RunView]:
        """At least the runs that match, as they are now."""

    def runs(self, job: str | None = None) -> list[RunView]:
        """The runs, of one job or of all, in the order that they started."""
        return self._matching(job, None)

    def run(self, run_id: str, job: str | None = None) -> RunView:
        """One run. `job` is needed only if several jobs have a run with this id."""
        found = self._matching(job, run_id)
        if not found:
            runs = self.runs()
            if job is not None and runs and all(view.job != job for view in runs):
                raise NotFound("job", job, (view.job for view in runs))
            raise NotFound("run", run_id, (v.run_id for v in runs if job in (None, v.job)))
        return _only(found)

    def wait(self, run_id: str, job: str | None = None, timeout: float | None = None) -> RunView:
        """The run, once it has ended or is lost. It need not have started yet."""
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        pause = 0.02
        while True:
            asked = time.monotonic()
            try:
                found = self._matching(job, run_id)
                if found and _only(found).state != "running":
                    return found[0]
                status = "is still running" if found else "has not appeared"
            except ConnectionError as error:  # A server that restarts does not end the wait.
                if getattr(error, "permanent", False):
                    raise
                status = f"could not be read ({error})"
            now = time.monotonic()
            if now >= deadline:
                raise TimeoutError(
                    f"after {timeout:g} s, run {run_id!r} {status} at {self._location}"
                )
            # A slow source is asked less often.
            time.sleep(min(max(pause, 2 * (now - asked)), deadline - now))
            pause = min(pause * 1.5, 1.0)

    def best(
        self,
        metric: str,
        mode: str,
        job: str | None = None,
        *,
        by: str = "best",
        states: Collection[str] = ("finished", "stopped"),
    ) -> RunView:
        """The run with the least (`mode` "min") or greatest ("max") value of `metric`.

        `by` is "best", over all of a run's points, or "last". Runs with no finite value are passed
        over, and ties go to the earlier run.
        """
        states = (states,) if isinstance(states, str) else tuple(states)
        _one_of("mode", mode, ("min", "max"))
        _one_of("by", by, ("best", "last"))
        for state in states:
            _one_of("states", state, (*STATES, "lost"))
        runs = self.runs(job)
        states = self._comparable(states)
        scores = [
            (getattr(view.metrics[metric], mode if by == "best" else "last"), view)
            for view in runs
            if view.state in states and metric in view.metrics
        ]
        scores = [pair for pair in scores if pair[0] is not None and math.isfinite(pair[0])]
        if scores:
            return (min if mode == "min" else max)(scores, key=lambda pair: pair[0])[1]
        if not runs and job is not None:
            raise NotFound("job", job, (view.job for view in self.runs()))
        if runs and all(metric not in view.metrics for view in runs):
            raise NotFound("metric", metric, (name for view in runs for name in view.metrics))
        present = ", ".join(sorted({view.state for view in runs}))
        raise LookupError(
            f"no {' or '.join(states)} run at {self._location} has a finite value of {metric!r}; "
            + (f"the runs there are {present}" if runs else "there are no runs")
        )

    def to_pandas(self, job: str | None = None) -> DataFrame:
        """A row for each run: its identity, state and times, `label.<name>` and `param.<name>`.

        Each metric gives `last.<name>`, `step.`, `min.`, `min_step.`, `max.` and `max_step.<name>`.
        """
        return runs_frame(self.runs(job))

    def __repr__(self) -> str:
        return f"Reader({self._location!r})"

    def _sources(self, job: str | None, run_id: str | None) -> list[Source]:
        """The runs to export, oldest first. Asking again brings their open feeds up to date."""
        return self._relay.sources(self._matching(job, run_id))

    def _comparable(self, states: tuple[str, ...]) -> tuple[str, ...]:
        """The states that `best` takes when it is asked for these."""
        return states

    def _wind_up(self) -> None:  # noqa: B027
        """The export is about to end, so its feeds must hold nothing back for later."""

    @cached_property
    def _relay(self) -> SnapshotFeeds:
        from mlmetrics._delivery.snapshot_feed import SnapshotFeeds

        return SnapshotFeeds()

    def _matching(self, job: str | None, run_id: str | None) -> list[RunView]:
        views = (v for v in self._find(job, run_id) if job in (None, v.job))
        chosen = (view for view in views if run_id in (None, view.run_id))
        return sorted(chosen, key=lambda view: (view.start_time, view.job, view.run_id))


def _only(views: list[RunView]) -> RunView:
    if len(views) > 1:
        jobs = ", ".join(repr(view.job) for view in views)
        raise LookupError(f"the jobs {jobs} each have a run {views[0].run_id!r}; name the job")
    return views[0]


def _one_of(argument: str, value: object, allowed: tuple[str, ...]) -> None:
    if value not in allowed:
        raise ValueError(f"{argument} must be one of {', '.join(allowed)}, not {short_repr(value)}")
