"""The runs in a Prometheus, written to it or scraped from a gateway or from the run itself."""

from __future__ import annotations

import threading
import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from mlmetrics._formats.prometheus import by_attempt, query, schema, snapshot
from mlmetrics._formats.prometheus import newest as newest_attempt
from mlmetrics._formats.prometheus.pages import TIMEOUT, RunPoints
from mlmetrics._formats.prometheus.ranking import Ranker
from mlmetrics._formats.prometheus.snapshot import JOB_LABELS, OTLP, VIA, Origin, Snapshot
from mlmetrics._model import Objective, RunInfo, Summary, heartbeat_ceased
from mlmetrics._model.attempts import CLOCK_SKEW, Totals
from mlmetrics._model.history import History
from mlmetrics._model.loader import HistoryLoader
from mlmetrics._model.measures import mode_from_name
from mlmetrics._model.stored import StoredAttempt, added_up, whole_run
from mlmetrics._net.http import Client, HttpError
from mlmetrics._util.errors import ServerError
from mlmetrics._util.log import MALFORMED, WarnOnce
from mlmetrics.readers._base import Reader, Shortlist
from mlmetrics.readers._view import RunView, view_of, without_history

_SECOND, _MINUTE, _DAY = 1000, 60_000, 86_400_000
# How far back runs are looked for: everywhere, or with so many queries if those have a limit.
_LOOKBACK, _MOST_PARTS = 3650 * _DAY, 14
# Runs whose states are this close in time are fetched together, within these limits.
_CLOSE, _MOST_RUNS, _MOST_TEXT = 20 * _SECOND, 100, 1500
# How many of the best series the store is asked for, until one run is sure to be the best.
_SHORTLISTS = 16, 128, 1024
# How far VictoriaMetrics may round a time, in seconds.
_ROUNDING = 0.02


class _Copy(NamedTuple):
    """A run's or an attempt's state, written or scraped from one target, with its `labels`."""

    job: str
    run_id: str
    origin: Origin
    labels: frozenset[tuple[str, str]]
    is_attempt: bool

    @classmethod
    def of(cls, labels: Mapping[str, str], is_attempt: bool) -> _Copy:
        shared = frozenset(item for item in labels.items() if item[0] != "__name__")
        origin = Origin.of(labels)
        job = labels.get(origin.job_label, "")
        return cls(job, labels.get("run", ""), origin, shared, is_attempt)

    def of_whole_run(self) -> _Copy:
        labels = frozenset(item for item in self.labels if item[0] != "attempt")
        return self._replace(labels=labels, is_attempt=False)

    @property
    def is_written(self) -> bool:
        return self.origin.via in (VIA, OTLP)


