"""Which member of a process group this is."""

from __future__ import annotations

import json
import os
import sys
from typing import NamedTuple

from mlmetrics._host.interrupts import suppress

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


# What a framework has said of this process. It knows better than the environment.
of_framework: Group | None = None


def detect() -> Group:
    if of_framework:
        return of_framework
    # A process group is the best evidence: spawned ranks may all inherit their node's RANK.
    return _from_torch() or of_jax() or _from_environment() or Group()


def _from_torch() -> Group | None:
    distributed = sys.modules.get("torch.distributed")
    with suppress(AttributeError):
        if distributed and distributed.is_initialized():
            return Group(distributed.get_rank(), distributed.get_world_size())
    return None


def of_jax() -> Group | None:
    """This process's place among the hosts of a JAX program, if there are several."""
    jax, group = sys.modules.get("jax"), Group()
    with suppress(AttributeError):
        # JAX's public functions would start its backends, which the program may yet configure.
        if jax and jax._src.xla_bridge.backends_are_initialized():
            group = Group(jax.process_index(), jax.process_count())
        elif jax:
            state = jax._src.distributed.global_state
            group = Group(state.process_id, state.num_processes or 1)
    return group if group.size > 1 else None


def _from_environment() -> Group | None:
    group = _from_variables("RANK", "WORLD_SIZE") or _from_tf_config()
    if not group and os.environ.get("MASTER_ADDR"):
        launched = filter(None, (_from_variables(*names) for names in _LAUNCHERS))
        group = _from_node_rank() or next(launched, None)
    return group


def _from_variables(rank: str, size: str) -> Group | None:
    with suppress(KeyError, ValueError):
        return Group(int(os.environ[rank]), int(os.environ[size]))
    return None


def _from_node_rank() -> Group | None:
    """Lightning sets no RANK. Past the first node this is a lower bound, but never 0."""
    with suppress(KeyError, ValueError):
        node, local = int(os.environ["NODE_RANK"]), int(os.environ.get("LOCAL_RANK", 0))
        if rank := node * int(os.environ.get("LOCAL_WORLD_SIZE", 1)) + local:
            return Group(rank, int(os.environ["WORLD_SIZE"]))
    return None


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
