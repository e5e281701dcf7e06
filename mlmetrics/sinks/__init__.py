"""Where a run's points can go, and the protocol for a destination of your own."""

from typing import TYPE_CHECKING

from .. import _lazy
from .._http.options import Http
from .._model import RunInfo
from ._base import Batch, Rejected, Sink

if TYPE_CHECKING:
    from ._katib import Katib, KatibFile
    from ._katib_push import KatibPush
    from ._pushgateway import Pushgateway
    from ._remote_write import RemoteWrite
    from ._trainjob import TrainJob
else:
    __getattr__ = _lazy.exports(
        __name__,
        {
            "Katib": "._katib",
            "KatibFile": "._katib",
            "KatibPush": "._katib_push",
            "Pushgateway": "._pushgateway",
            "RemoteWrite": "._remote_write",
            "TrainJob": "._trainjob",
        },
    )

__all__ = [
    "Batch",
    "Http",
    "Katib",
    "KatibFile",
    "KatibPush",
    "Pushgateway",
    "Rejected",
    "RemoteWrite",
    "RunInfo",
    "Sink",
    "TrainJob",
]