class PrometheusReader(Reader):
    """Reads runs through the query API. It adds up the most up to date copy of each attempt."""

    def __init__(self, client: Client) -> None:
        super().__init__(client.url)
        self._api = query.Api(client)
        self._lock = threading.Lock()
        # Under a limit, the past is listed once: by selector, where to go on, and what was found.
        self._listed: dict[query.Either, tuple[int, dict[_Copy, float]]] = {}
        # A cache. An entry holds while its written time, or an ended run's heartbeat, is the same.
        self._known: dict[_Copy, tuple[float, Snapshot]] = {}
        # A cache of the sums that took points to make, with the times of their states.
        self._sums: dict[tuple[str, str], tuple[list[int], Totals]] = {}
        self._once = WarnOnce()

    def find_runs(self, job: str | None, run_id: str | None) -> list[RunView]:
        return self._views(_wanted(job, *query.equal(run=run_id)))

    def _shortlists(
        self, job: str | None, metric: str | None, mode: str | None
    ) -> Iterator[Shortlist]:
        now = _now() + _DAY
        ranker = Ranker(self._api, _wanted(job), now - _LOOKBACK, now, _MOST_PARTS)
        with self._querying():
            if metric is None or mode is None:
                declared = {each for each in ranker.objectives() if metric in (None, each.metric)}
                if not declared and metric and (guess := mode_from_name(metric)):
                    declared = {Objective(metric, guess)}
                if len(declared) != 1:
                    return
                metric, mode = (objective := declared.pop()).metric, mode or objective.mode
            # Their lost points could make any of them the winner.
            unsure = ranker.ever_partial()
        for count in _SHORTLISTS:
            with self._querying():
                run_ids, bound = ranker.leaders(metric, mode, count)
            if not run_ids or len(run_ids | unsure) > _SHORTLISTS[-1]:
                return
            views = self._views(_wanted(job, query.one_of("run", run_ids | unsure)))
            yield Shortlist(Objective(metric, mode), views, bound)

    def _views(self, wanted: list[list[str]]) -> list[RunView]:
        with self._querying():
            snapshots, scraped_now = self._snapshots(wanted)
        runs: dict[tuple[str, str], dict[_Copy, Snapshot]] = defaultdict(dict)
        for copy, found in snapshots.items():
            runs[copy.job, copy.run_id][copy] = found
        return [self._view(copies, scraped_now) for copies in runs.values()]

    @contextmanager
    def _querying(self) -> Iterator[None]:
        try:
            with self._lock:
                yield
        except ServerError as error:
            raise HttpError(f"{self.location}: {error}", error.status) from None

    def _snapshots(
        self, wanted: list[list[str]]
    ) -> tuple[dict[_Copy, Snapshot], Collection[_Copy]]:
        """The newest state of each copy, and which of the copies are still being scraped."""
        heartbeats: dict[_Copy, float] = {}
        written: dict[_Copy, float] = {}
        scraped_now: dict[_Copy, float] = {}
        for is_attempt in True, False:
            beats, times = (
                tuple(query.selector([_named(family, is_attempt)], *each) for each in wanted)
                for family in (schema.HEARTBEAT, snapshot.WRITTEN)
            )
            listed = self._last(beats, is_attempt)
            # The whole run's series say nothing new beside those of the attempt that wrote them.
            for copy, heartbeat in heartbeats.items():
                if listed.get(whole := copy.of_whole_run()) == heartbeat:
                    del listed[whole]
            heartbeats |= listed
            if any(copy.is_written for copy in listed):
                written |= self._last(times, is_attempt)
            if listed.keys() - written.keys():
                stamps = " or ".join(f"timestamp({each})" for each in beats)
                for labels, seconds in self._api.instant(stamps, timeout=TIMEOUT):
                    if not (copy := _Copy.of(labels, is_attempt)).is_written:
                        scraped_now[copy] = seconds * 1000
        found, due = {}, {}
        for copy, heartbeat in heartbeats.items():
            version, known = self._known.get(copy, (None, None))
            if known and version == written.get(copy, heartbeat):
                found[copy] = known
            elif at := written.get(copy) or scraped_now.get(copy) or self._search(copy, heartbeat):
                due[copy] = round(at)
        for group in _groups(due):
            for copy, fetched in self._of_newest_attempts(dict(self._fetch(group))).items():
                found[copy] = fetched
                if fetched.whole and (copy in written or fetched.run.state != "running"):
                    self._known[copy] = written.get(copy, fetched.run.liveness.heartbeat), fetched
        return found, scraped_now

    @property
    def _lookback(self) -> int:
        return _MOST_PARTS * self._api.longest if self._api.longest else _LOOKBACK

    def _last(self, selected: query.Either, is_attempt: bool) -> dict[_Copy, float]:
        now = _now()
        # A day ahead, in case this host's clock is behind.
        first, found = self._listed.get(selected, (now + _DAY - _LOOKBACK, {}))
        latest = self._api.latest(selected, first, now + _DAY, parts=_MOST_PARTS, timeout=TIMEOUT)
        found = found | {_Copy.of(k, is_attempt): value for k, value in latest if "run" in k}
        if self._api.longest:
            self._listed[selected] = now - _DAY, dict(found)
            days = (self._lookback - _DAY) // _DAY
            self._once.warn(("lookback", days), _SHORTER.format(self.location, days))
        return found

    def _search(self, copy: _Copy, heartbeat: float) -> int | None:
        """The time of the last scrape of a target that has gone, usually just after `heartbeat`."""
        family = _named(schema.HEARTBEAT, copy.is_attempt)
        selected = query.selector([family], *query.equal(**dict(copy.labels)))
        around, reach = int(heartbeat * 1000), 10 * _MINUTE
        while reach < 16 * _LOOKBACK:
            first = max(around - reach, _now() + _DAY - self._lookback)
            last = min(around + reach, _now() + _DAY)
            found = self._api.raw(selected, first, last, timeout=TIMEOUT) if first < last else []
            for labels, times, values in found:
                if _Copy.of(labels, copy.is_attempt) == copy and heartbeat in values:
                    return times[len(values) - 1 - values[::-1].index(heartbeat)]
            reach *= 16
        return None

    def _fetch(self, group: Mapping[_Copy, int]) -> Iterator[tuple[_Copy, Snapshot]]:
        any_one = next(iter(group))
        selected = query.selector(
            snapshot.OF_AN_ATTEMPT if any_one.is_attempt else snapshot.FAMILIES,
            *query.equal(**any_one.origin.of_state(any_one.job)),
            query.one_of("run", (copy.run_id for copy in group)),
        )
        by_run: dict[str, list[tuple[str, query.Series]]] = defaultdict(list)
        span = min(group.values()), max(group.values())
        for series in self._api.raw(selected, *span, timeout=TIMEOUT):
            by_run[series.labels["run"]].append((series.labels.pop("__name__"), series))
        for copy, at in group.items():
            key = dict(copy.labels).get("attempt")
            samples = (
                schema.Sample(family, labels, values[times.index(at)])
                for family, (labels, times, values) in by_run[copy.run_id]
                if at in times and (not copy.is_attempt or labels.get("attempt") == key)
            )
            try:
                if found := snapshot.decode(copy.job, copy.run_id, at, samples):
                    yield copy, found
            except MALFORMED:
                self._once.warn(copy, f"Run {copy.run_id!r} is left out: its series are damaged.")

    def _of_newest_attempts(self, latest: dict[_Copy, Snapshot]) -> dict[_Copy, Snapshot]:
        """The states of one group, each replaced if an older attempt has written after a newer."""
        orders = {
            copy: each.run.order.value
            for copy, each in latest.items()
            if each.run.order and not copy.is_attempt
        }
        if not orders:
            return latest
        any_one, last = next(iter(orders)), max(each.time for each in latest.values())
        matchers = query.equal(**any_one.origin.of_state(any_one.job))
        matchers.append(query.one_of("run", (copy.run_id for copy in orders)))
        # A newer attempt has written since this one began.
        first = max(min(orders.values()) - CLOCK_SKEW, last - self._lookback)
        for labels, order in newest_attempt.highest_orders(
            self._api, matchers, min(first, last), last, parts=_MOST_PARTS, timeout=TIMEOUT
        ):
            if order > orders.get(copy := _Copy.of(labels, False), order):
                at = newest_attempt.last_time_of(
                    self._api, labels, order, first, last, timeout=TIMEOUT
                )
                latest.update(self._fetch({copy: at}) if at else ())
                orders[copy] = round(order)
        return latest

    def _view(self, copies: Mapping[_Copy, Snapshot], scraped_now: Collection[_Copy]) -> RunView:
        chosen = dict(map(_most_up_to_date, _by_attempt(copies)))
        stored, points = [each.attempt for each in chosen.values()], self._points(copies)
        totals = self._added_up(chosen, points)
        run, alive = whole_run(stored, totals, has_history=points is not None), None
        copy, last = max(chosen.items(), key=lambda c: c[1].attempt.facts.id == totals.facts[-1].id)
        if copy in scraped_now:  # The time since the last scrape is not the run's silence.
            alive = not heartbeat_ceased(run, last.time / 1000)
        if broken := [each.time for each in chosen.values() if not each.whole]:
            if _now() - max(broken) < _MINUTE:
                # VictoriaMetrics shows new series late. A run shows as ended only once it is whole.
                run, alive = replace(run, state="running", end_time=None), True
            else:
                self._once.warn(("whole", copy), _NOT_WHOLE.format(self.location, run.run_id))
        if points is None:
            return view_of(
                run, without_history(_SCRAPED.format(self.location, run.run_id)), alive=alive
            )

        def load(names: Collection[str] | None, superseded: bool) -> Mapping[str, History]:
            # An id used again without its journal may start over. What came before is superseded.
            first = min(points.first, max(points.last + _DAY - self._lookback, 0))
            with self._querying():
                source = replace(points, first=first) if superseded else points
                found = source.histories(totals, names, superseded=superseded)
            return found if superseded else self._matching_summaries(found, run, names)

        def load_attempt(number: int, since: float) -> Mapping[str, History]:
            with self._querying():
                source = replace(points, first=max(points.first, int(since * 1000)))
                return source.of_attempt(totals, number - 1, None)

        return replace(view_of(run, load, alive=alive), loader=HistoryLoader(load, load_attempt))

    def _points(self, copies: Mapping[_Copy, Snapshot]) -> RunPoints | None:
        if not (written := {copy: each for copy, each in copies.items() if copy.is_written}):
            return None
        copy, newest = max(written.items(), key=lambda item: item[1].time)
        matchers = query.equal(**copy.origin.of_points(copy.job), run=copy.run_id)
        # The final state may go before the points of a burst, which each take up to a millisecond.
        counts = (
            d.points for e in written.values() for d in (e.attempt.facts.metrics or {}).values()
        )
        last = newest.time + max(counts, default=0)
        return RunPoints(self._api, matchers, min(map(_start, written.values())), last)

    def _added_up(self, chosen: Mapping[_Copy, Snapshot], points: RunPoints | None) -> Totals:
        stored = [each.attempt for each in chosen.values()]
        if not ((totals := added_up(stored)).wanted and points):
            return totals
        key, times = next(iter(chosen))[:2], sorted(each.time for each in chosen.values())
        if key not in self._sums or self._sums[key][0] != times or _now() - times[-1] < _MINUTE:
            with self._querying():
                self._sums[key] = times, added_up(stored, partial(points.behind, totals))
        return self._sums[key][1]

    def _matching_summaries(
        self, found: Mapping[str, History], run: RunInfo, names: Collection[str] | None
    ) -> dict[str, History]:
        """Drops points newer than the summaries, and warns if some that they count are missing."""
        counts = {n: s.count for n, s in run.metrics.items() if names is None or n in names}
        kept = {name: _up_to(h, run.metrics[name]) for name, h in found.items() if name in counts}
        has, logged = sum(map(len, kept.values())), sum(counts.values())
        if has < logged and run.state != "running":
            message = _INCOMPLETE.format(self.location, has, logged, run.run_id)
            self._once.warn((run.job, run.run_id), message)
        return kept


