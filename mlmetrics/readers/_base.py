"""The base class of readers. A source lists its runs, and every query is answered from that."""

from __future__ import annotations

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property
from typing import TYPE_CHECKING, NamedTuple

from mlmetrics._delivery.feed import Source
from mlmetrics._model import NotFound, Objective, Parent, listing
from mlmetrics._model.identity import find
from mlmetrics._model.objective import check_logged, objective_of
from mlmetrics._model.outcome import OUTCOMES, is_complete, outcome_of
from mlmetrics._model.ranking import Ranking
from mlmetrics._model.where import parse, select
from mlmetrics._util.checks import beats, checked_mode, one_of
from mlmetrics._util.errors import is_permanent
from mlmetrics._util.log import WarnOnce, logger, short_repr, without_credentials
from mlmetrics.readers._annotation import Annotation, checked_annotation
from mlmetrics.readers._cursors import cursor_file
from mlmetrics.readers._frames import runs_frame
from mlmetrics.readers._grace import RetryGrace
from mlmetrics.readers._points import frame_of_runs
from mlmetrics.readers._snapshot_feed import SnapshotFeeds
from mlmetrics.readers._view import RunView

if TYPE_CHECKING:
    from pandas import DataFrame
    from plotly.graph_objects import Figure


class Shortlist(NamedTuple):
    """No run but `views` has a value of the objective beyond `bound`; with None, any value."""

    objective: Objective
    views: list[RunView]
    bound: float | None


