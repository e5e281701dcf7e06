"""One reading interface over every place where a run can be."""

from .._history import History
from ._base import Reader, RunView
from ._detect import read

__all__ = ["History", "Reader", "RunView", "read"]
