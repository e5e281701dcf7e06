"""What a built-in rule would remember of points of which only a digest is left."""

from __future__ import annotations

from typing import Any

from mlmetrics._model.digest import Digest
from mlmetrics.stop import MedianStop, Plateau


def state_after(rule: object, digest: Digest) -> dict[str, Any] | None:
    """For the rule's `load_state_dict()`. It leaves out the last point, if that is known."""
    if not isinstance(rule, Plateau | MedianStop):
        return None
    seen, best = digest.points - digest.has_last, None
    before = digest.up_to(digest.top - 1) if digest.has_last else digest
    if before and before.knows(rule.mode):
        best = before.low if rule.mode == "min" else before.high
    if isinstance(rule, MedianStop):
        return {"_seen": seen, "_best": best and best.value}
    up_to_best = max(digest.points_up_to(best.step), 1) if best else 0
    if up_to_best <= rule.warmup:
        return {"_seen": seen, "_waited": 0, "_best": None}
    return {"_seen": seen, "_waited": max(seen - up_to_best, 0), "_best": best}
