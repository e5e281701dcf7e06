"""A run as a reader returns it: its summaries, and histories that are loaded on demand."""

from __future__ import annotations

import copy
import math
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any

from mlmetrics import _pickles
from mlmetrics._model import (
    ENDED,
    MAX_PARAMS,
    VIEW_STATES,
    Liveness,
    Metrics,
    NoHistory,
    NotFound,
    Point,
    RunInfo,
    heartbeat_ceased,
    heartbeat_interval,
)
from mlmetrics._model.arrays import within
from mlmetrics._model.columns import extremes
from mlmetrics._model.downsampling import Downsampler
from mlmetrics._model.history import History, RunningSummary
from mlmetrics._model.loader import Histories, HistoryLoader, LoadHistories, LoadMedia, LoadsInParts
from mlmetrics._model.objective import check_logged, objective_of
from mlmetrics._model.outcome import outcome_of
from mlmetrics._model.params import flatten
from mlmetrics._util.checks import finite, one_of, whole
from mlmetrics._util.env import DEFAULT_INTERVAL
from mlmetrics._util.log import logger, short_repr
from mlmetrics._util.plain import INTERNAL
from mlmetrics.readers._frames import Key, Series, points_frame

if TYPE_CHECKING:
    from pandas import DataFrame
    from plotly.graph_objects import Figure

    from mlmetrics.media._stored import Entry, MediaPoint


def without_history(reason: str) -> LoadHistories:
    return partial(_raise_no_history, reason)


def _raise_no_history(reason: str, names: Collection[str] | None, superseded: bool) -> Histories:
    raise NoHistory(reason)


def _from_memory(
    kept: Histories, whole: Histories, names: Collection[str] | None, superseded: bool
) -> Histories:
    held = whole if superseded else kept
    return {name: history for name, history in held.items() if names is None or name in names}


_NO_POINTS = without_history("The source of this run gives summaries but no history.")


