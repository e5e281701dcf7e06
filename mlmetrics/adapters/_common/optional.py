"""Importing the framework that an adapter is for."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needs(module: str, install: str | None = None) -> Iterator[None]:
    """Around a framework's import: if `module` is missing, one message says what to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        if error.name != module:
            raise
        raise ModuleNotFoundError(
            f"This mlmetrics adapter needs {module}. Install it: pip install {install or module}",
            name=module,
        ) from None