def _start(found: Snapshot) -> int:
    return found.history_start or int(found.run.start_time * 1000)


def _up_to(history: History, summary: Summary) -> History:
    """Cut at the summary's last point. That may lie past its count: event files withdraw points."""
    if len(history) <= summary.count:
        return history
    since = summary.timestamp - _ROUNDING
    for end, point in enumerate(history[summary.count - 1 :], summary.count):
        if point.step == summary.step and point.timestamp >= since:
            return history[:end]
    return history[: summary.count]


def _wanted(job: str | None, *more: str) -> list[list[str]]:
    """The matchers of each way in which a run's series may name its job."""
    labels = ("job",) if job is None else JOB_LABELS
    return [[*query.equal(**{label: job}), *more] for label in labels]


def _named(family: str, is_attempt: bool) -> str:
    return by_attempt.family(family) if is_attempt else family


def _by_attempt(copies: Mapping[_Copy, Snapshot]) -> list[dict[_Copy, Snapshot]]:
    """Each attempt's copies. Those of the whole run belong to the attempt that wrote them."""
    known = [each.attempt.facts for c, each in copies.items() if c.is_attempt or each.run.order]
    # Release 0.1.0 did not tell attempts apart.
    newest = max(known, key=lambda facts: facts.order).id if known else 0
    found: dict[int, dict[_Copy, Snapshot]] = defaultdict(dict)
    for copy, each in copies.items():
        found[each.attempt.facts.id if copy.is_attempt or each.run.order else newest][copy] = each
    return list(found.values())


