"""The process's memory, as functions for an adapter. `init(system=True)` samples more."""

from __future__ import annotations

from mlmetrics._util.log import short_repr
from mlmetrics.system import _probes

__all__ = ["MaxResidentMemory", "ResidentMemory"]

_UNITS = {"kb": 2**10, "mb": 2**20, "gb": 2**30}


class _Memory:
    def __init__(self, unit: str = "gb") -> None:
        if not isinstance(unit, str) or unit.lower() not in _UNITS:
            raise ValueError(f"unit must be one of {', '.join(_UNITS)}, not {short_repr(unit)}")
        self._unit = unit.lower()
        _probes.psutil()  # If it is missing, that shows before training has begun.

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._unit!r})"


class ResidentMemory(_Memory):
    """Gives the calling process's resident memory, in "kb", "mb" or "gb" (powers of 1,024)."""

    def __call__(self) -> float:
        return _probes.resident() / _UNITS[self._unit]


class MaxResidentMemory(_Memory):
    """Gives the most resident memory that the calling process has had, between calls too."""

    def __call__(self) -> float:
        return _probes.resident_peak() / _UNITS[self._unit]
