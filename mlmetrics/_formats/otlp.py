"""OTLP's metrics messages, through the official protocol package. Every sample is a gauge's."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import suppress
from importlib import import_module
from typing import Any

from mlmetrics._formats.prometheus.schema import HELP, Sample
from mlmetrics._util.log import optional

CONTENT_TYPE = "application/x-protobuf"
_SERVICE = "opentelemetry.proto.collector.metrics.v1.metrics_service_pb2"


def protocol() -> Any:
    return optional(_SERVICE, "opentelemetry-proto", "The otlp sink")


def nanoseconds(seconds: float) -> int:
    """An event file can hold any number as a time, and to OTLP a time of 0 means none."""
    return round(seconds * 1e6) * 1000 if 1 <= seconds < 2**63 / 1e9 else 1


def request(
    resource: Mapping[str, str], common: Mapping[str, str], samples: Iterable[tuple[int, Sample]]
) -> bytes:
    """`samples` each have a time in nanoseconds, and get the attributes `common`."""
    message = protocol().ExportMetricsServiceRequest()
    source = message.resource_metrics.add()
    _add_attributes(source.resource, resource)
    scope = source.scope_metrics.add()
    scope.scope.name = "mlmetrics"
    gauges: dict[str, Any] = {}
    # Copying a point is much faster than setting its attributes.
    first_points: dict[object, Any] = {}
    for time, (family, labels, value) in samples:
        if family not in gauges:
            gauges[family] = scope.metrics.add(name=family, description=HELP.get(family)).gauge
        point = gauges[family].data_points.add()
        if (first := first_points.setdefault(tuple(labels.items()), point)) is point:
            _add_attributes(point, {**labels, **common})
        else:
            point.CopyFrom(first)
        point.time_unix_nano, point.as_double = time, float(value)
    return bytes(message.SerializeToString())


def partial_success(body: bytes) -> tuple[int, str]:
    """How many data points a receiver rejected in its answer of success, and what it said."""
    with suppress(import_module("google.protobuf.message").DecodeError):
        partial = protocol().ExportMetricsServiceResponse.FromString(body).partial_success
        return max(partial.rejected_data_points, 0), partial.error_message
    return 0, ""


def _add_attributes(message: Any, attributes: Mapping[str, str]) -> None:
    for key, text in attributes.items():
        message.attributes.add(key=_valid(key)).value.string_value = _valid(text)


def _valid(text: str) -> str:
    return text.encode(errors="replace").decode()
