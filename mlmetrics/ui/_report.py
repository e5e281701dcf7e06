"""The page as one file. In place of a server it holds the answers to what its views can ask."""

from __future__ import annotations

import gzip
import json
import pickle
import re
import time
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, combinations, product, zip_longest

from mlmetrics._model.measures import words
from mlmetrics._util.format import count
from mlmetrics._util.redaction import without_secrets
from mlmetrics.analysis._curves import AXES
from mlmetrics.analysis._overview import metric_names
from mlmetrics.readers import Reader, RunView
from mlmetrics.readers._several import parts
from mlmetrics.ui._anonymous import anonymous
from mlmetrics.ui._answers import Answers
from mlmetrics.ui._catalog import Snapshot, key_of
from mlmetrics.ui._curves import MOST_RUNS, SLICES, Curves
from mlmetrics.ui._extra import STATIC, plotly_script
from mlmetrics.ui._inline import as_base64, scripts
from mlmetrics.ui._scope import ALL_JOBS, Query, Scope
from mlmetrics.ui._stored_media import stored_media
from mlmetrics.ui._table import table

_WEIGHTS = (0, 0.6, 0.9, 0.99)
_MOST_METRICS = 50
# More metrics than this that differ only in a number, or that share a prefix, are a crowd.
_NUMBERED, _PREFIXED = 4, 20
# What bounds the file's size, and the time to make it.
_POINTS, _FEWEST_SLICES, _DIGITS = 1_000_000, 12, 6
MEDIA_BYTES = 20_000_000
_DIFFERENCES, _POINTS_COMPARED = 1000, 2_000_000

_Question = tuple[str, Mapping[str, str | Sequence[str]]]


def report(reader: Reader, runs: Sequence[RunView], defaults: Query, *, whole: bool) -> str:
    """`defaults` say what the runs are judged by. `whole` keeps what `anonymous` leaves out."""
    if len(runs) <= MOST_RUNS and sum(map(_size, runs)) <= _POINTS:
        runs = list(map(_with_histories_held, runs))
    locations = [without_secrets(part.location) for part in parts(reader)]
    servers = [] if whole else [each for each in locations if "://" in each]
    runs = runs if whole else anonymous(runs, reader, defaults.all("over"))
    snapshot = Snapshot(runs, locations if whole else [])
    contents = _Contents.of(snapshot, defaults)
    answers = Answers(Curves(contents.slices(), _DIGITS, zooms=False), menus=False)
    stored, keys = [], list(map(key_of, contents.runs))
    for name, question in contents.questions():
        # The page takes a smoothed line's raw one from the answer without smoothing.
        asked = {**question, "run": keys, "no_raw": "1"} if name == "curves" else question
        if name in ("run", "diff"):  # A run is judged as those of its job are.
            asked = {**question, "job": snapshot.run(Query.of(question).all("id")[0]).job}
        answer = answers.json(snapshot, name, Query(Query.of(asked).pairs + defaults.pairs))
        for url in servers:  # A message of its reader may name it.
            answer = answer.replace(json.dumps(url)[1:-1], "The source")
        stored.append(f'["{name}",{json.dumps(question)},{answer}]')
    media = stored_media(contents.runs, MEDIA_BYTES)
    stored += media.answers
    about = {
        "media_note": f"This report {media.note}",
        "made": time.time(),
        "axes": contents.axes,
        "weights": _WEIGHTS,
        "notes": list(contents.notes()),
    }
    return _page(f'{json.dumps(about)[:-1]},"answers":[{",".join(stored)}]}}')


def _with_histories_held(run: RunView) -> RunView:
    """They are otherwise read again for every answer. A view's pickle holds them, and its media."""
    held = pickle.loads(pickle.dumps(replace(run, media_count=0)))
    return replace(run, loader=held.loader._replace(load_media=run.loader.load_media))


