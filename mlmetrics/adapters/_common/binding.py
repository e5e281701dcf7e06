"""An adapter's hold on its run: what it writes, and how its faults stay out of training."""

from __future__ import annotations

import logging
import weakref
from collections.abc import Callable, Mapping
from types import TracebackType
from typing import Any

import mlmetrics
from mlmetrics.adapters._common.names import Names
from mlmetrics.adapters._common.options import Options

_logger = logging.getLogger("mlmetrics")

# The adapters bound to each run. The last one drives it, and hands it back when it is done, as an
# evaluation in the middle of training does.
_bound: weakref.WeakKeyDictionary[mlmetrics.Run, list[weakref.ref[RunBinding]]]
_bound = weakref.WeakKeyDictionary()


class Guard:
    """`with guard:` logs the first unexpected exception, and lets none reach training."""

    def __init__(self) -> None:
        self.intended: BaseException | None = None  # what a strict run raised
        self._reported = False

    def __enter__(self) -> None:
        pass

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> bool:
        if not isinstance(error, Exception) or error is self.intended:
            return False
        if not self._reported:
            self._reported = True
            _logger.error(
                "An mlmetrics adapter failed. Training goes on, but metrics may be missing. "
                "Please report this error.",
                exc_info=error,
            )
        return True


class RunBinding:
    """Keeps the step, and applies `rename`, `prefix`, `functions` and `skip_after_step`."""

    run: mlmetrics.Run

    def __init__(self, options: Options, on_finish: Callable[[], None]) -> None:
        self.options = options
        self.on_finish = on_finish
        self.guard = Guard()
        self.step = 0
        self.bound = self.training = self.in_epoch = False
        self.ended = False  # the run has, while this was bound to it
        self.names = Names(options.rename, options.prefix, self.warn)
        self._warned: set[str] = set()

    def choose_run(self) -> mlmetrics.Run:
        """The run in use, or the one that would be if training began now."""
        return self.run if self.bound else self.options.run or mlmetrics.current_run()

    def bind(self, step: int, *, training: bool) -> None:
        if not self.bound:
            self.run, self.ended = self.choose_run(), False
            self.names = Names(self.options.rename, self.options.prefix, self.warn)
        self.step, self.bound, self.training = step, True, training
        self.drive(training=training)

    def drive(self, *, training: bool = False) -> None:
        self._drive([*self._others(), self], training=training)

    def release(self) -> None:
        if self.bound:
            self.bound = False
            others = self._others()
            if self.training:
                # One that is between epochs, or writes the same names, ended without saying so.
                prefix = self.options.prefix
                others = [o for o in others if o.in_epoch and o.options.prefix != prefix]
            self._drive(others, training=False)

    def _others(self) -> list[RunBinding]:
        outputs = (reference() for reference in _bound.get(self.run, ()))
        return [output for output in outputs if output and output is not self]

    def _drive(self, outputs: list[RunBinding], *, training: bool) -> None:
        references = _bound[self.run] = [weakref.ref(output) for output in outputs]
        if not outputs:
            self.run.drive(None)
            return
        driver = outputs[-1]

        def on_finish() -> None:
            for reference in references:
                if output := reference():
                    output.ended = True
                    output.on_finish()

        self.run.drive(lambda: driver.step, training=training, on_finish=on_finish)

    @property
    def skipping(self) -> bool:
        last = self.options.skip_after_step
        return last is not None and self.step > last

    def named(self, scope: str, values: Mapping[str, Any]) -> dict[str, Any]:
        return dict(zip(self.names.resolve(scope, values), values.values(), strict=True))

    def write(self, values: Mapping[str, Any]) -> None:
        """One measurement, of values that `named` has named."""
        if values and not self.skipping:
            try:
                self.run.log_many(values, self.step)
            except Exception as error:
                self.guard.intended = error
                raise

    def reject(self, scope: str, metric: str, value: Any) -> None:
        """Have the run warn, or raise, about a value or a name that cannot be used."""
        usable = isinstance(metric, str) and metric
        self.write({self.options.prefix + scope + metric if usable else metric: value})

    def call_functions(self) -> dict[str, Any]:
        functions: Mapping[str, Callable[[], object]] = self.options.functions
        values = {}
        for name, function in () if self.skipping else functions.items():
            try:
                values[name] = function()
            except Exception as error:
                self.warn(
                    f"The function for {name!r} raised {error!r}. It is left out of each record "
                    "for which it raises.",
                    key=f"function {name}",
                )
        return values

    def warn(self, message: str, *, key: str | None = None) -> None:
        if (key or message) not in self._warned:
            self._warned.add(key or message)
            _logger.warning("%s", message)
