"""One interface for reading runs, wherever they are stored."""

from mlmetrics._model import NoHistory, NotFound
from mlmetrics._model.history import History
from mlmetrics._model.objective import NoObjective
from mlmetrics.readers._base import Reader
from mlmetrics.readers._open import read
from mlmetrics.readers._view import RunView

__all__ = ["History", "NoHistory", "NoObjective", "NotFound", "Reader", "RunView", "read"]
