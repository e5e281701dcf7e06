"""One reading interface over every place where a run can be."""

from mlmetrics._model.history import History
from mlmetrics.readers._base import Reader, RunView
from mlmetrics.readers._detect import read

__all__ = ["History", "Reader", "RunView", "read"]
