"""The same training metrics from any framework, for Prometheus and hyper-parameter tuners."""

from typing import TYPE_CHECKING

from mlmetrics._api import current_run, finish, flush, init, log, log_many, log_params, should_stop
from mlmetrics._util import lazy

if TYPE_CHECKING:
    from mlmetrics import analysis as analysis
    from mlmetrics import sinks as sinks
    from mlmetrics import stop as stop
    from mlmetrics import system as system
    from mlmetrics import testing as testing
    from mlmetrics._core.run import Run
    from mlmetrics._model import Point, Summary
    from mlmetrics.readers import Reader, RunView, read
else:
    __getattr__ = lazy.exports(
        __name__,
        {
            "Point": "._model",
            "Reader": ".readers",
            "Run": "._core.run",
            "RunView": ".readers",
            "Summary": "._model",
            "read": ".readers",
            **{name: f".{name}" for name in ("analysis", "sinks", "stop", "system", "testing")},
        },
    )


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


__all__ = [
    "Point",
    "Reader",
    "Run",
    "RunView",
    "Summary",
    "current_run",
    "finish",
    "flush",
    "init",
    "log",
    "log_many",
    "log_params",
    "read",
    "should_stop",
]
