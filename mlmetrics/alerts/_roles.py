"""What each metric is to the detectors, going by its name."""

from __future__ import annotations

import re
from functools import lru_cache

from mlmetrics._model.measures import is_main_loss, words
from mlmetrics._model.names import PHASES
from mlmetrics.alerts._detectors import MAY_BE_WATCHED

LOSS, HELD_OUT_LOSS, NORM = "loss", "held-out loss", "gradient norm"

# These spare nearly all names the splitting into words.
_MAY_BE_WATCHED = re.compile(MAY_BE_WATCHED)
_MAY_BE_HELD_OUT = re.compile(r"(?i)val|dev|test")
_REWARD = re.compile(r"(?i)reward|return|(?<![a-z])rew(?![a-z])")
_BESIDE_A_NORM = {
    *("train", "training", "batch", "step", "global", "total", "l2", "2", "0", "mean"),
    *("optim", "optimizer", "charts", "metrics", "stats", "vs"),
}


@lru_cache(maxsize=16384)
def role_of(name: str) -> str | None:
    """`LOSS`, `HELD_OUT_LOSS`, `NORM` or None. A term of a loss, or a layer's norm, has none."""
    if not _MAY_BE_WATCHED.search(name):
        return None
    own = "".join(word for word in words(name) if word not in _BESIDE_A_NORM)
    if own in ("gradnorm", "gradientnorm", "gradsnorm", "gnorm", "normgrad"):
        return NORM
    if is_main_loss(name):
        return HELD_OUT_LOSS if is_held_out(name) else LOSS
    return None


@lru_cache(maxsize=16384)
def is_held_out(name: str) -> bool:
    """Whether a point of it ends an evaluation."""
    if not _MAY_BE_HELD_OUT.search(name):
        return False
    return any(PHASES.get(word) in ("val", "test") or word == "evaluation" for word in words(name))


def is_reward(name: str) -> bool:
    """In reinforcement learning the data changes with the model, so a loss jumps and climbs."""
    return bool(_REWARD.search(name))
