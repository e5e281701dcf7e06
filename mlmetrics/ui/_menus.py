"""Rewords advice that names a flag or an argument, for a page on which a menu does that."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

_MENUS = {
    "over": "Repeats over",
    "group-by": "Group by",
    "stat": "Statistic",
    "tasks": "Tasks",
    "baseline": "Baseline",
}
_FLAG = rf"--({'|'.join(_MENUS)}) ([^\s,;`]*[^\s,;`.])"
_ADVICE = {
    r"Record params in init\(\)": "Record their params",
    r"give the metric, or pass objective= to init\(\)": "choose one in the Objective menu",
    r"Give --test-train-ratio": "Give the runs the label test_train_ratio",
    r"with --group-by, or leave out a task with --where": 'in "Group by", or filter a task out',
    r"give the mode, min or max": "choose lower or higher in the Better menu",
    r"give the metric and the mode, or choose the runs of one objective": (
        "choose one job, or choose in the Objective and Better menus"
    ),
}
# The fields of an answer that hold the package's own sentences.
_MESSAGES = ("error", "notes")


def reworded(answer: Mapping[str, Any]) -> Mapping[str, Any]:
    return {**answer, **{name: _all(answer[name]) for name in _MESSAGES if name in answer}}


def _all(texts: str | list[str]) -> str | list[str]:
    return _one(texts) if isinstance(texts, str) else list(map(_one, texts))


def _one(text: str) -> str:
    for advice, instead in _ADVICE.items():
        text = re.sub(advice, instead, text)
    return re.sub(rf"\b([Gg]ive|[Aa]dd|[Uu]se) {_FLAG}", _choice, text)


def _choice(found: re.Match[str]) -> str:
    verb = "Set" if found[1][0].isupper() else "set"
    return f'{verb} the Sweep view\'s "{_MENUS[found[2]]}" to {found[3]}'
