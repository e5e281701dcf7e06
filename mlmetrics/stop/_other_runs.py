"""The curves of a job's other runs, kept fresh in the background for `MedianStop`."""

from __future__ import annotations

import math
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

from mlmetrics._model.values import param_key
from mlmetrics._process.context import NamedRun
from mlmetrics._process.fork_guard import apart_from_forks
from mlmetrics._util.log import WarnOnce, without_credentials
from mlmetrics._util.threads import Worker, wait_until
from mlmetrics.stop._hydra_sweep import HydraSweep

if TYPE_CHECKING:
    from mlmetrics.readers import Reader, RunView

INTERVAL = 5.0
# How long a run's start waits for the first reading, so that its first points are judged too.
_WAIT_FOR_SERVER, _WAIT_FOR_FILES = 1.0, 10.0

Curve = dict[int, float]
# By job, run id and start time: the run's end time, and its curve then.
CurveCache = dict[tuple[str, str, float], tuple[float | None, Curve]]


class OtherRuns:
    """The curves that one run is compared with. `include` and `within` select the runs."""

    def __init__(
        self,
        reader: Reader,
        metric: str,
        align: str,
        within: Sequence[str],
        include: Callable[[RunView], bool],
        cache: CurveCache,
    ) -> None:
        self._reader, self._metric, self._align = reader, metric, align
        self._within, self._include, self._cache = within, include, cache
        self._run: NamedRun | None = None
        self._sweep = HydraSweep("")
        self._groups: dict[tuple[str, ...] | None, list[Curve]] = {}  # by the params of `within`
        self._worker: Worker | None = None
        self._has_read = self._stopping = False
        self._misses = 0
        self._once = WarnOnce()

    def start(self, run: NamedRun) -> None:
        if self._worker:
            return
        self._run, self._sweep = run, HydraSweep(getattr(self._reader, "location", ""))
        self._worker = Worker("median-stop", self._tick)
        self._worker.start()
        remote = "://" in getattr(self._reader, "location", "://")
        timeout = _WAIT_FOR_SERVER if remote else _WAIT_FOR_FILES
        wait_until(lambda: self._has_read, time.monotonic() + timeout)

    def stop(self) -> None:
        """Stop reading. A thread that is inside a slow read ends when that returns."""
        if self._stopping:
            return
        self._stopping = True
        if worker := self._worker:
            worker.wake()
            wait_until(lambda: worker.done, time.monotonic() + 0.25)
            worker.join()

    def count(self) -> int:
        if self._worker is None and not self._has_read:
            self._tick()  # Outside a run there is no loop to hold up, and no job to choose.
        return len(self._curves())

    def median(self, at: int) -> float | None:
        curves = self._curves()
        values = [curve[at] for curve in curves if at in curve]
        # This is on the training thread, so it looks only at the end of each curve.
        if not values and any(next(reversed(curve), at) > at for curve in curves):
            self._misses += 1
            if self._misses == 3:
                self._once.warn(
                    "steps",
                    f"MedianStop cannot judge {self._metric!r} at step {at}, as the job's other "
                    "runs logged it at other steps. Set its align to 'evaluation' to compare "
                    "them point by point.",
                )
        values = [value for value in values if not math.isnan(value)]
        return statistics.median(values) if values else None

    def _curves(self) -> list[Curve]:
        """Chosen at each point, since a run may log its params after it has started."""
        params = self._run.params if self._run else {}
        if (key := self._group_of(params)) is None:
            missing = next(name for name in self._within if name not in params)
            self._once.warn(
                "within",
                f"MedianStop compares runs with the same {missing!r}, and stops none that lacks "
                f"that param. This run has: {', '.join(sorted(params)[:20]) or 'no params'}.",
            )
        return self._groups.get(key, []) if key is not None else []

    def _group_of(self, params: Mapping[str, object]) -> tuple[str, ...] | None:
        has_all = all(name in params for name in self._within)
        return tuple(param_key(params[name]) for name in self._within) if has_all else None

    def _tick(self) -> float | None:
        began = time.monotonic()
        try:
            if not self._stopping:
                with apart_from_forks():
                    self._read()
        except Exception as error:
            if not self._stopping:
                self._once.warn(
                    type(error).__name__,
                    f"MedianStop cannot read the job's other runs: "
                    f"{without_credentials(str(error)).rstrip('.')}. Training goes on, and so do "
                    "the attempts to read them.",
                )
        self._has_read = True
        # A slow source is asked less often.
        return None if self._stopping else max(INTERVAL, 20 * (time.monotonic() - began))

    def _read(self) -> None:
        job, run_id = (self._run.job, self._run.run_id) if self._run else (None, None)
        found = [run for run in self._reader.runs(job) if run.run_id != run_id]
        found += (run for reader in self._sweep.readers() for run in reader.find_runs(job, None))
        groups: dict[tuple[str, ...] | None, list[Curve]] = {}
        for run in {(run.job, run.run_id, run.start_time): run for run in found}.values():
            if self._stopping:
                return
            if self._metric in run.metrics and self._include(run):
                groups.setdefault(self._group_of(run.params), []).append(self._curve(run))
        self._groups = groups

    def _curve(self, run: RunView) -> Curve:
        kept = self._cache.get(key := (run.job, run.run_id, run.start_time))
        if kept is None or kept[0] != run.end_time:
            points = enumerate(run.history(self._metric))
            curve = {p.step if self._align == "step" else n: p.value for n, p in points}
            kept = self._cache[key] = run.end_time, curve
        return kept[1]
