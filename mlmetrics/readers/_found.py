"""One source of one run, as a search of a folder finds it."""

from __future__ import annotations

import enum
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePosixPath

from mlmetrics._formats.tensorboard.logdir import Logdir
from mlmetrics.readers._view import RunView

Names = tuple[str, str]  # A job and a run's id.


class Kind(enum.IntEnum):
    """The kinds of source, the best first."""

    JOURNAL = enum.auto()
    TRACKER = enum.auto()  # A file or store that names its runs: wandb's, MLflow's, a sink's.
    ORIGINAL = enum.auto()  # A table that its writer copies to event files.
    EVENTS = enum.auto()
    TABLE = enum.auto()


@dataclass(eq=False)
class Found:
    """`load` gives None where there is no run after all. The view's job and id do not count.

    `home` is the run's path: its folder, or a name within one. A file of many runs gives none.
    `names` are those that the source itself gives the run.
    """

    kind: Kind
    home: PurePosixPath | None
    load: Callable[[], RunView | None]
    names: Names | None = None
    # Tells runs with equal `names` apart: the path of their file or store.
    origin: str = ""
    logdir: Logdir | None = None

    @cached_property
    def view(self) -> RunView | None:
        return self.load()
