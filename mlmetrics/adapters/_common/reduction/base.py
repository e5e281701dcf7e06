"""What a tracker asks of its ranks, and the answers where there is only one."""

from __future__ import annotations

from dataclasses import replace

from mlmetrics import Run
from mlmetrics.adapters._common.means import to_float
from mlmetrics.adapters._common.records import Record, RecordWriter


class Reduction:
    """Lasts for one training. This base is for one rank, or a framework that reduces by itself.

    Attributes:
        ranks: How many ranks take part, as far as that is known.
        furthest_step: Where ranks with more batches have got to.
    """

    is_shared = False
    knows_offset = True  # Whether all ranks know the steps of the run's earlier trainings.

    def __init__(self, writer: RecordWriter) -> None:
        self.writer = writer
        self.ranks = 1
        self.furthest_step = 0
        self._is_training = not writer.output.training.is_evaluation

    def begin_epoch(self, step: int, length: int | None) -> bool:
        """Returns whether all ranks are known to have `length` batches."""
        return length is not None

    def begin_pass(self, scope: str) -> None:
        pass

    def end_step(self, step: int, is_due: bool) -> bool:
        """Returns whether a record is due. Unless `is_shared`, it is called only if one is."""
        return is_due

    def add(self, record: Record) -> None:
        """Write the record and apply the stop rules, as the loop may never ask again."""
        self.writer.write(record)
        if self._is_training and (run := self.writer.output.run):
            run.should_stop()

    def agree_before_epoch(self) -> None:
        """All ranks are about to decide whether to train another epoch."""

    def should_stop(self, run: Run) -> bool:
        return run.should_stop()

    def can_end_abruptly(self) -> bool:
        """Whether a last record can be added when the other ranks may never answer."""
        return True

    def close(self, *, is_abrupt: bool) -> None:
        pass


def for_other_ranks(record: Record) -> Record:
    """A copy that holds no tensor."""

    def numbers(values: dict[str, object]) -> dict[str, float]:
        return {name: n for name, value in values.items() if (n := to_float(value)) is not None}

    plain = {"in_scope": numbers(record.in_scope), "unscoped": numbers(record.unscoped)}
    return replace(record, own_tokens=0.0, **plain)  # type: ignore[arg-type]


def stop_reason(run: Run) -> str | None:
    return (run.stop_reason or "a stop was requested") if run.should_stop() else None
