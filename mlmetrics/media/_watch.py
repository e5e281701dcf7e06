"""`watch=`: a model's weights and gradients as histograms, defined once for every framework."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from mlmetrics._host.interrupts import pass_on_interrupt
from mlmetrics._util.log import guard
from mlmetrics.media._histogram import HistogramWithNorm

# Each tensor takes up to twelve of a run's 10,000 names.
MAX_TENSORS = 400
# Keras's words for what PyTorch calls these.
_SPELLINGS = {"kernel": "weight", "gamma": "weight", "embeddings": "weight", "beta": "bias"}

Log = Callable[[str, HistogramWithNorm, int], object]


def next_step(step: int) -> int:
    """The first step after `step` that is watched: 1, 10, 20 to 100, 200 to 1,000, 2,000 and on."""
    interval = 1 if step < 1 else 10 if step < 100 else 100 if step < 1000 else 1000
    return (step // interval + 1) * interval


class Watch:
    """Follows one training from `step`, and calls `log` with a name, a histogram and a step.

    A step's weights are those after its update, and its gradients those that the update used.
    `model` may be a function that gives the model, or a mapping of arrays.
    """

    def __init__(self, model: Any, log: Log, warn: Callable[[str], object], step: int) -> None:
        self._layers, self._log = Layers(model, warn), log
        self._step = self._logged = step
        self._due = next_step(step)
        self._unhook = self._layers.before_updates(self._before_update)
        if step == 0:
            self._log_weights()

    def advance(self, step: int) -> None:
        self._step = step
        if step >= self._due:
            self._due = next_step(step)
            self._log_weights()

    def close(self, step: int | None) -> None:
        """Record the weights that training has ended with, if it has ended well at `step`."""
        self._unhook()
        if step is not None and step != self._logged:
            self._step = step
            self._log_weights()

    def _log_weights(self) -> None:
        self._logged = self._step
        for name, histogram in self._layers.weights():
            self._log(f"weights/{name}", histogram, self._step)

    def _before_update(self, optimizer: Any) -> None:
        if self._step + 1 >= self._due:
            for name, histogram in self._layers.gradients(optimizer):
                self._log(f"gradients/{name}", histogram, self._step + 1)


class Layers:
    """The tensors of a model that are trained, by name."""

    def __init__(self, model: Any, warn: Callable[[str], object]) -> None:
        self._model, self._warn = model, warn

    def weights(self) -> Iterator[tuple[str, HistogramWithNorm]]:
        """One at a time, so that there is never a copy of the whole model."""
        return ((name, HistogramWithNorm(tensor)) for name, tensor in self._tensors().items())

    def gradients(self, optimizer: Any) -> Iterator[tuple[str, HistogramWithNorm]]:
        """Those that a PyTorch optimizer is about to use."""
        # A fused optimizer undoes a GradScaler's scale itself, and skips a step that overflowed.
        scale, overflow = (getattr(optimizer, name, None) for name in ("grad_scale", "found_inf"))
        if overflow is not None and overflow:
            return
        own = _ids_in(optimizer)
        for name, tensor in self._tensors().items():
            if id(tensor) in own and tensor.grad is not None:
                yield name, HistogramWithNorm(tensor.grad if scale is None else tensor.grad / scale)

    def are_trained_by(self, optimizer: Any) -> bool:
        return not _ids_in(optimizer).isdisjoint(map(id, self._model.parameters()))

    def before_updates(self, method: Callable[[Any], None]) -> Callable[[], object]:
        """Call `method`, which is held weakly, with each PyTorch optimizer that has its gradients.

        Returns the function that ends this.
        """
        if not is_torch_module(self._model):
            return lambda: None
        listener = weakref.WeakMethod(method)

        def tell(optimizer: Any) -> None:
            with guard("watching gradients"):
                if listening := listener():
                    listening(optimizer)

        def hook(optimizer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            closure = args[1] if args[1:] else kwargs.get("closure")
            if not callable(closure):
                return tell(optimizer)
            if isinstance(closure, _Closure):  # A step() that calls super().step() comes twice.
                return closure.listeners.append(tell) if tell not in closure.listeners else None
            wrapped = _Closure(closure, optimizer, tell)
            if args[1:]:
                return (args[0], wrapped, *args[2:]), kwargs
            return args, {**kwargs, "closure": wrapped}

        handle = sys.modules["torch.optim.optimizer"].register_optimizer_step_pre_hook(hook)
        return weakref.finalize(method.__self__, handle.remove)  # type: ignore[attr-defined]

    def _tensors(self) -> dict[str, Any]:
        try:
            found = list(_named(self._model))
        except Exception as error:  # such as that of the user's function
            pass_on_interrupt(error)
            self._warn(f"watch= records nothing: {error}.")
            return {}
        if (total := len(found)) > MAX_TENSORS:
            found = [found[i * (total - 1) // (MAX_TENSORS - 1)] for i in range(MAX_TENSORS)]
            self._warn(
                f"watch= records {MAX_TENSORS} of the model's {total:,} tensors, evenly spaced. "
                "To choose others, give it a part of the model."
            )
        named: dict[str, Any] = {}
        for index, (name, tensor) in enumerate(found):
            named[f"{name}.{index}" if name in named else name] = tensor
        return named


class _Closure:
    """An optimizer's closure, which is what computes the gradients, as in Lightning."""

    def __init__(self, closure: Any, optimizer: Any, listener: Callable[[Any], None]) -> None:
        self._closure, self._optimizer, self.listeners = closure, optimizer, [listener]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        result = self._closure(*args, **kwargs)
        listeners, self.listeners = self.listeners, []  # L-BFGS calls it many times.
        for listener in listeners:
            listener(self._optimizer)
        return result


