"""Reads and checks the configuration of `analysis.summarize`."""

from __future__ import annotations

import json
import os
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mlmetrics._model import MAX_NAMES, NotFound
from mlmetrics._model.names import MAX_GLOB_LENGTH, is_glob, matching
from mlmetrics._util.checks import checked_mode, finite
from mlmetrics._util.log import short_repr

STRATEGIES = ("final", "min", "max", "average", "median")

MAX_BYTES = 2**20
# The characters of all the globs in one list. Each is compiled, and tried on every metric.
MAX_GLOB_TEXT = 10_000

DEFAULTS = "default_aggregation_strategies"
PER_TAG = "metric_to_aggregation_strategies"
IGNORED = "tags_to_ignore"
GOAL = "time_to_accuracy"
PREFIXES = "use_run_name_prefix"

# The sections of a file for ml-testing-accelerators, and its keys that mean nothing here.
COLLECTION, REGRESSION = "metric_collection_config", "regression_test_config"
_UNUSED = ("write_to_bigquery",)


@dataclass(frozen=True)
class Goal:
    tag: str
    threshold: float
    mode: str


@dataclass(frozen=True)
class SummaryConfig:
    defaults: tuple[str, ...]
    per_tag: Mapping[str, tuple[str, ...]]
    ignored: tuple[str, ...]
    goal: Goal | None
    # Whether a metric's name has its event file's sub-folder. None if the file does not say.
    has_prefixes: bool | None = None

    def plan(self, tags: Collection[str]) -> dict[str, tuple[str, ...]]:
        """The strategies of each tag. Its own entry beats a pattern, and an earlier one a later."""
        chosen = {tag: self.per_tag[tag] for tag in tags if tag in self.per_tag}
        for pattern, strategies in self.per_tag.items():
            if not (matches := matching(pattern, tags)):
                raise NotFound("metric", pattern, tags)
            for tag in matches:
                chosen.setdefault(tag, strategies)
        for pattern in self.ignored:
            # A pattern such as system/* suits runs with and without those metrics.
            if not (matches := matching(pattern, tags)) and not is_glob(pattern):
                raise NotFound("metric", pattern, tags)
            chosen |= dict.fromkeys(matches, ())
        return {tag: chosen.get(tag, self.defaults) for tag in sorted(tags)}


def load(config: object) -> Mapping[str, Any]:
    """The mapping that `config` is, or that its file holds."""
    if config is None or isinstance(config, Mapping):
        return config or {}
    if not isinstance(config, str | os.PathLike):
        raise TypeError(f"config must be a mapping or a JSON file's path, not {short_repr(config)}")
    with open(Path(config).expanduser(), "rb") as file:
        data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise ValueError(f"{config} is larger than {MAX_BYTES // 2**20} MiB, which is the limit")
    try:
        # From bytes, json tells UTF-8, UTF-16 and UTF-32 apart, with a BOM or without.
        content = json.loads(data, object_pairs_hook=_unrepeated)
    except json.JSONDecodeError as error:
        where = f"line {error.lineno}, column {error.colno}"
        raise ValueError(f"{config} is not valid JSON: {error.msg} ({where})") from None
    except RecursionError:
        raise ValueError(f"{config} is nested too deeply to be read") from None
    except UnicodeError:
        raise ValueError(f"{config} is in neither UTF-8 nor UTF-16; save it as UTF-8") from None
    except ValueError as error:
        raise ValueError(f"{config}: {error}") from None
    if not isinstance(content, dict):
        raise ValueError(f"{config} must hold a JSON object, not {short_repr(content)}")
    return content


def collection(config: Mapping[str, Any]) -> dict[str, Any]:
    """The summary's part of `config`: its `metric_collection_config`, or else all of it."""
    if COLLECTION in config or REGRESSION in config:
        sections = section(config, "the configuration", (COLLECTION, REGRESSION, "test_name"))
        config = section(sections.get(COLLECTION), COLLECTION)
    # That project's manual has this spelling, and its code the other.
    renamed = {"metric_to_aggregation_strategy": PER_TAG}
    return {renamed.get(key, key): value for key, value in config.items() if key not in _UNUSED}