@dataclass(frozen=True)
class _Contents:
    """What a report has curves of. Its tables have every run and every metric."""

    snapshot: Snapshot
    jobs: Sequence[str]
    # The jobs in which a configuration was repeated, each with the metrics that have a mean.
    seeded: Mapping[str, Collection[str]]
    runs: Sequence[RunView]
    metrics: Sequence[str]
    axes: Sequence[str]
    # The two best runs of each job, which a run's page offers its difference from.
    leaders: Sequence[RunView]

    @classmethod
    def of(cls, snapshot: Snapshot, defaults: Query) -> _Contents:
        jobs = list(Scope(snapshot, Query()).jobs)
        jobs += [ALL_JOBS] if jobs[1:] else []
        tables = [table(Scope(snapshot, Query((("job", job), *defaults.pairs)))) for job in jobs]
        own = tables[:-1] or tables
        wanted = _in_turn(each.suggested for each in own)
        wanted += _in_turn([row.key for row in each.rows] for each in own)
        runs = list(map(snapshot.run, list(dict.fromkeys(wanted))[:MOST_RUNS]))
        metrics = _in_turn(each.columns[:1] for each in tables) + _by_use(runs)
        counters = ("epoch", "tokens", "examples", "samples", "episodes", "timesteps")
        axes = [name for name in metric_names(runs) if "".join(words(name)[-1:]) in counters]
        leaders = [snapshot.run(row.key) for each in tables for row in each.rows[:2]]
        metrics = list(dict.fromkeys(metrics))[:_MOST_METRICS]
        seeded = {
            each.job: set(each.metrics)
            for each in tables
            if len({row.configuration for row in each.rows}) < len(each.rows)
        }
        return cls(snapshot, jobs, seeded, runs, metrics, [*AXES, *axes[:1]], leaders)

    def slices(self) -> int:
        """As many as fit, and all that the page draws if the curves are short."""
        counts = [r.metrics[n].count for r in self.runs for n in self.metrics if n in r.metrics]
        forms, slices = len(self.axes) * len(_WEIGHTS) * (3 if self.seeded else 1), SLICES
        while slices > _FEWEST_SLICES and forms * sum(min(n, 4 * slices) for n in counts) > _POINTS:
            slices = slices * 4 // 5
        return slices

    def questions(self) -> Iterator[_Question]:
        yield "runs", {}
        for job, name in product(self.jobs, ("runs", "compare", "importance", "csv")):
            yield name, {"job": job}
        for key in sorted(self.snapshot.by_key):  # Job by job, so that each is ranked once.
            yield "run", {"id": key}
        for pair in self._pairs():
            yield "diff", {"id": list(map(key_of, pair))}
        styles = [
            {"name": metric, "x": "" if x == "step" else x, "smooth": str(weight or "")}
            for metric, x, weight in product(self.metrics, self.axes, _WEIGHTS)
        ]
        for style in styles:
            yield "curves", style
        for job, held in self.seeded.items():
            for style in styles:
                if style["name"] in held:
                    yield "curves", {**style, "band": "1", "job": job}

    def _pairs(self) -> Iterator[tuple[RunView, RunView]]:
        """Each run with the best of its job, and then other pairs, as far as that is quick.

        The page works out the rest from the curves that it holds.
        """
        size = {id(run): _size(run) for run in self.snapshot.runs}
        with_best = ((a, b) for a, b in product(self.leaders, self.runs) if a.job == b.job)
        seen: set[frozenset[int]] = set()
        points = 0
        for a, b in chain(with_best, combinations(self.runs, 2)):
            pair, cost = frozenset((id(a), id(b))), size[id(a)] + size[id(b)]
            fits = not seen or (points + cost <= _POINTS_COMPARED and len(seen) < _DIFFERENCES)
            if a is not b and pair not in seen and fits:
                seen.add(pair)
                points += cost
                yield a, b

    def notes(self) -> Iterator[str]:
        each = ", from each job in turn" if self.jobs[1:] else ""
        if len(self.runs) < (total := len(self.snapshot.runs)):
            some = f"{len(self.runs)} of {count(total, 'run')}"
            yield f"This report has curves of the best {some}{each}."
        if len(self.metrics) < (total := len(metric_names(self.snapshot.runs))):
            yield f"This report has curves of {len(self.metrics)} of {count(total, 'metric')}."


def _in_turn(lists: Iterable[Sequence[str]]) -> list[str]:
    """The first of each, then the second of each, and so on, without repeats."""
    return list(dict.fromkeys(filter(None, chain.from_iterable(zip_longest(*lists)))))


def _by_use(runs: Sequence[RunView]) -> list[str]:
    """The metrics, with crowds such as those of each layer last, and before them the rare ones."""
    runs_with = Counter(name for run in runs for name in run.metrics)
    pattern = {name: re.sub(r"\d+", "0", name) for name in runs_with}
    numbered = Counter(pattern.values())
    prefixed = Counter(each.rpartition("/")[0] for each in numbered)

    def order(name: str) -> tuple[bool, bool, int, int]:
        is_numbered = numbered[pattern[name]] > _NUMBERED
        is_prefixed = prefixed[pattern[name].rpartition("/")[0]] > _PREFIXED
        return is_numbered, is_prefixed, -runs_with[name], len(words(name)) if is_prefixed else 0

    return sorted(metric_names(runs), key=order)


def _size(run: RunView) -> int:
    return sum(summary.count for summary in run.metrics.values())


def _page(stored: str) -> str:
    page = (STATIC / "index.html").read_text("utf-8")
    sheets = re.findall(r'href="static/(\w+\.css)"', page)
    styles = "".join((STATIC / name).read_text("utf-8") for name in sheets)
    packed = {"answers": stored.encode(), "plotly": plotly_script().read_bytes()}
    assets = [
        *scripts("main.js", "*.js"),
        f"<style>{styles}</style>",
        *(
            f'<script type="application/gzip" id="stored-{name}">'
            f"{as_base64(gzip.compress(data, 6))}</script>"
            for name, data in packed.items()
        ),
    ]
    return re.sub(
        "<!-- assets -->.*<!-- /assets -->", lambda _: "\n".join(assets), page, flags=re.S
    )
