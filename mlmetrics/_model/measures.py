"""What a metric's name says: whether less or more is better, and whether it can judge a run.

A name that could mean either says nothing, because no answer is better than a wrong one.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from mlmetrics._model.names import PHASES

_TIMING = re.compile(
    r"^(perf|system|time|timers?)/|_per_sec(ond)?$|/sec$|(^|[/_])(runtime|time|fps|sps|eta)$", re.I
)
_PROGRESS = re.compile(
    r"(^|[/_])(epoch|step|lr|learning_rate|hp_metric|total_flos)$|(^|/)(learning_rate|lr)[/-]"
    r"|(^|/)(weights|gradients|parameters)/.+/(mean|std|min|max|norm|nonfinite)$"  # of `watch=`
)

# Spellings that splitting at capitals and punctuation would take apart.
_JOINED = {
    re.compile(r"(?<![A-Za-z])m?IoU"): "iou",
    re.compile(r"(?<![A-Za-z])mAP"): "map",
    re.compile(r"(?i)cross[_ -]?entropy"): "_loss",
    re.compile(r"(?i)exact[_ -]?match"): "_accuracy",
    re.compile(r"(?i)average[_ -]?precision"): "_ap",
    re.compile(r"(?i)rouge[_-]?\w{0,4}$"): "_rouge",
    re.compile(r"(?i)neg(ative)?[_ -]?log[_ -]?likelihood"): "_nll",
    re.compile(r"(?i)log[_ -]?likelihood"): "_likelihood",
    re.compile(r"(?i)log[_ -]loss"): "_logloss",
}
_WORD = re.compile(r"[A-Z]+(?![a-z])\d*|[A-Z]?[a-z]+\d*|\d+|[^\W\d_]+")

# Each kind of measure with its mode, in the order in which a guess prefers them.
_KINDS = {
    "return": ("max", r"returns?|rewards?|rew"),
    "loss": ("min", r"\w*loss|nll"),
    "accuracy": ("max", r"acc\d*|accuracy|top\d+"),
    "error": ("min", r"err(or)?s?|r?msl?e|mae|s?mape|merror|perplexity|ppl|[wc]er|fid|brier"),
    "quality": (
        "max",
        r"auc|aucpr|auroc|f1|m?ap\d*|ndcg|mrr|m?iou|dice|jaccard|bleu\d?|rouge|r2|psnr|ssim|mcc"
        r"|matthews|pearson\w*|spearman\w*|likelihood",
    ),
    # These have a direction, but a run that is best by one of them alone can be useless.
    "cost": ("min", r"cost|regret|latency"),
    "partial": ("max", r"precision|recall"),
}
_PATTERNS = {kind: re.compile(pattern) for kind, (_, pattern) in _KINDS.items()}
_JUDGING = ("return", "loss", "accuracy", "error", "quality")

# Words that leave a measure's meaning as it is.
_NEUTRAL = re.compile(
    r"mean|avg|average|median|total|best|final|epoch|batch|step|iterations?|vs|metrics?|charts"
    r"|hparams?|rollout|episodic|episode|ep|score|macro|micro|weighted|balanced"
    r"|binary|multiclass|multilabel|categorical|sparse|root|squared|absolute|percentage|roc|top|k"
    r"|neg|correlation|corr|b|env|runners|\d+"
)
# Words that make it a statistic or a setting of the measure, or one side of a trade-off.
_UNSURE = re.compile(
    r"std|stdev|stddev|sd|var|variance|sem|scale|scaler|weights?|coef\w*|lambda|count|num|n|len"
    r"|length|threshold|grads?|norm|ratio|gap|diff|delta|change|rank|support|entropy|kl|penalty"
    r"|chosen|rejected|negative|gain|improvement|reduction|decrease|drop|patience|code"
)
# Where these are trained, a falling loss does not mean a better model.
_ADVERSARIAL = re.compile(
    r"(^|[/_])(policy|policy_gradient|pg|value|vf|actor|critic|entropy|td|q|qf\d?|[dg]|gen|disc"
    r"|generator|discriminator)_loss|loss[/_]([dg]|gen|disc|generator|discriminator)($|[/_])",
    re.I,
)
# Other words for data that the model was not trained on.
_HELD_OUT = re.compile(r"(?i)(?<![a-z])(h[eo]ld[_ -]?out|oo[bf]|cv|evaluation|testing)(?![a-z])")
_HELD_OUT_FIRST = ("val", "test", None, "train")


class _Meaning(NamedTuple):
    kind: str
    mode: str
    phase: str | None
    # The words beside the measure that narrow it, such as `box` in `val/box_loss`.
    narrowed: bool
    # The other parts of the path, such as a data set's name, a class or a prefix.
    scope: tuple[str, ...]
    per_batch: bool


def words(text: str) -> list[str]:
    """The words of a name, in lower case: split at punctuation and at capitals."""
    return [word.lower() for word in _WORD.findall(text)]


def is_timing(name: str) -> bool:
    """Whether the metric describes the machine, and so differs between equal trainings."""
    return bool(_TIMING.search(name))


@lru_cache(maxsize=16384)
def is_bookkeeping(name: str) -> bool:
    """Whether the metric describes the training, and not the model."""
    # Lightning's `val_loss_epoch` and `train_loss_step` are losses.
    stem = re.sub(r"_(epoch|step)$", "", name)
    is_measure = stem != name and not stem.startswith("best") and _meaning(stem) is not None
    return is_timing(name) or (bool(_PROGRESS.search(name)) and not is_measure)


def mode_from_name(name: str) -> str | None:
    """Whether less ("min") or more ("max") is better, if the name leaves no doubt."""
    meaning = None if is_bookkeeping(name) else _meaning(name)
    return meaning and meaning.mode


def is_main_loss(name: str) -> bool:
    """Whether this is the whole loss of some phase, and not one of its terms."""
    meaning = _meaning(name)
    return meaning is not None and meaning.kind == "loss" and not meaning.narrowed


def objective_candidates(names: Iterable[str]) -> list[str]:
    """The names that could judge a run, likeliest first. There may be none."""
    names = list(names)
    meanings = {n: m for n in names if not is_bookkeeping(n) and (m := _meaning(n))}
    adversarial = any(_ADVERSARIAL.search(name) for name in names)
    scopes = Counter(
        (m.kind, m.phase)
        for m in {m._replace(per_batch=False) for m in meanings.values() if m.scope}
    )

    held_out = [name for name in names if _is_held_out(name)]
    held_out_kinds = {meanings[name].kind for name in held_out if name in meanings}
    has_return = any(m.kind == "return" and not m.narrowed for m in meanings.values())

    def judges(meaning: _Meaning) -> bool:
        # Of several classes or data sets, none stands for the run.
        one_of_many = meaning.scope and (
            scopes[meaning.kind, meaning.phase] > 1 or any(map(str.isdigit, meaning.scope))
        )
        misleading = meaning.kind == "loss" and (adversarial or has_return)
        # Keras's `loss` is of training too. It would choose the run that overfits most.
        of_training = meaning.phase == "train" or (
            meaning.phase is None and meaning.kind in ("loss", *held_out_kinds)
        )
        return meaning.kind in _JUDGING and not (
            meaning.narrowed or one_of_many or misleading or (held_out and of_training)
        )

    def order(name: str) -> tuple[object, ...]:
        m = meanings[name]
        phase, kind = _HELD_OUT_FIRST.index(m.phase), _JUDGING.index(m.kind)
        return m.kind != "return", phase, m.per_batch, len(m.scope), kind, len(name), name

    return sorted((name for name, meaning in meanings.items() if judges(meaning)), key=order)


def _is_held_out(name: str) -> bool:
    found = words(_HELD_OUT.sub("val", name))
    is_result = not (is_bookkeeping(name) or any(map(_UNSURE.fullmatch, found)))
    return is_result and any(PHASES.get(word) in ("val", "test") for word in found)


@lru_cache(maxsize=16384)
def _meaning(name: str) -> _Meaning | None:
    name = _HELD_OUT.sub("val", name)
    for pattern, spelling in _JOINED.items():
        name = pattern.sub(f"{spelling}_", name)
    parts = [words(part) for part in name.split("/")]
    every = [word for part in parts for word in part]
    if any(_UNSURE.fullmatch(word) for word in every):
        return None
    kinds = [_kind(part) for part in parts]
    at = max((index for index, kind in enumerate(kinds) if kind), default=None)
    if at is None:
        # By scikit-learn's convention a score rises, but `anomaly_score` and its like need not.
        if "score" not in every or any(map(_is_telling, every)):
            return None
        at, kind = len(parts) - 1, "quality"
    else:
        kind = kinds[at] or ""
    mode = _KINDS[kind][0]
    if "neg" in every:
        # scikit-learn negates its errors. But `neg_loss` may be the loss on negative samples.
        if kind != "error" and "logloss" not in every:
            return None
        mode = "max"
    after = [word for part in parts[at + 1 :] for word in part]
    return _Meaning(
        kind=kind,
        mode=mode,
        phase=next((PHASES[word] for word in every if word in PHASES), None),
        narrowed=any(_is_telling(w) and not _kind([w]) for w in (*parts[at], *after))
        or len({_kind([word]) for word in parts[at]} - {None, "accuracy"}) > 1,
        scope=tuple(
            " ".join(part)
            for part in (*parts[:at], *parts[at + 1 :])
            if any(map(_is_telling, part)) or "".join(part).isdigit()
        ),
        per_batch=bool({"batch", "step", "iterations"} & set(every)),
    )


def _kind(part: list[str]) -> str | None:
    """A loss or an error names the kind wherever it stands, as in `loss_dice` and `top5_error`."""
    found = [kind for kind, pattern in _PATTERNS.items() if any(map(pattern.fullmatch, part))]
    return min(found, key=lambda kind: _KINDS[kind][0] != "min", default=None)


def _is_telling(word: str) -> bool:
    return word not in PHASES and not _NEUTRAL.fullmatch(word)
