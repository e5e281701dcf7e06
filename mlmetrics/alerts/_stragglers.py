"""Finds a rank that keeps the others waiting, in the records of which rank was slowest."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from mlmetrics._model import Point
from mlmetrics._model.alerts import Alert

RANK, RATIO = "perf/slowest_rank", "perf/slowest_rank_ratio"
_LEAST_RECORDS, _LEAST_STEPS, _LEAST_SECONDS_LOST = 2, 30, 1.0
_RECOVERED_AFTER = 20  # records


class StragglerSearch:
    """Is fed each record's slowest rank, and the point of how much slower it was."""

    def __init__(self, factor: float) -> None:
        self._factor = factor
        self._previous: Point | None = None
        self._rank: int | None = None
        self._before = Point(0, 0.0, 0.0)  # the record before that rank became slow
        self._ratios: list[float] = []
        self._lost = 0.0
        self._reported: dict[int, int] = {}  # the records since each rank was last slow

    def feed(self, records: Iterable[tuple[int, Point]]) -> Iterator[Alert]:
        for rank, point in records:
            previous, self._previous = self._previous or point, point
            slow = rank if point.value >= self._factor else None
            since = {each: 0 if each == slow else n + 1 for each, n in self._reported.items()}
            self._reported = {each: n for each, n in since.items() if n < _RECOVERED_AFTER}
            if slow != self._rank:
                self._rank, self._before, self._ratios, self._lost = slow, previous, [], 0.0
            if slow is None or slow in self._reported:
                continue
            self._ratios.append(point.value)
            self._lost += (point.timestamp - previous.timestamp) * (1 - 1 / point.value)
            has_lasted = point.step - self._before.step >= _LEAST_STEPS
            if (
                has_lasted
                and len(self._ratios) >= _LEAST_RECORDS
                and self._lost >= _LEAST_SECONDS_LOST
            ):
                self._reported[slow] = 0
                yield self._alert(slow)

    def _alert(self, rank: int) -> Alert:
        ratio, (step, _, time) = sorted(self._ratios)[(len(self._ratios) - 1) // 2], self._before
        message = (
            f"The others wait for rank {rank}: since step {step}, "
            f"its own work has taken {ratio:.1f} times as long as theirs."
        )
        return Alert(kind="straggler", message=message, step=step, time=time, value=ratio)
