"""What a `session.run` will execute, and so what a hook may fetch beside it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

_WRITES = ("Assign", "CountUpTo", "ResourceCountUpTo")
_CONSUMES = ("QueueDequeue", "ReaderRead", "IteratorGetNext", "MultiDeviceIteratorGetNext")
# Control flow and functions, which may write a variable that they are given.
_OPAQUE = ("If", "While", "Case", "StatefulPartitionedCall", "Switch", "RefSwitch", "Enter")


@dataclass(frozen=True)
class Call:
    """The ops that one `session.run` executes, given what it is fed."""

    ops: frozenset[Any]
    fed: frozenset[str]
    training: bool
    step: Any  # a tensor that gives the global step after this run, if there is one


class Graph:
    """The default graph's training ops. Made in a hook's `begin`, while ops can be added."""

    def __init__(self, hook: str, train_op: Any = None) -> None:
        self._graph = tf.compat.v1.get_default_graph()
        self.global_step = tf.compat.v1.train.get_global_step()
        if self.global_step is None:
            raise RuntimeError(
                f"{hook} needs a global step, and the graph has none. Create it with "
                "tf.compat.v1.train.get_or_create_global_step(), and pass it to minimize()."
            )
        parts = getattr(self.global_step, "values", [self.global_step])  # of a mirrored variable
        handles = [getattr(part, "handle", None) for part in parts]
        self._step_ops = {p.op if h is None else h.op for p, h in zip(parts, handles, strict=True)}
        users = [user for op in self._step_ops for user in op.outputs[0].consumers()]
        initializers = {getattr(part, "initializer", None) for part in parts}
        writers = [op for op in users if op.type.startswith(_WRITES) and op not in initializers]
        writers = [op for op in writers if not _restores(op)]
        if train_op is not None:
            writers = [_op(self.element(each)) for each in tf.nest.flatten(train_op)]
        # A step fetched beside the train op races with it, and a run of its own is slow.
        self._steps_after = {op: self._read_after(op, parts[0]) for op in writers}
        self._opaque = set() if writers else {op for op in users if op.type in _OPAQUE}
        self.can_train = bool(writers or self._opaque)

    def _read_after(self, op: Any, variable: Any) -> Any:
        # The attribute is private. Without it, the step is read in a run of its own.
        in_branch = getattr(op, "_control_flow_context", True) is not None
        if in_branch or self._graph.finalized or not hasattr(variable, "read_value"):
            return None
        with tf.compat.v1.name_scope("mlmetrics"), tf.control_dependencies([op]):
            return variable.read_value()

    def stacked(self, tensors: list[Any]) -> dict[str, Any]:
        """For the name of each `Call.step`, one vector of all `tensors` and then that step.

        A session takes far longer over several fetches than over one.
        """
        if self._graph.finalized or not all(t.shape.rank == 0 and is_real(t) for t in tensors):
            return {}
        with tf.compat.v1.name_scope("mlmetrics"):
            parts = [tf.cast(tensor, tf.float64) for tensor in tensors]
            steps = [step for step in self._steps_after.values() if step is not None]
            return {step.name: tf.stack([*parts, tf.cast(step, tf.float64)]) for step in steps}

    def element(self, given: Any) -> Any:
        """The tensor, op or variable that `given` is or names. "loss" stands for "loss:0"."""
        if not isinstance(given, str):
            return given
        try:
            found = self._graph.as_graph_element(given)
        except (KeyError, ValueError):
            raise ValueError(f"The graph has no tensor named {given!r}.") from None
        single = isinstance(found, tf.Operation) and len(found.outputs) == 1
        return found.outputs[0] if single else found

    def tensor(self, name: str, given: Any) -> Any:
        if not tf.is_tensor(found := self.element(given)):
            raise TypeError(f"{name!r} must be a tensor or a tensor's name, not {given!r}.")
        return found

    def is_step(self, tensor: Any) -> bool:
        return tensor is self.global_step or _origin(tensor) in self._step_ops

    def call(self, fetches: Any, feeds: Any) -> Call:
        fed = frozenset(tensor.name for tensor in self._tensors(list(feeds or ())))
        ops = _upstream(self._tensors(fetches), fed)
        steps = [step for op, step in self._steps_after.items() if op in ops]
        training = bool(steps or self._opaque & ops)
        return Call(frozenset(ops), fed, training, steps[0] if len(steps) == 1 else None)

    def can_join(self, tensor: Any, call: Call) -> bool:
        """Whether fetching `tensor` too needs no other feed, takes no batch and does not train."""
        extra = _upstream(self._tensors(tensor), call.fed) - call.ops
        return not any(_is_input(op) or op in self._steps_after for op in extra)

    def reads_batch(self, tensor: Any, call: Call) -> bool:
        """Whether `tensor` is of the batch that `call` works on. A learning rate is not."""
        inputs = [op for op in _upstream(self._tensors(tensor), frozenset()) if _is_input(op)]
        return bool(inputs) or _op(tensor) in call.ops

    def _tensors(self, structure: Any) -> list[Any]:
        found = []
        for item in leaves(structure):
            try:
                found.append(self._graph.as_graph_element(item))
            except (KeyError, TypeError, ValueError):
                continue  # the session will say what is wrong with it
        return found


def leaves(structure: Any) -> list[Any]:
    if isinstance(structure, (tf.Tensor, tf.Operation, tf.Variable, str)):
        return [structure]
    if isinstance(structure, Mapping):
        structure = list(structure.values())
    if isinstance(structure, (list, tuple)):
        return [leaf for item in structure for leaf in leaves(item)]
    return list(tf.nest.flatten(structure, expand_composites=True))


def as_names(given: Any) -> Any:
    """`given` with each tensor, op and variable replaced by its name, which can be pickled."""
    if isinstance(given, Mapping):
        return {key: as_names(each) for key, each in given.items()}
    if isinstance(given, (list, tuple)):
        return [as_names(each) for each in given]
    if isinstance(given, (tf.Tensor, tf.Operation, tf.Variable)) and hasattr(given, "graph"):
        return given.graph.as_graph_element(given).name
    return given


def scalar_summaries() -> dict[str, Any]:
    """The value of each `tf.compat.v1.summary.scalar` of the default graph, by its tag."""
    found = {}
    for summary in tf.compat.v1.get_collection(tf.compat.v1.GraphKeys.SUMMARIES):
        if summary.op.type == "ScalarSummary":
            tag, value = summary.op.inputs
            text = tf.get_static_value(tag)
            name = summary.op.name if text is None else tf.compat.as_text(np.asarray(text).item())
            found[name] = value
    return found


def is_real(tensor: Any) -> bool:
    return bool(tensor.dtype.is_floating or tensor.dtype.is_integer or tensor.dtype.is_bool)


def _op(element: Any) -> Any:
    return element if isinstance(element, tf.Operation) else element.op


def _origin(tensor: Any) -> Any:
    op = _op(tensor)
    while op.type in ("Identity", "ReadVariableOp") and not op.control_inputs:
        op = op.inputs[0].op
    return op


def _restores(assignment: Any) -> bool:
    """Whether it is a `Saver`'s, which writes the global step but does not train."""
    return any(_origin(tensor).type.startswith("Restore") for tensor in assignment.inputs)


def _is_input(op: Any) -> bool:
    consumes = op.type.startswith(_CONSUMES) or op.type.endswith("Unstage")
    if consumes or op.type in ("Placeholder", "PlaceholderV2"):
        return True
    return op.type in _OPAQUE and any("Iterator" in tensor.op.type for tensor in op.inputs)


def _upstream(elements: Iterable[Any], fed: frozenset[str]) -> set[Any]:
    ops: set[Any] = set()
    pending = [_op(element) for element in elements if element.name not in fed]
    while pending:
        op = pending.pop()
        if op not in ops:
            ops.add(op)
            pending += [tensor.op for tensor in op.inputs if tensor.name not in fed]
            pending += op.control_inputs
    return ops
