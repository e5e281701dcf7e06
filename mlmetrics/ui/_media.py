"""The page's answers about media: which steps a name has, and what was logged at one of them."""

from __future__ import annotations

import base64
import json
import math
import threading
from bisect import bisect_right
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import accumulate, pairwise
from typing import Any

from mlmetrics._model import NotFound
from mlmetrics.media import Histogram, Image, Table
from mlmetrics.media._image import format_of
from mlmetrics.media._reduce import even_edges
from mlmetrics.media._stored import Damaged, Entry
from mlmetrics.media._value import brief
from mlmetrics.readers import RunView
from mlmetrics.readers._view import media_entries
from mlmetrics.ui._catalog import key_of

# static/types.d.ts describes each of these.
Answer = dict[str, Any]
ByStep = Mapping[int, Sequence[Entry]]

PAGE = 16  # items of one step
_COLUMNS, _ROWS = 120, 64  # of a heat map
_LONGEST_TEXT = 200_000
_RUNS_KEPT = 16


class MediaIndex:
    """Keeps the entries of the runs that were last asked about. Thread-safe."""

    def __init__(self) -> None:
        self._runs: OrderedDict[object, dict[str, dict[int, list[Entry]]]] = OrderedDict()
        self._lock = threading.Lock()

    def by_step(self, run: RunView, name: str) -> ByStep:
        if name not in run.media:
            raise NotFound("media name", name, run.media)
        resumes = tuple(attempt.resume_step for attempt in run.attempts)
        version = key_of(run), run.start_time, run.media_count, resumes
        with self._lock:
            if version not in self._runs:
                names: dict[str, dict[int, list[Entry]]] = {}
                for entry in media_entries(run):
                    if entry.kind == run.media.get(entry.name):
                        names.setdefault(entry.name, {}).setdefault(entry.step, []).append(entry)
                self._runs[version] = names
                if len(self._runs) > _RUNS_KEPT:
                    self._runs.popitem(last=False)
            self._runs.move_to_end(version)
            return self._runs[version].get(name, {})


def series(by_step: ByStep, kind: str) -> Answer:
    steps = sorted(by_step)
    if kind != "histogram":
        return {"steps": steps, "total": len(steps), "map": None}
    histograms = {}
    for step in spread(steps, _COLUMNS):
        with suppress(Damaged):
            histograms[step] = by_step[step][-1].value()
    return {"steps": list(histograms), "total": len(steps), "map": _heat_map(histograms)}


def items(by_step: ByStep, step: int, first: int = 0) -> Answer:
    """A page of what was logged at `step`."""
    entries = by_step.get(step, ())
    return {
        "items": list(map(_item, entries[first : first + PAGE])),
        "total": len(entries),
        "size": PAGE,
    }


def spread(steps: Sequence[int], most: int) -> Sequence[int]:
    """At most so many, evenly spaced, with the first and the last."""
    if len(steps) <= most:
        return steps
    return [steps[index * (len(steps) - 1) // (most - 1)] for index in range(most)]


def _item(entry: Entry) -> Answer:
    try:
        value = entry.value()
    except Damaged as error:
        return {"fault": str(error)}
    if isinstance(value, Image):
        return _image(value)
    if isinstance(value, Table):
        return {"columns": value.columns, "rows": [list(map(_cell, row)) for row in value.rows]}
    text = brief(value) if isinstance(value, Histogram) else value.text
    return {"text": text[:_LONGEST_TEXT], "cut": max(len(text) - _LONGEST_TEXT, 0)}


def _image(image: Image) -> Answer:
    url = f"data:image/{format_of(image.data)};base64,{base64.b64encode(image.data).decode()}"
    return {"image": url, "caption": image.caption}


def _cell(cell: Any) -> Any:
    if isinstance(cell, Image):
        return _image(cell)
    if isinstance(cell, float) and not math.isfinite(cell):
        return {"number": json.dumps(cell)}
    return str(cell) if isinstance(cell, int) and abs(cell) > 2**53 else cell


def _heat_map(histograms: Mapping[int, Histogram]) -> Answer:
    """Each histogram on the same rows, in hundredths of its fullest row."""
    held = [
        h for h in histograms.values() if h.count and math.isfinite(h.min) and math.isfinite(h.max)
    ]
    low, high = min((h.min for h in held), default=0.0), max((h.max for h in held), default=0.0)
    rows = even_edges(low, high, _ROWS)
    columns = []
    for histogram in histograms.values():
        counts = _rebinned(histogram, rows) if histogram.count else []
        most = max(counts, default=0) or 1
        columns.append([math.ceil(100 * each / most - 1e-6) for each in counts])
    return {
        "low": rows[0],
        "high": rows[-1],
        "columns": columns,
        "about": list(map(brief, histograms.values())),
        "nonfinite": [histogram.nonfinite for histogram in histograms.values()],
    }


def _rebinned(histogram: Histogram, rows: Sequence[float]) -> list[float]:
    """A bin's values are taken to be spread evenly over it."""
    low, high, counts = histogram.min, histogram.max, histogram.counts
    edges = [min(max(edge, low), high) for edge in histogram.edges]
    totals = [0, *accumulate(counts)]

    def up_to(value: float) -> float:
        index = bisect_right(edges, value) - 1
        if not 0 <= index < len(counts):
            return totals[-1] if index >= 0 else 0
        left, right = edges[index] / 2, edges[index + 1] / 2  # Halves cannot overflow.
        return totals[index] + counts[index] * ((value / 2 - left) / (right - left or 1))

    return [upper - lower for lower, upper in pairwise([0, *map(up_to, rows[1:-1]), totals[-1]])]
