"""The notes of a run's alerts and timed spans, and what they add up to."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from mlmetrics._journal.format import pack_note
from mlmetrics._model.alerts import Alert, Span

NOTES = ("begin", "alert", "stall_length", "span")

# The checkpoint and the index hold all of this, so it is bounded.
_MOST_OF_A_KIND, _MOST_STACKS = 100, 5
_MOST_SPANS = 64  # of one name in one attempt


def pack_alert(alert: Alert, *, goes_on: bool = False) -> bytes:
    """A stall that `goes_on` makes the run a stalled one."""
    return pack_note("alert", alert=vars(alert), goes_on=goes_on)


def pack_stall_length(stall: Alert, *, goes_on: bool) -> bytes:
    """Gives the stall that began at the same time its length so far."""
    given = {"time": stall.time, "value": stall.value, "message": stall.message}
    return pack_note("stall_length", **given, goes_on=goes_on)


def pack_span(span: Span) -> bytes:
    return pack_note("span", span=span)


def applied(health: Mapping[str, Any], note: Mapping[str, Any]) -> dict[str, Any]:
    """`health`, which is JSON and begins empty, with one of `NOTES` added."""
    kind, alerts, spans = note["type"], health.get("alerts", []), health.get("spans", {})
    if kind == "begin":
        earlier = [*health.get("earlier_spans", ()), *_flat(spans)]
        return {"alerts": alerts, "earlier_spans": earlier} if health else {}
    if kind == "span":
        name, start, end, seconds, blocks = note["span"]
        span = [float(start), float(end), float(seconds), int(blocks)]
        return {**health, "spans": {**spans, str(name): _with_span(spans.get(name, []), span)}}
    if kind == "alert":
        stalled = health.get("stalled", False) or note["goes_on"]
        return {**health, "alerts": _with_alert(alerts, _alert(note["alert"])), "stalled": stalled}
    length = {"value": float(note["value"]), "message": str(note["message"])}
    alerts = [
        a | length if (a["kind"], a["time"]) == ("stall", note["time"]) else a for a in alerts
    ]
    return {**health, "alerts": alerts, "stalled": note["goes_on"]}


def fields_of(health: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments of `RunInfo`."""
    if not health:
        return {}
    spans = [*health.get("earlier_spans", ()), *_flat(health.get("spans", {}))]
    return {
        "alerts": tuple(sorted(map(_alert, health.get("alerts", ())), key=lambda a: a.time)),
        "spans": tuple(map(Span._make, spans)),
        "stalled": health.get("stalled", False),
    }


def _flat(spans: Mapping[str, list[list[float]]]) -> list[list[Any]]:
    return [[name, *span] for name, own in spans.items() for span in own]


def _alert(stored: Mapping[str, Any]) -> Alert:
    """A later release may write more fields."""
    return Alert(**{key: stored[key] for key in Alert.__dataclass_fields__ if key in stored})


def _with_alert(alerts: list[dict[str, Any]], new: Alert) -> list[dict[str, Any]]:
    alerts = [*alerts, dict(vars(new))]
    same = [row for row, alert in enumerate(alerts) if alert["kind"] == new.kind]
    for row in same[-_MOST_STACKS - 1 : -_MOST_STACKS]:
        alerts[row] = alerts[row] | {"stack": None}
    if len(same) > _MOST_OF_A_KIND:
        del alerts[same[_MOST_OF_A_KIND // 10]]  # The first few tell how the trouble began.
    return alerts


def _with_span(spans: list[list[float]], new: list[float]) -> list[list[float]]:
    """Neighbours are joined, the older the sooner. Seconds stay exact, and places grow vague."""
    spans = [*spans, new]
    if len(spans) > _MOST_SPANS:
        age = [new[1] - span[0] + 1e-9 for span in spans]
        row = min(range(len(spans) - 1), key=lambda r: (spans[r + 1][1] - spans[r][0]) / age[r])
        a, b = spans[row : row + 2]
        spans[row : row + 2] = [[min(a[0], b[0]), max(a[1], b[1]), a[2] + b[2], a[3] + b[3]]]
    return spans
