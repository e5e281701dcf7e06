"""Sorts what a LightningModule gives to `self.log` into batch means and values of a whole pass.

Loggers and `callback_metrics` get only some steps' values, renamed, mixed with those of earlier
batches and without batch sizes. So this patches `log` of the private `Trainer._results`.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import Any

from mlmetrics._host.patches import MethodPatch
from mlmetrics._model.scalars import flatten_values, not_as_text
from mlmetrics.adapters._common.means import per_class, to_float
from mlmetrics.adapters._common.names import EVALUATION_WORDS
from mlmetrics.adapters._common.tracker import EpochTracker
from mlmetrics.adapters.lightning._packages import locals_of

_TRAINING = re.compile(r"^train(ing)?[_/](?=.)|(?<=.)[_/]train(ing)?$")
_WORDS = "|".join(EVALUATION_WORDS)
_EVALUATION = re.compile(rf"^({_WORDS})[_/](?=.)|(?<=.)[_/]({_WORDS})$")


class LoggedValues:
    """What a module logs in training, validation or testing, whichever is about to begin."""

    def __init__(
        self,
        trainer: Any,
        callback: Any,
        tracker: EpochTracker,
        scope: str,
        on_logged: Callable[[], None],
    ) -> None:
        self.scope, self._callback = scope, callback
        self.places: dict[str, tuple[str, str]] = {}  # the scope and metric of each logged name
        self.size: int | None = None  # of the current batch
        self._trainer, self._tracker, self._on_logged = trainer, tracker, on_logged
        self._phase = _TRAINING if trainer.training else _EVALUATION
        self._owners: dict[tuple[str, str], object] = {}
        # For each value that Lightning reduces itself: its name there, and our scope and name.
        self._reduced: dict[str, tuple[str, str]] = {}
        self._patch: MethodPatch | None = None
        self._results: Any = getattr(trainer, "_results", None)
        if hasattr(self._results, "log"):
            self._patch = MethodPatch(self._results, "log", self._listen)
            with tracker.guard:
                self._catch_up()
        else:
            tracker.warn(
                "This version of Lightning hides what self.log is given, so only the loss that "
                "training_step returns is recorded. Record other values with mlmetrics.log()."
            )

    @property
    def loader(self) -> int | None:
        """The index of the current data loader, if there are several."""
        return getattr(self._results, "dataloader_idx", None)

    def returned(self, loss: Any) -> None:
        """The loss that a training step returns is recorded unless the module logs one."""
        if self._owns(self.scope, "loss", "returned"):
            # Lightning has divided it for accumulation.
            loss = loss * self._trainer.accumulate_grad_batches
            self._tracker.add({"loss": loss}, self.size or 1)

    def log_reduced(self, *, complete: bool = True) -> None:
        """Record Lightning's own values, if the epoch or pass is `complete`. Call on every rank."""
        keys, self._reduced = self._reduced if complete else {}, {}
        with self._tracker.guard:
            known = self._trainer.logged_metrics if keys else {}
            for scope in dict.fromkeys(scope for scope, _ in keys.values()):
                values = {m: known[k] for k, (s, m) in keys.items() if s == scope and k in known}
                self._tracker.log(values, scope=scope)

    def close(self) -> None:
        if self._patch:
            self._patch.remove()

    def _catch_up(self) -> None:
        """Take what earlier callbacks have logged in the hook that is being called."""
        for result in self._results.values():
            meta = result.meta
            if not result.has_reset and re.fullmatch("on_[a-z]+_start", meta.fx) and meta.logger:
                self._sort(meta.fx, meta.name, None, vars(meta))

    def _listen(self, _: None, hook: str, name: str, value: Any, **how: Any) -> None:
        with self._tracker.guard:
            # Lightning's finders take the callbacks away while they try rates or batch sizes.
            is_trying = self._callback not in self._trainer.callbacks
            # "step" is how a module overrides its loggers' step.
            if how["logger"] is not False and name != "step" and not is_trying:
                self._sort(hook, name, value, how)

    def _sort(self, hook: str, name: str, value: Any, how: Mapping[str, Any]) -> None:
        is_object = hasattr(value, "compute")  # of torchmetrics
        reduction = getattr(how["reduce_fx"], "__name__", how["reduce_fx"]).lower()
        of_batch = "_batch_" in hook or not hook.endswith(("_start", "_end"))
        scope = self.scope if of_batch else self.scope.partition("/")[0] + "/"
        # `val_loss` is the metric `loss`, unless something else has come to mean that.
        metric = self._phase.sub("", name, count=1)
        if not self._owns(scope, metric, (name, of_batch)):
            metric = name if name != metric else f"{name}_2"
        key = f"{name}_epoch" if how["on_step"] else name
        if how["add_dataloader_idx"] and self.loader is not None:
            key += f"/dataloader_idx_{self.loader}"
        self.places[name] = self.places[key] = scope, metric
        is_mean = reduction in ("mean", "avg") and not is_object
        if is_object and (scope, metric) == ("train/", "loss"):  # else there is no curve to watch
            is_mean = type(value).__name__ == "MeanMetric" and value._forward_cache is not None
        if not how["on_epoch"] or (of_batch and is_mean):
            value = value._forward_cache if is_object else value
            weight = how["batch_size"] if how["batch_size"] is not None else self.size or 1
            if value is not None:
                self._tracker.add({metric: value}, weight)
            return
        self._reduced[key] = scope, metric
        if hook == "on_train_epoch_end":  # no callback's hook follows the module's
            self.log_reduced()
            self._on_logged()

    def _owns(self, scope: str, metric: str, source: object) -> bool:
        return self._owners.setdefault((scope, metric), source) == source


class DirectValues:
    """What goes to the loggers without `self.log`, as from a LearningRateMonitor."""

    def __init__(self, trainer: Any, tracker: EpochTracker) -> None:
        self._tracker = tracker
        self._latest: dict[Any, object] = {}  # A monitor gives each logger the same.
        self._patches = [MethodPatch(each, "log_metrics", self._listen) for each in trainer.loggers]

    def close(self) -> None:
        for patch in self._patches:
            patch.remove()

    def _listen(self, _: None, metrics: Any = None, *__: Any, **___: Any) -> None:
        with self._tracker.guard:
            if locals_of("log_metrics") or not isinstance(metrics, Mapping):
                return  # The Trainer hands on what `self.log` was given.
            values = {}
            for name, value in flatten_values(per_class(metrics)):
                seen = self._tracker.step, repr(number := to_float(value))
                if name not in ("epoch", "step") and self._latest.get(name) != seen:
                    self._latest[name] = seen
                    values[name] = not_as_text(value) if number is None else number
            self._tracker.log(values)
