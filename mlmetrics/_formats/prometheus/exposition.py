"""Renders samples in the text format, without touching prometheus_client's global registry."""

from __future__ import annotations

from collections.abc import Iterable
from types import SimpleNamespace
from typing import Any

from prometheus_client import Metric, generate_latest

from mlmetrics._formats.prometheus.schema import HELP, Sample

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"


def render(samples: Iterable[Sample]) -> bytes:
    families: dict[str, Metric] = {}
    for name, labels, value in samples:
        if name not in families:
            kind = "counter" if name.endswith("_total") else "gauge"
            families[name] = Metric(name.removesuffix("_total"), HELP[name], kind)
        families[name].add_sample(name, dict(labels), value)
    collector: Any = SimpleNamespace(collect=families.values)
    return generate_latest(collector)
