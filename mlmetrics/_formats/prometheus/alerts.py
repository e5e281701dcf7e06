"""A run's latest alert of each kind as Prometheus samples, and back. A healthy run has none."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from mlmetrics._model import RunInfo
from mlmetrics._model.alerts import Alert
from mlmetrics._model.outcome import is_stalled

_TIME, _STEP = "mlmetrics_alert_time_seconds", "mlmetrics_alert_step"
_VALUE, _STALLED = "mlmetrics_alert_value", "mlmetrics_run_stalled"
HELP = {
    _TIME: "When the latest alert of this kind began.",
    _STEP: "The step of the latest alert of this kind.",
    _VALUE: "Its metric's value, its seconds or its factor, if that is finite.",
    _STALLED: "1 while the run is stalled, and 0 after a stall.",
}

_Sample = tuple[str, Mapping[str, str], float]  # family, labels, value


def encode(run: RunInfo) -> Iterator[_Sample]:
    latest = {alert.kind: alert for alert in run.alerts}
    for kind, alert in latest.items():
        # Not `metric`, by which queries and readers find a metric's own series.
        about = {"level": alert.level, "message": alert.message, "of_metric": alert.metric}
        yield _TIME, {"kind": kind, **{k: text for k, text in about.items() if text}}, alert.time
        if alert.step is not None:
            yield _STEP, {"kind": kind}, alert.step
        if alert.value is not None and math.isfinite(alert.value):
            yield _VALUE, {"kind": kind}, alert.value
    if "stall" in latest:
        yield _STALLED, {}, is_stalled(run)


def decode(samples: Iterable[_Sample]) -> dict[str, Any]:
    """The arguments of `RunInfo`, from samples of these families."""
    found = {(family, labels.get("kind")): (labels, value) for family, labels, value in samples}
    alerts = []
    for (family, kind), (labels, time) in found.items():
        if family == _TIME and kind:
            step, value = (found.get((each, kind), ({}, None))[1] for each in (_STEP, _VALUE))
            alert = Alert(
                kind=kind,
                message=labels.get("message", ""),
                step=None if step is None else int(step),
                time=time,
                value=math.nan if value is None and kind == "diverged" else value,
                level=labels.get("level", "warning"),
                metric=labels.get("of_metric") or None,
            )
            alerts.append(alert)
    stalled = bool(found.get((_STALLED, None), ({}, 0))[1])
    return {"alerts": tuple(sorted(alerts, key=lambda alert: alert.time)), "stalled": stalled}
