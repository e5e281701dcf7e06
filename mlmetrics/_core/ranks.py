"""Which member of a process group this is."""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from typing import NamedTuple


class Group(NamedTuple):
    rank: int = 0
    size: int = 1


# What a framework has said of this process. It knows better than the environment.
of_framework: Group | None = None


def detect() -> Group:
    if of_framework:
        return of_framework
    # A process group is the best evidence: spawned ranks may all inherit their node's RANK.
    group = _from_torch()
    if not group and any(name in os.environ for name in ("RANK", "TF_CONFIG", "MASTER_ADDR")):
        from mlmetrics._core.launchers import from_environment

        group = from_environment()
    return group or Group()


def _from_torch() -> Group | None:
    distributed = sys.modules.get("torch.distributed")
    with suppress(AttributeError):
        if distributed and distributed.is_initialized():
            return Group(distributed.get_rank(), distributed.get_world_size())
    return None
