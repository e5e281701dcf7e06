"""How Keras, Lightning, Transformers and Estimator spell what the adapters record."""

from __future__ import annotations

import enum
import posixpath
import re
from collections.abc import Callable, Collection
from typing import NamedTuple

from mlmetrics._model.names import PHASES


class Steps(enum.Enum):
    """What a tag's steps count."""

    UPDATES = enum.auto()
    FROM_ZERO = enum.auto()
    EPOCHS = enum.auto()


class Spelling(NamedTuple):
    """A name in two parts. Aliases apply to `metric`."""

    scope: str
    metric: str
    steps: Steps = Steps.UPDATES


class Folder(NamedTuple):
    """A directory of a run. `name` is its path there, and `leaf` its own name."""

    name: str
    leaf: str
    # All its tags, also those that are not scalars.
    tags: Collection[str]
    has_file: Callable[[str], bool]


Dialect = Callable[[str], Spelling | None]


def dialect_of(folder: Folder) -> Dialect:
    """Tells the framework by what it writes before its first metric, so the answer is stable."""
    here = posixpath.join(folder.name, "")
    parent = posixpath.join(posixpath.dirname(folder.name), "")
    if folder.leaf in ("train", "validation"):
        return lambda tag: keras_spelling(parent, folder.leaf, tag)
    if folder.name and (match := re.fullmatch(r"eval(?:_(.+))?", folder.leaf)):
        return lambda tag: _estimator_evaluation(parent, match[1], tag)
    if "args/text_summary" in folder.tags:
        return lambda tag: _transformers(here, tag)
    if (
        "hp_metric" in folder.tags
        or re.fullmatch(r"version_\d+", folder.leaf)
        or folder.has_file("hparams.yaml")
    ):
        return lambda tag: lightning_spelling(here, tag)
    if "global_step/sec" in folder.tags or folder.has_file("graph.pbtxt"):
        return lambda tag: _estimator(here, tag)
    return lambda tag: None


def keras_spelling(prefix: str, leaf: str, tag: str) -> Spelling | None:
    period, _, metric = tag.partition("_")
    if not metric or period not in ("epoch", "batch"):
        return None
    if period == "batch":
        return Spelling(f"{prefix}train/batch_", metric) if leaf == "train" else None
    if leaf == "validation":
        return Spelling(f"{prefix}val/", metric, Steps.EPOCHS)
    scope = {"learning_rate": "", "lr": "", "steps_per_second": "perf/"}.get(metric, "train/")
    return Spelling(prefix + scope, "learning_rate" if metric == "lr" else metric, Steps.EPOCHS)


# As in the Lightning adapter, `dev` is not taken for a phase: it also stands for "deviation".
_PHASE_WORDS = "|".join(word for word in PHASES if word != "dev")
_LIGHTNING = re.compile(rf"(?:({_PHASE_WORDS})[_/])?(.+?)(_step|_epoch)?(?:/dataloader_idx_(\d+))?")


def lightning_spelling(prefix: str, tag: str) -> Spelling | None:
    match = _LIGHTNING.fullmatch(tag)
    if not match or tag == "hp_metric":
        return None
    word, metric, period, loader = match.groups()
    phase = PHASES.get(word)
    if rate := re.fullmatch(
        r"lr-[^/]+(?:/pg(\d{1,9})|/(.+))?(?<!-momentum)(?<!-weight_decay)", tag
    ):
        group = int(rate[1]) - 1 if rate[1] else rate[2]
        name = f"learning_rate/{group}" if group else "learning_rate"
        return Spelling(prefix, name, Steps.FROM_ZERO)
    if phase not in (None, "train"):
        if period == "_step":  # Its steps count the batches of all passes.
            return None
        scope = f"{prefix}{phase}/{loader + '/' if loader else ''}"
        # A test comes after `fit`, by when the last step has been counted.
        return Spelling(scope, metric, Steps.UPDATES if phase == "test" else Steps.FROM_ZERO)
    if phase or period:
        scope = "train/batch_" if period == "_step" else "train/"
        return Spelling(prefix + scope, metric, Steps.FROM_ZERO)
    return Spelling(prefix + tag, "", Steps.FROM_ZERO)


def _transformers(prefix: str, tag: str) -> Spelling | None:
    phase, _, metric = tag.partition("/")
    if phase in ("eval", "test") and metric:
        return Spelling(f"{prefix}{PHASES[phase]}/", metric)
    if phase != "train" or not metric or metric.startswith(("train_", "total_", "num_input_")):
        return None  # These sum up the whole run.
    if metric in ("learning_rate", "epoch"):
        return Spelling(prefix, metric)
    return Spelling(f"{prefix}train/batch_", metric)


def _estimator(prefix: str, tag: str) -> Spelling | None:
    if tag == "global_step/sec":
        return Spelling(f"{prefix}perf/", "steps_per_second")
    if tag == "learning_rate" or "/" in tag:
        return None
    return Spelling(f"{prefix}train/batch_", tag)


def _estimator_evaluation(prefix: str, name: str | None, tag: str) -> Spelling:
    return Spelling(f"{prefix}val/{name + '/' if name else ''}", tag)
