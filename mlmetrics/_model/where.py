"""Tests such as `lr<0.01` that choose runs. They are parsed, and never evaluated as code."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from mlmetrics._model import RunInfo, listing, training_time
from mlmetrics._model.identity import find
from mlmetrics._model.objective import mode_of
from mlmetrics._model.outcome import OUTCOMES, outcome_of, step_of
from mlmetrics._model.ranking import Ranking
from mlmetrics._model.values import as_number, holds, param_key
from mlmetrics._util.checks import one_of
from mlmetrics._util.log import short_repr

_Run = TypeVar("_Run", bound=RunInfo)
_Getter = Callable[[RunInfo], Any]

MAX_LENGTH = 4096
ABSENT = object()

_OPERATOR = re.compile(r"[<>=!]=|[<>=]")
_QUOTES = ("'", '"')
_FIELDS = {"state": "state", "job": "job", "run": "run_id"}
# This label is a set, joined with commas. A run passes `tags=a,b` if it has both.
_TAGS = ("tags", "label.tags")
_WORDS = {"true": True, "false": False, "none": None, "null": None}


class UnknownName(LookupError):
    """Raised for a name that is no param, label or metric of any of the runs."""


@dataclass(frozen=True)
class Test:
    """`name operator operand`. An operand that was `quoted` is text, whatever it looks like."""

    name: str
    operator: str
    operand: str
    quoted: bool = False

    @property
    def number(self) -> float | None:
        return None if self.quoted else as_number(self.operand)

    def __str__(self) -> str:
        return f"{self.name}{self.operator}{repr(self.operand) if self.quoted else self.operand}"


def parse(tests: str | Iterable[str]) -> list[Test]:
    """One test or several. Raises ValueError for text that is not a test."""
    return [_parse(text) for text in ([tests] if isinstance(tests, str) else tests)]


def select(runs: Sequence[_Run], tests: Iterable[Test], *, strict: bool = True) -> list[_Run]:
    """The runs that pass every test. Unless `strict`, a name that no run has is no error."""
    kept = list(runs)
    for test in tests if runs else ():
        try:
            kind, get = lookup(test.name, runs)
        except UnknownName:
            if strict:
                raise
            kind, get = "param", lambda run: ABSENT
        _check_operand(test, kind, [v for v in map(get, runs) if v is not ABSENT])
        if kind == "field" and (named := _named(test, runs)) is not None:
            kept = [run for run in kept if (id(run) in named) == (test.operator == "=")]
        else:
            kept = [run for run in kept if _passes(get(run), test, kind)]
    return kept


def _named(test: Test, runs: Sequence[RunInfo]) -> set[int] | None:
    """The runs that the operand names, for the fields that have more than one spelling."""
    if test.operator not in ("=", "!="):
        return None
    if test.name == "run":
        return set(map(id, find(runs, test.operand, loose=False)))
    if test.name == "state":
        return {id(run) for run in runs if test.operand in (run.state, outcome_of(run))}
    if test.name == "outcome":
        wanted = one_of(test.operand.lower(), "outcome", OUTCOMES)
        return {id(run) for run in runs if outcome_of(run) == wanted}
    return None


def lookup(name: str, runs: Sequence[RunInfo]) -> tuple[str, _Getter]:
    """What `name` is, and a function that gives a run's value of it, or `ABSENT`."""
    if name in _FIELDS:
        return "field", lambda run: getattr(run, _FIELDS[name])
    prefix, _, rest = name.partition(".")
    for wanted, key in ((None, name), (prefix, rest)):
        if wanted in (None, "param") and any(key in run.params for run in runs):
            return "param", _item("params", key)
        if wanted in (None, "label") and any(key in run.labels for run in runs):
            return "label", _item("labels", key)
        if wanted in (None, "metric", "last", "min", "max") and any(key in r.metrics for r in runs):
            mode = mode_of(key, runs) if wanted in (None, "metric") else wanted
            return "metric", _reading(key, mode)
    if any(name in (run.provenance or ()) for run in runs):
        return "label", lambda run: (run.provenance or {}).get(name, ABSENT)
    if name in ("name", "note"):
        return "field", lambda run: getattr(run, name) or ABSENT
    if name == "outcome":
        return "field", outcome_of
    if name == "step":
        return "metric", lambda run: ABSENT if (step := step_of(run)) is None else step
    if name == "duration":
        return "metric", _duration
    known = {key for run in runs for key in (*run.params, *run.labels, *run.metrics)}
    raise UnknownName(
        f"no run has a param, label or metric {short_repr(name)}; "
        + listing("name", name[:256], known | {*_FIELDS, "outcome", "step", "duration"})
    )


