"""Rules that end training: `mlmetrics.init(stop=[Plateau("val/loss", "min", 3)])`.

Adapters obey them. A loop without an adapter asks `mlmetrics.should_stop()`.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Protocol

from mlmetrics._model import Point, is_other_rank
from mlmetrics._model.scalars import Unusable, to_name
from mlmetrics._process import context
from mlmetrics._util.checks import beats, checked_mode, finite, reaches, whole
from mlmetrics._util.log import logger, short_repr
from mlmetrics.stop._other_runs import CurveCache, OtherRuns
from mlmetrics.stop._reason import kind_of, reason

if TYPE_CHECKING:
    from typing_extensions import Self

    from mlmetrics.readers import Reader, RunView

__all__ = ["Budget", "Diverged", "MedianStop", "Plateau", "Rule", "Target"]


class Rule(Protocol):
    """A stop rule. Each run gets a deep copy; a resumed run first replays its points to it.

    One whose `check` raises is dropped with a warning, and an error in another method is a warning.
    With `init(defer=True)`, `check` is called from another thread once the value has left the
    device. If the rule has `synchronous = True`, the call that logs its metric waits and calls it.
    """

    @property
    def metric(self) -> str | None:
        """The name to watch.

        With None the rule is asked at each `should_stop()`, with a point that holds the run's step
        and, as its value, the seconds of training.
        """

    def check(self, point: Point) -> str | None:
        """The reason to stop, in words, or None to go on."""

    if not TYPE_CHECKING:  # These are optional, so a type checker must not require them.

        def start(self) -> None:
            """Called on a run's copy before its first point, with that run as the current one."""

        def close(self) -> None:
            """Called when the run ends, or replaces this copy because it resumes."""

        def state_dict(self) -> dict[str, Any]:
            """What the rule remembers of its points, as JSON, for `Run.state_dict()`."""

        def load_state_dict(self, state: dict[str, Any]) -> None:
            """Replace what the rule remembers with the result of an earlier `state_dict()`."""


class _BuiltinRule:
    _memory: tuple[str, ...] = ()  # The attributes that change with the points.

    def state_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._memory}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name in self._memory:
            value = state[name]
            setattr(self, name, Point(*value) if isinstance(value, list) else value)

    def __repr__(self) -> str:
        given = (f"{k}={v!r}" for k, v in vars(self).items() if k[0] != "_" and v is not None)
        return f"{type(self).__name__}({', '.join(given)})"


class Plateau(_BuiltinRule):
    """Stops after `patience` points in a row that do not beat the best by more than `min_delta`.

    `mode` is "min" or "max". The first `warmup` points are ignored. A value that is not finite is
    no improvement, and is never taken for convergence: `Diverged` stops on those.
    """

    _memory = ("_seen", "_waited", "_best")

    def __init__(
        self, metric: str, mode: str, patience: int, *, min_delta: float = 0.0, warmup: int = 0
    ) -> None:
        self.metric = _name(metric)
        self.mode = checked_mode(mode)
        self.patience = whole(patience, "patience", 0)
        self.min_delta = finite(min_delta, "min_delta")
        if self.min_delta < 0:
            raise ValueError(f"min_delta must be 0 or more in either mode, not {min_delta}")
        self.warmup = whole(warmup, "warmup", 0)
        self._seen = self._waited = 0
        self._best: Point | None = None
        self._warned = False

    def check(self, point: Point) -> str | None:
        self._seen += 1
        if self._seen <= self.warmup:
            return None
        best, usable = self._best, math.isfinite(point.value)
        if usable and (best is None or beats(point.value, best.value, self.mode, self.min_delta)):
            self._best, self._waited = point, 0
            return None
        self._waited += 1
        if self._waited < self.patience:
            return None
        if usable and best:
            margin = f" by more than {self.min_delta:g}" if self.min_delta else ""
            return reason(
                "Plateau",
                f"{self.metric} has not improved{margin} for {_points(self._waited)}, "
                f"since {best.value:g} at step {best.step}",
            )
        if not self._warned:
            self._warned = True
            logger.warning(
                "%s is %s at step %d. Plateau does not take that for convergence; "
                "Diverged(%r) stops a run on it.",
                *(self.metric, point.value, point.step, self.metric),
            )
        return None


class Target(_BuiltinRule):
    """Stops once `hold` points in a row are at or past `value`. `mode` is "min" or "max"."""

    _memory = ("_held",)

    def __init__(self, metric: str, mode: str, value: float, *, hold: int = 1) -> None:
        self.metric = _name(metric)
        self.mode = checked_mode(mode)
        self.value = finite(value, "value")
        self.hold = whole(hold, "hold", 1)
        self._held = 0

    def check(self, point: Point) -> str | None:
        self._held = self._held + 1 if reaches(point.value, self.value, self.mode) else 0
        if self._held < self.hold:
            return None
        held = f" for {_points(self._held)}" if self.hold > 1 else ""
        return reason(
            "Target",
            f"{self.metric} has reached {self.value:g}{held}, "
            f"with {point.value:g} at step {point.step}",
        )


class Diverged(_BuiltinRule):
    """Stops at a value that is NaN or infinite."""

    def __init__(self, metric: str) -> None:
        self.metric = _name(metric)

    def check(self, point: Point) -> str | None:
        if math.isfinite(point.value):
            return None
        return reason("Diverged", f"{self.metric} is {point.value} at step {point.step}")


