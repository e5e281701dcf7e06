"""Any framework's arrays. A framework is taken from `sys.modules`, and never imported."""

from __future__ import annotations

import sys
from typing import Any

from mlmetrics._model.scalars import Unusable, is_traced
from mlmetrics._util.log import optional

EXTRA = "pip install 'mlmetrics-sdk[media]'"


def numpy() -> Any:
    return sys.modules.get("numpy") or optional("numpy", "numpy", "An array")


def library_of(array: object) -> str | None:
    """The framework whose tensor this is: "torch", "jax" or "tensorflow"."""
    for name, base in (("torch", "Tensor"), ("jax", "Array"), ("tensorflow", "Tensor")):
        if isinstance(array, getattr(sys.modules.get(name), base, ())):
            return name
    return None


def plain_tensor(array: Any) -> Any:
    """The dense tensor in a variable or a sparse tensor, apart from any gradient's graph."""
    package = type(array).__module__.partition(".")[0]
    if package == "keras" and hasattr(array, "value"):
        return plain_tensor(array.value)
    if package in ("tensorflow", "tf_keras") and not is_traced(array):
        array = sys.modules["tensorflow"].convert_to_tensor(array)
    if is_traced(array):
        message = (
            "its array is being traced; return it from the compiled function and log it outside"
        )
        raise Unusable("traced", message, TypeError)
    if library_of(array) == "jax" and not array.is_fully_addressable:
        # Computing with it on one process alone would wait for the others for good.
        if array.is_fully_replicated:
            return array.addressable_data(0)
        message = "its array is sharded; call process_allgather() on every process, and pass that"
        raise Unusable("sharded", message, TypeError)
    if library_of(array) != "torch":
        return array
    if hasattr(array, "full_tensor"):
        message = "its tensor is sharded; call full_tensor() on every rank, and pass the result"
        raise Unusable("sharded", message, TypeError)
    array = array.detach()
    if array.is_quantized:
        return array.dequantize()
    return array if array.layout == sys.modules["torch"].strided else array.to_dense()


def is_on_device(tensor: Any) -> bool:
    """Whether a `plain_tensor` is in an accelerator's memory."""
    library = library_of(tensor)
    if library == "torch":
        return not tensor.is_cpu
    if library == "jax":
        return any(device.platform != "cpu" for device in tensor.devices())
    return library == "tensorflow" and "CPU" not in tensor.device


def on_host(tensor: Any) -> Any:
    """A `plain_tensor` as a numpy array of real numbers. It may share the tensor's memory."""
    np = numpy()
    if library_of(tensor) == "torch":
        is_small_float = tensor.is_floating_point() and tensor.element_size() < 4
        tensor = (tensor.float() if is_small_float else tensor).numpy(force=True)
    elif type(tensor).__module__.startswith("cupy"):
        tensor = tensor.get()
    array = np.asarray(tensor)
    if array.dtype.kind in "biu" or array.dtype in (np.float32, np.float64):
        return array
    if "float" not in array.dtype.name:  # bfloat16 and float8 are of no kind that numpy has
        raise Unusable("dtype", f"its values are {array.dtype.name}, not real numbers", TypeError)
    return array.astype(np.float32 if array.itemsize < 4 else np.float64)
