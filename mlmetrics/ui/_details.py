"""What analysis says of a sweep, a run or two runs, in the form that the page shows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from mlmetrics._model import Objective
from mlmetrics._model.measures import is_timing
from mlmetrics._model.ranking import Ranking
from mlmetrics._util import format
from mlmetrics._util.checks import one_of
from mlmetrics.analysis import Change, Comparison, Group, compare, diff
from mlmetrics.analysis._attention import time_spent_if_quick
from mlmetrics.analysis._importance import assess
from mlmetrics.analysis._overview import interest, metric_names
from mlmetrics.analysis._paper import FORMATS, runs_that_count
from mlmetrics.analysis._verdict import lead
from mlmetrics.readers import RunView
from mlmetrics.readers._csv import csv_lines
from mlmetrics.ui._catalog import key_of
from mlmetrics.ui._scope import Query, Scope
from mlmetrics.ui._table import param_texts, ranking_of, row, row_in

# static/types.d.ts describes each of these.
Answer = Mapping[str, Any]


def _compared(scope: Scope, query: Query) -> Comparison:
    return compare(
        scope.runs,
        scope.metric,
        scope.mode,
        over=scope.over,
        group_by=query.all("group_by") or None,
        by=scope.by,
        stat=query.get("stat") or "mean",
        at=query.get("at"),
        tasks=query.get("tasks"),
        baseline=query.all("baseline"),
    )


def paper(scope: Scope, query: Query) -> Answer:
    write = FORMATS[one_of(query.get("format") or "", "format", tuple(FORMATS))]
    return {"text": write(_compared(scope, query))}


def comparison(scope: Scope, query: Query) -> Answer:
    result = _compared(scope, query)
    groups = list(map(_group, result.groups, group_params(result)))
    return {**vars(result), "groups": groups, "lead": lead(result)}


def _group(group: Group, params: Sequence[str | None]) -> Answer:
    figures = ("n", "mean", "sd", "interval", "contender", "gap", "gap_interval")
    return {
        **vars(group),
        "params": params,
        "runs": list(map(key_of, group.runs)),
        "values": () if group.tasks else group.values,
        "others": None,
        "tasks": [{name: getattr(each, name) for name in figures} for each in group.tasks.values()],
        "counted": runs_that_count(group),
        "test": f"run='{group.runs[0].job}/{group.runs[0].run_id}'",
    }


def group_params(result: Comparison) -> list[list[str | None]]:
    held = [group.params for group in result.groups]
    columns = [param_texts(held, name) for name in result.group_by]
    return [[column[index] for column in columns] for index in range(len(held))]


def importance(scope: Scope) -> Answer:
    result = assess(scope.runs, scope.metric, scope.mode, over=scope.over, by=scope.by)
    return {
        "shares": list(result.shares.items()),
        "notes": [*result.warnings, *result.notes],
        "verdict": result.verdict,
    }


def csv(scope: Scope) -> Answer:
    header, *lines = csv_lines(scope.runs)
    return {"header": header, "lines": list(zip(map(key_of, scope.runs), lines, strict=True))}


def run_page(scope: Scope, key: str) -> Answer:
    return run_detail(scope.snapshot.run(key), scope)


def run_detail(run: RunView, scope: Scope | None = None) -> Answer:
    """With a `scope`, the run is judged as the others in it are."""
    objective = scope.standings.ranking if scope else None
    spent = time_spent_if_quick(run) if scope else None
    return {
        "row": row_in(scope, run) if scope else row(run, ""),
        "media": list(run.media.items()),
        "note": run.note,
        "params": _pairs(run.params),
        "labels": _pairs(run.labels),
        "provenance": _pairs(run.provenance or {}),
        "attempts": run.attempts,
        "parent": run.parent,
        "alerts": run.alerts,
        "time_spent": spent and {**vars(spent), "parts": spent.largest_first()},
        "metrics": [_metric(run, name, objective) for name in metric_names([run])],
    }


def _pairs(values: Mapping[str, Any]) -> list[tuple[str, str]]:
    return [(name, format.param(values[name], exact=True)) for name in sorted(values)]


def _metric(run: RunView, name: str, objective: Ranking | None) -> Answer:
    ranking, summary = ranking_of(name, [run]), run.metrics[name]
    if objective and objective.metric == name:
        ranking = Ranking(name, objective.mode)
    best, step = ranking.point(run) if ranking.by == "best" else (None, None)
    last = {"name": name, "last": summary.last, "step": summary.step, "count": summary.count}
    return {
        **last,
        "timing": is_timing(name),
        "mode": ranking.mode,
        "best": best,
        "best_step": step,
    }


def difference(scope: Scope, query: Query) -> Answer:
    if len(keys := query.all("id")) != 2:
        raise ValueError("select two runs to see their difference")
    judged = runs = list(map(scope.snapshot.run, keys))
    if (scope.metric or scope.mode) and (chosen := scope.standings.ranking):
        judged = [replace(run, objective=Objective(chosen.metric, chosen.mode)) for run in runs]
    result = diff(*judged, by=scope.by)
    sections = {
        "Outcome": result.outcome,
        "Params": result.params,
        "Labels": result.labels,
        "Provenance": result.provenance,
    }
    return {
        "rows": [row_in(scope, run) for run in runs],
        "sections": [(title, _changes(changes)) for title, changes in sections.items() if changes],
        "metrics": sorted(result.metrics, key=lambda each: interest(each.metric)),
        "notes": result.notes,
        "verdict": result.verdict,
    }


def _changes(changes: Sequence[Change]) -> list[tuple[str, str | None, str | None]]:
    return [
        (
            change.name,
            None if change.only_in == "b" else format.param(change.a, exact=True),
            None if change.only_in == "a" else format.param(change.b, exact=True),
        )
        for change in changes
    ]
