"""One line a measurement, through `logging`, at a rate that a person can read."""

from __future__ import annotations

import logging
import sys
import time
from itertools import groupby, islice
from typing import TYPE_CHECKING, Any

from mlmetrics._model import Point
from mlmetrics.sinks._base import BaseSink, Batch
from mlmetrics.sinks._checks import Finding

if TYPE_CHECKING:
    from typing_extensions import Self

Measurement = list[tuple[str, Point]]

_logger = logging.getLogger("mlmetrics.console")
# A line a second, and this many at once after a quiet time.
_BURST = 20
_WIDEST = 20


class Console(BaseSink):
    _spec = "console"
    _interval = 1.0
    # So that what was held back is shown even if nothing more is logged.
    _heartbeat = True

    _run_id = ""
    _allowance: float
    _counted_at: float
    # Each name's newest measurement, if it has not been shown. The longest wait comes first.
    _held: dict[str, Measurement]

    @classmethod
    def _from_target(cls, target: str | None) -> Self:
        if target:
            raise ValueError("it takes no target; configure the logger mlmetrics.console instead")
        return cls()

    def _for_run(self, memo: Any) -> Self:
        # Whoever asks for this sink wants its lines, also when the root logger is at WARNING.
        if _logger.level == logging.NOTSET:
            _logger.setLevel(logging.INFO)
        own = super()._for_run(memo)
        own._allowance, own._counted_at, own._held = _BURST, time.monotonic(), {}
        return own

    def send(self, batch: Batch, timeout: float) -> None:
        now = time.monotonic()
        self._allowance = min(self._allowance + now - self._counted_at, _BURST)
        self._run_id, self._counted_at = batch.run.run_id, now
        measurements = [list(pairs) for _, pairs in groupby(batch.points, _moment)]
        if not self._held and len(measurements) <= self._allowance:
            self._show(measurements)
        else:
            self._held.update((name, each) for each in measurements for name, _ in each)
            self._show_held(int(self._allowance))

    def _examine(self, timeout: float) -> Finding:
        return Finding("ok", f"its lines go to the logger {_logger.name}")

    def close(self) -> None:
        self._show_held(_BURST)

    def _show_held(self, most: int) -> None:
        waiting = {id(each): each for each in self._held.values()}
        chosen = dict(islice(waiting.items(), most))
        self._held = {name: each for name, each in self._held.items() if id(each) not in chosen}
        self._show(sorted(chosen.values(), key=lambda each: _moment(each[0])))

    def _show(self, measurements: list[Measurement]) -> None:
        self._allowance -= len(measurements)
        for pairs in measurements:
            # Not name=value: Katib's collector would take that for an observation.
            values = [f"{name} {point.value:.6g}" for name, point in pairs[:_WIDEST]]
            if len(pairs) > _WIDEST:
                values.append(f"and {len(pairs) - _WIDEST} more")
            _say(f"[{self._run_id}] step {pairs[0][1].step}: {', '.join(values)}")


def _moment(pair: tuple[str, Point]) -> tuple[float, int]:
    return pair[1].timestamp, pair[1].step


def _say(line: str) -> None:
    if not line.isprintable():
        line = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line)
    if _logger.hasHandlers():
        _logger.info("%s", line)
    elif _logger.isEnabledFor(logging.INFO):
        # Logging is not set up, and its last resort shows only warnings.
        logging.StreamHandler(sys.stderr).handle(logging.makeLogRecord({"msg": line}))
