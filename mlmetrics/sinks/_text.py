"""Names and timestamps as text that a destination accepts."""

from __future__ import annotations

import hashlib
import re
from datetime import datetime, timedelta, timezone
from functools import lru_cache

_DIGEST = re.compile(r"__[0-9a-f]{8}$")
_EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)


def distinct(name: str, legal: str, max_length: int) -> str:
    """`name` if it is its own `legal` form and short enough, or else that form with a digest.

    The result depends on the name alone, so it is the same in every run and attempt.
    """
    if name == legal and 0 < len(name) <= max_length and not _DIGEST.search(name):
        return name
    digest = hashlib.sha256(name.encode(errors="surrogatepass")).hexdigest()[:8]
    return f"{legal[: max_length - 10]}__{digest}"


@lru_cache(maxsize=1)
def rfc3339(timestamp: float) -> str:
    try:
        moment = _EPOCH + timedelta(seconds=timestamp)
    except (OverflowError, ValueError):  # An event file can hold any number as a time.
        moment = _EPOCH
    return moment.isoformat(timespec="microseconds")
