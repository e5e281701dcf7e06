"""The curves of live runs, kept from one frame of `watch` to the next."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from mlmetrics.analysis._curves import Curve, thinned
from mlmetrics.readers import NoHistory, RunView
from mlmetrics.readers._curves import LiveCurves

_SLICES = 400
_EMPTY = Curve((), ())


class _Cached(NamedTuple):
    # The metric's count and last time when the curve was made.
    version: tuple[int, float] | None
    curve: Curve


class CurveCache:
    def __init__(self) -> None:
        self._kept: dict[tuple[str, str, str], _Cached] = {}
        self._live = LiveCurves(2 * _SLICES)
        # Whether a source had no history, so that curves are made of the values seen so far.
        self.sampled = False

    def of(self, views: Sequence[RunView], metric: str) -> list[Curve]:
        return [self._curve(view, metric) for view in views]

    def _curve(self, view: RunView, metric: str) -> Curve:
        if (summary := view.metrics.get(metric)) is None:
            return _EMPTY
        key, version = (view.job, view.run_id, metric), (summary.count, summary.timestamp)
        cached = self._kept.get(key, _Cached(None, _EMPTY))
        if cached.version != version:
            with suppress(ConnectionError):  # The poll reports it, and the old curve stays.
                curve = self._read(view, metric, cached.curve)
                self._kept[key] = cached = _Cached(version, thinned(curve, _SLICES))
        return cached.curve

    def _read(self, view: RunView, metric: str, before: Curve) -> Curve:
        with suppress(NoHistory):
            if history := self._live.read(view, [metric]).get(metric):
                return Curve(history.steps, history.values)
        self.sampled, summary = True, view.metrics[metric]
        return Curve([*before.xs, summary.step], [*before.ys, summary.last])
