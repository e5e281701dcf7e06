"""What a plot shows: a line for each run or configuration, in a panel for each metric."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from mlmetrics._model.alerts import is_progress
from mlmetrics._model.objective import NoObjective, check_logged, objective_of
from mlmetrics._model.outcome import is_complete, may_lead, outcome_of
from mlmetrics._model.ranking import Ranking
from mlmetrics._util.checks import checked_mode, finite, one_of, whole
from mlmetrics.analysis._bands import BANDS, mean_and_band
from mlmetrics.analysis._branches import before_fork, continued
from mlmetrics.analysis._curves import (
    AXES,
    Curve,
    Line,
    Panel,
    curve_of,
    positive,
    sampled_curves,
    smoothed,
    thinned,
    thinned_alike,
)
from mlmetrics.analysis._grouping import group_runs
from mlmetrics.analysis._legend import colour_classes, param_labels, run_labels
from mlmetrics.analysis._limits import limits_without_spikes
from mlmetrics.analysis._outcome import trials
from mlmetrics.analysis._overview import headline
from mlmetrics.analysis._phases import ORDER, overlays
from mlmetrics.analysis._wording import count, joined
from mlmetrics.readers import RunView

# More than a picture has pixels across a panel, or a terminal has dots.
_SLICES = 1200
# A curve of more points than this is thinned while it is read.
_LONG = 100_000


@dataclass(frozen=True, kw_only=True)
class Chart:
    """Panels to draw. `caption` says what a band is, and `notes` what was left out.

    `ordered` says whether the lines' colours stand for rising numbers. `hidden` counts the lines
    beyond `top`.
    """

    panels: tuple[Panel, ...]
    x: str
    log: bool = False
    ordered: bool = False
    hidden: int = 0
    caption: str = ""
    notes: tuple[str, ...] = ()


def chart(
    runs: Iterable[RunView],
    metrics: str | Iterable[str] | None = None,
    *,
    x: str = "step",
    over: str | Iterable[str] | None = None,
    group_by: str | Iterable[str] | None = None,
    band: str = "sd",
    color_by: str | None = None,
    smooth: float = 0.0,
    log: bool = False,
    top: int | None = None,
    mode: str | None = None,
    overlay: bool = False,
) -> Chart:
    """The curves that `mlmetrics plot` draws, by default of the objective, for a figure of yours.

    `x` is "step", "time" or a metric. With `over` or `group_by`, as in `compare`, a line is a
    configuration's mean, and its `band` is "sd", "ci" or "range". `top` keeps the best lines by
    the first metric. With `overlay`, a panel has its metric in every phase: `val/loss` with
    `train/loss`.
    """
    views, band = list(runs), one_of(band, "band", tuple(BANDS))
    if not 0 <= (smooth := finite(smooth, "smooth")) < 1:
        raise ValueError(f"smooth must be from 0 to below 1, not {smooth:g}")
    names = [metrics] if isinstance(metrics, str) else list(metrics or headline(views, 1))
    if not (views and names):
        raise LookupError("there is no run that has logged a metric")
    if x == "step" and not any(map(is_progress, names)):
        x = "time"  # Samples go on while the step stands still, and a resume takes steps back.
    for name in names if x in AXES else (*names, x):
        check_logged(views, name)
    views = [view for view in views if not view.metrics.keys().isdisjoint(names)]
    is_mean = over is not None or group_by is not None
    notes: list[str] = []
    if is_mean:
        entries = _configurations(views, over or "seed", group_by, names[0], notes)
    else:
        entries = [_Entry((view,)) for view in views]
    ranking = _ranking(views, names[0], None if mode is None else checked_mode(mode))
    top = len(entries) if top is None else whole(top, "top", 1)
    if hidden := max(len(entries) - top, 0):
        noun = "configuration" if is_mean else "run"
        which = "that started last"
        if ranking:
            extreme = "lowest" if ranking.mode == "min" else "highest"
            which = f"with the {extreme} {'mean ' if is_mean else ''}{ranking.metric}"
        notes.append(f"Of {count(len(entries), noun)}, these are the {top} {which}.")
        entries = _best(entries, ranking, top)
    entries, ordered = _keyed(entries, color_by, is_mean)
    style = _Style(x, band if is_mean else None, smooth, log)
    wanted = _panels(names, overlays(views) if overlay else ())
    is_shared = any(len(each) > 1 for each in wanted)
    panels = []
    for by_phase in wanted:
        lines = tuple(
            _in_phase(line, phase, len(entries) == 1) if is_shared else line
            for phase, name in by_phase.items()
            for line in (_from_root(e, views, style) for e in _lines(entries, name, style, notes))
        )
        if lines:
            is_first = names[0] in by_phase.values()
            better = ranking if is_first else _ranking(views, lines[0].metric, None)
            curves = [c for line in lines for c in (line.raw or line.curve, *(line.band or ()))]
            curves = list(map(positive, curves)) if log else curves
            limits = limits_without_spikes(curves, log=log, mode=better.mode if better else None)
            title = ", ".join(dict.fromkeys(line.metric for line in lines))
            panels.append(Panel(title, lines, limits))
    panels = _renumbered(panels) if is_shared else panels
    return Chart(
        panels=tuple(panels),
        x=x,
        log=log,
        ordered=ordered,
        hidden=hidden,
        caption=_caption(panels, band) if is_mean else "",
        notes=tuple(dict.fromkeys(notes)),
    )


@dataclass(frozen=True)
class _Entry:
    """The runs of one line, in every panel."""

    runs: tuple[RunView, ...]
    label: str = ""
    colour: int | None = None
    index: int = 0


@dataclass(frozen=True)
class _Style:
    x: str
    band: str | None
    smooth: float
    log: bool


def _configurations(
    views: Sequence[RunView],
    over: str | Iterable[str],
    group_by: str | Iterable[str] | None,
    metric: str,
    notes: list[str],
) -> list[_Entry]:
    grouping = group_runs(trials(views), over, group_by)
    configurations = grouping.configurations
    labels = param_labels([each.params for each in configurations], grouping.named_by)
    entries = []
    for configuration, label in zip(configurations, labels, strict=True):
        label = label or ("the rest" if configurations[1:] else views[0].job)
        kept = averaged(configuration.runs, metric)
        others = (run for run in configuration.runs if all(run is not each for each in kept))
        if left_out := Counter(outcome_of(run, metric) for run in others):
            counts = joined([f"{amount} {reason}" for reason, amount in left_out.items()])
            notes.append(f"{label} leaves out {counts} of {count(len(configuration.runs), 'run')}.")
        if kept:
            entries.append(_Entry(kept, label))
    if not entries:
        raise LookupError("no run ended well or is running, so there is no mean to draw")
    return entries


def averaged(runs: Sequence[RunView], metric: str) -> tuple[RunView, ...]:
    """The runs of a mean. As in `compare`, those that ended well; until one has, those that run."""
    completed = tuple(run for run in runs if is_complete(run, metric))
    return completed or tuple(run for run in runs if outcome_of(run, metric) == "running")


def _ranking(views: Sequence[RunView], metric: str, mode: str | None) -> Ranking | None:
    try:
        return objective_of(views, metric, mode)
    except NoObjective:
        return None


def _best(entries: list[_Entry], ranking: Ranking | None, top: int) -> list[_Entry]:
    """In their order of starting, so that a colour does not change with rank."""
    if ranking is None:
        return entries[-top:]

    def badness(index: int) -> tuple[bool, bool, float]:
        able = [run for run in entries[index].runs if may_lead(run, ranking.metric)]
        found = map(ranking.score, able or entries[index].runs)
        scores = [score for score in found if score is not None]
        mean = sum(scores) / max(len(scores), 1)
        return not scores, not able, mean if ranking.mode == "min" else -mean

    return [entries[index] for index in sorted(sorted(range(len(entries)), key=badness)[:top])]


def _keyed(entries: list[_Entry], color_by: str | None, is_mean: bool) -> tuple[list[_Entry], bool]:
    """With labels, colours and keys in the legend. Single runs of one colour share a key."""
    runs = [run for entry in entries for run in entry.runs]
    if color_by is None:
        labels = [entry.label for entry in entries] if is_mean else run_labels(runs)
        pairs = enumerate(zip(entries, labels, strict=True))
        return [_Entry(entry.runs, label, None, index) for index, (entry, label) in pairs], False
    classes = colour_classes(runs, color_by)
    of_run, coloured = iter(classes.of_run), []
    for entry in entries:
        colour, *others = {next(of_run) for _ in entry.runs}
        if others:
            raise ValueError(f"the runs of {entry.label} differ in {color_by}, so it has no colour")
        coloured.append(_Entry(entry.runs, entry.label or classes.labels[colour], colour, colour))
    if is_mean:
        coloured.sort(key=lambda entry: entry.index)
        coloured = [replace(entry, index=index) for index, entry in enumerate(coloured)]
    return coloured, classes.ordered


def _panels(names: Sequence[str], shared: Sequence[Mapping[str, str]]) -> list[Mapping[str, str]]:
    """Each panel's metrics, by phase. One that is alone has no phase."""
    holding = {name: each for each in shared for name in each.values()}
    panels = (holding.get(name, {"": name}) for name in names)
    return list({tuple(each.values()): each for each in panels}.values())


