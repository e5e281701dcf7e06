"""Reads the bytecode of a custom `train_step`, to learn whether it uses `self.optimizer`.

Until its first update, a step that accumulates gradients by hand looks like a GAN's, which never
uses that optimizer. The first must count updates and the second batches, and only their code tells
them apart in time. It is read only if the first batch made no update. If a use is missed, batches
are counted until the optimizer's count moves, and the callback then warns.
"""

import dis
import inspect
from itertools import pairwise
from types import CodeType

import keras


def step_names_optimizer(kind: type) -> bool:
    """Whether `self.optimizer` is in `train_step`, or in the user's methods that it calls."""

    def code_of(name: str) -> list[CodeType]:
        method = getattr(kind, name, None)
        code = getattr(inspect.unwrap(method), "__code__", None) if callable(method) else None
        return [code] if code and method is not getattr(keras.Model, name, None) else []

    names, pending = {"train_step"}, code_of("train_step")
    while pending:
        code = pending.pop()
        pending += [inner for inner in code.co_consts if isinstance(inner, CodeType)]
        loads = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
        for owner, load in pairwise(loads):
            # From Python 3.13, one instruction may load two locals.
            on_self = owner.argrepr.rpartition(" ")[2] == "self"
            if on_self and load.opcode in dis.hasname and load.argval not in names:
                names.add(load.argval)
                pending += code_of(load.argval)
    return "optimizer" in names
