"""Copies of scalars from an accelerator to the host: many in one transfer, or without waiting.

PyTorch and JAX are taken from `sys.modules`, since a value of theirs shows that they are loaded.
Whatever cannot be copied here is left as it was, for `to_value` to read or refuse.
"""

from __future__ import annotations

import ctypes
import struct
import sys
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cache
from typing import Any, Protocol

from mlmetrics._host.interrupts import pass_on_interrupt, suppress
from mlmetrics._model.scalars import is_being_captured

# A NaN that no arithmetic gives. It fills a buffer until the device overwrites it.
_UNWRITTEN = struct.pack("=Q", 0x7FF5_6D6C_6D65_7472)
_SLAB = 256  # values that are pinned at once, since pinning is slow
_free_buffers: dict[int, list[tuple[Any, memoryview]]] = {}

# JAX compiles once for each list of dtypes, so lists that keep changing are copied singly.
_MAX_COMPILED = 32
_compiled: set[Hashable] = set()
# A compiled copy is the cheaper one, but JAX makes its caller wait once 32 computations are queued.
# So single values take at most half of those places.
_latest_singles: deque[Transfer] = deque(maxlen=16)
_WORDS = {"float64": "d", "int64": "q", "uint64": "Q", "uint32": "I"}


class Transfer(Protocol):
    """A copy that is under way."""

    def is_ready(self) -> bool: ...

    def check(self) -> None:
        """For the thread that waits: if the device has failed, make this ready."""

    def read(self) -> Sequence[float]:
        """Call it once. It raises what the device raised."""


class Pending:
    """The place of one value in a transfer."""

    __slots__ = ("index", "transfer")

    def __init__(self, transfer: Transfer, index: int) -> None:
        self.transfer, self.index = transfer, index


def read_together(values: Sequence[Any], *, recurring: bool = True) -> list[Any]:
    """`values` with numbers in place of tensors, by one transfer from each device. This waits.

    Unless such a list is `recurring`, JAX is not made to compile a join for it. Its transfers then
    all start before the one wait.
    """
    found = list(values)
    for library, places in _groups(values):
        group = [values[place] for place in places]
        with suppress(Exception):
            for place, number in zip(places, _read(library, group, recurring), strict=True):
                found[place] = number
    return found


def start_reading(values: Sequence[Any]) -> list[Any]:
    """`values` with a `Pending` in place of each that would take a wait to read.

    Each is copied in its device's own order of work, so a later change or donation misses the copy.
    """
    found = list(values)
    for library, places in _groups(values):
        group = [values[place] for place in places]
        with suppress(Exception):
            for place, item in zip(places, _start(library, group), strict=True):
                found[place] = item
    return found


def _read(library: str, group: list[Any], recurring: bool = True) -> Sequence[Any]:
    if library == "torch":
        return _stack(group).tolist() if len(group) > 1 else group
    if not _is_on_cpu(group[0]):
        if recurring and len(group) > 1:
            return _JaxTransfer(group).read()
        for array in group:
            array.copy_to_host_async()
    as_numpy = sys.modules["numpy"].asarray  # JAX's own `item` takes several times as long.
    return [as_numpy(array).item() for array in group]


def _start(library: str, group: list[Any]) -> Sequence[Any]:
    transfer: Transfer
    if library == "torch" and group[0].is_cuda:
        transfer = _CudaTransfer(group)
    elif library == "jax" and not (_are_ready(group) and _is_on_cpu(group[0])):
        transfer = _JaxTransfer(group)
    else:
        return _read(library, group)
    return [Pending(transfer, index) for index in range(len(group))]


def _groups(values: Iterable[Any]) -> list[tuple[str, list[int]]]:
    """For each device, its library and the places of its real scalars."""
    groups: dict[tuple[str, Any], list[int]] = {}
    for place, value in enumerate(values):
        library = _library(type(value))  # type: ignore[arg-type]
        try:
            if library == "torch" and value.numel() == 1 and not value.is_complex():
                # MPS has no float64, in which to join different dtypes.
                kind = value.device, value.dtype if value.is_mps else None
                if not is_being_captured(value):
                    groups.setdefault((library, kind), []).append(place)
            elif (
                library == "jax"
                and not value.is_deleted()
                and value.size == 1
                and _word(value.dtype)
            ):
                groups.setdefault((library, value.sharding), []).append(place)
        except Exception as error:  # such as a tensor that has escaped from a torch.func transform
            pass_on_interrupt(error)
            continue
    return [(library, places) for (library, _), places in groups.items()]


@cache
def _library(kind: type) -> str | None:
    # Not subclasses: a DTensor or a tracer has its own idea of a copy.
    known = {("torch", "Tensor"): "torch", ("torch", "Parameter"): "torch"}
    known[("jaxlib", "ArrayImpl")] = "jax"
    return known.get((kind.__module__.partition(".")[0], kind.__name__))


