"""What one attempt records about itself. `attempts.add_up` makes a run of these."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass, field, replace
from typing import Any, NamedTuple

from mlmetrics._model.digest import Digest, digest_from_json
from mlmetrics._model.limits import MAX_NAMES


@dataclass(frozen=True)
class RunError:
    """Why a run failed: the exception's type and message, and the step that it had reached."""

    type: str
    message: str = ""
    step: int | None = None

    def __str__(self) -> str:
        text = f"{self.type}: {self.message}" if self.message else self.type
        return text if self.step is None else f"{text} (at step {self.step})"


class Base(NamedTuple):
    """The points that came before an attempt, as far as it knows them."""

    metrics: Mapping[str, Digest]
    has_gap: bool = False  # Whether points are missing of which nothing is known.
    # Whether a model's checkpoint gave it. Then it holds whatever other attempts turn up.
    is_loaded: bool = False


class ExactCut(NamedTuple):
    """The digest of an attempt's points of one metric up to `step`, made from the points."""

    step: int | None
    digest: Digest | None


@dataclass(frozen=True, kw_only=True)
class AttemptFacts:
    """One attempt's own record. Without `metrics`, it is only another attempt's mention of it."""

    id: int  # Its start in milliseconds, by its own clock.
    after: int = 0  # The greatest `order` of the attempts that it knows to be earlier.
    number: int = 1  # In its own journal.
    start: float
    end: float
    state: str = "running"
    error: RunError | None = None
    resume_step: int | None = None  # As it was declared.
    last_step: int | None = None
    loaded_from: int | None = None  # The attempt that saved the checkpoint which it loaded.
    has_other_params: bool = False
    metrics: Mapping[str, Digest] | None = None
    # Whether `metrics` are those of the whole run so far, as in a store that keeps only those.
    is_cumulative: bool = False
    base: Base | None = None
    earlier: Sequence[AttemptFacts] = ()  # Mentions of the attempts that it knows to be earlier.
    has_points: bool = False  # Whether the journal that they were read from has its points.
    cuts: Mapping[str, ExactCut] = field(default_factory=dict)

    @property
    def order(self) -> int:
        """Its start, raised above the order of every earlier attempt that it knows of."""
        return max(self.id, self.after + 1)

    def mention(self) -> AttemptFacts:
        bare: dict[str, Any] = {"base": None, "earlier": (), "has_points": False, "cuts": {}}
        return replace(self, metrics=None, is_cumulative=False, **bare)


def is_system(name: str) -> bool:
    """Whether the metric is sampled by the clock, so that its steps say nothing of training."""
    return name.startswith("system/")


def last_step_of(metrics: Mapping[str, Digest]) -> int | None:
    steps = (digest.top for name, digest in metrics.items() if not is_system(name))
    return max(steps, default=None)


def facts_to_json(facts: AttemptFacts) -> dict[str, Any]:
    """Fields that have their default are left out."""
    given = vars(facts) | {
        "error": facts.error and astuple(facts.error),
        "earlier": [facts_to_json(each) for each in facts.earlier] or (),
        "has_points": False,
    }
    return {key: value for key, value in given.items() if value != _DEFAULTS.get(key, ...)}


def facts_from_json(given: Mapping[str, Any], *, has_points: bool = False) -> AttemptFacts:
    """Raises one of `MALFORMED`."""

    def optional(key: str) -> int | None:
        return None if given.get(key) is None else int(given[key])

    error, metrics, base = given.get("error"), given.get("metrics"), given.get("base")
    return AttemptFacts(
        id=int(given["id"]),
        after=int(given.get("after", 0)),
        number=int(given.get("number", 1)),
        start=float(given["start"]),
        end=float(given["end"]),
        state=str(given.get("state", "running")),
        error=RunError(*error) if error else None,
        resume_step=optional("resume_step"),
        last_step=optional("last_step"),
        loaded_from=optional("loaded_from"),
        has_other_params=bool(given.get("has_other_params")),
        metrics=None if metrics is None else digests_from_json(metrics),
        is_cumulative=bool(given.get("is_cumulative")),
        base=Base(digests_from_json(base[0]), bool(base[1]), bool(base[2])) if base else None,
        earlier=tuple(map(facts_from_json, given.get("earlier", ()))),
        has_points=has_points,
        cuts=cuts_from_json(given.get("cuts", {})),
    )


def digests_from_json(rows: Mapping[str, Any]) -> dict[str, Digest]:
    if len(rows) > 2 * MAX_NAMES:
        raise ValueError("there are more names than a run can have")
    return {name: digest_from_json(row) for name, row in rows.items()}


def cuts_from_json(rows: Mapping[str, Any]) -> dict[str, ExactCut]:
    return {n: ExactCut(step, row and digest_from_json(row)) for n, (step, row) in rows.items()}


def with_time_trained(
    mentions: Sequence[AttemptFacts], start: float, seconds: float
) -> list[AttemptFacts]:
    """`mentions`, after one that stands for the training time which they do not account for."""
    missing = seconds - sum(each.end - each.start for each in mentions)
    if missing < 1:
        return list(mentions)
    start = min([start, *(each.start - missing for each in mentions)])
    unlisted = AttemptFacts(id=int(start * 1000), start=start, end=start + missing)
    return [unlisted, *mentions]


_DEFAULTS = {
    key: value
    for key, value in vars(AttemptFacts(id=0, start=0, end=0)).items()
    if key not in ("id", "start", "end")
}
