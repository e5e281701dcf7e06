"""Events that Keras does not give: all callbacks have had an epoch's logs; something has raised."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import keras

from mlmetrics._host.patches import MethodPatch
from mlmetrics.adapters._common.callers import caller_locals

_EVENTS = ("on_epoch_begin", "on_train_batch_begin", "on_train_batch_end", "on_test_end")


class CallbackWatch:
    """Patches the callbacks and the data of the `fit` that is beginning, until `remove()`."""

    def __init__(
        self, after_epoch: Callable[[], None], on_error: Callable[[BaseException], None]
    ) -> None:
        self._on_error = on_error
        self._of_fit, self._of_validation = ExitStack(), ExitStack()
        self._watch_data("fit", self._of_fit)
        callbacks = self._callbacks = caller_locals("keras", "on_train_begin").get("self")
        if isinstance(callbacks, keras.callbacks.CallbackList):
            self._patch(self._of_fit, callbacks, "on_epoch_end", lambda *_, **__: after_epoch())
            for event in _EVENTS:
                self._patch(self._of_fit, callbacks, event)

    def read_batch_logs(self, read: Callable[[Any], None]) -> None:
        """Call `read` with each training batch's logs, after all callbacks."""
        if isinstance(self._callbacks, keras.callbacks.CallbackList):
            last = keras.callbacks.LambdaCallback(on_train_batch_end=lambda _, logs: read(logs))
            self._callbacks.callbacks.append(last)
            self._of_fit.callback(self._callbacks.callbacks.remove, last)

    def begin_validation(self, model: Any) -> None:
        self._watch_data("evaluate", self._of_validation)
        if getattr(model, "test_function", None):
            self._patch(self._of_validation, model, "test_function")

    def end_validation(self) -> None:
        self._of_validation.close()

    def remove(self) -> None:
        self.end_validation()
        self._of_fit.close()

    def saw(self, error: BaseException) -> None:
        # These two are how Keras learns that the data has run out.
        if not isinstance(error, StopIteration) and type(error).__name__ != "OutOfRangeError":
            self._on_error(error)

    def _patch(self, undo: ExitStack, owner: object, name: str, *listen: Any) -> None:
        undo.callback(MethodPatch(owner, name, *listen, on_error=self.saw, compiled=False).remove)

    def _watch_data(self, function: str, undo: ExitStack) -> None:
        """Keras reads each batch inside its iterator's `catch_stop_iteration()`."""
        variables = caller_locals("keras", function)
        data = variables.get("epoch_iterator", variables.get("data_handler"))
        if (catch := getattr(data, "catch_stop_iteration", None)) is None:
            return

        @contextmanager
        def watched() -> Iterator[None]:
            try:
                with catch():
                    yield
            except Exception as error:
                self.saw(error)
                raise

        vars(data)["catch_stop_iteration"] = watched
        undo.callback(vars(data).pop, "catch_stop_iteration", None)
