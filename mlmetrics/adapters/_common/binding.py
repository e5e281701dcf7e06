"""The link between an adapter and its run."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Mapping
from typing import Any

import mlmetrics
from mlmetrics._util.log import WarnOnce, guard
from mlmetrics.adapters._common.names import Names
from mlmetrics.adapters._common.options import TrackerConfig

# The adapters bound to each run. The last one gives the run its step, until it is released: an
# evaluation in the middle of training then hands back to the training.
_bound: weakref.WeakKeyDictionary[mlmetrics.Run, list[weakref.ref[RunBinding]]]
_bound = weakref.WeakKeyDictionary()
_warnings: weakref.WeakKeyDictionary[mlmetrics.Run, WarnOnce] = weakref.WeakKeyDictionary()


def warn_once_per_run(run: mlmetrics.Run, message: str) -> None:
    _warnings.setdefault(run, WarnOnce()).warn(message, message)


class RunBinding:
    """An adapter's step and run. Applies `rename`, `prefix`, `functions` and `skip_after_step`."""

    def __init__(self, options: TrackerConfig, on_finish: Callable[[], None]) -> None:
        self.options = options
        self.on_finish = on_finish
        self.guard = guard("recording an adapter's metrics")
        self.step = 0
        self.bound = self.training = self.in_epoch = False
        self.ended = False  # the run finished while this was bound to it
        self.names = Names(options.rename, options.prefix, self.warn)
        self.last_run: mlmetrics.Run | None = None  # kept after `release`
        self._warnings = WarnOnce()

    @property
    def run(self) -> mlmetrics.Run:
        """The run that this is or was bound to."""
        if self.last_run is None:
            raise RuntimeError("Call the EpochTracker's start() before its other methods.")
        return self.last_run

    def choose_run(self) -> mlmetrics.Run:
        """The run in use, or the one that would be if training began now."""
        return self.run if self.bound else self.options.run or mlmetrics.current_run()

    def bind(self, step: int, *, training: bool) -> None:
        if not self.bound:
            self.last_run, self.ended = self.choose_run(), False
            self.names = Names(self.options.rename, self.options.prefix, self.warn)
        self.step, self.bound, self.training = step, True, training
        self.drive(training=training)

    def drive(self, *, training: bool = False) -> None:
        """Make this binding's step the one that `log()` uses by default."""
        self._drive([*self._others(), self], training=training)

    def release(self) -> None:
        if self.bound:
            self.bound = False
            others = self._others()
            if self.training:
                # One that is between epochs, or writes the same names, ended without a release.
                prefix = self.options.prefix
                others = [o for o in others if o.in_epoch and o.options.prefix != prefix]
            self._drive(others, training=False)

    def _others(self) -> list[RunBinding]:
        bindings = (reference() for reference in _bound.get(self.run, ()))
        return [binding for binding in bindings if binding and binding is not self]

    def _drive(self, bindings: list[RunBinding], *, training: bool) -> None:
        references = _bound[self.run] = [weakref.ref(binding) for binding in bindings]
        if not bindings:
            self.run.drive(None)
            return
        driver = bindings[-1]

        def on_finish() -> None:
            for reference in references:
                if binding := reference():
                    binding.ended = True
                    binding.on_finish()

        self.run.drive(lambda: driver.step, training=training, on_finish=on_finish)

    @property
    def skipping(self) -> bool:
        last = self.options.skip_after_step
        return last is not None and self.step > last

    def named(self, scope: str, values: Mapping[str, Any]) -> dict[str, Any]:
        return dict(zip(self.names.resolve(scope, values), values.values(), strict=True))

    def write(self, values: Mapping[str, Any]) -> None:
        """Log values from `named` as one measurement."""
        if values and not self.skipping:
            try:
                self.run.log_many(values, self.step)
            except Exception as error:
                self.guard.intended = error
                raise

    def describe(self, **fields: Any) -> None:
        """Give the run what the framework knows of it, as defaults. See `Run.describe`."""
        if self.options.describe:
            self.run.describe(**fields, default=True)

    def reject(self, scope: str, metric: str, value: Any) -> None:
        """Have the run warn, or raise, about a value or a name that cannot be used."""
        usable = isinstance(metric, str) and metric
        self.write({self.options.prefix + scope + metric if usable else metric: value})

    def call_functions(self) -> dict[str, Any]:
        values = {}
        for name, function in self.options.functions.items():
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
        self._warnings.warn(key or message, message)

    def warn_if_stopped(self) -> None:
        if self.run.should_stop():
            warn_once_per_run(
                self.run,
                f"Run {self.run.run_id!r} has already stopped ({self.run.stop_reason}), so further "
                "training in it ends at once. Give each training a run of its own with "
                "mlmetrics.init(), and leave a loop of your own when mlmetrics.should_stop() is "
                "true.",
            )