@dataclass(frozen=True, kw_only=True, repr=False)
class RunView(RunInfo):
    """A run as it was when it was read. Ask the reader again to see a live run's progress.

    Pickling a view loads its histories and stores them with it, in place of the source.

    `metrics` has a `Summary` for each metric, and `media` the kind of each name that has media.
    `end_time` is None while the run is running or lost. `earlier_params` has the former values of
    params that a resume changed. Each of `attempts` has its `number`, `start`, `end`,
    `resume_step`, `last_step`, `state` and `error`; there are none where the source does not keep
    them. `parent` is the `job`, `run_id` and `step` from which a branch goes on. `partial` says
    that the source lacks points that count.
    """

    loader: HistoryLoader = field(
        default=HistoryLoader(_NO_POINTS), compare=False, metadata=INTERNAL
    )

    @staticmethod
    def from_points(
        job: str,
        run_id: str,
        points: Mapping[str, Iterable[tuple[int, float, float]]],
        *,
        state: str = "finished",
        start_time: float | None = None,
        end_time: float | None = None,
        params: Mapping[str, Any] | None = None,
        labels: Mapping[str, Any] | None = None,
        **other_fields: Any,
    ) -> RunView:
        """A view of plain data: each metric's `(step, value, timestamp)`, in the order logged.

        The run's times default to those of its first and last point. `params` are flattened and
        redacted as in `init()`. Any other field, such as `stop_reason`, may be given by name.
        """
        for name in (job, run_id, *points):
            if not (name and isinstance(name, str)):
                raise ValueError(f"a job, run id or metric name is text, not {short_repr(name)}")
        held = {name: history for name in points if (history := _history(name, points[name]))}
        ends = [end(history.timestamps) for history in held.values() for end in (min, max)]
        start = min(ends, default=time.time()) if start_time is None else start_time
        start = finite(start, "start_time")
        end = max([start, *ends]) if end_time is None else finite(end_time, "end_time")
        return RunView(
            job=job,
            run_id=run_id,
            state=one_of(state, "state", VIEW_STATES),
            start_time=start,
            end_time=end if state in ENDED else None,
            params=dict(islice(flatten(params or {}), MAX_PARAMS)),
            labels={name: str(value) for name, value in (labels or {}).items()},
            metrics=Metrics({name: RunningSummary.of(h).summary() for name, h in held.items()}),
            liveness=Liveness(
                time.time() if state == "running" else end, heartbeat_interval(DEFAULT_INTERVAL)
            ),
            loader=HistoryLoader(partial(_from_memory, held, held)),
            **other_fields,
        )

    @property
    def outcome(self) -> str:
        """The `state`, or more exactly "diverged", "stalled", "pruned" or "incomplete".

        Pruned is stopped by comparison with other runs. Incomplete is a log that ends before the
        last step that it names.
        """
        return outcome_of(self)

    def history(self, name: str, *, superseded: bool = False) -> History:
        """One metric's points, in the order logged. `superseded` adds those that a resume undid."""
        found = self.loader.load([name], superseded)
        if name not in found and name not in self.metrics:
            raise NotFound("metric", name, self.metrics)
        return found.get(name) or History()

    def histories(self, *, superseded: bool = False) -> Mapping[str, History]:
        """The history of every metric."""
        return self.loader.load(None, superseded)

    def media_history(self, name: str, *, superseded: bool = False) -> Sequence[MediaPoint]:
        """The histograms, images, texts or tables of one of the names in `media`, as logged.

        One whose file is missing or damaged is left out, with a warning.
        """
        from mlmetrics.media._stored import points_of

        if not (found := media_entries(self, [name], superseded)) and name not in self.media:
            raise NotFound("media name", name, self.media)
        return points_of(found)

    def downsampled(
        self, name: str, *, buckets: int = 1000, start: int | None = None, stop: int | None = None
    ) -> History:
        """At most `5 * buckets` points that draw the same picture as the steps `start` to `stop`.

        Each part of the range keeps its first, last, least, greatest and first non-finite point.

        A range of up to `4 * buckets` points is given whole. A journal is read in bounded memory,
        except for a metric that several processes logged in one attempt.
        """
        for step, source in ((start, "start"), (stop, "stop")):
            if step is not None:
                finite(step, source)
        found = downsample(self, [name], whole(buckets, "buckets", 2), start, stop)
        if name not in found and name not in self.metrics:
            raise NotFound("metric", name, self.metrics)
        return found.get(name) or History()

    def at_best(self, metric: str | None = None, mode: str | None = None) -> Mapping[str, Point]:
        """The metrics logged at the step where `metric` was best. Both default to the objective.

        A metric that was not logged at that very step is left out.
        """
        ranking = objective_of([self], metric, mode)
        if ranking.guessed == "metric":
            logger.warning("%s Give at_best() a metric, or init() an objective.", ranking.caveat)
        check_logged([self], ranking.metric)
        histories = self.histories()
        selector = histories.get(ranking.metric) or History()
        if not (ends := extremes(selector.values)):
            raise LookupError(f"run {self.run_id!r} has no finite value of {ranking.metric!r}")
        best = selector[ends[ranking.mode == "max"]]
        points = ((name, _at_step_of(best, history)) for name, history in histories.items())
        return {name: point for name, point in points if point} | {ranking.metric: best}

    def to_pandas(self, *, superseded: bool = False) -> DataFrame:
        """A row for each point, with the columns metric, step, value and timestamp (UTC)."""
        return points_frame(["metric"], *counted_parts(self, (), None, superseded=superseded))

    def plot(
        self,
        metrics: str | Iterable[str] | None = None,
        *,
        x: str = "step",
        smooth: float = 0.0,
        log: bool = False,
        overlay: bool = False,
    ) -> Figure:
        """A Plotly figure of these metrics, or of the main few. It needs the ui extra.

        With `overlay`, `train/loss` and `val/loss` share a panel.
        """
        from mlmetrics.ui._figures import of_runs

        return of_runs([self], metrics, x=x, smooth=smooth, log=log, overlay=overlay)

    def _repr_html_(self) -> str:
        from mlmetrics.ui._html import of_run

        return of_run(self)

    def __reduce__(self) -> tuple[Any, ...]:
        # A subclass may follow a live source, which a pickle cannot.
        return object.__new__, (RunView,), self.__getstate__()

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        try:
            kept, whole = dict(self.histories()), dict(self.histories(superseded=True))
        except NoHistory as error:
            state["no_history"] = str(error)
        else:
            # Where nothing was superseded, the points are stored once.
            whole.update((n, h) for n, h in kept.items() if len(h) == len(whole.get(n, ())))
            state["histories"] = kept, whole
        if load := media_in_memory([self]):
            state["media"] = [
                [
                    (e.name, e.kind, e.step, e.timestamp, e.read(), e.caption)
                    for e in load(None, all_)
                ]
                for all_ in (False, True)
            ]
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        load = without_history(state.get("no_history", ""))
        if "histories" in state:
            load = partial(_from_memory, *state["histories"])
        loader = HistoryLoader(load)
        if "media" in state:
            from mlmetrics.media._stored import from_rows

            loader = loader._replace(load_media=from_rows(*state["media"]))
        vars(self)["loader"] = loader

    # Copies share the loader, which gives the same points at each call, so copying reads nothing.
    def __copy__(self) -> RunView:
        return RunView(**_fields_of(self), loader=self.loader)

    def __deepcopy__(self, copied: dict[int, Any]) -> RunView:
        return RunView(**copy.deepcopy(_fields_of(self), copied), loader=self.loader)