def _duration(run: RunInfo) -> float:
    stop = run.liveness.heartbeat if run.end_time is None else run.end_time
    return training_time(run, run.start_time, stop)


def _item(field: str, key: str) -> _Getter:
    return lambda run: getattr(run, field).get(key, ABSENT)


def _reading(metric: str, mode: str | None) -> _Getter:
    """A metric's extreme, or its last value where it has no mode or no finite value."""
    ranking = Ranking(metric, mode) if mode in ("min", "max") else None

    def get(run: RunInfo) -> Any:
        if metric not in run.metrics:
            return ABSENT
        best = ranking.score(run) if ranking else None
        return run.metrics[metric].last if best is None else best

    return get


def _parse(text: str) -> Test:
    if not isinstance(text, str):
        raise TypeError(f"a test is text such as 'lr<0.01', not {short_repr(text)}")
    if len(text) > MAX_LENGTH:
        raise ValueError(f"a test has at most {MAX_LENGTH:,} characters, not {len(text):,}")
    text = text.strip()
    # A name in quotes may hold an operator.
    start = text.find(text[0], 1) + 1 if text.startswith(_QUOTES) else 0
    found = _OPERATOR.search(text, start)
    name = _unquoted(text[: found.start()].strip()) if found else ""
    written = text[found.end() :].strip() if found else ""
    operand = _unquoted(written)
    if not (found and name and written) or (operand == written and _OPERATOR.search(written)):
        raise ValueError(
            f"{short_repr(text)} is not one test such as 'lr<0.01'. Write a name, one of "
            "= != < <= > >=, and a value, which needs quotes if it holds such a sign"
        )
    test = Test(name, found[0].replace("==", "="), operand, operand != written)
    if test.operator not in ("=", "!=") and test.number is None:
        raise ValueError(f"{short_repr(text)} needs a number after {test.operator}")
    if name == "state":
        return Test(name, test.operator, one_of(operand.lower(), "state", OUTCOMES))
    return test


def _unquoted(text: str) -> str:
    return text[1:-1] if len(text) > 1 and text[0] in _QUOTES and text[-1] == text[0] else text


def _check_operand(test: Test, kind: str, values: list[Any]) -> None:
    """Refuse a test that no run could pass, as it is of another type than the values."""
    numbers = [as_number(value) is not None for value in values]
    if values and test.operator not in ("=", "!=") and not any(numbers):
        other = f"; for a metric of that name write metric.{test.name}" if kind != "field" else ""
        raise ValueError(
            f"{test} compares numbers, but the {kind} {test.name!r} has values such as "
            f"{short_repr(values[0])}{other}"
        )
    only_numbers = values and all(numbers) and not any(isinstance(v, str) for v in values)
    if only_numbers and test.number is None and test.operand.lower() not in ("none", "null"):
        raise ValueError(f"{test} needs a number, since the {kind} {test.name!r} is one")


def _passes(value: Any, test: Test, kind: str) -> bool:
    if value is ABSENT:
        return test.operator == "!="
    number = as_number(value)
    if test.operator not in ("=", "!="):
        return number is not None and holds(number, test.operator, test.number or 0)
    return _equals(value, test, kind) == (test.operator == "=")


def _equals(value: Any, test: Test, kind: str) -> bool:
    if value == test.operand:
        return True
    if kind == "label" and test.name in _TAGS:
        return _tags(test.operand) <= _tags(value)
    if test.quoted or kind in ("field", "label"):  # The version 1.10 is not 1.1.
        return False
    if (number := as_number(value)) is not None:
        return test.number is not None and holds(number, "=", test.number)
    if value is None or isinstance(value, bool):
        return _WORDS.get(test.operand.lower(), ABSENT) is value
    is_list = not isinstance(value, str)
    return is_list and _compact(param_key(value)) == _compact(test.operand)


def _tags(text: str) -> set[str]:
    return {tag.strip() for tag in text.split(",")}


def _compact(text: str) -> str:
    return re.sub(r"[\s'\"]", "", text).lower()
