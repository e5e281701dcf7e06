"""Log training metrics from any framework, compare runs, and feed Prometheus and tuners."""

from typing import TYPE_CHECKING

from mlmetrics import _pickles
from mlmetrics._api import (
    alert,
    current_run,
    finish,
    flush,
    init,
    log,
    log_many,
    log_params,
    should_stop,
    timed,
)
from mlmetrics._util import lazy

__version__ = "0.3.0"
_pickles.register()

if TYPE_CHECKING:
    from mlmetrics import alerts as alerts
    from mlmetrics import analysis as analysis
    from mlmetrics import media as media
    from mlmetrics import readers as readers
    from mlmetrics import sinks as sinks
    from mlmetrics import stop as stop
    from mlmetrics import system as system
    from mlmetrics import testing as testing
    from mlmetrics._core.backend import Stats
    from mlmetrics._core.handle import Run
    from mlmetrics._delivery.stats import SinkStats
    from mlmetrics._model import NotFound, Point, Summary
    from mlmetrics.readers import NoHistory, Reader, RunView, read
else:
    _MODULES = ("alerts", "analysis", "media", "readers", "sinks", "stop", "system", "testing")
    __getattr__ = lazy.exports(
        __name__,
        {
            "NoHistory": ".readers",
            "NotFound": "._model",
            "Point": "._model",
            "Reader": ".readers",
            "Run": "._core.handle",
            "RunView": ".readers",
            "SinkStats": "._delivery.stats",
            "Stats": "._core.backend",
            "Summary": "._model",
            "read": ".readers",
            **{name: f".{name}" for name in _MODULES},
        },
    )


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


__all__ = [
    "NoHistory",
    "NotFound",
    "Point",
    "Reader",
    "Run",
    "RunView",
    "SinkStats",
    "Stats",
    "Summary",
    "alert",
    "current_run",
    "finish",
    "flush",
    "init",
    "log",
    "log_many",
    "log_params",
    "read",
    "should_stop",
    "timed",
]
