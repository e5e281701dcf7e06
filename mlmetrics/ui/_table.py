"""The table of runs, which every view of the page and a notebook's table start from."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from mlmetrics._model import training_time
from mlmetrics._model.identity import is_generated, short_id
from mlmetrics._model.objective import ConflictingObjectives, mode_of
from mlmetrics._model.outcome import is_live, may_lead, outcome_of, step_of
from mlmetrics._model.ranking import Ranking
from mlmetrics._model.values import differing_params, param_key
from mlmetrics._util import format
from mlmetrics.analysis._attention import attention, tally
from mlmetrics.analysis._grouping import Grouping, group_runs
from mlmetrics.analysis._legend import param_labels
from mlmetrics.analysis._outcome import divergence
from mlmetrics.analysis._overview import headline, metric_names
from mlmetrics.analysis._phases import overlays, repeats
from mlmetrics.analysis._wording import param_value
from mlmetrics.readers import RunView
from mlmetrics.ui._catalog import digest, key_of
from mlmetrics.ui._scope import Scope

# Okabe and Ito's colours, which colour-blind readers can tell apart, and two that are as visible
# on a dark page as on a light one, in place of their black and yellow.
PALETTE = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#8c62c9", "#8a8f98")

_METRIC_COLUMNS, _LONGEST_LEGEND, _EXACT = 4, 56, 6
_REASONS = {
    "lost": "It stopped without a word, as when a process is killed or its machine goes down.",
    "terminated": "It was ended from outside, as by Ctrl-C, SIGTERM or a pre-emption.",
    "failed": "It ended with an error that its source does not record.",
    "stalled": "It stopped making progress while its process was alive.",
    "incomplete": "Its log ends before the last step that it names.",
    "pruned": "It was stopped early, by comparison with other runs.",
}


@dataclass(frozen=True, kw_only=True)
class Row:
    """A run. static/types.d.ts describes the fields."""

    key: str
    label: str
    legend: str
    id: str
    job: str
    state: str
    outcome: str
    reason: str | None
    alerts: str
    attention: Mapping[str, Any] | None
    last_seen: float
    eligible: bool
    live: bool
    step: int | None
    total_steps: int | None
    started: float
    duration: float
    params: Sequence[str | None] = ()
    values: Sequence[float | None] = ()
    broken: Sequence[float | None] = ()
    score: float | None = None
    configuration: str = ""
    media: Sequence[int] = ()
    repeats: Sequence[str]
    version: str


@dataclass(frozen=True, kw_only=True)
class Table:
    """The runs of a scope, best first. static/types.d.ts describes the fields."""

    version: str
    ended: str
    locations: Sequence[str]
    errors: Sequence[str]
    warnings: Sequence[str]
    total: int
    jobs: Sequence[tuple[str, int]]
    job: str
    unapplied: Sequence[tuple[str, str]]
    elsewhere: Sequence[tuple[str, int]]
    objective: Ranking | None
    leader: str | None
    notes: Sequence[str]
    params: Sequence[str]
    columns: Sequence[str]
    kinds: Sequence[str]
    metrics: Sequence[str]
    media: Sequence[tuple[str, str]]
    overlays: Sequence[Mapping[str, str]]
    suggested: Sequence[str]
    palette: Sequence[str] = PALETTE
    rows: Sequence[Row]


def table(scope: Scope) -> Table:
    runs, snapshot = scope.runs, scope.snapshot
    order = scope.standings
    ranking = order.ranking
    first = [ranking.metric] if ranking else [scope.metric] if scope.metric else []
    columns = list(dict.fromkeys([*first, *headline(runs, _METRIC_COLUMNS)]))[:_METRIC_COLUMNS]
    rankings = [
        ranking if ranking and ranking.metric == name else ranking_of(name, runs, scope.by)
        for name in columns
    ]
    # Those of the whole job, so that a filter changes neither the columns nor a run's label.
    params = differing_params(scope.of_job)
    texts = [param_texts([run.params for run in scope.of_job], name) for name in params]
    cells = {id(run): [column[i] for column in texts] for i, run in enumerate(scope.of_job)}
    legends = dict(zip(map(id, scope.of_job), _legends(scope), strict=True))
    groups = _configurations(scope.grouping)
    metric = ranking.metric if ranking else None
    # The step at which a run diverged takes its history, so only the latest few have it exactly.
    exact = {id(r) for r in [r for r in runs if outcome_of(r, metric) == "diverged"][-_EXACT:]}
    named = dict.fromkeys(pair for run in runs for pair in run.media.items())
    media = {pair: index for index, pair in enumerate(named)}
    rows = [
        row(
            run,
            snapshot.versions[key_of(run)],
            metric,
            load=id(run) in exact,
            label=scope.labels[id(run)],
            legend=legends[id(run)],
            params=cells[id(run)],
            values=[_value(run, each) for each in rankings],
            broken=[_broken(run, each) for each in rankings],
            score=ranking and ranking.score(run),
            configuration=groups[id(run)],
            media=[media[pair] for pair in run.media.items()],
        )
        for run in (ranking.ranked(runs) if ranking else runs[::-1])
    ]
    if ranking:
        rows.sort(key=lambda each: not each.eligible)
    metrics, listed = metric_names(runs), set(map(id, runs))
    hidden = (run for run in reversed(snapshot.runs) if id(run) not in listed)
    return Table(
        version=snapshot.version,
        ended=digest(each.version for each in rows if not each.live),
        locations=snapshot.locations,
        errors=snapshot.errors,
        warnings=snapshot.warnings,
        total=len(snapshot.runs),
        jobs=list(scope.jobs.items()),
        job=scope.job,
        unapplied=scope.unapplied,
        elsewhere=list(Counter(run.job for run in hidden if run.state == "running").items()),
        objective=ranking,
        leader=key_of(order.leader) if order.leader and not snapshot.is_partial else None,
        notes=order.notes,
        params=params,
        columns=columns,
        kinds=[each.mode if each.by == "best" else "last" for each in rankings],
        metrics=sorted(metrics, key=lambda name: name not in first),
        media=list(media),
        overlays=overlays(scope.of_job),
        suggested=_suggested(rows),
        rows=rows,
    )


def row(
    run: RunView, version: str, metric: str | None = None, *, load: bool = True, **cells: Any
) -> Row:
    latest = max((summary.timestamp for summary in run.metrics.values()), default=run.start_time)
    label, urgent = run.name or short_id(run.run_id), attention(run)
    return Row(
        key=key_of(run),
        id=run.run_id,
        job=run.job,
        state=run.state,
        outcome=run.outcome,
        alerts=tally(run),
        attention=urgent and {"text": urgent.alert.message, "until": urgent.until},
        last_seen=run.end_time or run.liveness.heartbeat,
        eligible=may_lead(run, metric),
        live=is_live(run),
        repeats=repeats(run),
        reason=_reason(run, metric, load),
        step=step_of(run),
        total_steps=run.total_steps,
        started=run.start_time,
        duration=training_time(run, run.start_time, run.end_time or latest),
        version=version,
        **{"label": label, "legend": label, **cells},
    )


def row_in(scope: Scope, run: RunView) -> Row:
    """The row of a run that has a page of its own, without the table's cells."""
    ranking, label = scope.standings.ranking, scope.labels.get(id(run))
    named: dict[str, Any] = {"label": label, "legend": label} if label else {}
    metric = ranking.metric if ranking else None
    return row(run, scope.snapshot.versions[key_of(run)], metric, **named)


