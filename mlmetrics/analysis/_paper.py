"""A comparison as the table for a paper: in Markdown, LaTeX or CSV."""

from __future__ import annotations

import math
import re
import statistics
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from mlmetrics._util.format import printable
from mlmetrics.analysis._results import LEFT_OUT, Findings, Group, difference
from mlmetrics.analysis._wording import correction, joined, param_values
from mlmetrics.readers._csv import csv_cell, csv_line

_NOTHING = "-"
_GREEK = "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ"


def _greek(letter: str) -> str:
    name = unicodedata.name(letter).split()[-1].lower().replace("lamda", "lambda")
    return f"$\\{name.title() if letter.isupper() else name}$"


_LATEX = str.maketrans(
    {sign: f"\\{sign}" for sign in "#$%&_{}"}
    # After the end of a row, these would be read as its options.
    | {sign: f"{{{sign}}}" for sign in "[]*"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "`": r"\textasciigrave{}"}
    # pdfLaTeX knows none of these in text.
    | {"≤": r"$\leq$", "≥": r"$\geq$", "∞": r"$\infty$", "−": "$-$"}
    | {letter: _greek(letter) for letter in _GREEK}
)


class _Style(NamedTuple):
    """How a format writes text, numbers, and the marks for the best and for a contender."""

    text: Callable[[str], str]
    numbers: Callable[[str], str]
    best: str
    contender: str
    contender_is: str


