"""Old modules of `mlmetrics.adapters`."""

from typing import Any


class LoadsOldPickles:
    """A mixin for the adapters that release 0.1.0 pickled together with their `Recorder`."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state["_recorder"].upgrade(state) if "_recorder" in state else state)
