"""Copies and pickles of adapters: their settings as plain data, and no training under way."""

from __future__ import annotations

from typing import Any, ClassVar

from typing_extensions import Unpack

from mlmetrics._pickles import upgrade_adapter
from mlmetrics.adapters._common.adapter_options import AdapterOptions, checked_options

_VERSION = 1


class Picklable:
    """The base of every adapter.

    Lightning pickles callbacks for the processes that it spawns, and scikit-learn's estimators are
    cloned and saved with theirs.
    """

    # The attributes that belong to a training. A copy has the class's defaults for them.
    _UNDER_WAY: ClassVar[tuple[str, ...]] = ("_training",)
    _training: Any = None
    _rates: Any = None  # Pickles of 0.1.0 look this and the next up while they load.
    _collect: Any = None

    def __init__(self, **options: Unpack[AdapterOptions]) -> None:
        super().__init__()
        self._options = checked_options(options)

    def __getstate__(self) -> dict[str, Any]:
        return versioned(self._settings(vars(self)))

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(self._settings(attributes_in(state)))

    def _settings(self, attributes: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in attributes.items() if name not in self._UNDER_WAY}


def versioned(attributes: dict[str, Any]) -> dict[str, Any]:
    return {"version": _VERSION, "attributes": attributes}


def attributes_in(state: dict[str, Any]) -> dict[str, Any]:
    """What `versioned` was given, or the same from a pickle of an earlier release."""
    if state.keys() != {"version", "attributes"}:
        return upgrade_adapter(state)
    if state["version"] > _VERSION:
        raise ValueError("This adapter was pickled by a later version of mlmetrics. Upgrade it.")
    return dict(state["attributes"])