def _markdown_text(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", printable(text))


def _latex_text(text: str) -> str:
    return re.sub(r"-(?=-)", "-{}", printable(text).translate(_LATEX))


def _latex_numbers(text: str) -> str:
    return re.sub(r"(?<!e)-(?=\d)", "$-$", text).replace("±", r"$\pm$")


_MARKDOWN = _Style(_markdown_text, str, "**{}**", "*{}*", "Italic")
_TEX = _Style(_latex_text, _latex_numbers, r"\textbf{{{}}}", r"\underline{{{}}}", "Underlined")


def markdown(comparison: Findings) -> str:
    header, *rows = _rows(comparison, _MARKDOWN)
    widths = [max(3, *map(len, column)) for column in zip(header, *rows, strict=True)]
    left = len(comparison.group_by)

    def line(cells: Sequence[str]) -> str:
        sized = enumerate(zip(cells, widths, strict=True))
        return f"| {' | '.join(c.ljust(w) if i < left else c.rjust(w) for i, (c, w) in sized)} |"

    rule = ["-" * (w - 1) + ("-" if index < left else ":") for index, w in enumerate(widths)]
    return "\n".join([*map(line, [header, rule, *rows]), "", _caption(comparison, _MARKDOWN), ""])


def latex(comparison: Findings) -> str:
    header, *rows = _rows(comparison, _TEX)
    left = len(comparison.group_by)
    rules = (rf"\providecommand{{\{name}rule}}{{\hline}}" for name in ("top", "mid", "bottom"))
    lines = [
        r"\begin{table}",
        r"\centering",
        "".join(rules) + " % without booktabs",
        r"\providecommand{\resizebox}[3]{#3} % without graphicx",
        rf"\caption{{{_caption(comparison, _TEX)}}}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{",
        rf"\begin{{tabular}}{{{'l' * left}{'r' * (len(header) - left)}}}",
        r"\toprule",
        " & ".join(header) + r" \\",
        r"\midrule",
        *(" & ".join(row) + r" \\" for row in rows),
        r"\bottomrule",
        r"\end{tabular}}",
        r"\end{table}",
    ]
    return "\n".join([*lines, ""])


def csv(comparison: Findings) -> str:
    """Every figure unrounded. A task's columns end in its name."""
    rows = []
    for group in comparison.groups:
        row = {f"param.{name}": group.params.get(name) for name in comparison.group_by}
        row |= _figures(comparison, group, comparison.groups)
        row |= {reason: getattr(group, reason) for reason in LEFT_OUT}
        for task, own in group.tasks.items():
            figures = _figures(comparison, own, [each.tasks[task] for each in comparison.groups])
            row |= {f"{name}.{task}": value for name, value in figures.items()}
        rows.append(row)
    return "".join(csv_line(map(csv_cell, row)) for row in [rows[0], *(r.values() for r in rows)])


FORMATS = {"markdown": markdown, "latex": latex, "csv": csv}


def _figures(comparison: Findings, group: Group, column: Sequence[Group]) -> dict[str, Any]:
    low, high = group.interval or (None, None)
    found: dict[str, Any] = {"n": min(_counts(group))}
    found |= {comparison.stat: group.mean, "sd": group.sd, "low": low, "high": high}
    found |= {"best": _is_best(comparison, group, column), "contender": group.contender}
    if comparison.baseline:
        low, high = group.gap_interval or (None, None)
        found |= {"baseline": group.is_baseline, "gap": group.gap, "gap_low": low, "gap_high": high}
    return found


def _is_best(comparison: Findings, group: Group, column: Sequence[Group]) -> bool:
    means = [each.mean for each in column if each.mean is not None]
    if group.mean is None or len(means) < 2:
        return False
    return not difference(group.mean, (min if comparison.objective.mode == "min" else max)(means))


def _rows(comparison: Findings, style: _Style) -> list[Sequence[str]]:
    return list(zip(*_columns(comparison, style), strict=True))


def _columns(comparison: Findings, style: _Style) -> Iterator[list[str]]:
    """Each begins with its heading."""
    groups = comparison.groups
    for name in comparison.group_by:
        texts = param_values([group.params for group in groups], name)
        yield [style.text(_NOTHING if text is None else text) for text in (name, *texts)]
    yield ["n", *map(runs_that_count, groups)]
    for task in comparison.tasks:
        yield [style.text(task), *_results(comparison, [g.tasks[task] for g in groups], style)]
    if len(comparison.tasks) != 1:
        heading = "Mean" if comparison.tasks else comparison.objective.metric
        yield [style.text(heading), *_results(comparison, groups, style)]
    if comparison.baseline:
        heading, shown = f"Gap ({100 * comparison.confidence:g}% interval)", _rounding(groups)
        yield [style.text(heading), *(style.numbers(_gap(group, shown)) for group in groups)]


def runs_that_count(group: Group) -> str:
    """With tasks, on each of them: `3`, or `2 to 3`."""
    counts = _counts(group)
    return " to ".join(map(str, sorted({min(counts), max(counts)})))


def _counts(group: Group) -> list[int]:
    return [each.n for each in group.tasks.values()] or [group.n]


def _results(comparison: Findings, column: Sequence[Group], style: _Style) -> Iterator[str]:
    shown = _rounding(column)
    for group in column:
        figures = " ± ".join(shown(value) for value in (group.mean, group.sd) if value is not None)
        if _is_best(comparison, group, column):
            yield style.best.format(style.numbers(figures))
        elif group.contender and len(comparison.ranked) > 1:
            yield style.contender.format(style.numbers(figures))
        else:
            yield style.numbers(figures) or _NOTHING


def _gap(group: Group, shown: Callable[[float], str]) -> str:
    def signed(value: float) -> str:
        return f"{'+' if value > 0 else ''}{shown(value)}"

    if group.gap is None:
        return "baseline" if group.is_baseline else _NOTHING
    interval = group.gap_interval and f" ({', '.join(map(signed, group.gap_interval))})"
    return f"{signed(group.gap)}{interval or ''}"


def _rounding(column: Sequence[Group]) -> Callable[[float], str]:
    """One number of decimals for a column: two digits of the usual deviation, or else four."""
    sds, means = [g.sd for g in column if g.sd], [abs(g.mean) for g in column if g.mean]
    unit = statistics.median_low(sds) / 10 if sds else statistics.median_low(means or [1]) / 1000
    decimals = max(0, -math.floor(math.log10(unit)))

    def shown(value: float) -> str:
        return f"{value:.{decimals}f}" if decimals <= 8 and abs(value) < 1e9 else f"{value:.4g}"

    return shown


def _caption(comparison: Findings, style: _Style) -> str:
    objective, at = comparison.objective, comparison.at
    stat = "interquartile mean" if comparison.stat == "iqm" else "mean"
    value = f"at each run's best {at.metric}" if at else f"each run's {objective.by} value"
    better = "lower" if objective.mode == "min" else "higher"
    parts = [
        f"Results in {objective.metric} ({value}; {better} is better): {stat} and standard "
        f"deviation of n runs{' on each task' if comparison.tasks else ''}."
    ]
    if len(comparison.ranked) > 1:
        parts.append("Bold: the best.")
        if comparison.ranked[0].contender is not None:
            level = f"{100 * comparison.confidence:g}% confidence"
            parts.append(f"{style.contender_is}: cannot be ruled out as the best at {level}.")
    if corrected := correction(comparison):
        parts.append(corrected)
    counts = {r: sum(getattr(group, r) for group in comparison.groups) for r in LEFT_OUT}
    if left_out := [f"{amount} {reason}" for reason, amount in counts.items() if amount]:
        parts.append(f"Runs left out: {joined(left_out, len(LEFT_OUT))}.")
    return style.text(" ".join(parts))
