"""Loads what other installed packages register under an entry-point group.

Listing entry points reads the metadata of every installed package, so do it only once the built-in
kinds have not sufficed.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from mlmetrics._util.log import without_credentials

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint


class BrokenPlugin(ImportError):
    """A plug-in that cannot be loaded, or does not keep to its group's contract."""

    def __init__(self, plugin: EntryPoint, fault: object) -> None:
        if isinstance(fault, BaseException):
            fault = f"{type(fault).__name__}: {fault}"
        package = plugin.dist.name if plugin.dist else plugin.module
        super().__init__(
            f"The plug-in {plugin.name!r} ({plugin.value}) of {plugin.group} is broken: "
            f"{without_credentials(str(fault)).rstrip('.')}. Repair or uninstall {package}"
        )


def installed(group: str) -> dict[str, EntryPoint]:
    """The group's plug-ins in the order of their names. None of them is imported."""
    from importlib.metadata import entry_points

    return {each.name: each for each in sorted(entry_points(group=group), key=lambda e: e.name)}


def load(plugin: EntryPoint) -> Callable[..., Any]:
    """Import the callable that a plug-in names, or raise `BrokenPlugin`."""
    try:
        loaded: Callable[..., Any] = plugin.load()
    except (Exception, SystemExit) as error:
        raise BrokenPlugin(plugin, error) from error
    if not callable(loaded):
        raise BrokenPlugin(plugin, "it is not callable")
    return loaded
