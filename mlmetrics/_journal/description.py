"""What a run's notes say about it: its identity, params, labels, name and the like."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from mlmetrics._journal import health
from mlmetrics._model import Objective, Parent
from mlmetrics._model.description import without_empty

_FIELDS = ("name", "note", "objective", "total_steps", "rank")


@dataclass
class Description:
    """A run's descriptive fields, as JSON. Annotations win over `own`, and that over defaults."""

    job: str = ""
    run_id: str = ""
    host: str = ""
    heartbeat_interval: float = 0.0
    labels: dict[str, str] = field(default_factory=dict)
    params: dict[str, Any] = field(default_factory=dict)
    default_params: dict[str, bool] = field(default_factory=dict)  # Keys that the user has not set.
    replaced_params: list[list[Any]] = field(default_factory=list)  # attempt, key, value
    defaults: dict[str, Any] = field(default_factory=dict)
    own: dict[str, Any] = field(default_factory=dict)
    annotations: list[dict[str, Any]] = field(default_factory=list)
    provenance: dict[str, str] | None = None
    health: dict[str, Any] = field(default_factory=dict)  # alerts and spans
    parent: list[Any] | None = None
    media: dict[str, list[Any]] = field(default_factory=dict)  # Each name's `items.Tally`s.

    def apply(self, note: Mapping[str, Any]) -> None:
        kind = note["type"]
        if kind in health.NOTES:
            self.health = health.applied(self.health, note)
        if kind == "begin":
            self.job, self.run_id, self.host = note["job"], note["run_id"], note["host"]
            self.labels = {**self.labels, **note["labels"]}
            self.heartbeat_interval, self.provenance = note["heartbeat_interval"], None
        elif kind == "param":
            self._set_param(note["key"], note["value"], note.get("default", False))
        elif kind == "replaced":
            self.replaced_params += ([note["attempt"], *pair] for pair in note["params"].items())
        elif kind == "about":
            given = {key: note[key] for key in _FIELDS if note.get(key) is not None}
            (self.defaults if note.get("default") else self.own).update(given)
        elif kind == "provenance":
            self.provenance = {**(self.provenance or {}), **note["values"]}
        elif kind == "annotation":
            # Each is in a file of its own, and those are read in no useful order.
            self.annotations.append(dict(note))
            self.annotations.sort(key=lambda each: (each["number"], each["time"]))
        elif kind == "fork":
            self.parent = [note["job"], note["run_id"], int(note["step"])]
        elif kind in ("earlier", "stored"):
            self._take_from_another_disk(note)

    def objective(self) -> Objective | None:
        given = self.own.get("objective") or self.defaults.get("objective")
        return Objective(*given) if given else None

    def fields(self, numbers: Mapping[int | None, int]) -> dict[str, Any]:
        """The arguments of `RunInfo`. `numbers` has the run's number for each attempt here."""
        found, labels = {**self.defaults, **self.own}, self.labels
        for each in self.annotations:
            found.update((key, each[key] or None) for key in ("name", "note") if key in each)
            labels = {**labels, **each["labels"]}
        earlier_params: dict[int, dict[str, Any]] = {}
        for attempt, key, value in self.replaced_params:
            earlier_params.setdefault(numbers.get(attempt, attempt), {})[key] = value
        return {
            **{key: found.get(key) for key in _FIELDS},
            "job": self.job,
            "run_id": self.run_id,
            "params": dict(self.params),
            "earlier_params": earlier_params,
            "objective": self.objective(),
            "provenance": self.provenance and dict(self.provenance),
            "labels": without_empty(labels),
            **health.fields_of(self.health),
            "parent": Parent(*self.parent) if self.parent else None,
        }

    def _set_param(self, key: str, value: Any, is_default: bool) -> None:
        if not is_default:
            self.default_params.pop(key, None)
        elif key in self.params and key not in self.default_params:
            return
        else:
            self.default_params[key] = True
        self.params[key] = value

    def _take_from_another_disk(self, note: Mapping[str, Any]) -> None:
        """What an earlier attempt had set holds until this journal's attempts set it."""
        given = {key: value for key, value in note.get("about", {}).items() if value}
        self.parent = self.parent or given.pop("parent", None)
        self.defaults = {**given, **self.defaults}
        self.labels = {**note.get("labels", {}), **self.labels}
        for key in note.get("params", {}).keys() - self.params.keys():
            self._set_param(key, note["params"][key], True)
