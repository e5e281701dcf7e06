"""Metrics from a PyTorch training loop."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Mapping, Sequence
from itertools import chain
from operator import itemgetter
from typing import Any

from typing_extensions import Unpack

from mlmetrics._util.log import needs
from mlmetrics.adapters import loop
from mlmetrics.adapters._common.adapter_options import AdapterOptions
from mlmetrics.adapters._common.torch_rates import learning_rates, optimizer_params
from mlmetrics.adapters._common.versions import warn_if_old
from mlmetrics.alerts._gradients import time_gradients

with needs("torch", "torch", __name__):
    import torch
    from torch.optim import Optimizer
    from torch.utils.weak import WeakTensorKeyDictionary

    from mlmetrics._host.patches import MethodPatch

__all__ = ["Loop"]

warn_if_old(torch)


class _Model:
    """Stands for a model, which a loop is never given. It lives as long as its parameters."""


_models = WeakTensorKeyDictionary()
_parameters = itemgetter("params")


class Loop(loop.Loop):
    """`mlmetrics.adapters.loop.Loop`, with steps and learning rates taken from the optimizer.

    Several optimizers go in a list, or in a dict that names them. The first one counts the steps.
    With none, each batch is a step. The wrappers of Accelerate, Fabric and DeepSpeed will do too.

    `Loop({"g": g, "d": d})` records `learning_rate` and `learning_rate/d`. An update that
    `GradScaler` skips is no step, except with a `fused=True` optimizer, which skips on the device.

    Ranks send their sums through the process group's key-value store and go on. They meet at each
    step only if there are stop rules or `every_n_secs`. If some rank does not run the training
    loop, a rule only warns. When training ends, rank 0 waits up to 3 seconds for a rank that may
    have no loop, and about 30 for one that is still in a pass. An epoch or a pass that a rank began
    and never ended has no mean. `distributed=False` records rank 0's values alone, and refuses stop
    rules.
    """

    def __init__(
        self,
        optimizer: Optimizer | Sequence[Optimizer] | Mapping[str, Optimizer] | None = None,
        *others: Optimizer,
        step: int = 0,
        epoch: int = 0,
        tokens: int = 0,
        distributed: bool = True,
        **options: Unpack[AdapterOptions],
    ) -> None:
        super().__init__(step=step, epoch=epoch, tokens=tokens, distributed=distributed, **options)
        named: list[tuple[str | None, Any]] = []
        if isinstance(optimizer, Mapping):
            named += optimizer.items()
        elif isinstance(optimizer, (list, tuple)):
            named += [(None, each) for each in optimizer]
        elif optimizer is not None:
            named.append((None, optimizer))
        self._optimizers = named + [(None, each) for each in others]
        self._watch()

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._watch()

    def _watch(self) -> None:
        self._updates = [(name, _Updates(each)) for name, each in self._optimizers]
        for index, (_, updates) in enumerate(self._updates):
            self._batches_per_step = None
            # Weakly, so that an optimizer which outlives this loop does not keep it counting.
            for remove in updates.listen(weakref.WeakMethod(self._stepped), index):
                weakref.finalize(self, remove)

    def _stepped(self, index: int, is_new: bool) -> None:
        self._tracker.timer.end_wait()
        if index == 0 and is_new:
            self._tracker.step += 1
        # Read now: by the time of the record, a scheduler has set the next step's rates.
        groups = self._updates[0][1].optimizer.param_groups
        is_usual = is_new and len(groups) == len(self._updates) == 1
        if is_usual and type(rate := groups[0].get("lr")) is float:
            self._rates["learning_rate"] = rate  # as below, in fewer calls
            return
        with self._tracker.guard:
            self._rates.update(learning_rates(self._updates, index))

    def _count_batch(self, change: int) -> None:
        if not self._updates:
            super()._count_batch(change)
        for _, updates in self._updates:
            updates.end()

    def _model(self) -> object:
        """The same object for all optimizers that share a parameter which is trained."""
        groups = (group for _, each in self._updates for group in each.optimizer.param_groups)
        parameters = [parameter for group in groups for parameter in group["params"]]
        # Several models may be built on one frozen backbone.
        known = (_models[each] for each in parameters if each.requires_grad and each in _models)
        model = next(known, None) or _Model()
        for parameter in parameters:
            _models[parameter] = model
        return model if parameters else self

    def _describe(self) -> None:
        if (tracker := self._tracker).run.world_size > 1:
            groups = (g for _, each in self._updates[:1] for g in each.optimizer.param_groups)
            tracker.at_close(time_gradients(tracker.timer, chain(*map(_parameters, groups))))
        if self._tracker.is_first_step(self.step):
            optimizers = [(name, updates.optimizer) for name, updates in self._updates]
            self._tracker.describe(params=optimizer_params(optimizers))


class _Updates:
    """Tells an optimizer's updates from its calls of `step()`.

    DeepSpeed makes one update in several calls, each with a part of the parameters: ZeRO 1 and 2
    hide the other groups, and ZeRO 3 empties them.
    """

    def __init__(self, given: Any) -> None:
        self.optimizer, self._wrapper = _unwrap(given)
        self._in_call = False
        self._shown: dict[int, Any] = {}  # the groups of this update's calls, by id
        self._emptied = False

    @property
    def param_groups(self) -> Any:
        return list(self._shown.values()) or self.optimizer.param_groups

    def listen(self, listener: weakref.WeakMethod[Any], index: int) -> list[Callable[[], None]]:
        """Call `listener(index, is_new)` after each `step()`. Returns what removes the hooks."""

        def before(*_: object) -> None:
            self._in_call = True

        def after(*_: object) -> None:
            # A step() that calls super().step() may run the hooks twice.
            in_call, self._in_call = self._in_call, False
            if in_call and (stepped := listener()):
                stepped(index, self._begins_update())

        hooks = [
            self.optimizer.register_step_pre_hook(before),
            self.optimizer.register_step_post_hook(after),
        ]
        if self._wrapper:
            hooks.append(MethodPatch(self._wrapper, "step", self.end))
        return [hook.remove for hook in hooks]

    def end(self, *_: object, **__: object) -> None:
        """End the current update. Called after the wrapper's `step()`, and for each batch."""
        self._shown = {}
        self._emptied = not any(map(_parameters, self.optimizer.param_groups))

    def _begins_update(self) -> bool:
        groups = {}
        for group in self.optimizer.param_groups:
            groups[id(group)] = group
        if not self._shown:
            self._shown = groups
            return True
        if not (self._wrapper or self._emptied or self._shown.keys().isdisjoint(groups)):
            self._shown = {}
        is_new = not self._shown
        self._shown |= groups
        return is_new


def _unwrap(given: Any) -> tuple[Optimizer, Any]:
    """The optimizer that makes the updates, and its wrapper if that is not an Optimizer itself."""
    optimizer, wrapper = given, None
    # A scheduler has an `optimizer` too. DeepSpeed's engine is a Module.
    while isinstance(optimizer, torch.nn.Module) or hasattr(optimizer, "param_groups"):
        inner = getattr(optimizer, "optimizer", None) or getattr(optimizer, "base_optimizer", None)
        if inner is optimizer or not hasattr(inner, "param_groups"):
            break
        if not isinstance(optimizer, Optimizer | torch.nn.Module) and hasattr(optimizer, "step"):
            wrapper = optimizer
        optimizer = inner
    if not isinstance(optimizer, Optimizer):
        raise TypeError(
            f"Loop takes a torch.optim.Optimizer, or a list or dict of them, not a "
            f"{type(given).__name__}."
        )
    return optimizer, wrapper
