"""The same training metrics from any framework, for Prometheus and hyper-parameter tuners."""

from typing import TYPE_CHECKING

from . import _lazy
from ._api import current_run, finish, flush, init, log, log_many, log_params, should_stop

if TYPE_CHECKING:
    from . import analysis as analysis
    from . import sinks as sinks
    from . import stop as stop
    from . import system as system
    from . import testing as testing
    from ._model import Point, Summary
    from ._run import Run
    from .readers import Reader, RunView, read
else:
    __getattr__ = _lazy.exports(
        __name__,
        {
            "Point": "._model",
            "Reader": ".readers",
            "Run": "._run",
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
