"""Names for a destination that does not take every name."""

from __future__ import annotations

import hashlib
import re

_DIGEST = re.compile(r"__[0-9a-f]{8}$")


def distinct(name: str, legal: str, most: int) -> str:
    """`name` if it is its own `legal` form and short enough, or else that form with a digest.

    The result depends on the name alone, so it is the same in every run and attempt.
    """
    if name == legal and 0 < len(name) <= most and not _DIGEST.search(name):
        return name
    digest = hashlib.sha256(name.encode(errors="surrogatepass")).hexdigest()[:8]
    return f"{legal[: most - 10]}__{digest}"
