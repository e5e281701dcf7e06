"""The detectors' settings. They hold no state, so any number of runs can share one."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from mlmetrics._util.checks import finite
from mlmetrics._util.log import short_repr

# Found in the name of every loss and gradient norm, and in few others.
MAY_BE_WATCHED = r"(?i)loss|nll|entropy|norm"


class Detector:
    """The type of `Spike`, `Stall`, `Slowdown` and `Straggler`."""

    __module__ = "mlmetrics.alerts"  # A pickle names only public classes.

    def __repr__(self) -> str:
        given = (f"{name}={value!r}" for name, value in vars(self).items() if value is not None)
        return f"{type(self).__name__}({', '.join(given)})"


class Spike(Detector):
    """A value far above the recent ones, by the measure of the metric's own noise.

    It watches the training loss and the gradient norm, or else `metric`, a name or a glob. The
    first 40 points only show the noise. A loss must also rise by a fifth, and a norm must double.

    In a run that logs a reward, losses jump by design, and raise no spike.
    """

    __module__ = "mlmetrics.alerts"

    def __init__(self, metric: str | None = None) -> None:
        if metric is not None and not (isinstance(metric, str) and metric):
            raise ValueError(f"metric must be a metric's name, not {short_repr(metric)}")
        self.metric = metric


class Stall(Detector):
    """No progress for `seconds`. Progress is anything logged, or a step that an adapter sees.

    Without `seconds` the limit is learnt: three times the run's longest usual pause, and at least
    as long as it has trained, within 30 seconds to five minutes. Inside `timed()` or an adapter's
    evaluation, it is at least half an hour. Start-up is never a stall: `seconds` counts from the
    first progress, and a limit is learnt from the first ten.
    """

    __module__ = "mlmetrics.alerts"

    def __init__(self, *, seconds: float | None = None) -> None:
        self.seconds = None if seconds is None else _above(seconds, 0, "seconds")


class Slowdown(Detector):
    """Steps take `factor` times as long as is usual for the run, for `seconds` on end.

    Without `seconds`, that is a tenth of the time trained, within 30 seconds to ten minutes.
    """

    __module__ = "mlmetrics.alerts"

    def __init__(self, *, factor: float = 1.4, seconds: float | None = None) -> None:
        self.factor = _above(factor, 1, "factor")
        self.seconds = None if seconds is None else _above(seconds, 0, "seconds")


class Straggler(Detector):
    """One rank's own work takes `factor` times as long as the others', for 30 steps on end.

    It watches `perf/slowest_rank` and `perf/slowest_rank_ratio`, which adapters record.
    """

    __module__ = "mlmetrics.alerts"

    def __init__(self, *, factor: float = 1.5) -> None:
        self.factor = _above(factor, 1, "factor")


def checked_detectors(given: object) -> tuple[Detector, ...]:
    """The detectors that an `alerts` argument stands for."""
    if given is None or given is True:
        return Spike(), Stall(), Slowdown(), Straggler()
    if given is False:
        return ()
    is_several = isinstance(given, Iterable) and not isinstance(given, str)
    found: tuple[Any, ...] = tuple(given) if is_several else (given,)  # type: ignore[arg-type]
    for each in found:
        if not isinstance(each, Spike | Stall | Slowdown | Straggler):
            raise TypeError(
                "alerts takes detectors of mlmetrics.alerts, such as [Spike(), Stall(seconds=600)],"
                f" or () for none, not {short_repr(each)}"
            )
    kinds = [type(each).__name__ for each in found if not isinstance(each, Spike)]
    if twice := next((kind for kind in kinds if kinds.count(kind) > 1), None):
        raise ValueError(f"alerts has {twice} twice; give it once")
    return found


def _above(number: object, least: float, source: str) -> float:
    if (value := finite(number, source)) <= least:
        raise ValueError(f"{source} must be more than {least}, not {short_repr(number)}")
    return value
