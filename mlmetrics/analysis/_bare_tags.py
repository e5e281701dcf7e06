"""Names a metric by its tag alone, as a configuration without `use_run_name_prefix` does."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from functools import partial
from heapq import merge
from operator import attrgetter

from mlmetrics._model import Metrics
from mlmetrics._model.history import History, RunningSummary
from mlmetrics._model.loader import Histories
from mlmetrics.analysis._summary_config import STRATEGIES, SummaryConfig
from mlmetrics.readers import RunView


def with_bare_tags(view: RunView, config: SummaryConfig, keys: Iterable[str] = ()) -> RunView:
    """`view`, where `eval/top_1` is `top_1` if the configuration, or one of `keys`, calls it that.

    A tag that several sub-folders have is one metric, with its points in the order of their times.
    """
    # Only this package's own runs have attempts, and the slashes in their names are no folders.
    if config.has_prefixes or (config.has_prefixes is None and view.attempts):
        return view
    named = {*config.per_tag, *config.ignored, *([config.goal.tag] if config.goal else [])}
    for key in keys:
        tag, _, strategy = key.rpartition("_")
        named.add(tag if strategy in STRATEGIES and key not in view.metrics else key)
    others = view.metrics.keys() - named
    parts = {
        tag: found
        for tag in sorted(named - view.metrics.keys())
        if (found := sorted(name for name in others if name.endswith(f"/{tag}")))
    }
    if not parts:
        return view
    load = partial(_load, view, parts)
    metrics = {name: view.metrics[name] for name in view.metrics if not _is_part(name, parts)}
    for tag, found in parts.items():
        merged = RunningSummary.of(load([tag], False)[tag]).summary() if found[1:] else None
        metrics[tag] = merged or view.metrics[found[0]]
    return replace(view, metrics=Metrics(metrics), loader=view.loader._replace(load=load))


def _is_part(name: str, parts: Mapping[str, list[str]]) -> bool:
    return any(name in found for found in parts.values())


def _load(
    view: RunView, parts: Mapping[str, list[str]], names: Collection[str] | None, superseded: bool
) -> Histories:
    wanted = None if names is None else [each for n in names for each in parts.get(n, [n])]
    loaded = view.loader.load(wanted, superseded)
    found = {name: history for name, history in loaded.items() if not _is_part(name, parts)}
    for tag in parts.keys() if names is None else parts.keys() & set(names):
        histories = (loaded.get(name, ()) for name in parts[tag])
        found[tag] = History(merge(*histories, key=attrgetter("timestamp")))
    return found
