"""Renders samples in the text format, without touching prometheus_client's global registry."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from types import SimpleNamespace
from typing import Any

from prometheus_client import Metric, generate_latest
from prometheus_client.utils import floatToGoString

from mlmetrics._formats.prometheus import by_attempt, groups, schema
from mlmetrics._model import RunInfo
from mlmetrics._model.stored import StoredAttempt

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_HELP = {**schema.HELP, **by_attempt.HELP, groups.COPY_OF_ORDER: schema.HELP[schema.ORDER]}


def render(run: RunInfo, identity: Mapping[str, str]) -> bytes:
    """The series of the whole run. `identity` has the labels that every sample gets."""
    return _rendered(*schema.encode(run), identity)


def render_attempt(stored: StoredAttempt) -> bytes:
    """The series of an attempt's own group on a gateway."""
    columns, samples = by_attempt.encode(stored, with_bests=True)
    if stored.facts.earlier and stored.run.order:
        samples.append(schema.Sample(groups.COPY_OF_ORDER, {}, stored.run.order.value))
    return _rendered(columns, samples, {})


def _rendered(
    columns: list[schema.Column], samples: list[schema.Sample], identity: Mapping[str, str]
) -> bytes:
    # prometheus_client takes 10 µs a sample, which is too long for the thousands of a wide run.
    every = {name for column in columns for name in column.names}
    labels = {name: _labels({**identity, "metric": name}) for name in every}
    parts = []
    for family, names, values in columns:
        texts = map(repr if math.isfinite(sum(values)) else floatToGoString, map(float, values))
        lines = [f"{family}{labels[n]} {text}\n" for n, text in zip(names, texts, strict=True)]
        parts += [_text([_family(family)]), "".join(lines).encode()]
    families: dict[str, Metric] = {}
    for name, own, value in samples:
        if name not in families:
            families[name] = _family(name)
        families[name].add_sample(name, {**own, **identity}, value)
    return b"".join([*parts, _text(families.values())])


def _family(name: str) -> Metric:
    kind = "counter" if name.endswith("_total") else "gauge"
    return Metric(name.removesuffix("_total"), _HELP[name], kind)


def _text(families: Iterable[Metric]) -> bytes:
    collector: Any = SimpleNamespace(collect=lambda: families)
    return generate_latest(collector)


def _labels(labels: Mapping[str, str]) -> str:
    pairs = [f'{key}="{_escaped(text)}"' for key, text in sorted(labels.items())]
    return f"{{{','.join(pairs)}}}"


def _escaped(text: str) -> str:
    return text.replace("\\", r"\\").replace("\n", r"\n").replace('"', r"\"")
