"""The lines of one chart, with no more points than it can show."""

from __future__ import annotations

import math
import threading
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from operator import le

from mlmetrics._model import training_time
from mlmetrics._util.plain import plain
from mlmetrics._util.redaction import without_secrets
from mlmetrics.analysis._attention import marked_alerts
from mlmetrics.analysis._bands import mean_and_band
from mlmetrics.analysis._branches import ancestors, before_fork, continued
from mlmetrics.analysis._chart import averaged
from mlmetrics.analysis._curves import (
    AXES,
    Curve,
    curve_of,
    interpolated,
    positive,
    smoothed,
    thinned,
    thinned_alike,
)
from mlmetrics.analysis._limits import limits_without_spikes
from mlmetrics.analysis._outcome import trials
from mlmetrics.readers import NoHistory, RunView
from mlmetrics.readers._curves import LiveCurves
from mlmetrics.readers._view import downsample
from mlmetrics.ui._catalog import key_of
from mlmetrics.ui._scope import Query, Scope
from mlmetrics.ui._table import ranking_of

# About a slice to a pixel, of a chart that is not expanded.
SLICES = 500
MOST_RUNS = 100
# Whole curves are kept up to this many points, so that a zoom need not read and smooth again.
_KEPT_POINTS, _KEPT_WITHOUT_ZOOM = 25_000_000, 400_000


@dataclass(frozen=True, kw_only=True)
class Line:
    """static/types.d.ts describes the fields. Of `runs`, `n` count."""

    runs: Sequence[str]
    n: int = 1
    curve: Curve
    raw: Curve | None = None
    band: Sequence[Curve] | None = None
    resumes: Sequence[float] = ()
    alerts: Sequence[tuple[float, str]] = ()


@dataclass(frozen=True)
class Style:
    """What is drawn. `span` is the part of the x axis that is in view."""

    metric: str
    x: str = "step"
    smooth: float = 0.0
    span: tuple[float, float] | None = None

    @classmethod
    def of(cls, query: Query) -> Style:
        smooth, start, stop = map(query.number, ("smooth", "start", "stop"))
        if smooth and not 0 < smooth < 1:
            raise ValueError(f"smoothing must be from 0 to below 1, not {smooth:g}")
        span = None
        if start is not None and stop is not None:
            # With a margin, so that lines run to the edges.
            span = start - (stop - start) / 4, stop + (stop - start) / 4
        return cls(query.get("name") or "", query.get("x") or "step", smooth or 0.0, span)


