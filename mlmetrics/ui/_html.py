"""A reader, a run and a comparison as HTML tables, for a notebook. This needs no extra."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from html import escape

from mlmetrics._util import format
from mlmetrics._util.redaction import without_secrets
from mlmetrics.analysis import Comparison, Group
from mlmetrics.analysis._paper import runs_that_count
from mlmetrics.analysis._results import LEFT_OUT
from mlmetrics.readers import Reader, RunView
from mlmetrics.ui._catalog import Snapshot
from mlmetrics.ui._details import group_params, run_detail
from mlmetrics.ui._notebook_media import show_media
from mlmetrics.ui._scope import Query, Scope
from mlmetrics.ui._table import Row, Table, table

_MOST_ROWS, _MOST_PARAMS, _MOST_JOBS = 30, 10, 5
_Cells = Sequence[object]


def of_reader(reader: Reader) -> str:
    """A table for each of the latest jobs, since jobs have their own params and metrics."""
    try:
        snapshot = Snapshot(reader.runs(), [reader.location])
    except (OSError, ValueError) as error:
        return _block(_text(f"{reader!r} cannot be read: {without_secrets(str(error))}"))
    if not snapshot.runs:
        return _block(_text(f"There are no runs at {reader.location}."))
    jobs = list(Scope(snapshot, Query()).jobs)
    tables = (table(Scope(snapshot, Query.of({"job": job}))) for job in jobs[:_MOST_JOBS])
    return _block(*map(_of_job, tables), _more(len(jobs) - _MOST_JOBS, "earlier job"))


def _of_job(runs: Table) -> str:
    def cells(row: Row) -> _Cells:
        values = map(_reading, runs.columns, row.values)
        return row.label, row.outcome, row.step, *row.params[:_MOST_PARAMS], *values

    order = f", best first by {runs.objective.metric}" if runs.objective else ""
    columns = map("{} {}".format, runs.kinds, runs.columns)
    headers = "run", "outcome", "step", *runs.params[:_MOST_PARAMS], *columns
    title = _text(f": {format.count(len(runs.rows), 'run')}{order}", bold=runs.job)
    notes = _more(len(runs.params) - _MOST_PARAMS, "more param"), *map(_text, runs.notes)
    return "".join((title, _table(headers, list(map(cells, runs.rows))), *notes))


def of_run(run: RunView) -> str:
    detail = run_detail(run)
    row = detail["row"]
    metrics = [
        (name, _reading(name, m["last"]), m["step"], _reading(name, m["best"]), m["best_step"])
        for m in detail["metrics"]
        if (name := m["name"])
    ]
    return _block(
        _text(f" of job {run.job}: {row.outcome}", bold=row.label),
        *map(_text, filter(None, (row.reason, run.note))),
        _table(("metric", "last", "step", "best", "at step"), metrics),
        _table(("alert", "step", ""), [(a.kind, a.step, a.message) for a in run.alerts]),
        _table(("param", "value"), detail["params"]),
        _table(("media", "kind"), detail["media"]),
        show_media(run, megabytes=2).html if run.media else "",
    )


def of_comparison(comparison: Comparison) -> str:
    def cells(group: Group, params: _Cells) -> _Cells:
        mark = "" if not group.contender else "★" if group.interval else "?"
        others = ", ".join(f"{n} {reason}" for reason in LEFT_OUT if (n := getattr(group, reason)))
        figures = *(each.mean for each in group.tasks.values()), group.mean, group.sd
        shown = [*(_reading("", value) for value in figures), ends(group.interval)]
        if comparison.baseline:
            gap = "baseline" if group.is_baseline else _reading("", group.gap)
            shown += [gap, ends(group.gap_interval)]
        return mark, *params, runs_that_count(group), *shown, others

    def ends(interval: tuple[float, float] | None) -> str | None:
        return None if interval is None else " to ".join(map(format.number, interval))

    level = f"{100 * comparison.confidence:g}% interval"
    results = *comparison.tasks, "mean" if comparison.tasks else comparison.stat, "sd", level
    gaps = ("gap", f"{level} of gap") if comparison.baseline else ()
    headers = "", *comparison.group_by, "n", *results, *gaps, "left out"
    return _block(
        _text("", bold=comparison.verdict),
        _table(headers, list(map(cells, comparison.groups, group_params(comparison)))),
        _text("★ cannot be ruled out as the best, and ? has a single run."),
        *map(_text, comparison.notes),
    )


def _reading(metric: str, value: float | None) -> str | None:
    return None if value is None else format.reading(metric, value)


def _block(*parts: str) -> str:
    # Without these classes, Jupyter takes a name with dollar signs for a formula.
    return f'<div class="mathjax_ignore tex2jax_ignore">{"".join(parts)}</div>'


def _escaped(value: object) -> str:
    return "-" if value is None else escape(format.printable(str(value)))


def _text(text: str, bold: str = "") -> str:
    return f"<p><b>{_escaped(bold)}</b>{_escaped(text)}</p>"


def _more(amount: int, noun: str) -> str:
    return _text(f"Not shown: {format.count(amount, noun)}.") if amount > 0 else ""


def _table(headers: _Cells, rows: Sequence[_Cells]) -> str:
    def line(tag: str, cells: Iterable[object]) -> str:
        return f"<tr>{''.join(f'<{tag}>{_escaped(cell)}</{tag}>' for cell in cells)}</tr>"

    if not rows:
        return ""
    body = "".join(line("td", cells) for cells in rows[:_MOST_ROWS])
    more = _more(len(rows) - _MOST_ROWS, "more row")
    return f"<table><thead>{line('th', headers)}</thead><tbody>{body}</tbody></table>{more}"
