"""The attempts that a journal knows: its own, and those that it has learnt of from elsewhere."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from mlmetrics._model.facts import (
    AttemptFacts,
    Base,
    ExactCut,
    RunError,
    cuts_from_json,
    digests_from_json,
    facts_from_json,
    facts_to_json,
    last_step_of,
    with_time_trained,
)

Note = Mapping[str, Any]


@dataclass
class Ending:
    """What an attempt has noted about its end, beside its state and error."""

    stop_reason: str | None = None
    stop_kind: str | None = None
    # How a training that a child process did for the run has ended, if not as "finished".
    outcome: str | None = None
    exiting: bool = False  # Whether its exit status is in a file of its own.
    got_sigterm: bool = False


class JournalAttempts:
    """`own` has this journal's attempts by their numbers, and `others` the rest by their ids."""

    def __init__(self) -> None:
        self.own: dict[int, AttemptFacts] = {}
        self.others: dict[int, AttemptFacts] = {}
        self.endings: dict[int, Ending] = {}
        self.announced: set[int] = set()  # The attempts whose resume step has a note for sinks.

    @property
    def last(self) -> int:
        return max(self.own, default=0)

    def ending(self, number: int | None = None) -> Ending:
        return self.endings.setdefault(number or self.last, Ending())

    def change(self, number: int, **changes: Any) -> None:
        self.own[number] = replace(self.opened(number), **changes)

    def opened(self, number: int, time: float = 0.0) -> AttemptFacts:
        """The attempt, which starts at `time` if it is new. Damage may have taken its `begin`."""
        if number not in self.own:
            taken, key = {each.id for each in self.own.values()}, int(time * 1000)
            while key in taken:
                key += 1
            self.own[number] = AttemptFacts(
                id=key, number=number, start=time, end=time, metrics={}, has_points=True
            )
        return self.own[number]

    def facts(self) -> list[AttemptFacts]:
        """Each of this journal's comes after the one before, whatever the clock did."""
        found, after = list(self.others.values()), 0
        for _, each in sorted(self.own.items()):
            outcome = each.state == "finished" and self.ending(each.number).outcome
            each = replace(
                each,
                after=max(each.after, after),
                state=outcome or each.state,
                last_step=last_step_of(each.metrics or {}),
            )
            found.append(each)
            after = each.order
        return found

    def apply(self, number: int, note: Note) -> None:
        kind = note["type"]
        if kind == "begin":
            self.opened(number, note["time"])
        elif kind in ("resume", "begins"):
            self.opened(number, note.get("time", 0.0))
            self.change(number, resume_step=int(note["step"]))
            self.announced.update([number] if kind == "resume" else [])
        elif kind == "replaced":
            self.change(number, has_other_params=True)
        elif kind == "error":
            error = note["exception"] and RunError(note["exception"], note["message"], note["step"])
            self.change(number, error=error or None)
        elif kind == "stop":
            ending = self.ending(number)
            ending.stop_reason, ending.stop_kind = note["reason"], note.get("kind")
        elif kind == "outcome":
            self.ending(number).outcome = note["state"]
        elif kind == "exiting":
            self.ending(number).exiting = True
        elif kind == "sigterm":
            self.ending(number).got_sigterm = True
        elif kind == "end":
            start = self.opened(number, note["time"]).start
            self.change(number, state=note["state"], end=max(note["time"], start))
        elif kind == "loaded":
            mentions = [facts_from_json(each) for each in note["attempts"]]
            base = Base(digests_from_json(note["metrics"]), note["has_gap"], is_loaded=True)
            self._load(number, base, mentions)
        elif kind == "earlier":
            self._learn(number, facts_from_json(note["facts"]))
            if note.get("has_other_params"):
                self.change(number, has_other_params=True)
        elif kind == "cuts" and (other := self.others.get(note["id"])):
            cuts = {**other.cuts, **cuts_from_json(note["cuts"])}
            self.others[other.id] = replace(other, cuts=cuts)
        elif kind in ("carried", "stored"):
            self._apply_note_of_release_2(number, note)

    def add_cuts(self, number: int, cuts: Mapping[str, ExactCut]) -> None:
        self.change(number, cuts={**self.own[number].cuts, **cuts})

    def to_json(self) -> dict[str, Any]:
        return {
            "own": [facts_to_json(each) for each in self.own.values()],
            "others": [facts_to_json(each) for each in self.others.values()],
            "endings": [[number, dict(vars(each))] for number, each in self.endings.items()],
            "announced": sorted(self.announced),
        }

    def restore(self, stored: Mapping[str, Any]) -> None:
        own = (facts_from_json(each, has_points=True) for each in stored["own"])
        self.own = {each.number: each for each in own}
        self.others = {each.id: each for each in map(facts_from_json, stored["others"])}
        self.endings = {number: Ending(**fields) for number, fields in stored["endings"]}
        self.announced = set(stored["announced"])

    def _load(self, number: int, base: Base, mentions: list[AttemptFacts]) -> None:
        """The attempt has loaded a checkpoint, which the last of `mentions` saved."""
        after = max([self.opened(number).after, *(each.order for each in mentions)])
        saver = mentions[-1].id if mentions else None
        self.change(number, base=base, earlier=tuple(mentions), loaded_from=saver, after=after)

    def _learn(self, number: int, facts: AttemptFacts) -> None:
        """`facts` are those of an attempt elsewhere that came before attempt `number`."""
        self.others[facts.id] = facts
        self.change(number, after=max(self.opened(number).after, facts.order))

    def _apply_note_of_release_2(self, number: int, note: Note) -> None:
        """It noted summaries from a checkpoint or a store, which stand for all earlier attempts."""
        metrics, start = digests_from_json(note["metrics"]), note["start"]
        if note["type"] == "carried":
            own = [each.mention() for each in self.own.values() if each.number < number]
            mentions = with_time_trained(own, start, note["seconds"])
            self._load(number, Base(metrics, is_loaded=True), mentions)
            return
        known = self.others.get(note["began"])
        metrics = {**((known and known.metrics) or {}), **metrics}
        facts = AttemptFacts(
            id=note["began"],
            after=note["rank"] - 1,
            start=start,
            end=start + note["seconds"],
            state=note.get("state", known.state if known else "running"),
            last_step=last_step_of(metrics),
            metrics=metrics,
            is_cumulative=True,
        )
        self._learn(number, facts)