class Curves:
    """Answers with lines, and keeps what makes the next answer quick. Thread-safe."""

    def __init__(
        self, slices: int = SLICES, digits: int | None = None, *, zooms: bool = True
    ) -> None:
        self._slices, self._digits = slices, digits
        self._fewest_kept, self._most_kept = (2, _KEPT_POINTS) if zooms else (0, _KEPT_WITHOUT_ZOOM)
        self._live = LiveCurves(slices)
        # The least recently used first.
        self._whole: dict[Hashable, tuple[Hashable, list[Curve]]] = {}
        self._kept_points = 0
        self._lock = threading.Lock()

    def answer(self, scope: Scope, query: Query) -> dict[str, object]:
        style, keys = Style.of(query), query.all("run")
        if len(keys) > MOST_RUNS:
            raise ValueError(f"at most {MOST_RUNS} runs are drawn at once, not {len(keys):,}")
        found = filter(None, map(scope.snapshot.by_key.get, keys))
        runs = [run for run in found if _has(run, style)]
        lines, no_history = [], None
        if query.get("band"):
            lines = list(self._means(scope, set(keys), style))
        for run in () if query.get("band") else runs:
            try:
                line = self._line(run, style, with_raw=not query.get("no_raw"))
                lines.append(self._from_root(line, run, scope.snapshot.runs, style))
            except NoHistory as error:
                no_history = without_secrets(str(error))
                lines += _latest(run, style)
        limits = None
        if query.get("clip"):
            ranking, log = ranking_of(style.metric, runs), bool(query.get("log"))
            curves = [c for line in lines for c in (line.raw or line.curve, *(line.band or ()))]
            mode = ranking.mode if ranking.by == "best" else None
            curves = list(map(positive, curves)) if log else curves
            limits = limits_without_spikes(curves, log=log, mode=mode)
        return {"lines": list(map(self._plain, lines)), "limits": limits, "no_history": no_history}

    def _line(self, run: RunView, style: Style, with_raw: bool) -> Line:
        curve, resumes = self._thinned(run, style), self._resumes(run, style)
        raw = self._thinned(run, replace(style, smooth=0.0)) if style.smooth and with_raw else None
        return Line(
            runs=[key_of(run)], curve=curve, raw=raw, resumes=resumes, alerts=_alerts(run, style)
        )

    def _from_root(self, line: Line, run: RunView, known: Sequence[RunView], style: Style) -> Line:
        """A branch's line begins with its parent's curve, up to the fork."""
        if not run.parent or style.x != "step":
            return line
        version = [(_version(view, style), step) for view, step in ancestors(run, known)]

        def whole(curve: Curve, smooth: float) -> Curve:
            def make() -> list[Curve]:
                return [before_fork(run, known, style.metric, self._slices, smooth)]

            key = "before fork", key_of(run), style.metric, smooth
            return continued(self._cached(key, tuple(version), make)[0], curve)

        raw = whole(line.raw, 0.0) if line.raw else None
        return replace(line, curve=whole(line.curve, style.smooth), raw=raw)

    def _thinned(self, run: RunView, style: Style) -> Curve:
        is_short = run.metrics[style.metric].count <= 4 * self._slices
        span, name = None if is_short else style.span, style.metric
        slices = self._slices * 3 // 2 if span else self._slices
        if style.x != "step" or style.smooth:
            curve = self._every_point(run, replace(style, span=None))
            return thinned(_within(curve, *span) if span else curve, slices)
        found = downsample(run, [name], slices, *span) if span else self._live.read(run, [name])
        return Curve(found[name].steps, found[name].values) if found else Curve((), ())

    def _every_point(self, run: RunView, style: Style) -> Curve:
        def make() -> list[Curve]:
            if not style.smooth:
                return [curve_of(run, style.metric, style.x)]
            return [smoothed(self._every_point(run, replace(style, smooth=0.0)), style.smooth)]

        return self._cached((key_of(run), style), _version(run, style), make)[0]

    def _cached(
        self, key: Hashable, version: Hashable, make: Callable[[], list[Curve]]
    ) -> list[Curve]:
        with self._lock:
            kept = self._take(key)
        curves = kept[1] if kept and kept[0] == version else make()
        with self._lock:
            self._take(key)  # Another thread may have made it too.
            self._whole[key] = version, curves
            self._kept_points += _cost(curves)
            while len(self._whole) > self._fewest_kept and self._kept_points > self._most_kept:
                self._take(next(iter(self._whole)))
        return curves

    def _take(self, key: Hashable) -> tuple[Hashable, list[Curve]] | None:
        if kept := self._whole.pop(key, None):
            self._kept_points -= _cost(kept[1])
        return kept

    def _resumes(self, run: RunView, style: Style) -> list[float]:
        later = run.attempts[1:]
        if style.x == "time" or not later:
            return [training_time(run, run.start_time, attempt.start) for attempt in later]
        name = style.metric if style.x == "step" else style.x
        history = self._live.read(run, [name]).get(name) or ()
        steps = [
            max((p.step for p in history if p.timestamp < attempt.start), default=math.nan)
            if attempt.resume_step is None
            else attempt.resume_step
            for attempt in later
        ]
        if style.x != "step":
            along = run.history(style.x).by_step()
            steps = interpolated(Curve(along.steps, along.values), steps)
        return list(filter(math.isfinite, steps))

    def _means(self, scope: Scope, keys: set[str], style: Style) -> Iterator[Line]:
        """A line for each configuration that has a selected run, from all of its runs."""
        for configuration in scope.grouping.configurations:
            members = list(map(key_of, configuration.runs))
            if keys.isdisjoint(members) or not any(_has(r, style) for r in configuration.runs):
                continue
            runs = [r for r in averaged(trials(configuration.runs), style.metric) if _has(r, style)]
            if not (whole := self._whole_mean(runs, replace(style, span=None))):
                yield Line(runs=members, n=0, curve=Curve((), ()))
                continue
            slices = self._slices
            if style.span and len(whole[0].xs) > 4 * slices:
                whole, slices = [_within(each, *style.span) for each in whole], slices * 3 // 2
            curve, *edges = thinned_alike(whole, slices)
            yield Line(runs=members, n=len(runs), curve=curve, band=edges or None)

    def _whole_mean(self, runs: Sequence[RunView], style: Style) -> list[Curve]:
        def make() -> list[Curve]:
            curves = [self._every_point(run, style) for run in runs]
            return mean_and_band(curves) if curves and all(c.xs for c in curves) else []

        versions = tuple(_version(run, style) for run in runs)
        return self._cached((tuple(map(key_of, runs)), style), versions, make)

    def _plain(self, line: Line) -> dict[str, object]:
        return {
            "runs": line.runs,
            "n": line.n,
            **self._points(line.curve),
            "raw": line.raw and self._points(line.raw),
            "band": line.band and list(map(self._points, line.band)),
            "resumes": line.resumes,
            "alerts": line.alerts,
        }

    def _points(self, curve: Curve) -> dict[str, object]:
        xs, ys = list(curve.xs), curve.drawable()
        pairs = enumerate(zip(curve.ys, ys, strict=True))
        exact = {index: plain(value) for index, (value, y) in pairs if value != y}
        if self._digits:
            xs, ys = ([_rounded(each, self._digits) for each in column] for column in (xs, ys))
        return {"x": xs, "y": [None if math.isnan(y) else y for y in ys], "exact": exact}