class Budget(_BuiltinRule):
    """Stops at step `steps`, or after `seconds` of training, whichever comes first.

    Both count over all attempts of a run. The time between attempts is not training. Without an
    adapter, the run's step is the greatest last step of any metric.
    """

    metric = None

    def __init__(self, *, steps: int | None = None, seconds: float | None = None) -> None:
        if steps is None and seconds is None:
            raise ValueError("a Budget needs steps, seconds or both")
        self.steps = None if steps is None else whole(steps, "steps", 1)
        self.seconds = None if seconds is None else finite(seconds, "seconds")
        if self.seconds is not None and self.seconds <= 0:
            raise ValueError(f"seconds must be more than 0, not {seconds}")

    def check(self, point: Point) -> str | None:
        if self.steps is not None and point.step >= self.steps:
            return reason("Budget", f"the {self.steps} steps are used up")
        if self.seconds is not None and point.value >= self.seconds:
            return reason(
                "Budget", f"the {self.seconds:g} seconds are used up, at step {point.step}"
            )
        return None


class MedianStop(_BuiltinRule):
    """Stops when the best value so far is worse than the median of the job's runs at this step.

    Those are the runs in `reader` that finished, or that a Plateau, Target or Budget ended. Nothing
    stops until there are `min_runs` of them, or before step `warmup`. Where runs evaluate at
    different steps, `align="evaluation"` numbers the points from 0 and uses that for the step.
    With `within`, only the runs that have the same values of these params count, as in a sweep
    over several tasks. After `warmup`, a run that has had no finite value is stopped.

    The runs are read in the background, every 5 seconds or less often if that is slow. `init()`
    waits for the first reading, for up to 1 second from a server or 10 from a directory, and so
    does an adapter when it resumes a run. While the source is down, the last reading is used.

    Under Hydra's `--multirun` it sees the whole sweep, also with `hydra.job.chdir`.
    """

    _memory = ("_seen", "_best")

    def __init__(
        self,
        reader: Reader,
        metric: str,
        mode: str,
        *,
        min_runs: int = 5,
        warmup: int = 0,
        align: str = "step",
        within: str | Iterable[str] = (),
    ) -> None:
        if not callable(getattr(reader, "runs", None)):
            raise TypeError(
                f"reader must be what mlmetrics.read(location) gives, not a {type(reader).__name__}"
            )
        if align not in ("step", "evaluation"):
            raise ValueError(f"align must be 'step' or 'evaluation', not {short_repr(align)}")
        self.reader = reader
        self.metric = _name(metric)
        self.mode = checked_mode(mode)
        self.min_runs = whole(min_runs, "min_runs", 1)
        self.warmup = whole(warmup, "warmup", 0)
        self.align = align
        self.within = _param_names(within) or None
        self._seen = 0
        self._best: float | None = None
        self._cache: CurveCache = {}
        self._others = self._new_others()

    def __deepcopy__(self, memo: dict[Any, Any]) -> Self:
        # Copies share the reader and the cache, so a sweep in one process reads each history once.
        twin = copy.copy(self)
        twin._cache = self._cache
        twin._others = twin._new_others()
        return twin

    def __getstate__(self) -> dict[str, Any]:
        return {k: v for k, v in vars(self).items() if k not in ("_others", "_cache")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"_cache": {}, "within": None, **state})
        self._others = self._new_others()

    def start(self) -> None:
        """Begin to read the current run's job in the background."""
        if run := context.entered.get(None):
            self._others.start(run)

    def close(self) -> None:
        self._others.stop()

    def _new_others(self) -> OtherRuns:
        return OtherRuns(
            self.reader, self.metric, self.align, self.within or (), _ended_normally, self._cache
        )

    def check(self, point: Point) -> str | None:
        at = point.step if self.align == "step" else self._seen
        self._seen += 1
        best = self._best
        if math.isfinite(point.value) and (best is None or beats(point.value, best, self.mode)):
            self._best = best = point.value
        if at < self.warmup or self._others.count() < self.min_runs:
            return None
        if best is None:
            return reason(
                "MedianStop", f"{self.metric} has had no finite value by step {point.step}"
            )
        median = self._others.median(at)
        if median is None or not beats(median, best, self.mode):
            return None
        alike = f" with the same {' and '.join(self.within)}" if self.within else ""
        return reason(
            "MedianStop",
            f"the best {self.metric} by step {point.step}, {best:g}, is worse than "
            f"the median of the job's other runs{alike}, {median:g}",
        )


def _ended_normally(run: RunView) -> bool:
    # In a sweep whose runs all end by a Plateau, no run is ever "finished".
    by_design = kind_of(run) in ("Plateau", "Target", "Budget")
    ended_well = run.state == "finished" or (run.state == "stopped" and by_design)
    return ended_well and not is_other_rank(run)


def _name(metric: object) -> str:
    try:
        return to_name(metric)
    except Unusable as problem:
        raise problem.error(
            f"metric: {problem}, as in 'val/loss'; got {short_repr(metric)}"
        ) from None


def _param_names(within: Any) -> tuple[str, ...]:
    names = (within,) if isinstance(within, str) or not isinstance(within, Iterable) else (*within,)
    if not all(isinstance(name, str) and name for name in names):
        raise TypeError(f"within must name params, as in ['task'], not {short_repr(within)}")
    return names


def _points(count: int) -> str:
    return f"{count} point{'s' if count != 1 else ''}"