def _in_phase(line: Line, phase: str, is_only: bool) -> Line:
    """With a key for its run and phase. Where there is only one run, phases differ in colour."""
    place = (*ORDER, "").index(phase)
    own = line.index if line.colour is None else line.colour
    return replace(
        line,
        index=line.index * (len(ORDER) + 1) + place,
        label=f"{line.label}  {phase}".strip(),
        colour=place if is_only else own,
        dashes=0 if is_only else place % len(ORDER),
    )


def _renumbered(panels: Sequence[Panel]) -> list[Panel]:
    """With keys from 0 and no gap, since a terminal has few colours and marks."""
    keys = sorted({line.index for panel in panels for line in panel.lines})
    new = {key: index for index, key in enumerate(keys)}
    return [
        replace(panel, lines=tuple(replace(line, index=new[line.index]) for line in panel.lines))
        for panel in panels
    ]


def _from_root(line: Line, views: Sequence[RunView], style: _Style) -> Line:
    """A branch's line begins with its parent's curve, up to the fork."""
    if style.band or style.x != "step" or not line.runs[0].parent:
        return line

    def whole(curve: Curve, smooth: float) -> Curve:
        before = before_fork(line.runs[0], views, line.metric, _SLICES, smooth)
        return continued(positive(before) if style.log else before, curve)

    raw = whole(line.raw, 0.0) if line.raw else None
    return replace(line, curve=whole(line.curve, style.smooth), raw=raw)


