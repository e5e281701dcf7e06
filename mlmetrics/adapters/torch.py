"""Metrics from a PyTorch training loop."""

from __future__ import annotations

import weakref
from collections.abc import Mapping, Sequence
from typing import Any

from typing_extensions import Unpack

from mlmetrics._util.log import needs
from mlmetrics.adapters import loop
from mlmetrics.adapters._common.options import AdapterOptions
from mlmetrics.adapters._common.torch_rates import learning_rates

with needs("torch", "torch", __name__):
    from torch.optim import Optimizer

__all__ = ["Loop"]


class Loop(loop.Loop):
    """`mlmetrics.adapters.loop.Loop`, with steps and learning rates taken from the optimizer.

    Several optimizers go in a list, or in a dict that names them. The first one counts the steps.
    With none, each batch is a step.
    """

    def __init__(
        self,
        optimizer: Optimizer | Sequence[Optimizer] | Mapping[str, Optimizer] | None = None,
        *others: Optimizer,
        step: int = 0,
        epoch: int = 0,
        distributed: bool = False,
        **options: Unpack[AdapterOptions],
    ) -> None:
        super().__init__(step=step, epoch=epoch, distributed=distributed, **options)
        named: list[tuple[str | None, Any]] = []
        if isinstance(optimizer, Mapping):
            named += optimizer.items()
        elif isinstance(optimizer, (list, tuple)):
            named += [(None, each) for each in optimizer]
        elif optimizer is not None:
            named.append((None, optimizer))
        named += [(None, each) for each in others]
        self._optimizers = [(name, _unwrap(each)) for name, each in named]
        self._stepping = False
        for index, (_, each) in enumerate(self._optimizers):
            self._batches_per_step = None
            self._watch(each, index)

    def _watch(self, optimizer: Optimizer, index: int) -> None:
        # Weakly, so that an optimizer which outlives this loop does not keep it counting.
        reference = weakref.ref(self)

        def before(*_: object) -> None:
            if this := reference():
                this._stepping = True

        def after(*_: object) -> None:
            if this := reference():
                this._stepped(index)

        weakref.finalize(self, optimizer.register_step_post_hook(after).remove)
        if index == 0:
            weakref.finalize(self, optimizer.register_step_pre_hook(before).remove)

    def _stepped(self, index: int) -> None:
        # A step() that calls super().step() may run the hooks twice.
        if index == 0 and self._stepping:
            self._stepping = False
            self._binding.step += 1
        # Read now: by the time of the record, a scheduler has set the next step's rates.
        with self._tracker.guard:
            self._rates.update(learning_rates(self._optimizers, index))


def _unwrap(optimizer: Any) -> Optimizer:
    # Accelerate's and Fabric's wrappers step the optimizer inside them.
    while isinstance(inner := getattr(optimizer, "optimizer", None), Optimizer):
        if not hasattr(optimizer, "param_groups"):  # a scheduler
            break
        optimizer = inner
    if not isinstance(optimizer, Optimizer):
        raise TypeError(
            f"Loop takes a torch.optim.Optimizer, or a list or dict of them, not a "
            f"{type(optimizer).__name__}."
        )
    return optimizer
