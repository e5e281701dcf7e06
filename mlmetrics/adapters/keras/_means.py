"""The values of batches, from the running means that Keras keeps.

A batch's `logs` hold means since the epoch began. What the batches since the last record gave is
the growth of each mean's `total` and `count`.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import keras

from mlmetrics._host.interrupts import pass_on_interrupt
from mlmetrics._model.names import ALIASES
from mlmetrics.adapters._common.means import to_float
from mlmetrics.adapters.keras._model import is_stock, on_torch_ranks, read

# A float32 total this many times a batch's share rounds that share by up to 5e-4.
_IMPRECISE_RATIO = 8192


class RunningMean:
    """One `keras.metrics.Mean`, and what it has gained since the last record."""

    def __init__(self, key: str, metric: Any) -> None:
        self.key = key
        self.variables = (metric.total, metric.count)
        self.reset()

    def reset(self) -> None:
        self.imprecise = False
        self.seen = (0.0, 0.0)
        self.batch_count = 0.0  # what one batch adds to the count
        self._gain = (0.0, 0.0)
        self._integral = "loss" not in self.key  # whole numbers, which float32 adds exactly

    def observe(self, total: float, count: float) -> None:
        if (total, count) != self.seen:
            if count < self.seen[1] or (
                count == self.seen[1] and not self.imprecise and count < 2**24
            ):
                self.seen = (0.0, 0.0)  # someone has reset it
            self.gain(total - self.seen[0], count - self.seen[1])
            self.seen = (total, count)

    def gain(self, total: float, count: float) -> None:
        if count:
            self._gain = (self._gain[0] + total, self._gain[1] + count)

    def take(self, batches: int) -> tuple[float, float]:
        gain, self._gain = self._gain, (0.0, 0.0)
        self._integral &= all(float(part).is_integer() and part < 2**23 for part in self.seen)
        if gain[1] > 0 and not self._integral:
            self.batch_count = gain[1] / batches
            for whole, part in zip(self.seen, gain, strict=True):
                too_large = abs(whole) * batches > abs(part) * _IMPRECISE_RATIO
                self.imprecise |= too_large or not math.isfinite(whole)
        return gain


class RunningMeans:
    """Sorts the keys of `logs` into running means, values of one batch, and the rest (an AUC)."""

    def __init__(self, model: Any, logs: Mapping[str, Any]) -> None:
        self.stock = is_stock(model, "train_step")
        self.keys = frozenset(logs)
        self._means: list[RunningMean] = []
        self.plain: list[str] = []
        self.others: list[str] = []
        self.local = local = on_torch_ranks()
        sources = find_sources(model, logs, by_name=self.stock or local)
        for key in logs:
            if _is_mean(sources.get(key)):
                self._means.append(RunningMean(key, sources[key]))
            elif key in sources or self.stock:
                self.others.append(key)
            else:
                self.plain.append(key)
        strategy = getattr(model, "distribute_strategy", None)
        alone = not local and getattr(strategy, "num_replicas_in_sync", 1) == 1
        # Values that a train_step works out by itself might depend on the running means.
        self.can_isolate = alone and not self.plain and hasattr(model, "train_function")

    @property
    def imprecise(self) -> list[RunningMean]:
        return [mean for mean in self._means if mean.imprecise]

    def reset(self) -> None:
        for mean in self._means:
            mean.reset()

    def skip(self) -> None:
        """Leave out what the running means have gained: an evaluation or a later `fit` added it."""
        for mean in self._means:
            mean.seen = (read(mean.variables[0]), read(mean.variables[1]))

    def take(self, logs: Mapping[str, Any], batches: int) -> Iterator[tuple[str, float, float]]:
        """The key, mean and weight of each running mean's last `batches` batches."""
        for mean in self._means:
            total, count = map(read, mean.variables)
            if self.local:
                total = read(logs[mean.key]) * count
            mean.observe(total, count)
            total, count = mean.take(batches)
            if count > 0:
                yield mean.key, total / count, count


def find_sources(model: Any, logs: Mapping[str, Any], *, by_name: bool) -> dict[str, Any]:
    """The metric whose result each key of `logs` is. A custom step may choose any keys."""
    results = list(_results(model))
    sources: dict[str, Any] = {}
    taken: set[int] = set()
    # Values often coincide in the first batch, so keys that name a metric choose first.
    names = {name for name, _, _ in results}
    for key, value in sorted(logs.items(), key=lambda item: item[0] not in names):
        equal = [
            (index, name, metric)
            for index, (name, metric, result) in enumerate(results)
            if index not in taken and (name == key if by_name else _same(result, value))
        ]
        # A GAN has an unused tracker called "loss", and any unused tracker gives 0.
        used = [(i, name, m) for i, name, m in equal if not _is_mean(m) or read(m.count)]
        named = used + equal if by_name or key != "loss" else used
        if candidates := [each for each in named if each[1] == key] or used:
            index, _, sources[key] = candidates[0]
            taken.add(index)
    return sources


def aliases(model: Any, keys: Sequence[str]) -> dict[str, str]:
    """Spellings that need the model to be recognised: `head_acc`, and `auc_1` for `auc`."""
    found = {}
    for key, metric in _named(model):
        heads = [f"{name}_" for name in getattr(model, "output_names", None) or ()]
        if key.endswith(metric.name):
            heads.append(key.removesuffix(metric.name))
        head = max((head for head in heads if key.startswith(head)), key=len, default="")
        name = key.removeprefix(head)
        # Keras numbers the instances of a class through the whole process.
        numbered = re.fullmatch(r"(.+)_\d+", name)
        if numbered and numbered[1].replace("_", "") == type(metric).__name__.lower():
            name = numbered[1]
        if key in keys:
            found[key] = head + ALIASES.get(name, name)
    return found


def _named(model: Any) -> Iterator[tuple[str, Any]]:
    for metric in model.metrics:
        if type(metric).__name__ != "CompileMetrics":
            yield metric.name, metric
        elif metric.built:
            yield from zip(metric.result(), metric.metrics, strict=False)


def _results(model: Any) -> Iterator[tuple[str, Any, Any]]:
    for name, metric in _named(model):
        try:
            result = metric.result()
        except (TypeError, ValueError, AttributeError) as error:  # never updated, so not built
            pass_on_interrupt(error)
            continue
        for key, value in (result if isinstance(result, dict) else {name: result}).items():
            yield key, metric, value


def _is_mean(metric: Any) -> bool:
    # RootMeanSquaredError is a Mean with a result of its own.
    mean = keras.metrics.Mean
    return isinstance(metric, mean) and type(metric).result is mean.result


def _same(first: Any, second: Any) -> bool:
    a, b = to_float(first), to_float(second)
    if a is None or b is None:
        return a is b
    return math.isclose(a, b, rel_tol=1e-6) or (math.isnan(a) and math.isnan(b))