def ranking_of(metric: str, runs: Sequence[RunView], by: str = "best") -> Ranking:
    """By the last value, where nothing says which is the best."""
    with suppress(ConflictingObjectives):
        if mode := mode_of(metric, runs):
            return Ranking(metric, mode, by)
    return Ranking(metric, "min", "last")


def param_texts(held: Sequence[Mapping[str, Any]], name: str) -> list[str | None]:
    """A param in each of `held`, exactly if two values would otherwise look alike."""
    texts = [param_value(params[name]) if name in params else None for params in held]
    keys = {param_key(params[name]) if name in params else None for params in held}
    if len(set(texts)) == len(keys):
        return texts
    return [format.param(params[name], exact=True) if name in params else None for params in held]


def _configurations(grouping: Grouping) -> dict[int, str]:
    """By `id()`, the text of each run's configuration. The page tells them apart by it."""
    held = [each.params for each in grouping.configurations]
    columns = {name: param_texts(held, name) for name in grouping.by}
    return {
        id(run): ", ".join(f"{n}={column[i]}" for n, column in columns.items() if n in held[i])
        for i, each in enumerate(grouping.configurations)
        for run in each.runs
    }


def _legends(scope: Scope) -> list[str]:
    """Each run's name. Without one, the params that tell it apart, and its id if that helps."""
    runs = scope.of_job
    grouping = scope.grouping if len(runs) == len(scope.runs) else group_runs(runs)
    texts = param_labels([run.params for run in runs], (*grouping.by, *grouping.over))
    texts = [text if len(text) <= _LONGEST_LEGEND else _first_params(text) for text in texts]
    uses = Counter(text for run, text in zip(runs, texts, strict=True) if not run.name)
    uses_of_both = Counter(zip((run.name for run in runs), texts, strict=True))
    several_jobs = len({run.job for run in runs}) > 1
    legends = []
    for run, text in zip(runs, texts, strict=True):
        if run.name:
            words = [scope.labels[id(run)]]
            if words != [run.name] and uses_of_both[run.name, text] == 1 and text:
                words = [run.name, text]
        elif is_generated(run.run_id):
            words = [text, short_id(run.run_id) if uses[text] > 1 or not text else ""]
        else:
            words = [run.run_id, text]
        legends.append(" ".join(filter(None, [f"{run.job}:" if several_jobs else "", *words])))
    return legends


def _first_params(text: str) -> str:
    """Those that fit. A value is not cut, or it could be taken for another."""
    ends = [found.start() for found in re.finditer(r" (?=\S+=)", text)]
    return text[: max((end for end in ends if end <= _LONGEST_LEGEND), default=0)]


def _value(run: RunView, ranking: Ranking) -> float | None:
    score, summary = ranking.score(run), run.metrics.get(ranking.metric)
    return summary.last if score is None and summary else score


def _broken(run: RunView, ranking: Ranking) -> float | None:
    """The last value, if that is not finite and the column shows an earlier one."""
    if ranking.score(run) is None or math.isfinite(last := run.metrics[ranking.metric].last):
        return None
    return last


def _reason(run: RunView, metric: str | None, load: bool) -> str | None:
    if run.error:
        return str(run.error)
    try:
        diverged = divergence(run, metric, load=load)
    except OSError:  # An outage must not hide the table.
        diverged = divergence(run, metric, load=False)
    if diverged:
        return f"{diverged.metric} {diverged}"
    return run.stop_reason or _REASONS.get(run.outcome)


def _suggested(rows: Sequence[Row]) -> list[str]:
    """The runs to draw until the user chooses: a colour each for the best, and for some live."""
    most = len(PALETTE)
    live = sorted((r for r in rows if r.live), key=lambda r: -r.started)
    wanted = {each.key for each in live[: most // 2]}
    # A run that diverged would flatten the other curves.
    for each in sorted(rows, key=lambda r: r.outcome == "diverged"):
        if len(wanted) < most:
            wanted.add(each.key)
    return [each.key for each in rows if each.key in wanted]
