"""Gathers the ranks' values through a process group of `torch.distributed`."""

from __future__ import annotations

import datetime
from typing import Any

from mlmetrics._host.interrupts import pass_on_interrupt
from mlmetrics._util.log import logger
from mlmetrics.adapters._common.ranks import torch_distributed

_TIMEOUT = datetime.timedelta(minutes=30)  # torch's own, for gloo


class Ranks:
    """A separate gloo group, which waits for no device and cannot mix with the model's calls."""

    def __init__(self, distributed: Any) -> None:
        self.world = distributed.group.WORLD
        self.lost = False
        self._distributed = distributed
        self._group = distributed.new_group(backend="gloo", timeout=_TIMEOUT)

    def gather(self, item: Any) -> list[Any]:
        if not self.lost:
            items = [None] * self._group.size()
            try:
                self._distributed.all_gather_object(items, item, group=self._group)
                return items
            except (RuntimeError, ValueError) as error:
                pass_on_interrupt(error)
                self.lost = True
                logger.warning(
                    "Another rank did not answer (%s). From here on the metrics are this rank's "
                    "alone.",
                    error,
                )
        return [item]


_ranks: Ranks | None = None


def connect() -> Ranks | None:
    """The process's one group, made by all ranks at their first call. None with only one rank."""
    global _ranks
    distributed = torch_distributed()
    if distributed is None or distributed.get_world_size() == 1:
        return None
    if _ranks is None or _ranks.world is not distributed.group.WORLD:
        _ranks = Ranks(distributed)
    return _ranks