def _stack(tensors: list[Any]) -> Any:
    """One new vector of the tensors' values, in a type that rounds none of them."""
    torch = sys.modules["torch"]
    with torch.no_grad():
        scalars = [tensor.reshape(()) if tensor.ndim else tensor for tensor in tensors]
        if len({scalar.dtype for scalar in scalars}) == 1:
            return torch.stack(scalars)
        return torch.stack([scalar.double() for scalar in scalars])


class _CudaTransfer:
    """A copy to pinned memory, queued on the current stream.

    It is seen to end by the buffer's content, not by an event: a CUDA call from a background
    thread would abort any CUDA graph that the training is capturing.
    """

    def __init__(self, tensors: list[Any]) -> None:
        torch = sys.modules["torch"]
        self._stream = torch.cuda.current_stream(tensors[0].device)
        self._error: Exception | None = None
        count = len(tensors)
        for tensor in tensors:
            # If it is of another stream, its memory must not be reused there before the copy.
            tensor.record_stream(self._stream)
        source = _stack(tensors) if count > 1 else tensors[0].detach().view(1)
        self._buffer = target, memory = _pinned(count)
        self._memory = memory[: 8 * count]
        self._memory[:] = _UNWRITTEN * count
        target[:count].copy_(source.double(), non_blocking=True)

    def is_ready(self) -> bool:
        return self._error is not None or _UNWRITTEN not in bytes(self._memory)

    def check(self) -> None:
        try:
            if self._stream.query() and not self.is_ready():
                raise RuntimeError("its stream has ended without copying it")
        except Exception as error:
            pass_on_interrupt(error)
            self._error = error

    def read(self) -> Sequence[float]:
        if self._error and _UNWRITTEN in bytes(self._memory):
            raise self._error
        numbers = self._memory.cast("d").tolist()
        _free_buffers[len(self._buffer[1]) // 8].append(self._buffer)
        return numbers


def _pinned(count: int) -> tuple[Any, memoryview]:
    """A float64 buffer of at least `count`, and its bytes. Freeing one would be a CUDA call."""
    torch, size = sys.modules["torch"], 1 << (count - 1).bit_length()
    free = _free_buffers.setdefault(size, [])
    with suppress(IndexError):
        return free.pop()
    with torch.inference_mode(False):  # or it could be written only in that mode
        slab = torch.empty(max(size, _SLAB), dtype=torch.float64, device="cpu", pin_memory=True)
        parts = slab.split(size)
    array = ctypes.c_char * (8 * size)
    first, *rest = ((p, memoryview(array.from_address(p.data_ptr())).cast("B")) for p in parts)
    free.extend(rest)
    return first


class _JaxTransfer:
    """New arrays of the values, which a step that donates the old ones leaves alone."""

    def __init__(self, arrays: list[Any]) -> None:
        if len(arrays[0].sharding.device_set) > 1:
            # One device's copy of each, so that no other process need take part.
            arrays = [array.addressable_data(0) for array in arrays]
        words = "".join(_word(array.dtype) for array in arrays)
        self._format = None
        is_single, latest = len(arrays) == 1, _latest_singles
        must_not_queue = is_single and len(latest) == latest.maxlen and not latest[0].is_ready()
        if not must_not_queue and (words in _compiled or len(_compiled) < _MAX_COMPILED):
            _compiled.add(words)
            self._format, self._copies = "=" + words, [_packer()(arrays)]
            if is_single:
                latest.append(self)
        else:
            # This takes no place in JAX's queue of computations.
            self._copies = sys.modules["jax"].device_put(arrays, may_alias=False)
        for copy in self._copies:
            copy.copy_to_host_async()

    def is_ready(self) -> bool:
        try:
            return _are_ready(self._copies)
        except Exception as error:  # `read` will raise it again.
            pass_on_interrupt(error)
            return True

    def check(self) -> None:
        pass

    def read(self) -> Sequence[float]:
        copies = list(map(sys.modules["numpy"].asarray, self._copies))
        if self._format:
            return struct.unpack(self._format, copies[0].tobytes())
        return [copy.item() for copy in copies]


def _are_ready(arrays: Iterable[Any]) -> bool:
    return all(array.is_ready() for array in arrays)


def _is_on_cpu(array: Any) -> bool:
    return bool(next(iter(array.sharding.device_set)).platform == "cpu")


@cache
def _word(dtype: Any) -> str:
    """The `struct` code that holds a JAX dtype exactly, or "" if it is not real."""
    if dtype.name in _WORDS:
        return _WORDS[dtype.name]
    return "f" if "float" in dtype.name else "i" if dtype.kind in "biu" else ""


@cache
def _packer() -> Callable[[list[Any]], Any]:
    """Joins scalars by their bits, since without float64 no one dtype holds them all."""
    jax = sys.modules["jax"]

    def mlmetrics_pack(arrays: list[Any]) -> Any:
        wide = (array.astype(_word(array.dtype)) for array in arrays)
        bits = [jax.lax.bitcast_convert_type(array, "uint32").ravel() for array in wide]
        return jax.numpy.concatenate(bits)

    return jax.jit(mlmetrics_pack)  # type: ignore[no-any-return]