class Reader(ABC):
    """The runs at one location. `mlmetrics.read()` makes one. Threads may share it.

    For a new kind of location, subclass it and implement `find_runs`. `location` is the text that
    messages show, without credentials.
    """

    location = ""
    # Whether a warning has said why there are no runs.
    _explained = False

    def __init__(self, location: str) -> None:
        self.location = without_credentials(location)

    @abstractmethod
    def find_runs(self, job: str | None, run_id: str | None) -> Iterable[RunView]:
        """The runs as they are now, in any order. Every query calls it anew.

        `job` and `run_id`, unless None, say which runs are wanted. Others may be returned too, and
        are dropped. Raise ConnectionError for an outage: those who wait or follow try again.
        """

    def runs(self, job: str | None = None, *, where: str | Iterable[str] = ()) -> list[RunView]:
        """The runs, of one job or of all, in the order that they started.

        `where` holds tests such as "lr<0.01" and "state=finished", all of which a run must pass.
        """
        tests = parse(where)
        runs = self._matching(job, None)
        cause = None if runs or job is not None or self._explained else self._why_empty()
        if cause and not self._explained:
            self._explained = True
            logger.warning("There are no runs at %s: %s.", self.location, cause)
        return select(runs, tests)

    def run(self, run_id: str, job: str | None = None) -> RunView:
        """One run, by its id, its name or a unique short form of its id.

        `job` is needed only if several jobs have such a run.
        """
        if found := self._matching(job, run_id):
            return only(found, run_id)
        runs = self.runs()
        if found := find([view for view in runs if job in (None, view.job)], run_id):
            return only(found, run_id)
        if job is not None and runs and all(view.job != job for view in runs):
            raise NotFound("job", job, (view.job for view in runs))
        error = NotFound("run", run_id, (v.run_id for v in runs if job in (None, v.job)))
        if not runs and (cause := self._why_empty()):
            error.args = (f"{error} at {self.location}: {cause}",)
        raise error

    def wait(
        self,
        run_id: str,
        job: str | None = None,
        timeout: float | None = None,
        *,
        retry_grace: float = 0.0,
    ) -> RunView:
        """The run, once it has ended or is lost. It need not have started yet.

        A run that is terminated, lost or failed gets `retry_grace` seconds to start again, as
        after a pre-emption. After `timeout` seconds this raises TimeoutError, unless the run is
        within that grace period.
        """
        grace = RetryGrace(retry_grace)
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        pause = 0.02
        while True:
            asked, found = time.monotonic(), None
            try:
                found = self._matching(job, run_id)
                found = found or find(self._matching(job, None), run_id, loose=False)
                if found and grace.is_over(only(found, run_id), deadline):
                    return found[0]
                status = "is still running" if found else "has not appeared"
            except ConnectionError as error:  # A server that restarts does not end the wait.
                if is_permanent(error):
                    raise
                status = f"could not be read ({error})"
            now = time.monotonic()
            if now >= deadline:
                message = f"after {timeout:g} s, run {run_id!r} {status} at {self.location}"
                cause = self._what_is_there() if found == [] else None
                raise TimeoutError(f"{message}: {cause}" if cause else message)
            # A slow source is asked less often.
            time.sleep(min(max(pause, 2 * (now - asked)), deadline - now))
            pause = min(pause * 1.5, 1.0)

    def best(
        self,
        metric: str | None = None,
        mode: str | None = None,
        job: str | None = None,
        *,
        by: str = "best",
        states: Collection[str] = ("finished", "stopped"),
        where: str | Iterable[str] = (),
    ) -> RunView:
        """The run with the least (`mode` "min") or greatest ("max") value of `metric`.

        Both default to the runs' objective. `by` is "best", over all of a run's points, or "last".
        Runs with no finite value are passed over, and ties go to the earlier run. `states` may name
        outcomes too, and a run that is diverged or incomplete takes part only if it does.
        """
        mode = None if mode is None else checked_mode(mode)
        by = one_of(by, "by", ("best", "last"))
        states = (states,) if isinstance(states, str) else states
        states = tuple(one_of(state, "states", OUTCOMES) for state in states)
        # What a test of `where` means may depend on all the runs.
        for objective, views, bound in () if where else self._shortlists(job, metric, mode):
            ranking, runs = Ranking(*objective, by), self._chosen(views, job, None)
            entered = [view for view in runs if _is_in(states, view, ranking.metric)]
            score = ranking.score(best) if (best := ranking.best(entered)) else None
            if best and score is not None and (bound is None or beats(score, bound, ranking.mode)):
                return _with_doubts(ranking, best, entered)
        if not (runs := self.runs(job, where=where)):
            if job is not None and job not in (jobs := {view.job for view in self.runs()}):
                raise NotFound("job", job, jobs)
            which = f" where {short_repr(where)}" if where else ""
            raise LookupError(f"there are no runs{which} at {self.location}")
        ranking = objective_of(runs, metric, mode, by)
        if ranking.guessed == "metric":
            logger.warning("%s Give best() a metric, or init() an objective.", ranking.caveat)
        entered = [view for view in runs if _is_in(states, view, ranking.metric)]
        if best := ranking.best(entered):
            return _with_doubts(ranking, best, entered)
        check_logged(runs, ranking.metric)
        outcomes = sorted({outcome_of(view, ranking.metric) for view in runs})
        raise LookupError(
            f"no {' or '.join(states)} run at {self.location} has a finite value of "
            f"{ranking.metric!r}; the runs there are {', '.join(outcomes)}"
        )

    def annotate(
        self,
        run_id: str,
        job: str | None = None,
        *,
        name: str | None = None,
        note: str | None = None,
        labels: Mapping[str, str] | None = None,
    ) -> RunView:
        """Set a name, a note or labels on a run in a directory, ended or live, and return the run.

        Nothing else changes. Empty text removes a name, note or label.
        """
        annotation = checked_annotation(name, note, labels)
        view = self.run(run_id, job)
        self._annotate(view, annotation)
        return self.run(view.run_id, view.job)

    def to_pandas(self, job: str | None = None) -> DataFrame:
        """A row for each run: its identity, state, times and description, labels and params.

        Those are `label.<name>` and `param.<name>`. Each metric gives
        `last.<name>`, `step.`, `min.`, `min_step.`, `max.` and `max_step.<name>`. A param whose
        values are of several types is text.
        """
        return runs_frame(self.runs(job))

    def points(
        self,
        metrics: str | Iterable[str] | None = None,
        job: str | None = None,
        *,
        where: str | Iterable[str] = (),
    ) -> DataFrame:
        """A row for each point of every run: job, run_id, metric, step, value and timestamp (UTC).

        `metrics` are names, or patterns such as "val/*". Superseded points are left out.
        """
        return frame_of_runs(select(job_runs(self, job), parse(where)), metrics)

    def plot(
        self,
        metrics: str | Iterable[str] | None = None,
        job: str | None = None,
        *,
        where: str | Iterable[str] = (),
        x: str = "step",
        over: str | Iterable[str] | None = None,
        color_by: str | None = None,
        smooth: float = 0.0,
        log: bool = False,
        top: int | None = 8,
        overlay: bool = False,
    ) -> Figure:
        """A Plotly figure of the `top` runs' curves, by default of their objective.

        With `over="seed"`, a line is a configuration's mean, with a band. With `overlay`,
        `train/loss` and `val/loss` share a panel. It needs the ui extra.
        """
        from mlmetrics.ui._figures import of_runs

        runs = select(job_runs(self, job), parse(where))
        style = {"x": x, "smooth": smooth, "log": log, "overlay": overlay}
        return of_runs(runs, metrics, over=over, color_by=color_by, top=top, **style)

    def _repr_html_(self) -> str:
        from mlmetrics.ui._html import of_reader

        return of_reader(self)

    def __repr__(self) -> str:
        return f"Reader({self.location!r})"

    def _sources(self, job: str | None, run_id: str | None) -> list[Source]:
        """The runs to export, oldest first. Asking again brings their open feeds up to date."""
        return self._snapshot_feeds.sources(self._matching(job, run_id))

    def _annotate(self, view: RunView, annotation: Annotation) -> None:
        raise ValueError(
            f"runs at {self.location} cannot be annotated; annotate the run in its MLMETRICS_DIR, "
            "and send the change on with `mlmetrics export`"
        )

    def _finish_export(self) -> None:  # noqa: B027
        """Called before an export ends, so that its feeds hold nothing back for later."""

    def _reads(self, target: str) -> bool:
        """Whether what a sink writes to this file or store would be read here."""
        return False

    def _why_empty(self) -> str | None:
        """A clause that says why the location has no runs, if that is worth a warning."""
        return None

    @cached_property
    def _snapshot_feeds(self) -> SnapshotFeeds:
        location, once = self.location, WarnOnce()
        return SnapshotFeeds(lambda run, key: cursor_file((location, run, key), key, once))

    def _shortlists(
        self, job: str | None, metric: str | None, mode: str | None
    ) -> Iterable[Shortlist]:
        """For a source that can rank: ever more of the runs that may be the best."""
        return ()

    def _matching(self, job: str | None, run_id: str | None) -> list[RunView]:
        return self._chosen(self.find_runs(job, run_id), job, run_id)

    def _chosen(
        self, views: Iterable[RunView], job: str | None, run_id: str | None
    ) -> list[RunView]:
        chosen = (v for v in views if job in (None, v.job) and run_id in (None, v.run_id))
        linked = (self._with_parent(view, view.parent) if view.parent else view for view in chosen)
        return sorted(linked, key=lambda view: (view.start_time, view.job, view.run_id))

    def _with_parent(self, view: RunView, parent: Parent) -> RunView:
        @cache
        def load() -> RunView | None:
            return next(iter(self._matching(parent.job, parent.run_id)), None)

        return replace(view, loader=view.loader._replace(load_parent=load))

    def _what_is_there(self) -> str | None:
        with suppress(ConnectionError):
            known = ", ".join(repr(view.run_id) for view in self._matching(None, None)[:5])
            return f"there are runs such as {known}" if known else self._why_empty()
        return None


