"""The writer of `init(defer=True)`: points wait in a queue for their values to leave the device."""

from __future__ import annotations

import math
import os
import threading
import time
from collections import deque
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

from mlmetrics._core.point_writer import Observers, PointWriter, RecordOutput
from mlmetrics._host.interrupts import pass_on_interrupt, suppress
from mlmetrics._model.devices import Pending, Transfer, start_reading
from mlmetrics._model.scalars import Unusable, to_step, to_value
from mlmetrics._util.log import guard, logger, short_repr
from mlmetrics._util.threads import Worker, wait_until

MAX_WAITING = 20_000  # points
_POLL_SECONDS = 0.05
_CLOSE_SECONDS = 2.0  # for the thread to write what has arrived, which may call a stop rule


@dataclass(eq=False, slots=True)
class _Measurement:
    points: list[tuple[Any, Any, Any]]  # as for `_record`, but a step or value may be `Pending`
    time: float
    transfers: set[Transfer]
    first: int  # how many points were queued before it
    done: bool = False


class DeferredWriter(PointWriter):
    """Checks a call and gives it its step and time at once, and writes it when its values arrive.

    Only the background thread takes from the queue, so a signal handler may wait for it anywhere.
    """

    def __init__(
        self,
        output: RecordOutput,
        *,
        strict: bool = False,
        observers: Observers | None = None,
        at_once: Collection[str] = (),
    ) -> None:
        super().__init__(output, strict=strict, observers=observers)
        self._at_once = at_once  # The names whose observers must be called by the logging call.
        self._queue: deque[_Measurement] = deque()
        self._queued = 0
        self._last_watched: _Measurement | None = None
        self._last_with_pending_step: _Measurement | None = None
        self._asleep = self._closing = False
        self._process, self._thread = os.getpid(), 0
        self._worker = Worker("defer", self._tick)
        self._worker.start()

    def log(self, name: Any, value: Any, step: Any) -> bool | None:
        if self._queue:
            return self._log_unusual(name, value, step)
        return super().log(name, value, step)

    def log_many(self, values: Any, step: Any) -> bool | None:
        # A plain dict would take the fast path, past the queue.
        behind = self._queue and type(values) is dict
        return super().log_many(MappingProxyType(values) if behind else values, step)

    def wait(self, deadline: float = math.inf) -> bool:
        with suppress(IndexError):
            return super().wait(deadline) & self._wait_for(self._queue[-1], deadline)
        return super().wait(deadline)

    def wait_for_watched(self) -> None:
        self._wait_for(self._last_watched)

    def close(self) -> None:
        """Write what has arrived, and give up the rest."""
        if os.getpid() != self._process:
            self._queue.clear()  # The parent writes them.
        else:
            self._closing = True
            self._worker.wake()
            self._worker.run_inline()
            wait_until(lambda: self._worker.done, time.monotonic() + _CLOSE_SECONDS)
            self._worker.join()
        super().close()

    @staticmethod
    def _fetch(pairs: list[tuple[Any, Any]], step: Any) -> tuple[list[tuple[Any, Any]], Any]:
        return pairs, step  # `_log_checked` has started their transfers.

    @staticmethod
    def _convert(value: Any) -> Any:
        return value if type(value) is Pending else to_value(value)

    def _log_checked(self, pairs: list[tuple[Any, Any]], step: Any) -> bool | None:
        if self.output is None:
            return True
        if os.getpid() != self._process:  # A rank that records nothing has forked.
            self._queue.clear()
            return super()._log_checked(pairs, step)
        later, *values = start_reading([step, *(value for _, value in pairs)])
        pairs = [(name, value) for (name, _), value in zip(pairs, values, strict=True)]
        if type(later) is Pending:
            # A name's first step is needed at once, to tell whether a resumed run goes back.
            with suppress(KeyError, TypeError, Unusable):
                points = [(self._names[name], later, self._convert(v)) for name, v in pairs]
                self._stamp = self._now()
                return self._record(points, self._stamp)
        else:
            step = later
        if step is None and not self.clock:  # It counts on from the name's previous step.
            self._wait_for(self._last_with_pending_step)
        return super()._log_checked(pairs, step)

    def _record(self, points: list[tuple[Any, Any, Any]], now: float) -> bool | None:
        transfers = {x.transfer for point in points for x in point[1:] if type(x) is Pending}
        if not (points and (transfers or self._queue)):
            return super()._record(points, now)
        if self._at_once and any(entry.name in self._at_once for entry, _, _ in points):
            self.wait()
            wait_until(lambda: all(transfer.is_ready() for transfer in transfers), math.inf)
            self._write_arrived(_Measurement(points, now, transfers, self._queued), transfers)
            return None
        with suppress(IndexError):
            while self._queued + len(points) - (oldest := self._queue[0]).first > MAX_WAITING:
                if not self._wait_for(oldest):
                    break
        if self._closing:
            return True
        measurement = _Measurement(points, now, transfers, self._queued)
        self._queued += len(points)
        self._queue.append(measurement)
        if self._observers and any(entry.name in self._observers for entry, _, _ in points):
            self._last_watched = measurement
        if type(points[0][1]) is Pending:
            self._last_with_pending_step = measurement
        if self._asleep:  # Waking it for each call would take the GIL from the training.
            self._asleep = False
            self._worker.wake()
        return None

    def _wait_for(self, last: _Measurement | None, deadline: float = math.inf) -> bool:
        if last is None or last.done:
            return True
        # A stop rule that logs would wait for itself, and a forked child has no thread.
        if threading.get_ident() == self._thread or os.getpid() != self._process:
            return False

        def written() -> bool:
            if not last.done:
                with suppress(IndexError):
                    for transfer in self._queue[0].transfers:
                        transfer.check()
                self._worker.wake()
                self._worker.run_inline()
            return last.done or self._worker.done

        return wait_until(written, deadline)

    def _tick(self) -> float | None:
        queue, closing, lost = self._queue, self._closing, 0
        was_busy, self._thread = bool(queue), threading.get_ident()
        while queue:
            measurement = queue[0]
            ready = {transfer for transfer in measurement.transfers if transfer.is_ready()}
            if len(ready) < len(measurement.transfers) and not closing:
                break
            with guard("writing deferred points"):
                lost += self._write_arrived(measurement, ready)
            queue.popleft()  # Only now, as an empty queue lets calls write for themselves.
            measurement.done, measurement.points, measurement.transfers = True, [], set()
        self._thread = 0
        if lost:
            self.rejected += lost
            message = "The run ends without %d point%s, which the device had yet to compute."
            logger.warning(message, lost, "s" if lost != 1 else "")
        if closing:
            return None
        self._asleep = not was_busy
        return _POLL_SECONDS if was_busy or queue else 60.0

    def _write_arrived(self, measurement: _Measurement, ready: set[Transfer]) -> int:
        """Returns the number of points whose transfer is not `ready`."""
        results = {transfer: _result(transfer) for transfer in ready}

        def arrived(item: Any) -> Any:
            if type(item) is not Pending:
                return item
            result = results[item.transfer]
            return result if isinstance(result, Unusable) else result[item.index]

        good, missing = [], 0
        for entry, step, value in measurement.points:
            try:
                number = to_value(arrived(value))
                if type(step) is Pending:
                    step = entry.step = self.step = to_step(arrived(step))
                good.append((entry, step, number))
            except KeyError:
                missing += 1
            except Unusable as problem:
                name = short_repr(entry.name)
                self.reject(name, f"A point of {name}", problem, lenient=True)
        super()._record(good, measurement.time)
        return missing


def _result(transfer: Transfer) -> Sequence[float] | Unusable:
    try:
        return transfer.read()
    except Exception as error:
        pass_on_interrupt(error)
        reason = str(error).strip().partition("\n")[0][:200]
        return Unusable("value unreadable", f"its device gave no number ({reason})")
