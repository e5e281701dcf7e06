"""What a run's notes say about it, beside its state, params and points."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from mlmetrics._journal import health
from mlmetrics._model import Objective, RunError
from mlmetrics._model.description import without_empty

_FIELDS = ("name", "note", "objective", "total_steps", "rank")


@dataclass
class Description:
    """A run's descriptive fields, as JSON. Annotations win over `own`, and that over defaults."""

    defaults: dict[str, Any] = field(default_factory=dict)
    own: dict[str, Any] = field(default_factory=dict)
    annotations: list[dict[str, Any]] = field(default_factory=list)
    error: list[Any] | None = None
    provenance: dict[str, str] | None = None
    # How a training that a child process did for the run has ended, if not as "finished".
    outcome: str | None = None
    exiting: bool = False  # Whether the attempt's exit status is in a file of its own.
    carried: dict[str, Any] | None = None  # The latest note of that type.
    stored: list[dict[str, Any]] = field(default_factory=list)  # Every note of that type.
    has_carried: bool = False  # Whether any summary of those notes counts.
    begins_at: int | None = None  # The step at which the first attempt here began to train.
    replaced_params: list[list[Any]] = field(default_factory=list)  # attempt, key, value
    health: dict[str, Any] = field(default_factory=dict)  # alerts and spans

    def apply(self, note: Mapping[str, Any]) -> None:
        kind = note["type"]
        if kind in health.NOTES:
            self.health = health.applied(self.health, note)
        if kind == "begin":
            self.error = self.provenance = self.outcome = None
            self.exiting = False
        elif kind == "exiting":
            self.exiting = True
        elif kind == "outcome":
            self.outcome = note["state"]
        elif kind == "carried":
            self.carried = dict(note)
        elif kind == "stored":
            self.stored.append(dict(note))
            given = {key: value for key, value in note.get("about", {}).items() if value}
            self.defaults = {**given, **self.defaults}
        elif kind == "begins":
            self.begins_at = note["step"]
        elif kind == "replaced":
            self.replaced_params += ([note["attempt"], *pair] for pair in note["params"].items())
        elif kind == "about":
            given = {key: note[key] for key in _FIELDS if note.get(key) is not None}
            (self.defaults if note.get("default") else self.own).update(given)
        elif kind == "error":
            self.error = note["exception"] and [note["exception"], note["message"], note["step"]]
        elif kind == "provenance":
            self.provenance = {**(self.provenance or {}), **note["values"]}
        elif kind == "annotation":
            # Each is in a file of its own, and those are read in no useful order.
            self.annotations.append(dict(note))
            self.annotations.sort(key=lambda each: (each["number"], each["time"]))

    def fields(self, labels: Mapping[str, str]) -> dict[str, Any]:
        """The arguments of `RunInfo`, for a run that has given itself these labels."""
        found = {**self.defaults, **self.own}
        for each in self.annotations:
            found.update((key, each[key] or None) for key in ("name", "note") if key in each)
            labels = {**labels, **each["labels"]}
        earlier_params: dict[int, dict[str, Any]] = {}
        for attempt, key, value in self.replaced_params:
            earlier_params.setdefault(attempt, {})[key] = value
        return {
            "earlier_params": earlier_params,
            "partial": bool(self.carried or self.has_carried or (self.begins_at or 0) > 0),
            **{key: found.get(key) for key in _FIELDS},
            "objective": Objective(*found["objective"]) if "objective" in found else None,
            "error": RunError(*self.error) if self.error else None,
            "provenance": self.provenance and dict(self.provenance),
            "labels": without_empty(labels),
            **health.fields_of(self.health),
        }
