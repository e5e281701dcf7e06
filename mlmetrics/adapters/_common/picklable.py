"""What the callbacks that a framework copies and pickles have in common."""

from __future__ import annotations

from typing import Any

from mlmetrics.adapters._common.options import AdapterOptions, parse


class PicklableCallback:
    """A copy has the settings, and nothing of a training under way.

    Subclasses keep all of that in `_at_work`. Lightning pickles callbacks for the processes that it
    spawns, and scikit-learn's estimators are cloned and saved with theirs.
    """

    _at_work: Any = None

    def __init__(self, options: AdapterOptions) -> None:
        super().__init__()
        self._options = parse(options)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_at_work"}