def is_torch_module(model: object) -> bool:
    module = getattr(sys.modules.get("torch.nn"), "Module", ())
    return isinstance(model, module) and not hasattr(model, "trainable_weights")


def _ids_in(optimizer: Any) -> set[int]:
    return {id(each) for group in optimizer.param_groups for each in group["params"]}


def _named(model: Any) -> Iterator[tuple[str, Any]]:
    if is_torch_module(model):
        yield from _of_torch(model)
    elif hasattr(model, "trainable_weights"):
        for variable in model.trainable_weights:
            path = getattr(variable, "path", None) or variable.name.removesuffix(":0")
            *layers, own = path.removeprefix(f"{model.name}/").split("/")
            yield ".".join([*layers, _SPELLINGS.get(own, own)]), variable
    elif isinstance(model, Mapping | list | tuple):
        for key, part in model.items() if isinstance(model, Mapping) else enumerate(model):
            for name, each in () if part is None else _named(part):
                yield f"{key}.{name}" if name else str(key), each
    elif hasattr(model, "shape"):
        yield "", model
    elif callable(model):
        yield from _named(model())
    else:
        kind = type(model).__name__
        raise TypeError(f"it takes a PyTorch or Keras model, or a mapping of arrays, not a {kind}")


def _of_torch(model: Any) -> Iterator[tuple[str, Any]]:
    wrappers = {type(each).__name__ for each in model.modules()}
    for name, parameter in model.named_parameters():
        is_shard = hasattr(parameter, "full_tensor") or hasattr(parameter, "ds_id")
        if is_shard or "FullyShardedDataParallel" in wrappers:
            raise TypeError("the model is sharded, so no rank has a whole layer")
        if parameter.requires_grad and not sys.modules["torch.nn"].parameter.is_lazy(parameter):
            # So that compiling a model, or spreading it over devices, changes no name.
            name = name.replace("_orig_mod.", "")
            is_parallel = wrappers & {"DataParallel", "DistributedDataParallel"}
            yield name.removeprefix("module.") if is_parallel else name, parameter
