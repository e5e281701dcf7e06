"""Where a run's points can go, and what a sink of your own builds on."""

from typing import TYPE_CHECKING

from mlmetrics._model import RunInfo
from mlmetrics._net.endpoint import Http
from mlmetrics._util import lazy
from mlmetrics.sinks._base import BaseSink, Batch, Finding, Rejected, RetryLater, Sink

if TYPE_CHECKING:
    from mlmetrics.sinks._kubeflow.katib import Katib, KatibFile
    from mlmetrics.sinks._kubeflow.katib_push import KatibPush
    from mlmetrics.sinks._kubeflow.trainjob import TrainJob
    from mlmetrics.sinks._notify import Notify
    from mlmetrics.sinks._otlp.sink import Otlp
    from mlmetrics.sinks._prometheus.pushgateway import Pushgateway
    from mlmetrics.sinks._prometheus.remote_write import RemoteWrite
else:
    __getattr__ = lazy.exports(
        __name__,
        {
            "Katib": "._kubeflow.katib",
            "KatibFile": "._kubeflow.katib",
            "KatibPush": "._kubeflow.katib_push",
            "Notify": "._notify",
            "Otlp": "._otlp.sink",
            "Pushgateway": "._prometheus.pushgateway",
            "RemoteWrite": "._prometheus.remote_write",
            "TrainJob": "._kubeflow.trainjob",
        },
    )

__all__ = [
    "BaseSink",
    "Batch",
    "Finding",
    "Http",
    "Katib",
    "KatibFile",
    "KatibPush",
    "Notify",
    "Otlp",
    "Pushgateway",
    "Rejected",
    "RemoteWrite",
    "RetryLater",
    "RunInfo",
    "Sink",
    "TrainJob",
]
