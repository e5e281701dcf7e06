"""What reading raises for a name that is unknown or a history that is not kept."""

from __future__ import annotations

from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any


class NotFound(KeyError):
    """Raised for an unknown job, run or metric. Its message lists the known ones."""

    def __init__(self, kind: str, wanted: object, known: Iterable[str]) -> None:
        super().__init__(f"no {kind} {wanted!r}; {listing(kind, str(wanted), known)}")

    def __str__(self) -> str:
        return str(self.args[0])

    def __reduce__(self) -> tuple[Any, ...]:
        return KeyError.__new__, (type(self), *self.args)  # `__init__` takes other arguments.


class NoHistory(LookupError):
    """Raised for the history of a run whose source keeps only summaries."""


def listing(kind: str, wanted: str, known: Iterable[str], most: int = 30) -> str:
    """The known names as a clause. Of many, those most like `wanted`."""
    names = sorted(set(known))
    if not names:
        return f"there are no {kind}s"
    if len(names) <= most:
        return f"the {kind}s are {', '.join(map(repr, names))}"
    nearest = get_close_matches(wanted, names, n=10, cutoff=0)
    return f"the nearest of {len(names)} {kind}s are {', '.join(map(repr, nearest))}"
