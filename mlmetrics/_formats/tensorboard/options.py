"""The arguments of `read` that are for event files."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from mlmetrics._model.names import matching
from mlmetrics._util.log import short_repr


@dataclass(frozen=True)
class EventOptions:
    each: bool = False
    canonical: bool = False
    tags: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()

    def __repr__(self) -> str:
        # Saved export cursors are filed under this text, so it must stay as it is.
        return f"Options({', '.join(f'{k}={v!r}' for k, v in vars(self).items())})"

    def selects(self, *spellings: str) -> bool:
        def matches(patterns: tuple[str, ...]) -> bool:
            return any(matching(pattern, spellings) for pattern in patterns)

        return (not self.tags or matches(self.tags)) and not matches(self.ignore)


def patterns(given: object, argument: str) -> tuple[str, ...]:
    if given is None:
        return ()
    each = (given,) if isinstance(given, str) or not isinstance(given, Iterable) else tuple(given)
    if not all(isinstance(pattern, str) for pattern in each):
        raise TypeError(f"{argument} must be patterns such as 'val/*', not {short_repr(given)}")
    for pattern in each:
        matching(pattern, ())  # One that is too long is refused now, and not by some later read.
    return tuple(map(str, each))
