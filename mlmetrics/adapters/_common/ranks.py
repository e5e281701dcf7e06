"""How the ranks of `torch.distributed` meet, for `Loop(distributed=True)`."""

from __future__ import annotations

import datetime
import logging
import sys
import threading
from collections.abc import Callable
from typing import Any

_TIMEOUT = datetime.timedelta(minutes=30)  # torch's own, for gloo


class Ranks:
    """A gloo group of our own: it waits for no device, and keeps out of the model's way."""

    def __init__(self, distributed: Any) -> None:
        self.world = distributed.group.WORLD
        self.lost = False
        self._distributed = distributed
        self._size = distributed.get_world_size()
        self._group = distributed.new_group(backend="gloo", timeout=_TIMEOUT)
        self._thread: threading.Thread | None = None

    def gather(self, item: Any) -> list[Any]:
        if not self.lost:
            items = [None] * self._size
            try:
                self._distributed.all_gather_object(items, item, group=self._group)
                return items
            except (RuntimeError, ValueError) as error:
                self.lost = True
                logging.getLogger("mlmetrics").warning(
                    "Another rank did not answer (%s). From here on the metrics are this rank's "
                    "alone and stop rules do not end the loop. With distributed=True, every rank "
                    "must run every pass.",
                    error,
                )
        return [item]

    def run_with_timeout(self, work: Callable[[], None], *, patience: float, failing: bool) -> None:
        """Do `work`, which meets the other ranks, but wait at most `patience` seconds for it.

        They may be unable to come until this rank has moved on: to the end of DDP's `join()`
        block, where it stands in for its missing batches, or to its death by an exception.
        """
        if not threading.main_thread().is_alive():  # a generator that is closed at exit
            return
        self._thread = threading.Thread(target=work, name="mlmetrics-ranks", daemon=failing)
        self._thread.start()
        self._thread.join(patience)

    def before_finish(self) -> None:
        """Wait for an epoch's values, but not for ranks that this one has left in mid-epoch."""
        if self._thread and not self._thread.daemon:
            self.settle()

    def settle(self) -> None:
        """Wait for the work that was put aside."""
        thread, self._thread = self._thread, None
        if thread:
            thread.join()


_ranks: Ranks | None = None


def connect() -> Ranks | None:
    """The process's one group, made by all ranks at their first call. None with only one rank."""
    global _ranks
    distributed: Any = sys.modules.get("torch.distributed")
    if not (distributed and distributed.is_available() and distributed.is_initialized()):
        return None
    if distributed.get_world_size() == 1:
        return None
    if _ranks is None or _ranks.world is not distributed.group.WORLD:
        _ranks = Ranks(distributed)
    return _ranks
