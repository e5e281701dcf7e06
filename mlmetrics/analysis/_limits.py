"""Where to end a y axis, so that a spike or a run that exploded does not flatten the rest."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence

from mlmetrics.analysis._curves import Curve

# An end that is None shows everything on that side.
Limits = tuple[float | None, float | None]

# This share of a curve's points at either extreme, or one point, may be spikes.
_SHARE = 0.02
# An axis is cut only if what lies beyond the usual values is so many times as tall as they are.
_FAR = 3
# A value so many times as large as the usual ones has exploded.
_EXPLODED = 20


def limits_without_spikes(
    curves: Sequence[Curve], *, log: bool = False, mode: str | None = None
) -> Limits:
    """Where less is better, as `mode` says, a run that has exploded is left above the others."""
    series = [finite for curve in curves if (finite := list(filter(math.isfinite, curve.ys)))]
    if not series:
        return None, None
    usual = [_usual_range(values) for values in series]
    if mode == "min":
        typical = statistics.median_low(max(map(abs, ends)) for ends in usual)
        ceilings = (_EXPLODED * max(typical, abs(values[0])) for values in series)
        usual = [ends for ends, ceiling in zip(usual, ceilings, strict=True) if ends[1] <= ceiling]
    ends = [end for pair in usual for end in pair]
    # Learning is fastest at first, so the start is far from the rest without being a spike.
    start = statistics.median_low(values[0] for values in series)
    if abs(start) <= _EXPLODED * max(map(abs, ends)):
        ends.append(start)
    scale = math.log10 if log else float
    low, high = scale(min(ends)), scale(max(ends))
    if not 0 < (span := high - low) < math.inf:
        return None, None
    values = [y for each in series for y in each]
    near = [y for y in values if low - span / 2 <= scale(y) <= high + span / 2]
    far = span * (1 if log else _FAR)
    margin = (scale(max(near)) - scale(min(near))) / 20
    ends = [scale(min(near)) - margin, scale(max(near)) + margin]
    bottom, top = (10 ** min(end, 300) for end in ends) if log else ends
    return (
        bottom if scale(min(values)) < low - far else None,
        top if scale(max(values)) > high + far else None,
    )


def _usual_range(values: list[float]) -> tuple[float, float]:
    ordered = sorted(values)
    cut = max(int(len(values) * _SHARE), 1) if len(values) >= 5 else 0
    return ordered[cut], ordered[-1 - cut]
