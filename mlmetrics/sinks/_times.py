"""Timestamps as text."""

from __future__ import annotations

from datetime import datetime, timedelta, timezone
from functools import lru_cache

_EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)


@lru_cache(maxsize=1)
def rfc3339(timestamp: float) -> str:
    try:
        moment = _EPOCH + timedelta(seconds=timestamp)
    except (OverflowError, ValueError):  # An event file can hold any number as a time.
        moment = _EPOCH
    return moment.isoformat(timespec="microseconds")
