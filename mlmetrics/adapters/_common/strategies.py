"""The rank that a TensorFlow distribution strategy knows, whatever launched the processes."""

from __future__ import annotations

from typing import Any

_TRAINING_ROLES = ("chief", "master", "worker")


def rank_in_strategy(strategy: Any) -> tuple[int, int] | None:
    """This process's rank and the number of ranks, if the strategy spans several processes."""
    resolver = getattr(strategy, "cluster_resolver", None)
    # On TPUs and with parameter servers, one process drives the whole cluster.
    if resolver is None or not getattr(strategy.extended, "experimental_between_graph", False):
        return None
    cluster = resolver.cluster_spec().as_dict()
    tasks = [(role, i) for role in _TRAINING_ROLES for i in range(len(cluster.get(role, ())))]
    task = (resolver.task_type, resolver.task_id)
    return (tasks.index(task), len(tasks)) if task in tasks and len(tasks) > 1 else None
