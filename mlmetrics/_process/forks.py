"""The order of every at-fork hook. A module registers its hooks on import, if it is ever needed."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import ExitStack

# After a fork the hooks run in this order, and before it in reverse. In the child they:
_ORDER = (
    "background work",  # clear imports that a sink had under way, as a later hook may import;
    "free threading",  # replace the locks of the hot path, on Python without the GIL;
    "current run",  # replace the lock that is held while a run starts;
    "trainings",  # replace the lock that is held while a training is given its run;
    "ancestors",  # note the parent's process id;
    "child writers",  # drop the parent's files for runs that it does not own;
    "open runs",  # turn the parent's runs into handles, and close their lock files;
    "cursors",  # close the lock files of saved cursors;
    "channel",  # close the socket on which the parent answers its children;
    "scrape server",  # close the parent's listening sockets;
    "sigterm",  # restore SIGTERM, which stays blocked until all the rest is done.
)

Hook = Callable[[], object] | None
_hooks: list[tuple[Hook, Hook, Hook]] = [(None, None, None)] * len(_ORDER)


def register(
    name: str, *, before: Hook = None, in_parent: Hook = None, in_child: Hook = None
) -> None:
    _hooks[_ORDER.index(name)] = before, in_parent, in_child


def _run(hooks: list[Hook]) -> None:
    with ExitStack() as stack:  # A hook that raises does not keep the others from running.
        for hook in filter(None, reversed(hooks)):
            stack.callback(hook)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=lambda: _run([before for before, _, _ in reversed(_hooks)]),
        after_in_parent=lambda: _run([in_parent for _, in_parent, _ in _hooks]),
        after_in_child=lambda: _run([in_child for _, _, in_child in _hooks]),
    )
