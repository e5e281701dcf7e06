"""Events that Keras does not give: all callbacks have had an epoch's logs; something has raised."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import keras

from mlmetrics.adapters._common.callers import caller_locals
from mlmetrics.adapters._common.method_patch import MethodPatch
from mlmetrics.adapters.keras._step import ends_data

_EVENTS = ("on_epoch_begin", "on_train_batch_begin", "on_train_batch_end", "on_test_end")


class CallbackWatch:
    """Patches the `CallbackList` whose `on_train_begin` is under way, until `remove()`."""

    def __init__(
        self, after_epoch: Callable[[], None], on_error: Callable[[BaseException], None]
    ) -> None:
        self._patches: list[MethodPatch] = []
        self._on_error = on_error
        self._validation: MethodPatch | None = None
        callbacks = caller_locals("keras", "on_train_begin").get("self")
        if not isinstance(callbacks, keras.callbacks.CallbackList):
            return
        options: dict[str, Any] = {"on_error": on_error, "compiled": False}
        self._patches = [
            MethodPatch(callbacks, "on_epoch_end", lambda *_, **__: after_epoch(), **options),
            *(MethodPatch(callbacks, event, **options) for event in _EVENTS),
        ]

    def begin_validation(self, model: Any) -> None:
        if getattr(model, "test_function", None):
            self._validation = MethodPatch(
                model, "test_function", on_error=self._after_test_error, compiled=False
            )

    def end_validation(self) -> None:
        if self._validation:
            self._validation.remove()
            self._validation = None

    def _after_test_error(self, error: BaseException) -> None:
        if not ends_data(error):
            self._on_error(error)

    def remove(self) -> None:
        self.end_validation()
        while self._patches:
            self._patches.pop().remove()
