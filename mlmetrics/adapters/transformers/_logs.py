"""Sorts what the Trainer logs and evaluates into the run's names, and records each value once."""

from __future__ import annotations

import re
import weakref
from collections.abc import Iterable, Mapping
from typing import Any

from mlmetrics._model.scalars import flatten_values
from mlmetrics._util.log import short_repr
from mlmetrics.adapters._common.means import per_class, to_float
from mlmetrics.adapters._common.names import EVALUATION_WORDS
from mlmetrics.adapters._common.tracker import EpochTracker

_PHASES = {**EVALUATION_WORDS, "predict": "test"}
_PHASE = re.compile(rf"({'|'.join(_PHASES)})[_/](.+)")
_TIMINGS = ("runtime", "samples_per_second", "steps_per_second", "model_preparation_time")
# Logged by the Trainer, and recorded by the common definitions instead.
_STANDARD = {"loss", "learning_rate", "epoch", "step", "train_runtime"}
_SUMMARY = {"train_loss", "total_flos", "train_samples_per_second", "train_steps_per_second"}


class Logs:
    """One evaluation comes as a log, an entry of `log_history` and its metrics, and a subclass or
    another callback may add to any of them, also after this callback has seen it."""

    def __init__(self, state: Any) -> None:
        self.state = state
        self._entries = len(state.log_history)  # those that were read, or are a checkpoint's
        self._watched: list[tuple[Mapping[Any, Any], str | None, int]] = []
        self._prefixes: set[str] = set()
        self._place: object = None
        self._recorded: dict[tuple[str, str], str] = {}  # at that run and step

    def record(self, tracker: EpochTracker, logs: Mapping[Any, Any], phase: str | None) -> None:
        """Record a log, or with a `phase` the metrics of an evaluation."""
        self.record_additions(tracker)
        self._read(tracker, logs, phase)

    def record_additions(self, tracker: EpochTracker) -> None:
        """Record what has been added to the history, or to what was read at this step."""
        history, step = self.state.log_history, self.state.global_step
        entries, self._entries = history[self._entries :], len(history)
        watched, self._watched = self._watched, []
        for logs, phase, size in watched:
            if self._place != (weakref.ref(tracker.run), step):
                break
            if len(logs) == size:
                self._watched.append((logs, phase, size))
            else:
                self._read(tracker, logs, phase)
        for entry in entries:
            if isinstance(entry, Mapping):
                self._read(tracker, entry, None)

    def _read(self, tracker: EpochTracker, logs: Mapping[Any, Any], phase: str | None) -> None:
        if self._place != (place := (weakref.ref(tracker.run), self.state.global_step)):
            self._place, self._recorded, self._watched = place, {}, []
        self._watched = [*self._watched[-9:], (logs, phase, len(logs))]
        scopes: dict[str, dict[str, float]] = {}
        unusable = []
        for key, where, value in self._sorted(logs, phase):
            if (number := to_float(value)) is None:
                unusable.append(short_repr(key))
            elif self._recorded.get(where) != repr(number):  # as text, for NaN's sake
                self._recorded[where] = repr(number)
                scopes.setdefault(where[0], {})[where[1]] = number
        for scope, values in scopes.items():
            tracker.log(values, scope=scope)
        if unusable:
            tracker.warn(
                f"Not recorded, as a metric is one number: {', '.join(sorted(unusable)[:20])}. "
                "Give several numbers as a mapping, such as {class: value}."
            )

    def _sorted(
        self, logs: Mapping[Any, Any], phase: str | None
    ) -> Iterable[tuple[Any, tuple[str, str], Any]]:
        """Each value with its key, and its scope and metric."""
        prefix, skipped = _prefix(logs), _STANDARD
        if prefix == "train" and not phase and self._is_summary(logs):
            prefix, skipped = None, _STANDARD | _SUMMARY
        prefix = prefix or {"val": "eval", "test": "test", None: None}[phase]
        if prefix:
            self._prefixes.add(prefix)
        for key, value in flatten_values(per_class(logs)):
            if value is None or key in skipped or (prefix and key == "num_input_tokens_seen"):
                continue
            if not isinstance(key, str):
                yield key, ("", ""), None
                continue
            scope, metric = scope_and_metric(
                key, [prefix] if prefix else self._prefixes - {"train"}
            )
            if prefix:  # TRL adds `eval_reward` to each set's log, without the set's name.
                own = _scope(prefix, phase or "val")
                scope = own if key.startswith(prefix) or own.startswith(scope) else scope
            if not (scope and metric in _TIMINGS):
                yield key, (scope, metric), value

    def _is_summary(self, logs: Mapping[Any, Any]) -> bool:
        """That of all training, not an evaluation with the prefix "train"."""
        # The callback that prints a log takes this key out of it.
        summaries = (each for each in (logs, *self.state.log_history) if "total_flos" in each)
        return any(each.get("train_runtime") == logs["train_runtime"] for each in summaries)


def scope_and_metric(key: str, prefixes: Iterable[str]) -> tuple[str, str]:
    """("val/wiki/", "loss") for "eval_wiki_loss", if "eval_wiki" is one of `prefixes`."""
    for prefix in sorted(prefixes, key=len, reverse=True):
        if key.startswith(prefix + "_"):
            return _scope(prefix, "val"), key.removeprefix(prefix + "_")
    found = _PHASE.fullmatch(key)
    return (f"{_PHASES[found[1]]}/", found[2]) if found else ("", key)


def _scope(prefix: str, phase: str) -> str:
    first, _, rest = prefix.partition("_")
    phase, name = (_PHASES[first], rest) if first in _PHASES else (phase, prefix)
    return f"{phase}/{name}/" if name else f"{phase}/"


def _prefix(logs: Mapping[Any, Any]) -> str | None:
    """The `metric_key_prefix` of an evaluation, by its timings. They follow the user's metrics."""
    if "loss" in logs:
        return None
    names = [str(k).removesuffix("_runtime") for k in logs if str(k).endswith("_runtime")]
    return next((name for name in reversed(names) if f"{name}_steps_per_second" in logs), None)
