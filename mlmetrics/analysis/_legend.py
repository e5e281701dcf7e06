"""What tells curves apart: short labels for runs, and classes of a param's values for colours."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from mlmetrics._model.identity import is_generated, short_id
from mlmetrics._model.values import as_number, param_key
from mlmetrics._model.where import ABSENT, lookup
from mlmetrics.analysis._grouping import group_runs
from mlmetrics.analysis._wording import param_value
from mlmetrics.readers import RunView

# Up to so many runs, there is room for ids and params both.
_FEW = 10
_USUAL_PARAMS, _MOST_PARAMS = 3, 5
_MOST_CLASSES, _RANGES = 10, 6
_EMPTY_WORDS = ("", "name", "type", "id", "_target_")


def run_labels(runs: Sequence[RunView]) -> list[str]:
    """For each run its name, else the params that tell it apart, with its id if that helps."""
    grouping = group_runs(runs)
    held = [run.params for run in runs]
    names = [n for n in (*grouping.by, *grouping.over) if any(n in run.params for run in runs)]
    params = param_labels(held, names)
    suffice = len(set(params)) == len(runs) and all(params)
    several_jobs = len({run.job for run in runs}) > 1
    labels = []
    for run, text in zip(runs, params, strict=True):
        own = f"{run.job}/{short_id(run.run_id)}" if several_jobs else short_id(run.run_id)
        if suffice and not several_jobs and (len(runs) > _FEW or is_generated(run.run_id)):
            own = ""
        elif len(runs) > _FEW and not suffice:
            text = ""
        labels.append("  ".join(filter(None, (own, text))))
    given = [run.name for run in runs]
    return [
        name if name and given.count(name) == 1 else label
        for name, label in zip(given, labels, strict=True)
    ]


def param_labels(rows: Sequence[Mapping[str, Any]], names: Sequence[str]) -> list[str]:
    """`lr=0.01 seed=2` for each row. Of many params, those that tell the most rows apart."""
    columns = {name: [row.get(name, ABSENT) for row in rows] for name in names}
    exact = {name: _texts(column) for name, column in columns.items()}

    def told_apart(texts: Mapping[str, list[str]], chosen: Sequence[str]) -> int:
        return len(set(zip(*(texts[name] for name in chosen), strict=True)))

    kept: list[str] = []
    while len(kept) < _MOST_PARAMS and (rest := [name for name in names if name not in kept]):
        best = max(rest, key=lambda n: (told_apart(exact, [*kept, n]), len(set(exact[n])), -len(n)))
        if len(kept) >= _USUAL_PARAMS and told_apart(exact, [*kept, best]) == told_apart(
            exact, kept
        ):
            break
        kept.append(best)
    shown = [name for name in names if name in kept]
    texts = {name: _texts(columns[name], rounded=True) for name in shown}
    if told_apart(texts, shown) < told_apart(exact, shown):
        texts = exact
    ends = [name.rpartition(".")[2] for name in shown]
    # `optimizer.lr` is `lr`, but `optimizer.name` says nothing as `name`.
    short = {
        name: end if ends.count(end) == 1 and end not in _EMPTY_WORDS else name
        for name, end in zip(shown, ends, strict=True)
    }
    return [
        " ".join(f"{short[name]}={texts[name][row]}" for name in shown if texts[name][row])
        for row in range(len(rows))
    ]


class Classes(NamedTuple):
    """Each run's class, as an index into `labels`. They are `ordered` if they are numbers."""

    of_run: list[int]
    labels: list[str]
    ordered: bool


def colour_classes(runs: Sequence[RunView], name: str) -> Classes:
    """A class for each value of a param, label or metric. Many numbers are put into ranges."""
    values = list(map(lookup(name, runs)[1], runs))
    distinct = list({param_key(v): v for v in values if v is not ABSENT}.values())
    numbers = {param_key(v): n for v in distinct if (n := as_number(v)) is not None}
    ordered = len(numbers) == len(distinct) and not any(map(math.isnan, numbers.values()))
    distinct.sort(key=(lambda value: numbers[param_key(value)]) if ordered else param_key)
    count = _RANGES if ordered and len(distinct) > _MOST_CLASSES else len(distinct)
    index = {param_key(v): n * count // len(distinct) for n, v in enumerate(distinct)}
    members: list[list[str]] = [[] for _ in range(count)]
    for value, text in zip(distinct, _texts(distinct), strict=True):
        members[index[param_key(value)]].append(text)
    labels = [f"{name}={m[0]} to {m[-1]}" if m[1:] else f"{name}={m[0]}" for m in members]
    of_run = [count if value is ABSENT else index[param_key(value)] for value in values]
    if count in of_run:
        return Classes(of_run, [*labels, f"no {name}"], False)
    return Classes(of_run, labels, ordered)


def _texts(values: Sequence[Any], *, rounded: bool = False) -> list[str]:
    """Numbers get three digits, or unless `rounded` as many as it takes to tell them apart."""
    floats = {value for value in values if isinstance(value, float) and math.isfinite(value)}
    digits = next(n for n in range(3, 18) if len({f"{v:.{n}g}" for v in floats}) == len(floats))
    return [
        "" if value is ABSENT else param_value(value, 3 if rounded else digits) for value in values
    ]
