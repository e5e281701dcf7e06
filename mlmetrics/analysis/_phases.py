"""Metrics that belong together: one measure in several phases, and curves that repeat another."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence

from mlmetrics._model import RunInfo, Summary
from mlmetrics._model.names import PHASES

# The order of the lines in a shared panel, which also chooses their dashes.
ORDER = ("val", "train", "test", "batch")
_BATCH, _EPOCH = "train/batch_", "train/"


def overlays(runs: Sequence[RunInfo]) -> list[Mapping[str, str]]:
    """Each set of metrics that can share a panel, by phase: `val/loss` and `train/loss`.

    A name without a phase is of training, as Keras's `loss` is beside `val_loss`. Batch records
    join only where no run has a curve of epochs.
    """
    names = sorted({name for run in runs for name in run.metrics})
    found: dict[tuple[str, ...], dict[str, str]] = defaultdict(dict)
    for name, (phase, measure) in sorted(
        zip(names, map(_split, names), strict=True), key=lambda each: each[1][0] is None
    ):
        if name.startswith(_BATCH) and not _has_curve(runs, _of_epochs(name)):
            phase, measure = "batch", measure[1:]
        found[measure].setdefault(phase or "train", name)
    return [
        {phase: held[phase] for phase in ORDER if phase in held}
        for held in found.values()
        if len(held) > 1 and ("val" in held or "test" in held)
    ]


def repeats(run: RunInfo) -> list[str]:
    """The batch records that are also the epochs' means, as when an epoch is a few steps."""
    return [
        name
        for name, summary in run.metrics.items()
        if name.startswith(_BATCH) and _is_same(summary, run.metrics.get(_of_epochs(name)))
    ]


def without_repeats(names: Sequence[str], runs: Sequence[RunInfo]) -> list[str]:
    """Less each metric whose curve, in every run, is that of another of `names`."""
    repeated = [set(repeats(run)) for run in runs]

    def is_repeat(name: str) -> bool:
        pairs = zip(runs, repeated, strict=True)
        return all(name in held for run, held in pairs if name in run.metrics)

    return [
        name
        for name in names
        if not (name.startswith(_BATCH) and _of_epochs(name) in names and is_repeat(name))
    ]


def _split(name: str) -> tuple[str | None, tuple[str, ...]]:
    parts = re.split(r"[/_.\s-]+", name.lower())
    for index, part in enumerate(parts):
        if part in PHASES:
            return PHASES[part], (*parts[:index], *parts[index + 1 :])
    return None, tuple(parts)


def _of_epochs(name: str) -> str:
    return _EPOCH + name.removeprefix(_BATCH)


def _has_curve(runs: Sequence[RunInfo], name: str) -> bool:
    return any(run.metrics[name].count > 1 for run in runs if name in run.metrics)


def _is_same(a: Summary, b: Summary | None) -> bool:
    """With as many records as epochs, each epoch has one. Its mean is then that record."""
    if b is None or (a.count, a.step) != (b.count, b.step):
        return False
    pairs = (a.last, b.last), (a.min or 0, b.min or 0), (a.max or 0, b.max or 0)
    return all(math.isclose(x, y, rel_tol=1e-6) or (x != x and y != y) for x, y in pairs)
