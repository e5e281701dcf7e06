"""How the package speaks: few warnings, no credentials, and no exception into training."""

from __future__ import annotations

import logging
import re
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

logger = logging.getLogger("mlmetrics")

# A password may have a bare slash in it, but digits and then a slash are a port and a path.
_USERINFO = re.compile(r"(?<=://)([^/\s]*|[^/\s:\[]*:(?!\d+/)[^\s@]*)@")


class WarnOnce:
    """Gives each distinct warning once, and no more than `most` in all."""

    def __init__(self, most: int = 1000) -> None:
        self._seen: dict[Hashable, object] = {}
        self._most = most

    def warn(self, key: Hashable, message: str) -> None:
        token = object()
        if len(self._seen) < self._most and self._seen.setdefault(key, token) is token:
            last = len(self._seen) == self._most
            logger.warning("%s%s", message, " No more warnings of this kind follow." * last)


_reported: set[str] = set()


@contextmanager
def guard(doing: str) -> Iterator[None]:
    """Keep a fault of the package's own from the caller. It is an ERROR, which fails the tests."""
    try:
        yield
    except Exception:
        if doing not in _reported:
            _reported.add(doing)
            logger.exception("mlmetrics failed while %s. Please report this as a bug.", doing)


def without_credentials(text: str) -> str:
    """`text` with the user and password taken out of any URL."""
    return _USERINFO.sub("", text)


def short_repr(thing: object, most: int = 60) -> str:
    """A repr for a message: short, and safe from a broken `__repr__`."""
    try:
        text = repr(thing)
    except Exception:
        text = f"<{type(thing).__name__}>"
    return text if len(text) <= most else text[: most - 3] + "..."


def optional(module: str, package: str, purpose: str) -> Any:
    """Import an optional dependency, or say what to install."""
    try:
        return import_module(module)
    except ImportError as error:
        message = f"{purpose} needs the {package} package: pip install {package}"
        raise ImportError(message, name=module) from error
