"""For a framework whose ranks all make the same calls: each record is an all-gather."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from mlmetrics import Run
from mlmetrics.adapters._common.records import Record, RecordWriter
from mlmetrics.adapters._common.reduction.base import Reduction, for_other_ranks, stop_reason


@dataclass(slots=True)
class _Report:
    """One rank's part of an all-gather.

    All have this one form, so a rank that has run out of batches can answer any call of the others.
    """

    rank: int
    stop: str | None
    syncs_each_step: bool  # the rank has stop rules or a timer
    offset: int  # Only rank 0 can read it from the journal or match a checkpoint to its run.
    record: Record | None = None
    is_due: bool = False
    length: int | None = None


class Lockstep(Reduction):
    is_shared = True

    def __init__(
        self, writer: RecordWriter, run: Run, gather: Callable[[Any], list[Any]], has_timer: bool
    ) -> None:
        super().__init__(writer)
        self.ranks = run.world_size
        self._run, self._gather = run, gather
        self._syncs_each_step = has_timer or bool(run.rules)
        self._is_stopping = False

    def begin_epoch(self, step: int, length: int | None) -> bool:
        lengths = {report.length for report in self._exchange(length=length)}
        return length is not None and len(lengths) == 1

    def end_step(self, step: int, is_due: bool) -> bool:
        if not self._syncs_each_step:
            return is_due
        return any(report.is_due for report in self._exchange(is_due=is_due))

    def add(self, record: Record) -> None:
        if record.kind == "pass" and not record.complete:
            return  # An exception has ended it, perhaps on this rank alone.
        reports = self._exchange(record)
        while record.kind == "epoch" and not all(map(_ends_epoch, reports)):
            reports = self._exchange(record)
        if self._syncs_each_step:
            self._exchange()

    def should_stop(self, run: Run) -> bool:
        return self._is_stopping

    def can_end_abruptly(self) -> bool:
        return False

    def _exchange(self, record: Record | None = None, **fields: Any) -> list[_Report]:
        run, training = self._run, self.writer.output.training
        # Before a resumed run trains, its rules still judge the points that it will supersede.
        stop = stop_reason(run) if self._is_training else None
        own = _Report(run.rank, stop, self._syncs_each_step, training.offset, **fields)
        own.record = record and for_other_ranks(record)
        reports: list[_Report] = self._gather(own)
        training.offset = reports[0].offset
        has_epoch_ended = all(map(_ends_epoch, reports))
        merged: dict[tuple[str, str], Record] = {}
        for report in reports:
            self._syncs_each_step |= report.syncs_each_step
            if report.stop:
                self._is_stopping = True
                run.stop(f"{report.stop} (on rank {report.rank})")
            part = record if report.rank == run.rank else report.record
            if part and (part.kind != "epoch" or has_epoch_ended):
                self.furthest_step = max(self.furthest_step, part.step)
                if (first := merged.setdefault((part.kind, part.scope), part)) is not part:
                    first.merge(part)
        for each in merged.values():
            self.writer.write(each)
        return reports


def _ends_epoch(report: _Report) -> bool:
    return report.record is not None and report.record.kind == "epoch"