def _most_up_to_date(copies: Mapping[_Copy, Snapshot]) -> tuple[_Copy, Snapshot]:
    """Of one attempt's copies."""
    covered = {
        c.of_whole_run(): e.run.liveness.heartbeat for c, e in copies.items() if c.is_attempt
    }
    copies = {c: e for c, e in copies.items() if e.run.liveness.heartbeat > covered.get(c, -1)}
    written = (each for copy, each in copies.items() if copy.is_written)
    newest = max(written, key=lambda each: each.time, default=None)
    copy, best = max(copies.items(), key=lambda item: _rank(item[0], item[1], newest))
    run, facts = best.attempt
    if newest and facts.is_cumulative and not facts.earlier:
        # Up to release 0.2.0, only remote write told of the attempts.
        same = {key: getattr(facts, key) for key in ("state", "end", "error", "metrics", "base")}
        facts = replace(newest.attempt.facts, is_cumulative=True, **same)
    facts = replace(facts, has_points=newest is not None)
    return copy, best._replace(attempt=StoredAttempt(run, facts))


def _rank(copy: _Copy, found: Snapshot, written: Snapshot | None) -> tuple[float, ...]:
    """Of an attempt's copies, the one that ranks highest is shown."""
    run, ended = found.run, found.run.state != "running"
    if copy.is_written:
        # While it lives, only this copy knows whether the last points have arrived.
        alive = not ended and not heartbeat_ceased(run, time.time())
        return 2 * alive, run.liveness.heartbeat + 1, found.time
    # A run that gave up on its backlog had its last heartbeat after its end.
    began = written.attempt.facts.start if written and written.run.state == "running" else None
    saw_the_end = ended and began is not None and run.liveness.heartbeat >= began
    return saw_the_end, run.liveness.heartbeat + ended / 2, found.time


