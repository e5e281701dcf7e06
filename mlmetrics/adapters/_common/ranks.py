"""A process's rank as its framework knows it, and communication in `torch.distributed`."""

from __future__ import annotations

import datetime
import sys
import threading
from collections.abc import Callable
from typing import Any

from mlmetrics import Run
from mlmetrics._core import ranks, restart
from mlmetrics._core.handle import existing_run, live_of
from mlmetrics._util.log import guard, logger
from mlmetrics.adapters._common.options import TrackerConfig
from mlmetrics.stop import Budget, MedianStop

_TIMEOUT = datetime.timedelta(minutes=30)  # torch's own, for gloo


class Ranks:
    """A separate gloo group, which waits for no device and cannot mix with the model's calls."""

    def __init__(self, distributed: Any) -> None:
        self.world = distributed.group.WORLD
        self.lost = False
        self._distributed = distributed
        self._group = distributed.new_group(backend="gloo", timeout=_TIMEOUT)
        self._thread: threading.Thread | None = None

    def gather(self, item: Any) -> list[Any]:
        if not self.lost:
            items = [None] * self._group.size()
            try:
                self._distributed.all_gather_object(items, item, group=self._group)
                return items
            except (RuntimeError, ValueError) as error:
                self.lost = True
                logger.warning(
                    "Another rank did not answer (%s). From here on the metrics are this rank's "
                    "alone and stop rules do not end the loop. With distributed=True, every rank "
                    "must run every pass.",
                    error,
                )
        return [item]

    def run_with_timeout(self, work: Callable[[], None], *, timeout: float, failing: bool) -> None:
        """Run `work`, which all-gathers, on a thread, and wait at most `timeout` seconds for it.

        The other ranks may be unable to answer until this one has moved on: to the end of DDP's
        `join()` block, which answers for its missing batches, or to its exit by an exception.
        """
        if not threading.main_thread().is_alive():  # a generator that is closed at exit
            return
        self._thread = threading.Thread(target=work, name="mlmetrics-ranks", daemon=failing)
        self._thread.start()
        self._thread.join(timeout)

    def before_finish(self) -> None:
        """Wait for an epoch's values, but not for ranks that this one has left in mid-epoch."""
        if self._thread and not self._thread.daemon:
            self.join()

    def join(self) -> None:
        """Wait for the work that `run_with_timeout` left running."""
        if self._thread:
            self._thread.join()


_ranks: Ranks | None = None


def set_rank(options: TrackerConfig | None, rank: int, world_size: int) -> None:
    """Take the framework's word for this process's global rank, also for a run that is open."""
    with guard("correcting a run's rank"):
        group = ranks.of_framework = ranks.Group(int(rank), int(world_size))
        for run in filter(None, {options.run if options else None, existing_run()}):
            restart.set_group(live_of(run), group)


def refuse_timed_decisions(framework: str, run: Run, options: TrackerConfig) -> None:
    """For a framework that reduces values over its ranks, but cannot exchange anything else."""
    rules = [r for r in run.rules if not (isinstance(r, Budget) and r.seconds is None)]
    timed = any(rule.metric is None or isinstance(rule, MedianStop) for rule in rules)
    if run.world_size > 1 and (timed or options.every_n_secs):
        raise ValueError(
            f"{framework} cannot make {run.world_size} ranks agree on every_n_secs, "
            "Budget(seconds=) or MedianStop, as each rank reads the clock and the other runs at "
            "its own time. Use every_n_steps, and rules on this run's metrics or steps."
        )


def torch_distributed() -> Any:
    """The `torch.distributed` module if it has a process group, or else None."""
    module: Any = sys.modules.get("torch.distributed")
    return module if module and module.is_available() and module.is_initialized() else None


def connect() -> Ranks | None:
    """The process's one group, made by all ranks at their first call. None with only one rank."""
    global _ranks
    distributed = torch_distributed()
    if distributed is None or distributed.get_world_size() == 1:
        return None
    if _ranks is None or _ranks.world is not distributed.group.WORLD:
        _ranks = Ranks(distributed)
    return _ranks
