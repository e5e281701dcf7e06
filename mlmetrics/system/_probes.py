"""Reads CPU and memory use from the operating system, and GPU use from NVIDIA's driver."""

from __future__ import annotations

import os
import re
import shutil
import sys
import time
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from mlmetrics._util.log import WarnOnce, optional

_once = WarnOnce()


@cache
def psutil() -> Any:
    return optional("psutil", "psutil", "Measuring CPU and memory")


def resident() -> int:
    return int(psutil().Process().memory_info().rss)


def resident_peak() -> int:
    if sys.platform == "win32":
        return int(psutil().Process().memory_info().peak_wset)
    # On Linux getrusage() starts from the peak of whatever process launched this one.
    if kilobytes := _number_in(Path("/proc/self/status"), "VmHWM:"):
        return kilobytes * 1024
    import resource

    scale = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * scale


class Cpu:
    """CPU use since the previous reading. psutil's percentages share state with other callers."""

    def __init__(self) -> None:
        self._before = self._clocks()

    def read(self) -> dict[str, float]:
        now = self._clocks()
        wall, own, host, idle = (a - b for a, b in zip(now, self._before, strict=True))
        if wall < 0.1:  # Too few ticks of the kernel's clock.
            return {}
        self._before = now
        values = {"cpu_percent": 100 * own / wall}
        if host > 0:
            values["host/cpu_percent"] = min(max(100 * (1 - idle / host), 0.0), 100.0)
        return values

    @staticmethod
    def _clocks() -> tuple[float, float, float, float]:
        times = {}
        with suppress(OSError):
            times = psutil().cpu_times()._asdict()
        # Linux counts a guest's time as the user's too.
        host = sum(seconds for kind, seconds in times.items() if not kind.startswith("guest"))
        idle = times.get("idle", 0.0) + times.get("iowait", 0.0)
        return time.monotonic(), time.process_time(), host, idle


def process_memory() -> dict[str, float]:
    with suppress(OSError, psutil().Error):  # A sandbox may hide /proc.
        now = resident()
        return {"memory_bytes": now, "memory_peak_bytes": max(resident_peak(), now)}
    return {}


# Use, peak, limit, and the key in memory.stat of the file cache that would be dropped first.
_CGROUP_1 = (
    "memory.usage_in_bytes",
    "memory.max_usage_in_bytes",
    "memory.limit_in_bytes",
    "total_inactive_file",
)
_CGROUP_2 = ("memory.current", "memory.peak", "memory.max", "inactive_file")
# Version 1 writes "no limit" as a number near 2**63.
_UNLIMITED = 2**62


def container_memory(root: Path = Path("/")) -> dict[str, float]:
    """The memory of the process's control group, data loaders included. Empty without one."""
    mount = root / "sys/fs/cgroup"
    groups = _text(root / "proc/self/cgroup")
    if match := re.search(r"^\d+:(?:\w+,)*memory(?:,\w+)*:/(.*)", groups, re.M):
        mount, (use, peak, limit, idle) = mount / "memory", _CGROUP_1
    elif match := re.search(r"^0::/(.*)", groups, re.M):
        use, peak, limit, idle = _CGROUP_2
    else:
        return {}
    # A container may be told its path on the host, and have only its own group mounted.
    own = mount / match[1]
    chain = [p for p in (own, *own.parents) if p.is_relative_to(mount) and os.path.exists(p / use)]
    if not chain or (used := _number_in(chain[0] / use)) is None:
        return {}
    droppable = _number_in(chain[0] / "memory.stat", idle) or 0
    values: dict[str, float] = {
        "container/memory_bytes": max(used - droppable, 0),
        "container/memory_peak_bytes": max(_number_in(chain[0] / peak) or 0, used),
    }
    if (lowest := min(_number_in(p / limit) or _UNLIMITED for p in chain)) < _UNLIMITED:
        values["container/memory_limit_bytes"] = lowest
    return values


class Gpus:
    """The GPUs that CUDA shows to the process, numbered as it numbers them."""

    def __init__(self) -> None:
        self._nvml: Any = None
        self._devices: list[Any] | None = None
        self._initialised = False
        try:
            self._nvml = optional("pynvml", "nvidia-ml-py", "Measuring GPUs")
        except ImportError as error:
            if shutil.which("nvidia-smi"):
                _once.warn("package", f"{error}. The other system metrics are recorded.")

    def read(self) -> dict[str, float]:
        """The first call starts NVML, which can take seconds."""
        nvml, values = self._nvml, {}
        if self._devices is None:
            self._devices = []
            if nvml:
                self._open(self._devices)
        for number, device in enumerate(self._devices):
            # Either may be unsupported, as use is on a MIG slice. A GPU can also drop off the bus.
            with suppress(nvml.NVMLError):
                use = nvml.nvmlDeviceGetUtilizationRates(device)
                values[f"gpu{number}/utilization_percent"] = use.gpu
            with suppress(nvml.NVMLError):
                memory = self._memory(device)
                values[f"gpu{number}/memory_bytes"] = memory.used
                values[f"gpu{number}/memory_peak_bytes"] = memory.used
                values[f"gpu{number}/memory_limit_bytes"] = memory.total
        return values

    def close(self) -> None:
        self._devices = []
        if self._initialised:
            self._initialised = False
            with suppress(self._nvml.NVMLError):
                self._nvml.nvmlShutdown()  # It counts its users, so others are not affected.

    def _open(self, devices: list[Any]) -> None:
        nvml = self._nvml
        try:
            nvml.nvmlInit()
            self._initialised = True
            count = nvml.nvmlDeviceGetCount()
            visible = os.environ.get("CUDA_VISIBLE_DEVICES")
            for word in map(str, range(count)) if visible is None else visible.split(","):
                if (device := self._device(word.strip(), count)) is None:
                    break  # As CUDA does, which is why -1 hides them all.
                devices.append(device)
        except nvml.NVMLError as error:
            no_gpu = (nvml.NVML_ERROR_LIBRARY_NOT_FOUND, nvml.NVML_ERROR_DRIVER_NOT_LOADED)
            if error.value not in no_gpu:
                message = f"GPU metrics are missing, because NVML says: {error}."
                _once.warn("driver", message + " Check that nvidia-smi works here.")

    def _device(self, word: str, count: int) -> Any:
        nvml = self._nvml
        if word.isdecimal():
            return nvml.nvmlDeviceGetHandleByIndex(int(word)) if int(word) < count else None
        if word.startswith("MIG-"):
            return nvml.nvmlDeviceGetHandleByUUID(word)
        if word.startswith("GPU-"):  # The beginning of a UUID is enough for CUDA, but not for NVML.
            for device in map(nvml.nvmlDeviceGetHandleByIndex, range(count)):
                if nvml.nvmlDeviceGetUUID(device).startswith(word):
                    return device
        return None

    def _memory(self, device: Any) -> Any:
        # Version 2 leaves out what the driver reserves. Older drivers do not have it.
        with suppress(self._nvml.NVMLError):
            return self._nvml.nvmlDeviceGetMemoryInfo(device, self._nvml.nvmlMemory_v2)
        return self._nvml.nvmlDeviceGetMemoryInfo(device)


def _text(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""


def _number_in(path: Path, key: str = "") -> int | None:
    """The whole number after `key` at the start of a line."""
    match = re.search(rf"^{key}\s*(\d+)", _text(path), re.M)
    return int(match[1]) if match else None
