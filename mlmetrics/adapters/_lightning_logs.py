"""Sorts what a LightningModule gives to `self.log` into batch means and values of a whole pass.

Loggers and `callback_metrics` get it thinned, renamed and left over from earlier batches, and
without its batch size. So this listens where `self.log` hands it to the loop's results.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import Any

from mlmetrics.adapters._recorder import Recorder
from mlmetrics.adapters._tap import Tap

_TRAINING = re.compile(r"^train(ing)?[_/](?=.)|(?<=.)[_/]train(ing)?$")
_WORDS = "val|valid|validation|eval|test"
_EVALUATION = re.compile(rf"^({_WORDS})[_/](?=.)|(?<=.)[_/]({_WORDS})$")


class Logs:
    """Of training, validation or testing, whichever the trainer is about to do."""

    def __init__(self, trainer: Any, recorder: Recorder, published: Callable[[], None]) -> None:
        self.scope = "train/"
        self.size: int | None = None  # of the current batch
        self.has_loss = False
        self._trainer, self._recorder, self._published = trainer, recorder, published
        self._phase = _TRAINING if trainer.training else _EVALUATION
        self._owners: dict[tuple[str, str], str] = {}
        # Lightning's name of each value that it works out itself, and our scope and name.
        self._whole: dict[str, tuple[str, str]] = {}
        self._tap: Tap | None = None
        with recorder.guard:  # these are private, so another Lightning may not have them
            self._results = trainer._results
            self._tap = Tap(self._results, "log", self._listen)

    @property
    def loader(self) -> int | None:
        """The index of the current data loader, if there are several."""
        return self._results.dataloader_idx  # type: ignore[no-any-return]

    def publish_whole(self) -> None:
        """Call this when the epoch or pass is over, on every rank."""
        whole, self._whole = self._whole, {}
        known = self._trainer.logged_metrics if whole else {}
        for scope in dict.fromkeys(scope for scope, _ in whole.values()):
            values = {m: known[key] for key, (s, m) in whole.items() if s == scope and key in known}
            self._recorder.publish(scope, values)

    def forget_whole(self) -> None:
        self._whole.clear()

    def close(self) -> None:
        if self._tap:
            self._tap.remove()

    def _listen(self, _: None, hook: str, name: str, value: Any, **how: Any) -> None:
        with self._recorder.guard:
            # "step" is how a module overrides its loggers' step.
            if how["logger"] is not False and name != "step":
                self._sort(hook, name, value, how)

    def _sort(self, hook: str, name: str, value: Any, how: Mapping[str, Any]) -> None:
        metric = self._short(name)
        self.has_loss |= metric == "loss"
        is_object = hasattr(value, "compute")  # of torchmetrics
        reduction = getattr(how["reduce_fx"], "__name__", how["reduce_fx"]).lower()
        of_batch = "_batch_" in hook or not hook.endswith(("_start", "_end"))
        if not how["on_epoch"] or (of_batch and reduction in ("mean", "avg") and not is_object):
            value = value._forward_cache if is_object else value
            weight = how["batch_size"] if how["batch_size"] is not None else self.size or 1
            if value is not None:
                self._recorder.add({metric: value}, weight)
            return
        key = name + "_epoch" * how["on_step"]
        if how["add_dataloader_idx"] and self.loader is not None:
            key += f"/dataloader_idx_{self.loader}"
        self._whole[key] = self.scope if of_batch else self.scope.partition("/")[0] + "/", metric
        if hook == "on_train_epoch_end":  # no callback's hook follows the module's
            self.publish_whole()
            self._published()

    def _short(self, name: str) -> str:
        """`val_loss` is the metric `loss`, unless another name has come to mean that."""
        short = self._phase.sub("", name, count=1)
        if self._owners.setdefault((self.scope, short), name) == name:
            return short
        return name if name != short else f"{name}_2"
