"""What a tracker has measured at one step, and the metrics that follow from it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal

from mlmetrics.adapters._common.means import Sums
from mlmetrics.adapters._common.output import Output
from mlmetrics.alerts._steps import StepFacts, StepTimer


@dataclass(slots=True, kw_only=True)
class Record:
    """The batches since the previous record, a whole epoch, or an evaluation pass.

    On several ranks it is pickled, and the ranks' records of the same thing are merged.
    """

    kind: Literal["batches", "epoch", "pass"]
    step: int
    sums: Sums
    scope: str = "train/"
    complete: bool = True
    in_scope: dict[str, Any] = field(default_factory=dict)  # values that are no means, as an AUC
    unscoped: dict[str, Any] = field(default_factory=dict)  # the epoch, rates and `functions`
    # Only of batches:
    steps: int = 0
    seconds: float = 0.0
    by_steps: bool = False
    is_last: bool = False  # of its epoch, which may go on for longer on other ranks
    own_tokens: float = 0.0  # this rank's part of `sums.tokens`
    facts: StepFacts = field(default_factory=StepFacts)

    def merge(self, other: Record) -> None:
        """Add a higher rank's record. Of what cannot be added up, the lower rank's counts."""
        self.sums.merge(other.sums)
        self.facts.merge(other.facts)
        self.step = max(self.step, other.step)
        self.complete &= other.complete
        self.own_tokens += other.own_tokens
        self.in_scope = other.in_scope | self.in_scope
        self.unscoped = other.unscoped | self.unscoped


class RecordWriter:
    """Writes one training's records. On several ranks that can be after the next has begun."""

    def __init__(self, output: Output, timer: StepTimer, earlier_tokens: float = 0.0) -> None:
        self.output, self._timer = output, timer
        self.tokens = 0.0  # of all ranks, in the records that were written
        self.unwritten_tokens = 0.0  # of this rank, in the others
        self.earlier_tokens = earlier_tokens  # of the run's earlier trainings

    def write(self, record: Record) -> None:
        if not record.complete:
            return
        named, means = self.output.named, record.sums.means()
        if record.kind == "batches":
            values = named(means, "train/batch_")
            if record.by_steps:
                values |= named(means, "train/")
            values |= named(self._progress(record) | record.facts.metrics() | record.unscoped, "")
            if not self.output.is_skipped(record.step):
                scope = "train/" if record.by_steps else "train/batch_"
                for name, totals in named(record.facts.values, scope).items():
                    self._timer.show(name, totals, self.output.training.offset)
        else:
            values = named(means | record.in_scope, record.scope) | named(record.unscoped, "")
        self.output.write(values, step=record.step)

    def _progress(self, record: Record) -> dict[str, float]:
        sums, values = record.sums, {}
        self.tokens += sums.tokens
        self.unwritten_tokens -= record.own_tokens
        if sums.tokens:
            values["tokens_seen"] = self.tokens + self.earlier_tokens
        if record.steps > 0 and record.seconds > 0:
            values["perf/steps_per_second"] = record.steps / record.seconds
            if sums.samples:
                values["perf/samples_per_second"] = sums.samples / record.seconds
            if sums.tokens:
                values["perf/tokens_per_second"] = sums.tokens / record.seconds
        return values
