"""What both session hooks do: follow the global step, and end training when a rule fires."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import tensorflow as tf
from typing_extensions import Unpack

from mlmetrics._host.patches import MethodPatch
from mlmetrics.adapters._common.adapter_options import AdapterOptions
from mlmetrics.adapters._common.picklable import Picklable
from mlmetrics.adapters._common.ranks import rank_in_strategy
from mlmetrics.adapters._common.tracker import EpochTracker
from mlmetrics.adapters.tensorflow._graph import Call, Graph, as_names, leaves

_MAX_PLANS = 256
_RunArgs = tf.compat.v1.train.SessionRunArgs


@dataclass(frozen=True)
class Plan:
    """What a hook can do during one kind of `session.run`."""

    call: Call
    tensors: Mapping[Any, Any]  # those of the hook that can be fetched with it
    has_batch: bool


class Hook(Picklable, tf.compat.v1.train.SessionRunHook):
    """The hooks' base. A subclass sets `_graph` and `_tensors` in `begin`."""

    _UNDER_WAY = (
        *("_tracker", "_training", "_rates", "_graph", "_tensors", "_stacked", "_timer"),
        *("_plans", "_plan", "_session", "_coordinator"),
    )
    _graph: Graph
    _tensors: dict[Any, Any]

    def __init__(self, **options: Unpack[AdapterOptions]) -> None:
        super().__init__(**options)
        self._set_up()

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        for name in state["attributes"].keys() & {"_given", "_train_op"}:
            state["attributes"][name] = as_names(getattr(self, name))
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._set_up()

    def _set_up(self) -> None:
        self._rates = {}
        self._tracker = EpochTracker(rates=self._rates.copy, **self._options)
        self._plans: dict[tuple[object, ...], tuple[Plan, object]] = {}
        self._plan: Plan | None = None
        self._session: Any = None
        self._coordinator: Any = None
        self._training = self._evaluating = self._in_block = False

    def _before(self, plan: Plan) -> Any:
        """What to fetch with the run that is about to be made: a list of tensors, or a vector."""
        raise NotImplementedError

    def _after(self, plan: Plan, results: list[Any]) -> None:
        raise NotImplementedError

    def after_create_session(self, session: Any, coord: Any) -> None:
        # Also called when a lost session is made again, from an earlier checkpoint.
        self._session, self._coordinator = session, coord
        self._plans.clear()
        self._tracker.close()
        self._training = False
        if rank := rank_in_strategy(tf.distribute.get_strategy()):
            self._tracker.set_rank(*rank)
        if coord is not None:
            MethodPatch(coord, "join", self._after_close, compiled=False)

    def _after_close(self, *_: object, **__: object) -> None:
        """A session that an exception ends skips `end`, but still waits for its threads."""
        if error := sys.exc_info()[1]:
            self._tracker.close(error=error)

    def _start(self, *, training: bool) -> None:
        # A new session has new weights, unless it has restored them and their step.
        self._tracker.start(self._read_step(), training=training, model=self._session)

    def before_run(self, run_context: Any) -> Any:
        self._plan = None
        with self._tracker.guard:
            self._plan = self._plan_for(run_context.original_args)
        if self._plan is None:
            return None
        fetches = self._before(self._plan)
        return None if isinstance(fetches, list) and not fetches else _RunArgs(fetches)

    def after_run(self, run_context: Any, run_values: Any) -> None:
        if self._plan:
            with self._tracker.guard:
                results = [] if run_values.results is None else run_values.results
                self._after(self._plan, results if isinstance(results, list) else results.tolist())

    def _plan_for(self, arguments: Any) -> Plan:
        fetches, feeds = leaves(arguments.fetches), list(arguments.feed_dict or ())
        key: tuple[object, ...] = (*map(id, fetches), None, *map(id, feeds))
        if known := self._plans.get(key):
            return known[0]
        # A name may be a new object in each call.
        key = tuple(i if isinstance(i, str) else id(i) for i in (*fetches, None, *feeds))
        if key not in self._plans:
            graph, call = self._graph, self._graph.call(fetches, feeds)
            tensors = {k: t for k, t in self._tensors.items() if graph.can_join(t, call)}
            has_batch = any(graph.reads_batch(tensor, call) for tensor in tensors.values())
            if len(self._plans) >= _MAX_PLANS:
                self._plans.clear()
            # Keeping the arguments keeps their ids from being given to other objects.
            self._plans[key] = Plan(call, tensors, has_batch), (fetches, feeds)
        return self._plans[key][0]

    def _read_step(self) -> int:
        return int(self._session.run(self._graph.global_step))

    def _stop_if_due(self) -> None:
        # Not through the run context: after its request_stop(), even validation would raise.
        if self._tracker.should_stop():
            self._coordinator.request_stop()

    def _refuse_if_stopped(self) -> None:
        """Call before a training run. A monitored session treats this error as a clean end."""
        run = self._tracker.run
        if run.should_stop():
            self._coordinator.request_stop()
            raise tf.errors.OutOfRangeError(None, None, f"Training was stopped: {run.stop_reason}")
