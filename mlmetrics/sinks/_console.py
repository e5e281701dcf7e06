"""One line a measurement, through `logging`, at a rate that a person can read."""

from __future__ import annotations

import logging
import sys
import time
from itertools import groupby, islice
from typing import Any

from mlmetrics._model import Point
from mlmetrics._util.katib_text import inert
from mlmetrics.sinks._base import BaseSink, Batch, Finding

Measurement = list[tuple[str, Point]]

_logger = logging.getLogger("mlmetrics.console")
# A line a second, and this many at once after a quiet time.
_BURST = 20
_MAX_VALUES = 20


class Console(BaseSink):
    """A sink that logs measurements. When they come too fast, it shows each name's newest."""

    spec = "console"
    interval = 1.0
    # So that what was held back is shown even if nothing more is logged.
    needs_heartbeat = True
    saves_cursor = False

    def __init__(self, target: str | None = None) -> None:
        if target:
            raise ValueError("it takes no target; configure the logger mlmetrics.console instead")

    def open(self, state: Any) -> None:
        # Whoever asks for this sink wants its lines, also when the root logger is at WARNING.
        if _logger.level == logging.NOTSET:
            _logger.setLevel(logging.INFO)
        self._run_id, self._counted_at = "", time.monotonic()
        self._lines_left: float = _BURST
        # Each name's newest measurement, if it has not been shown. The longest wait comes first.
        self._held: dict[str, Measurement] = {}

    def send(self, batch: Batch, timeout: float) -> None:
        now = time.monotonic()
        self._lines_left = min(self._lines_left + now - self._counted_at, _BURST)
        self._run_id, self._counted_at = batch.run.run_id, now
        measurements = [list(pairs) for _, pairs in groupby(batch.points, _moment)]
        if not self._held and len(measurements) <= self._lines_left:
            self._show(measurements)
        else:
            self._held.update((name, each) for each in measurements for name, _ in each)
            self._show_held(int(self._lines_left))

    def check(self, timeout: float) -> Finding:
        return Finding("ok", f"its lines go to the logger {_logger.name}")

    def close(self) -> None:
        self._show_held(_BURST)

    def _show_held(self, count: int) -> None:
        waiting = {id(each): each for each in self._held.values()}
        chosen = dict(islice(waiting.items(), count))
        self._held = {name: each for name, each in self._held.items() if id(each) not in chosen}
        self._show(sorted(chosen.values(), key=lambda each: _moment(each[0])))

    def _show(self, measurements: list[Measurement]) -> None:
        self._lines_left -= len(measurements)
        for pairs in measurements:
            # Not name=value: Katib's collector would take that for an observation.
            values = [f"{name} {point.value:.6g}" for name, point in pairs[:_MAX_VALUES]]
            if len(pairs) > _MAX_VALUES:
                values.append(f"and {len(pairs) - _MAX_VALUES} more")
            _log_line(f"[{self._run_id}] step {pairs[0][1].step}: {', '.join(values)}")


def _moment(pair: tuple[str, Point]) -> tuple[float, int]:
    return pair[1].timestamp, pair[1].step


def _log_line(line: str) -> None:
    if not line.isprintable():
        line = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line)
    line = inert(line)
    if _logger.hasHandlers():
        _logger.info("%s", line)
    elif _logger.isEnabledFor(logging.INFO):
        # Logging is not set up, and its last resort shows only warnings.
        logging.StreamHandler(sys.stderr).handle(logging.makeLogRecord({"msg": line}))
