"""Which member of a process group this is."""

from __future__ import annotations

import json
import os
import sys
from contextlib import suppress
from typing import NamedTuple

# SLURM and MPI also number trials that have nothing to do with one another. Only MASTER_ADDR
# beside these shows that the processes train one model.
_LAUNCHERS = (
    ("SLURM_PROCID", "SLURM_NTASKS"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
)


class Group(NamedTuple):
    rank: int = 0
    size: int = 1


def detect() -> Group:
    group = _from_variables("RANK", "WORLD_SIZE") or _from_tf_config() or _from_torch()
    if not group and os.environ.get("MASTER_ADDR"):
        # Lightning starts its further processes with LOCAL_RANK and NODE_RANK, but no RANK.
        group = _from_local_rank() or next(
            filter(None, (_from_variables(*names) for names in _LAUNCHERS)), None
        )
    return group or Group()


def _from_variables(rank: str, size: str) -> Group | None:
    with suppress(KeyError, ValueError):
        return Group(int(os.environ[rank]), int(os.environ[size]))
    return None


def _from_local_rank() -> Group | None:
    local = _from_variables("LOCAL_RANK", "WORLD_SIZE")
    return local if local and local.rank and os.environ.get("NODE_RANK") == "0" else None


def _from_tf_config() -> Group | None:
    with suppress(AttributeError, KeyError, TypeError, ValueError):
        config = json.loads(os.environ["TF_CONFIG"])
        cluster, task = config["cluster"], config["task"]
        roles = ["chief", "master", "worker"]
        roles += sorted({*cluster, task["type"]} - set(roles))
        sizes = [len(cluster.get(role, ())) for role in roles]
        rank = sum(sizes[: roles.index(task["type"])]) + int(task.get("index", 0))
        return Group(rank, max(sum(sizes[:3]), 1))
    return None


def _from_torch() -> Group | None:
    distributed = sys.modules.get("torch.distributed")
    with suppress(AttributeError):
        if distributed and distributed.is_initialized():
            return Group(distributed.get_rank(), distributed.get_world_size())
    return None
