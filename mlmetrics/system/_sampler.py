"""Records the system metrics of `init(system=True)` in the background."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping

from mlmetrics._util.log import guard
from mlmetrics._util.threads import Worker, wait_until
from mlmetrics.system import _probes

Record = Callable[[Mapping[str, float]], None]

# NVML keeps no peak, so GPUs are polled this often between samples.
_GPU_POLL_INTERVAL = 1.0
# The longest that a run's end waits for its last sample.
_STOP_TIMEOUT = 1.0


class Sampler:
    """A thread that samples system metrics; a forked child has none. Needs psutil."""

    def __init__(self, interval: float) -> None:
        self._interval = interval
        self._cpu, self._gpus = _probes.Cpu(), _probes.Gpus()
        self._peaks: dict[str, float] = {}
        self._due = 0.0
        self._stopping = False
        self._worker: Worker | None = None

    def start(self, record: Record) -> None:
        self._worker = Worker("system", lambda: self._tick(record))
        self._worker.start()

    def stop(self) -> None:
        """Take a last sample, on the thread, since a call into a GPU's driver can hang."""
        worker, self._worker = self._worker, None
        if worker is None:
            return
        self._stopping = True
        worker.wake()
        worker.run_inline()
        wait_until(lambda: worker.done, time.monotonic() + _STOP_TIMEOUT)
        worker.join()

    def _tick(self, record: Record) -> float | None:
        last, now = self._stopping, time.monotonic()
        if due := last or now >= self._due:
            self._due = now + self._interval
        has_gpus = False
        with guard("sampling system metrics"):
            has_gpus = self._sample(record if due else None)
        if last:
            self._gpus.close()
            return None
        rest = self._due - time.monotonic()
        return min(rest, _GPU_POLL_INTERVAL) if has_gpus else rest

    def _sample(self, record: Record | None) -> bool:
        if record:
            # Before the GPUs, so that a slow driver costs none of these.
            host = self._cpu.read() | _probes.process_memory() | _probes.container_memory()
            record(self._named(host))
        gpus = self._named(self._gpus.read())
        if record and gpus:
            record(gpus)
        return bool(gpus)

    def _named(self, values: dict[str, float]) -> dict[str, float]:
        for name, value in values.items():
            if name.endswith("_peak_bytes"):
                values[name] = self._peaks[name] = max(value, self._peaks.get(name, 0))
        return {f"system/{name}": float(value) for name, value in values.items()}
