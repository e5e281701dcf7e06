"""Samples in the text format, by way of a private collector."""

from __future__ import annotations

from collections.abc import Iterable

from prometheus_client import CollectorRegistry, Metric, generate_latest

from mlmetrics._formats.prometheus.schema import HELP, Sample

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"


class _Collector:
    def __init__(self, samples: Iterable[Sample]) -> None:
        self._samples = samples

    def collect(self) -> Iterable[Metric]:
        families: dict[str, Metric] = {}
        for name, labels, value in self._samples:
            if name not in families:
                kind = "counter" if name.endswith("_total") else "gauge"
                families[name] = Metric(name.removesuffix("_total"), HELP[name], kind)
            families[name].add_sample(name, dict(labels), value)
        return families.values()


def render(samples: Iterable[Sample]) -> bytes:
    registry = CollectorRegistry(auto_describe=False)
    registry.register(_Collector(samples))  # type: ignore[arg-type, unused-ignore]
    return generate_latest(registry)