class ReaderHooks:
    """The calls that the package makes on a reader and users do not. Subclasses override them."""

    def __init__(self, reader: Reader) -> None:
        self.sources = reader._sources
        self.finish_export = reader._finish_export
        self.reads = reader._reads
        self.shortlists = reader._shortlists
        self.annotate = reader._annotate
        self.why_empty = reader._why_empty
        self.has_explained = reader._explained


def _with_doubts(ranking: Ranking, best: RunView, entered: Sequence[RunView]) -> RunView:
    if doubt := ranking.doubt(best, entered):
        logger.warning("%s", doubt)
    return best


def _is_in(states: Collection[str], view: RunView, metric: str) -> bool:
    if (outcome := outcome_of(view, metric)) in states:
        return True
    if outcome == "running":
        return "finished" in states and is_complete(view, metric)
    return view.state in states and outcome not in ("diverged", "incomplete")


def job_runs(reader: Reader, job: str | None) -> list[RunView]:
    """`reader.runs(job)`, except that a job without runs raises NotFound."""
    if not (views := reader.runs(job)) and job is not None:
        raise NotFound("job", job, (view.job for view in reader.runs()))
    return views


def only(views: Sequence[RunView], text: str) -> RunView:
    """The one run that `text` was found to name."""
    if len(views) == 1:
        return views[0]
    if len({view.run_id for view in views}) == 1:
        jobs = ", ".join(repr(view.job) for view in views)
        raise LookupError(f"the jobs {jobs} each have a run {views[0].run_id!r}; name the job")
    ids = listing("run", text, (view.run_id for view in views), most=10)
    raise LookupError(f"{text!r} names {len(views):,} runs, so give an id; {ids}")
