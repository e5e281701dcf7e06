"""Old modules of `mlmetrics.adapters`."""

from typing import Any


class LoadsOldPickles:
    """A mixin for the adapters that release 0.1.0 pickled together with their `Recorder`."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state["_recorder"].upgrade(state) if "_recorder" in state else state)


class LoadsOldKerasPickles:
    """A mixin for the Keras callback, whose `Recorder` held nothing that its options do not."""

    # Pickles hold these as bound methods, and look them up while loading.
    _rates = _collect = None

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({k: v for k, v in state.items() if k not in ("_recorder", "_evaluator")})