RunView.__init__ = _pickles.also_old_views(RunView.__init__)  # type: ignore[method-assign]
RunView.__module__ = "mlmetrics"  # A pickle names only public classes.


def chunks(view: RunView, names: Collection[str]) -> Iterator[Histories]:
    """The histories in consecutive parts. Only a journal gives more than one."""
    load = view.loader.load
    if isinstance(load, LoadsInParts):
        return load.chunks(names)
    return iter([load(None if view.metrics.keys() == set(names) else names, False)])


def counted_parts(
    view: RunView, key: Key, names: Collection[str] | None, *, superseded: bool = False
) -> tuple[dict[Key, int], Iterator[Series]]:
    """The lengths to expect of the histories, and their parts. Each name comes after `key`."""
    load = view.loader.load
    if isinstance(load, LoadsInParts) and not (superseded or view.partial):
        counts = {n: s.count for n, s in view.metrics.items() if names is None or n in names}
        found = load.chunks(counts)
    else:
        held = load(names, superseded)
        counts, found = {name: len(history) for name, history in held.items()}, iter([held])
    parts = (((*key, name), part) for chunk in found for name, part in chunk.items())
    return {(*key, name): counts[name] for name in sorted(counts)}, parts


def downsample(
    view: RunView,
    names: Collection[str],
    buckets: int,
    start: float | None = None,
    stop: float | None = None,
) -> dict[str, History]:
    """`view.downsampled` for several metrics in one pass. Those without points are left out."""
    found: dict[str, Downsampler] = defaultdict(lambda: Downsampler(buckets))
    for chunk in chunks(view, names):
        for name, part in chunk.items():
            found[name].add(within(part, start, stop))
    return {name: found[name].history() for name in names if name in found and found[name].count}


def media_entries(
    view: RunView, names: Collection[str] | None = None, superseded: bool = False
) -> Sequence[Entry]:
    """The items of these names, or of all, without their content."""
    load = view.loader.load_media
    return load(names, superseded) if load and view.media_count else ()


def media_in_memory(views: Sequence[RunView]) -> LoadMedia | None:
    """The media of these runs, read now, so that they need their source no more."""
    if not any(view.media_count for view in views):
        return None
    from mlmetrics.media._stored import in_memory

    kept, whole = (
        [e for v in views for e in media_entries(v, None, all_)] for all_ in (False, True)
    )
    return in_memory(kept, whole)


def view_of(
    run: RunInfo, load: LoadHistories, *, alive: bool | None = None, media: LoadMedia | None = None
) -> RunView:
    """A view of `run`. Unless the source knows whether it is `alive`, its heartbeat decides."""
    given = _fields_of(run)
    if alive is None:
        alive = not heartbeat_ceased(run, time.time())
    if run.state == "running" and not alive and run.error:  # killed once a rank had failed
        given.update(state="failed", end_time=run.liveness.heartbeat)
    elif run.state == "running" and not alive:
        given["state"] = "lost"
    if (attempts := run.attempts) and attempts[-1].state != given["state"]:
        given["attempts"] = (*attempts[:-1], replace(attempts[-1], state=given["state"]))
    return RunView(**given, loader=HistoryLoader(load, None, media))


def _at_step_of(wanted: Point, history: History) -> Point | None:
    """Of several points at that step, as after a restart, the nearest in time."""
    rows = (row for row, step in enumerate(history.steps) if step == wanted.step)
    points = [history[row] for row in rows][::-1]
    return min(points, key=lambda point: abs(point.timestamp - wanted.timestamp), default=None)


def _fields_of(run: RunInfo) -> dict[str, Any]:
    return {each.name: getattr(run, each.name) for each in fields(RunInfo)}


def _history(name: str, points: Iterable[tuple[int, float, float]]) -> History:
    wanted = f"each point of {name!r} must be (integer step, value, seconds since the epoch)"
    try:
        history = points if isinstance(points, History) else History(points)
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"{wanted}: {error}") from None
    if not math.isfinite(sum(history.timestamps)):
        raise ValueError(f"{wanted}: a time is not finite")
    return history