def parse(config: Mapping[str, Any]) -> SummaryConfig:
    keys = DEFAULTS, PER_TAG, IGNORED, GOAL, PREFIXES
    given = section(config, "the summary configuration", keys)
    return SummaryConfig(
        defaults=_strategies(given.get(DEFAULTS, STRATEGIES[:3]), DEFAULTS),
        per_tag={
            tag: _strategies(strategies, f"{PER_TAG}[{tag!r}]")
            for tag, strategies in section(given.get(PER_TAG), PER_TAG).items()
        },
        ignored=texts(given.get(IGNORED, ()), IGNORED),
        goal=_goal(given[GOAL]) if GOAL in given else None,
        has_prefixes=switch(given[PREFIXES], PREFIXES) if PREFIXES in given else None,
    )


def switch(value: object, source: str) -> bool:
    if (word := str(value).strip().lower()) not in ("true", "false"):
        raise ValueError(f"{source} must be true or false, not {short_repr(value)}")
    return word == "true"


def section(value: object, source: str, keys: tuple[str, ...] | None = None) -> dict[str, Any]:
    """A mapping with only `keys`, if those are given. Null stands for a key left out."""
    if value is None:
        return {}
    if not isinstance(value, Mapping) or not all(isinstance(key, str) for key in value):
        raise ValueError(f"{source} must be a mapping with names as keys, not {short_repr(value)}")
    for key in value:
        if keys and key not in keys:
            known = ", ".join(keys)
            raise ValueError(f"{source} has the unknown key {short_repr(key)}; it takes {known}")
    _check_names(value, source)
    return {key: item for key, item in value.items() if item is not None}


def _goal(value: object) -> Goal:
    required = ("accuracy_tag", "accuracy_threshold")
    given = section(value, GOAL, (*required, "mode"))
    if missing := [key for key in required if key not in given]:
        raise ValueError(f"{GOAL} lacks {' and '.join(missing)}")
    if not isinstance(tag := given["accuracy_tag"], str):
        raise ValueError(f"accuracy_tag must be a metric's name, not {short_repr(tag)}")
    threshold = finite(given["accuracy_threshold"], "accuracy_threshold")
    return Goal(tag, threshold, checked_mode(given.get("mode", "max"), f"the mode of {GOAL}"))


def _strategies(value: object, source: str) -> tuple[str, ...]:
    words = [word.strip() for text in texts(value, source) for word in text.split(",")]
    for word in words:
        if word.lower() not in STRATEGIES:
            raise ValueError(
                f"{source} has the unknown strategy {short_repr(word)}; the strategies are "
                + ", ".join(STRATEGIES)
            )
    return tuple(dict.fromkeys(word.lower() for word in words))


def texts(value: Any, source: str) -> tuple[str, ...]:
    single = isinstance(value, str | Mapping) or not isinstance(value, Iterable)
    items = (value,) if single else tuple(value)
    if not all(isinstance(item, str) for item in items):
        raise ValueError(f"{source} must be a list of names, not {short_repr(value)}")
    _check_names(items, source)
    return items


def _check_names(names: Collection[str], source: str) -> None:
    for what, found, limit in (
        ("names", len(names), MAX_NAMES),
        ("characters in patterns", sum(map(len, filter(is_glob, names))), MAX_GLOB_TEXT),
        ("characters in a name", max(map(len, names), default=0), MAX_GLOB_LENGTH),
    ):
        if found > limit:
            raise ValueError(f"{source} has {found:,} {what}, and the limit is {limit:,}")


def _unrepeated(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    content: dict[str, Any] = {}
    for key, value in pairs:
        if key in content and content[key] != value:
            raise ValueError(f"the key {short_repr(key)} is given twice, with different values")
        content[key] = value
    return content
