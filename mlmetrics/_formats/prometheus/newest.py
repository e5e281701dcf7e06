"""In the series of a whole run, finds the state of its newest attempt.

Up to release 0.2.0 attempts had no series of their own, and an older one may have written last.
"""

from __future__ import annotations

from collections.abc import Mapping

from mlmetrics._formats.prometheus import query, schema

# In milliseconds. The older attempt has seldom gone on for long.
_FIRST_REACH, _GROWTH = 600_000, 16


def highest_orders(
    api: query.Api, matchers: list[str], first: int, last: int, *, parts: int, timeout: float
) -> list[tuple[dict[str, str], float]]:
    """The order of the newest attempt in each series. A series may come more than once."""
    selected = query.selector([schema.ORDER], *matchers)
    return api.latest(selected, first, last, parts=parts, timeout=timeout, by="max")


def last_time_of(
    api: query.Api,
    labels: Mapping[str, str],
    order: float,
    first: int,
    last: int,
    *,
    timeout: float,
) -> int | None:
    """The millisecond of the last state with that order, among the series with these labels."""
    selected, reach = query.selector([schema.ORDER], *query.equal(**labels)), _FIRST_REACH
    while True:
        found = api.raw(selected, max(last - reach, first), last, timeout=timeout)
        times = [t for each in found for t, v in zip(*each[1:], strict=True) if v == order]
        if times or last - reach <= first:
            return max(times, default=None)
        reach *= _GROWTH
