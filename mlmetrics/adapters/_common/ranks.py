"""A process's rank as its framework knows it, whatever launched the processes."""

from __future__ import annotations

import sys
from typing import Any

from mlmetrics.adapters._common.core import jax_rank as jax_rank
from mlmetrics.adapters._common.recorder import Recorder
from mlmetrics.stop import Budget, MedianStop

_TRAINING_ROLES = ("chief", "master", "worker")


def torch_distributed() -> Any:
    """The `torch.distributed` module if it has a process group, or else None."""
    module: Any = sys.modules.get("torch.distributed")
    return module if module and module.is_available() and module.is_initialized() else None


def rank_in_strategy(strategy: Any) -> tuple[int, int] | None:
    """This process's rank and the number of ranks, if a TensorFlow strategy spans several."""
    resolver = getattr(strategy, "cluster_resolver", None)
    # On TPUs and with parameter servers, one process drives the whole cluster.
    if resolver is None or not getattr(strategy.extended, "experimental_between_graph", False):
        return None
    cluster = resolver.cluster_spec().as_dict()
    tasks = [(role, i) for role in _TRAINING_ROLES for i in range(len(cluster.get(role, ())))]
    task = (resolver.task_type, resolver.task_id)
    return (tasks.index(task), len(tasks)) if task in tasks and len(tasks) > 1 else None


def refuse_timed_decisions(framework: str, tracker: Recorder) -> None:
    """For a framework that reduces values over its ranks, but cannot exchange anything else."""
    run = tracker.run
    rules = [r for r in run.rules if not (isinstance(r, Budget) and r.seconds is None)]
    timed = any(rule.metric is None or isinstance(rule, MedianStop) for rule in rules)
    if run.world_size > 1 and (timed or tracker.options["every_n_secs"]):
        raise ValueError(
            f"{framework} cannot make {run.world_size} ranks agree on every_n_secs, "
            "Budget(seconds=) or MedianStop, as each rank reads the clock and the other runs at "
            "its own time. Use every_n_steps, and rules on this run's metrics or steps."
        )
