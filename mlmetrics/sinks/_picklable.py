"""Pickling of the public sinks."""

from __future__ import annotations

from typing import Any

from typing_extensions import Self

from mlmetrics import _pickles
from mlmetrics.sinks._base import BaseSink


class PicklableSink(BaseSink):
    """A sink that pickles as its arguments: no connection, and no credential of the environment."""

    _arguments: dict[str, Any]

    def __getstate__(self) -> dict[str, Any]:
        # Which attributes are a subclass's own cannot be told.
        attributes = {} if type(self) is self._public_class() else vars(self)
        return {"version": 1, "arguments": self._arguments, "attributes": attributes}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = state if "version" in state else _pickles.sink_state(state)
        self._public_class().__init__(self, **state["arguments"])
        vars(self).update(state["attributes"])

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def _public_class(self) -> Any:
        return next(kind for kind in type(self).__mro__ if kind.__module__ == "mlmetrics.sinks")
