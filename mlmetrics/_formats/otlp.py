"""OTLP's metrics messages, through the official protocol package. Every sample is a gauge's.

As in remote write, a series is first encoded alone, so that it can go in any request. Here it is
the family's name, a NUL, and a `NumberDataPoint`.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from importlib import import_module
from typing import Any

from mlmetrics._formats.prometheus.schema import HELP
from mlmetrics._util.log import optional

CONTENT_TYPE = "application/x-protobuf"
_SERVICE = "opentelemetry.proto.collector.metrics.v1.metrics_service_pb2"
_NO_RECORDED_VALUE = 1
_MILLISECOND = 10**6


def protocol() -> Any:
    return optional(_SERVICE, "opentelemetry-proto", "The otlp sink")


def labels(family: str, named: Mapping[str, str]) -> bytes:
    """What identifies a series. Its `job` is left out, since that comes from the resource."""
    point = _point_class()()
    _add_attributes(point, {key: text for key, text in named.items() if text and key != "job"})
    return family.encode() + b"\0" + bytes(point.SerializeToString())


def identities(family: str, named: Mapping[str, str], metrics: Iterable[str]) -> list[bytes]:
    """`labels` for each value of the label `metric`."""
    return [labels(family, {**named, "metric": name}) for name in metrics]


def singles(named: Sequence[bytes], time: int, values: Sequence[float]) -> list[bytes]:
    """Series of one sample each."""
    return [
        identity + sample
        for identity, sample in zip(named, samples([time] * len(values), values), strict=True)
    ]


def samples(times: Iterable[int], values: Iterable[float]) -> list[bytes]:
    """Each goes after an identity: protobuf merges messages that follow one another."""
    point = _point_class()
    return [
        point(time_unix_nano=time * _MILLISECOND, as_double=float(value)).SerializeToString()
        for time, value in zip(times, values, strict=True)
    ]


def end_of_series(identity: bytes, time: int) -> bytes:
    end = _point_class()(time_unix_nano=time * _MILLISECOND, flags=_NO_RECORDED_VALUE)
    return identity + bytes(end.SerializeToString())


def request(resource: Mapping[str, str], series: Iterable[bytes]) -> bytes:
    message = protocol().ExportMetricsServiceRequest()
    source = message.resource_metrics.add()
    _add_attributes(source.resource, resource)
    scope = source.scope_metrics.add()
    scope.scope.name = "mlmetrics"
    gauges: dict[bytes, Any] = {}
    for each in series:
        family, _, point = each.partition(b"\0")
        if family not in gauges:
            name = family.decode()
            gauges[family] = scope.metrics.add(name=name, description=HELP.get(name)).gauge
        gauges[family].data_points.add().MergeFromString(point)
    return bytes(message.SerializeToString())


def partial_success(body: bytes) -> tuple[int, str]:
    """How many data points a receiver rejected in its answer of success, and what it said."""
    with suppress(import_module("google.protobuf.message").DecodeError):
        partial = protocol().ExportMetricsServiceResponse.FromString(body).partial_success
        return max(partial.rejected_data_points, 0), partial.error_message
    return 0, ""


def _point_class() -> Any:
    return import_module("opentelemetry.proto.metrics.v1.metrics_pb2").NumberDataPoint


def _add_attributes(message: Any, attributes: Mapping[str, str]) -> None:
    for key, text in attributes.items():
        message.attributes.add(key=_valid(key)).value.string_value = _valid(text)


def _valid(text: str) -> str:
    return text.encode(errors="replace").decode()