def _lines(
    entries: Sequence[_Entry], metric: str, style: _Style, notes: list[str]
) -> Iterator[Line]:
    def drawn(curve: Curve) -> Curve:
        return thinned(positive(curve) if style.log else curve, _SLICES)

    for entry in entries:
        run = entry.runs[0]
        line = Line(entry.index, entry.label, Curve((), ()), colour=entry.colour, metric=metric)
        is_long = metric in run.metrics and run.metrics[metric].count > _LONG
        if is_long and style.band is None and style.x in AXES:
            curve, *before = sampled_curves(
                run, metric, style.x, _SLICES, smooth=style.smooth, log=style.log
            )
            if curve.xs:
                yield replace(line, curve=curve, raw=next(iter(before), None), runs=(run,))
            continue
        found = list(_curves(entry.runs, metric, style.x, notes))
        if not found:
            continue
        runs, raw = zip(*found, strict=True)
        curves = [smoothed(curve, style.smooth) for curve in raw] if style.smooth else raw
        line = replace(line, curve=curves[0], runs=runs)
        if style.band is None:
            yield replace(line, curve=drawn(curves[0]), raw=drawn(raw[0]) if style.smooth else None)
        elif result := mean_and_band(curves, style.band):
            mean, *edges = result
            first, last = min(min(c.xs) for c in curves), max(max(c.xs) for c in curves)
            if mean.xs[-1] - mean.xs[0] < 0.9 * (last - first):
                notes.append("Runs differ in length. A mean covers only what all of its runs do.")
            # A band may reach below 0, which a log axis shows as reaching its foot.
            mean, *edges = thinned_alike([positive(mean) if style.log else mean, *edges], _SLICES)
            yield replace(line, curve=mean, band=(edges[0], edges[1]) if edges else None)
        else:
            notes.append(f"{entry.label} has no mean {metric}: its runs share no {style.x}.")


def _curves(
    runs: Sequence[RunView], metric: str, x: str, notes: list[str]
) -> Iterator[tuple[RunView, Curve]]:
    for run in runs:
        if metric not in run.metrics:
            continue
        if x not in AXES and x not in run.metrics:
            notes.append(f"Runs that did not log {x} are left out.")
            continue
        curve = curve_of(run, metric, x)
        if x not in AXES and len(curve.xs) < run.metrics[metric].count:
            notes.append(f"Points of {metric} before the first {x} or after the last are left out.")
        if curve.xs:
            yield run, curve


def _caption(panels: Sequence[Panel], band: str) -> str:
    sizes = sorted({len(line.runs) for panel in panels for line in panel.lines})
    if sizes in ([], [1]):
        return "One run each, so there is no band"
    runs = f"{sizes[0]} to {sizes[-1]}" if sizes[1:] else sizes[0]
    return f"Mean of {runs} runs; band: {BANDS[band]}"
