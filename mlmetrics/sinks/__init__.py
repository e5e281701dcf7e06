"""Where a run's points can go, and the protocol for a destination of your own."""

from typing import TYPE_CHECKING

from .. import _lazy
from .._http.options import Http
from .._model import RunInfo
from ._base import Batch, Rejected, Sink

if TYPE_CHECKING:
    from ._pushgateway import Pushgateway
else:
    __getattr__ = _lazy.exports(
        __name__,
        {
            "Pushgateway": "._pushgateway",
        },
    )

__all__ = [
    "Batch",
    "Http",
    "Pushgateway",
    "Rejected",
    "RunInfo",
    "Sink",
]
