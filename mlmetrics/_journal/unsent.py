"""Which runs of a directory a destination may lack something of.

Each has a file in `.unsent/<destination>/` from its start until it is delivered, so a run that is
killed leaves one too, and finding them reads no other run.
"""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from mlmetrics._journal import files
from mlmetrics._util.files import load, store

FOLDER = ".unsent"


class Unsent(NamedTuple):
    """`refused`: the sink has refused a part, also when that was offered again."""

    path: Path
    job: str
    run_id: str
    sink: str
    refused: bool = False
    needs_export: bool = False  # Whether the sink is of a kind that later runs do not send it to.

    @property
    def directory(self) -> Path:
        return files.run_directory(self.path.parents[2], self.job, self.run_id)

    def save(self) -> None:
        # Another run may remove the folder in between, as it leaves it empty.
        for _ in range(3):
            with suppress(OSError):
                files.make_folder(self.path.parent)
                return store(self.path, list(self[1:]))
        return None


def folder(root: Path, destination: str) -> Path:
    return root / FOLDER / _name(destination)


def path_of(directory: Path, destination: str) -> Path:
    """The file of the run in `directory`."""
    return folder(directory.parent.parent, destination) / f"{_run_name(directory)}.json"


def remove(path: Path) -> None:
    with suppress(OSError):
        path.unlink()
        path.parent.rmdir()
        path.parent.parent.rmdir()


def clear(directory: Path, destination: str) -> None:
    remove(path_of(directory, destination))


def left_in(root: Path, destination: str | None = None) -> Iterator[Unsent]:
    """The runs that no process has open, for one destination or for all."""
    pattern = f"{'*' if destination is None else _name(destination)}/*.json"
    for path in sorted((root / FOLDER).glob(pattern)):
        with suppress(OSError, ValueError, TypeError):
            entry = Unsent(path, *load(path))
            if not files.is_held(entry.directory):
                yield entry


def of_run(directory: Path) -> list[Unsent]:
    """The entries of the run in `directory`, one for each destination that may lack something."""
    entries = []
    for path in sorted((directory.parent.parent / FOLDER).glob(f"*/{_run_name(directory)}.json")):
        with suppress(OSError, ValueError, TypeError):
            entries.append(Unsent(path, *load(path)))
    return entries


def _run_name(directory: Path) -> str:
    return _name(os.path.join(directory.parent.name, directory.name))


def _name(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]