def _groups(due: Mapping[_Copy, int]) -> list[dict[_Copy, int]]:
    """The copies, with their times, in groups that one query can fetch."""
    groups: list[dict[_Copy, int]] = []
    for copy in sorted(due, key=lambda copy: (copy.job, copy.origin, copy.is_attempt, due[copy])):
        if not (groups and _fits(copy, due[copy], groups[-1])):
            groups.append({})
        groups[-1][copy] = due[copy]
    return groups


def _fits(copy: _Copy, at: int, group: Mapping[_Copy, int]) -> bool:
    first = next(iter(group))
    return (
        (copy.job, copy.origin, copy.is_attempt) == (first.job, first.origin, first.is_attempt)
        and at - group[first] <= _CLOSE
        and len(group) < _MOST_RUNS
        and sum(len(each.run_id) for each in group) < _MOST_TEXT
    )


def _now() -> int:
    return int(time.time() * 1000)


_SHORTER = "{} limits the length of a query, so only the runs of the last {} days are shown."
_NOT_WHOLE = (
    "{} lacks some series of run {!r}, so metrics, params or labels may be missing. The run's "
    "output says if the server refused them."
)
_SCRAPED = (
    "{} only scrapes run {!r}, which gives summaries but no history. Read the run's MLMETRICS_DIR, "
    "or send it there with the remote-write sink or `mlmetrics export`."
)
_INCOMPLETE = (
    "{} has {:,} of these {:,} points of run {!r}. The rest have passed its retention time, or "
    "were not delivered: `mlmetrics export` sends those from the run's directory."
)
