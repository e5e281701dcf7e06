"""Which runs, metrics and params a command shows."""

from __future__ import annotations

import argparse
import json
import re
from collections import Counter
from collections.abc import Iterable, Sequence

from mlmetrics._model import VIEW_STATES, NotFound
from mlmetrics._model.names import PHASES, matching
from mlmetrics.readers._base import Reader, job_runs
from mlmetrics.readers._view import RunView

_LOWER = re.compile(
    r"\b(\w*loss(es)?|err(or)?s?|r?msl?e|mae|s?mape|merror|nll|perplexity|ppl|[wc]er|fid|cost"
    r"|\w*crossentropy|cross entropy|regret|latency)\b"
)
_HIGHER = re.compile(
    r"\b((acc|top|m?ap)\d+|acc|accuracy|auc|aucpr|auroc|f1|precision|recall|m?ap|ndcg|mrr|m?iou"
    r"|dice|jaccard|bleu|rouge\w*|r2|psnr|ssim|rewards?|returns?|score|exact match|mcc|matthews"
    r"|pearson\w*|spearman\w*)\b"
)
_BOOKKEEPING = re.compile(
    r"^(perf|system)/|(^|[/_])(epoch|step|lr|learning_rate|hp_metric)$|(^|/)(learning_rate|lr)[/-]"
    r"|_per_second$|/sec$|(^|[/_])(runtime|total_flos)$"
)


def _words(name: str) -> str:
    """A name's words, both split at capitals (`BinaryAUROC`) and not (`mIoU`)."""
    split = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", " ", name)
    return " ".join(re.findall(r"[a-z0-9]+", f"{name} {split}".lower()))


def mode_of(name: str) -> str | None:
    """Whether less ("min") or more ("max") is better, if the name says."""
    if is_bookkeeping(name):
        return None
    words = _words(name)
    return "min" if _LOWER.search(words) else "max" if _HIGHER.search(words) else None


def is_bookkeeping(name: str) -> bool:
    """Whether the metric describes the training, and not the model."""
    return bool(_BOOKKEEPING.search(name))


def interest(name: str) -> tuple[object, ...]:
    """A sort key: validation before training, epochs before batches, and a loss first."""
    words = _words(name)
    phases = {PHASES.get(word) for word in words.split()}
    return (
        is_bookkeeping(name),
        mode_of(name) is None,
        bool(re.search(r"\b(batch|step|iterations)\b", words)),
        "val" not in phases,
        "test" in phases,
        "loss" not in words,
        name,
    )


def metric_names(views: Iterable[RunView]) -> list[str]:
    """Every metric of the runs, the most informative first."""
    return sorted({name for view in views for name in view.metrics}, key=interest)


def headline(views: Sequence[RunView], most: int) -> list[str]:
    """The few metrics to show when none is asked for. One that most runs lack comes late."""
    runs_with = Counter(name for view in views for name in view.metrics)
    names = sorted(runs_with, key=interest)
    names = [name for name in names if not is_bookkeeping(name)] or names
    commonest = max((runs_with[name] for name in names), default=0)
    return sorted(names, key=lambda name: runs_with[name] * 4 < commonest)[:most]


def chosen(kind: str, patterns: Iterable[str], known: Sequence[str], strict: bool) -> list[str]:
    """The names that the patterns choose. A name that exists is never taken as a pattern."""
    names: list[str] = []
    for pattern in patterns:
        found = matching(pattern, known)
        if not found and kind == "run":
            found = [name for name in known if abbreviates(pattern, name)]
        if not found and strict:
            raise NotFound(kind, pattern, known)
        names += found
    return list(dict.fromkeys(names))


def abbreviates(text: str, run_id: str) -> bool:
    """Whether `text` is the end of the id. A very short one is more likely a typo."""
    return len(text) >= 6 and run_id.endswith(text)


def add_state(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--state",
        action="append",
        choices=VIEW_STATES,
        metavar="STATE",
        help=f"only runs in this state; may be repeated ({', '.join(VIEW_STATES)})",
    )


def runs(reader: Reader, args: argparse.Namespace, *, strict: bool = True) -> list[RunView]:
    """The runs that --job and --run select. Unless `strict`, a name may match nothing."""
    views = job_runs(reader, args.job) if strict else reader.runs(args.job)
    if args.run:
        wanted = set(chosen("run", args.run, [view.run_id for view in views], strict))
        views = [view for view in views if view.run_id in wanted]
    return views


def in_states(views: Iterable[RunView], states: Sequence[str] | None) -> list[RunView]:
    return [view for view in views if not states or view.state in states]


def differing_params(views: Sequence[RunView]) -> list[str]:
    """The params that vary, most distinct values first. Runs with no params yet do not count."""
    known = [view.params for view in views if view.params]
    names = dict.fromkeys(name for params in known for name in params)
    spread = {
        name: len({json.dumps(params[name]) if name in params else None for params in known})
        for name in names
    }
    return sorted((name for name in names if spread[name] > 1), key=lambda n: (-spread[n], n))


def step_of(view: RunView) -> int | None:
    steps = (s.step for name, s in view.metrics.items() if not name.startswith("system/"))
    return max(steps, default=None)
