"""Renders samples in the text format, without touching prometheus_client's global registry."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from types import SimpleNamespace
from typing import Any

from prometheus_client import Metric, generate_latest
from prometheus_client.utils import floatToGoString

from mlmetrics._formats.prometheus import schema
from mlmetrics._model import RunInfo

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"


def render(run: RunInfo, identity: Mapping[str, str]) -> bytes:
    """The run's state. `identity` has the labels that every sample gets."""
    # prometheus_client takes 10 µs a sample, which is too long for the thousands of a wide run.
    labels = {name: _labels({**identity, "metric": name}) for name in run.metrics}
    parts = []
    for family, names, values in schema.metric_columns(run):
        texts = map(repr if math.isfinite(sum(values)) else floatToGoString, map(float, values))
        lines = [f"{family}{labels[n]} {text}\n" for n, text in zip(names, texts, strict=True)]
        parts += [_text([_family(family)]), "".join(lines).encode()]
    families: dict[str, Metric] = {}
    for name, own, value in schema.run_samples(run):
        if name not in families:
            families[name] = _family(name)
        families[name].add_sample(name, {**own, **identity}, value)
    return b"".join([*parts, _text(families.values())])


def _family(name: str) -> Metric:
    kind = "counter" if name.endswith("_total") else "gauge"
    return Metric(name.removesuffix("_total"), schema.HELP[name], kind)


def _text(families: Iterable[Metric]) -> bytes:
    collector: Any = SimpleNamespace(collect=lambda: families)
    return generate_latest(collector)


def _labels(labels: Mapping[str, str]) -> str:
    pairs = [f'{key}="{_escaped(text)}"' for key, text in sorted(labels.items())]
    return f"{{{','.join(pairs)}}}"


def _escaped(text: str) -> str:
    return text.replace("\\", r"\\").replace("\n", r"\n").replace('"', r"\"")
