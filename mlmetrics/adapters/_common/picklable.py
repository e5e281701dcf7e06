"""Copying and pickling of callbacks."""

from __future__ import annotations

from typing import Any

from typing_extensions import Unpack

from mlmetrics.adapters._common.options import AdapterOptions, TrackerConfig


class PicklableCallback:
    """A callback whose copies and pickles keep its settings, but not a training under way.

    Subclasses keep that in `_training`. Lightning pickles callbacks for the processes that it
    spawns, and scikit-learn's estimators are cloned and saved with theirs.
    """

    _training: Any = None

    def __init__(self, **options: Unpack[AdapterOptions]) -> None:
        super().__init__()
        self._options = TrackerConfig(options)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_training"}

    def _close(self, *, failed: bool = False) -> None:
        training, self._training = self._training, None
        if training:
            training.close(failed=failed)
