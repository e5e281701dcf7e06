"""Events that Keras does not give: all callbacks have had an epoch's logs; something has raised."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import keras

from mlmetrics.adapters._common.callers import caller_locals
from mlmetrics.adapters._common.method_patch import MethodPatch
from mlmetrics.adapters.keras._step import ends_data

_EVENTS = ("on_epoch_begin", "on_train_batch_begin", "on_train_batch_end", "on_test_end")


class CallbackWatch:
    """Patches the callbacks and the data of the `fit` that is beginning, until `remove()`."""

    def __init__(
        self, after_epoch: Callable[[], None], on_error: Callable[[BaseException], None]
    ) -> None:
        self._patches: list[MethodPatch] = []
        self._on_error = on_error
        self._validation: MethodPatch | None = None
        # On torch and JAX, Keras reads the data outside the step.
        self._data = caller_locals("keras", "fit").get("epoch_iterator")
        if batches := getattr(self._data, "_enumerate_iterator", None):
            vars(self._data)["_enumerate_iterator"] = partial(self._read, batches)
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
                model, "test_function", on_error=self._after_step_error, compiled=False
            )

    def end_validation(self) -> None:
        if self._validation:
            self._validation.remove()
            self._validation = None

    def _read(self, batches: Callable[[], Iterator[Any]]) -> Iterator[Any]:
        try:
            yield from batches()
        except Exception as error:
            self._after_step_error(error)
            raise

    def _after_step_error(self, error: BaseException) -> None:
        if not ends_data(error):
            self._on_error(error)

    def remove(self) -> None:
        data, self._data = self._data, None
        getattr(data, "__dict__", {}).pop("_enumerate_iterator", None)
        self.end_validation()
        while self._patches:
            self._patches.pop().remove()
