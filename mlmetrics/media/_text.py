"""A piece of text, such as a model's sample."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from mlmetrics._model.scalars import Unusable
from mlmetrics._util.log import short_repr
from mlmetrics._util.redaction import without_known_secrets
from mlmetrics.media._value import Media, Ready

MAX_LENGTH = 10_000_000


class Text(Media[str]):
    """Text, which is always shown as it is, never as HTML or Markdown.

    `log()` takes a plain string for this, unless it spells a number or its name is a metric's.
    """

    __module__ = "mlmetrics.media"
    media_kind = "text"

    def __init__(self, text: str) -> None:
        self._take_snapshot(partial(self._snapshot, text))

    @property
    def text(self) -> str:
        return self._content()

    def _brief(self) -> str:
        return short_repr(self.text[:100])

    def _encoded(self) -> bytes:
        return without_known_secrets(self.text).encode(errors="replace")

    @staticmethod
    def _decode(stored: bytes) -> str:
        return stored.decode(errors="replace")

    def _snapshot(self, text: object) -> Callable[[], str]:
        if not isinstance(text, str):
            raise Unusable("type", f"Text takes a string, not a {type(text).__name__}", TypeError)
        if len(text) > MAX_LENGTH:
            raise Unusable(
                "size", f"it has {len(text):,} characters, and the limit is {MAX_LENGTH:,}"
            )
        self._weight = len(text)
        return Ready(str.__str__(text))