def _alerts(run: RunView, style: Style) -> list[tuple[float, str]]:
    """Each one's place on the x axis, and its message."""
    alerts = marked_alerts(run)
    places: Sequence[float] = [alert.step or 0 for alert in alerts]
    if style.x == "time":
        places = [training_time(run, run.start_time, alert.time) for alert in alerts]
    elif style.x != "step" and alerts:
        along = run.history(style.x).by_step()
        places = interpolated(Curve(along.steps, along.values), places)
    return [(x, alert.message) for x, alert in zip(places, alerts, strict=True) if math.isfinite(x)]


def _rounded(value: float, digits: int) -> float:
    """No digit before the point is lost, since the page shows them all."""
    if isinstance(value, int) or 10**digits <= abs(value) < 2**53:
        return round(value)
    return float(f"{value:.{digits}g}")


def _version(run: RunView, style: Style) -> Hashable:
    summaries = filter(None, map(run.metrics.get, (style.metric, style.x)))
    return run.start_time, *((each.count, each.timestamp) for each in summaries)


def _cost(curves: Sequence[Curve]) -> int:
    """An entry costs something however short its curves are."""
    return max(sum(len(curve.xs) for curve in curves), 1000)


def _has(run: RunView, style: Style) -> bool:
    return style.metric in run.metrics and (style.x in AXES or style.x in run.metrics)


def _latest(run: RunView, style: Style) -> list[Line]:
    """All that a source without history has."""
    summary = run.metrics[style.metric]
    xs = {"step": summary.step, "time": training_time(run, run.start_time, summary.timestamp)}
    if style.x not in xs:
        return []
    return [Line(runs=[key_of(run)], curve=Curve([xs[style.x]], [summary.last]))]


def _within(curve: Curve, start: float, stop: float) -> Curve:
    xs, ys = curve.xs, curve.ys
    if all(map(le, xs, islice(xs, 1, None))):
        rows = slice(bisect_left(xs, start), bisect_right(xs, stop))
        return Curve(xs[rows], ys[rows])
    # Where x turns back, the line leaves the view and returns. It is cut only at its ends.
    inside = [index for index, x in enumerate(xs) if start <= x <= stop] or [0]
    return Curve(xs[inside[0] : inside[-1] + 1], ys[inside[0] : inside[-1] + 1])
