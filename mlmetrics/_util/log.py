"""Warnings and error text: said once, free of credentials, and never raised into training."""

from __future__ import annotations

import logging
import re
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from mlmetrics._host.interrupts import is_interrupt, pass_on_interrupt, suppress
from mlmetrics._util.katib_text import make_inert
from mlmetrics._util.redaction import without_known_secrets


def _redact(record: logging.LogRecord) -> bool:
    """A warning may quote a user's value or another program's error."""
    with suppress(Exception):  # `logging` reports a message that cannot be formatted.
        text = record.getMessage()
        if (redacted := without_known_secrets(text)) != text:
            record.msg, record.args = redacted, None
    return True


logger = logging.getLogger("mlmetrics")
logger.addFilter(_redact)
logger.addFilter(make_inert)

# What using JSON raises where it is not of the expected shape.
MALFORMED = (LookupError, TypeError, ValueError, AttributeError, OverflowError, RecursionError)

# A password may have a bare slash in it, but digits and then a slash are a port and a path.
# It ends before the next URL, or a text of many URLs would take quadratic time.
_USERINFO = re.compile(r"(?<=://)([^/\s]*|[^/\s:\[]*:(?!\d+/|//)(?:(?!://)[^\s@])*)@")


class Notice:
    """A warning's text, as its log record's first argument. `holds` until its cause has gone."""

    def __init__(self, text: str) -> None:
        self._text, self.holds = text, True

    def __str__(self) -> str:
        return self._text


_OBJECT_STORES = tuple(f"{name}://" for name in ("abfs", "abfss", "az", "wasb", "wasbs", "oci"))


class WarnOnce:
    """Gives each distinct warning once, and no more than `most` in all."""

    def __init__(self, most: int = 1000) -> None:
        self._seen: dict[Hashable, Notice] = {}
        self._most = most

    def warn(self, key: Hashable, message: str) -> None:
        if given := self._seen.get(key):
            given.holds = True
            return
        notice = Notice(message)
        if len(self._seen) < self._most and self._seen.setdefault(key, notice) is notice:
            last = len(self._seen) == self._most
            logger.warning("%s%s", notice, " No more warnings of this kind follow." if last else "")

    def withdraw(self, key: Hashable) -> None:
        """The cause has gone, so the page stops showing the warning."""
        if given := self._seen.get(key):
            given.holds = False


_reported: set[str] = set()


class guard:  # in lower case, like contextlib.suppress
    """A context manager that keeps a bug in this package from reaching the caller.

    The first one is logged as an ERROR, which fails the tests. An exception of the program's own
    signal handler passes.
    """

    intended: Exception | None = None  # an error meant for the caller, as a strict run raises

    def __init__(self, doing: str) -> None:
        self._doing = doing

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if not isinstance(error, Exception) or error is self.intended or is_interrupt(error):
            return False
        if self._doing not in _reported:
            _reported.add(self._doing)
            message = "mlmetrics failed while %s. Please report this as a bug."
            logger.error(message, self._doing, exc_info=error)
        return True


def without_credentials(text: str) -> str:
    """`text` with the user and password taken out of any URL."""
    return _USERINFO.sub(_unless_container, text)


def _unless_container(found: re.Match[str]) -> str:
    """Object stores write `container@account`, and two containers are two locations."""
    is_container = found.string.endswith(_OBJECT_STORES, 0, found.start()) and ":" not in found[0]
    return found[0] if is_container else ""


def short_repr(thing: object, most: int = 60) -> str:
    """A repr for a message: short, and safe from a broken `__repr__`."""
    try:
        text = repr(thing)
    except Exception as error:
        pass_on_interrupt(error)
        text = f"<{type(thing).__name__}>"
    return text if len(text) <= most else text[: most - 3] + "..."


@contextmanager
def needs(module: str, package: str, purpose: str) -> Iterator[None]:
    """Around the import of an optional dependency: if it is missing, say what to install."""
    try:
        yield
    except ImportError as error:
        if (error.name or module).partition(".")[0] != module.partition(".")[0]:
            raise  # it is installed, and one of its own imports failed
        message = f"{purpose} needs the {package} package: pip install {package}"
        raise ModuleNotFoundError(message, name=module) from None


def optional(module: str, package: str, purpose: str) -> Any:
    """Import an optional dependency, or say what to install."""
    with needs(module, package, purpose):
        return import_module(module)
