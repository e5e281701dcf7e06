"""Lists what a folder holds, at any depth, that a run could be read from."""

from __future__ import annotations

import os
import re
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from mlmetrics._formats import wandb
from mlmetrics._formats.tables import folders, params
from mlmetrics._formats.tensorboard.storage import is_event_file
from mlmetrics.readers._run_folders import SETTLED, is_run, is_searched

_DATABASES = (".db", ".sqlite", ".sqlite3")
# A folder with more text files than this is a data set, where only a log's usual names count.
_MOST_TEXTS = 1000
# It holds copies of the script's other logs.
_WANDB_RUN = re.compile(r"(offline-)?run-\d{8}_\d{6}-.+")


@dataclass
class Contents:
    """Paths, by what they may be going by their names."""

    journals: list[Path] = field(default_factory=list)
    events: list[Path] = field(default_factory=list)
    tables: list[Path] = field(default_factory=list)
    wandb: list[Path] = field(default_factory=list)
    stores: list[Path] = field(default_factory=list)

    def add(self, other: Contents) -> None:
        for kind, paths in vars(other).items():
            vars(self)[kind] += paths


class _Listing:
    """One folder's own entries."""

    def __init__(self, path: Path, stamp: object) -> None:
        self.stamp, self.contents = stamp, Contents()
        self.folders: list[Path] = []
        self.links: list[Path] = []
        entries = []
        with suppress(OSError), os.scandir(path) as listing:
            entries = sorted(listing, key=lambda entry: entry.name)
        names = {entry.name for entry in entries}
        self.params = [path / name for name in params.NAMES if name.partition("/")[0] in names]
        if any(name.isdigit() and _is_experiment(path / name) for name in names):
            self.contents.stores.append(path)
            return
        is_of_wandb = path.name == "wandb" or _WANDB_RUN.fullmatch(path.name)
        for entry in entries:
            with suppress(OSError):
                if entry.is_dir() and is_searched(entry.name) and not entry.name.startswith("+"):
                    if not _WANDB_RUN.fullmatch(path.name):
                        self._add_folder(path / entry.name, entry.is_symlink())
                elif entry.name.endswith(wandb.SUFFIX) or not is_of_wandb:
                    self._add_file(path, entry)
        tables = self.contents.tables
        if sum(not folders.is_named_as_log(each) for each in tables) > _MOST_TEXTS:
            tables[:] = [
                t for t in tables if folders.is_named_as_log(t) or folders.has_usual_name(t)
            ]

    def _add_folder(self, path: Path, is_link: bool) -> None:
        if is_link:
            self.links.append(path)
        else:
            (self.contents.journals if is_run(path) else self.folders).append(path)

    def _add_file(self, folder: Path, entry: os.DirEntry[str]) -> None:
        name, contents = entry.name, self.contents
        if name.startswith((".", "+")) or not entry.is_file():
            return
        if is_event_file(name):
            (self.links if entry.is_symlink() else contents.events).append(folder / name)
        elif name.lower().endswith(folders.SUFFIXES):
            contents.tables.append(folder / name)
        elif name.endswith(wandb.SUFFIX):
            contents.wandb.append(folder / name)
        elif name.endswith(_DATABASES):
            contents.stores.append(folder / name)


def _is_experiment(folder: Path) -> bool:
    """Whether it is one of an MLflow store."""
    with suppress(OSError), open(folder / "meta.yaml", "rb") as file:
        return b"experiment_id:" in file.read(4096)
    return False


class FolderWalk:
    """Walks the folders below `root`. A folder is listed again only when it has changed."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._listed: dict[Path, _Listing] = {}

    def contents(self) -> Contents:
        """Each file once, under its own name rather than a link's."""
        found, links = Contents(), deque([self._root])
        # A link may lead above the root, where other runs are.
        seen = set(map(str, Path(os.path.realpath(self._root)).parents))
        while links:
            waiting = [(link := links.popleft(), os.path.realpath(link))]
            while waiting:
                path, real = waiting.pop()
                if real in seen:
                    continue
                seen.add(real)
                if path is link and os.path.isfile(path):
                    found.events.append(path)
                elif is_run(path):
                    found.journals.append(path)
                else:
                    listing = self._list(path)
                    found.add(listing.contents)
                    own = (*listing.contents.events, *listing.contents.journals)
                    seen.update(os.path.join(real, each.name) for each in own)
                    links += listing.links
                    waiting += ((p, os.path.join(real, p.name)) for p in reversed(listing.folders))
        return found

    def params_files(self, folder: Path) -> list[Path]:
        """Those that the folder may have, in their order of precedence."""
        return self._list(folder).params

    def _list(self, path: Path) -> _Listing:
        stamp = None
        with suppress(OSError):
            status = path.stat()
            if time.time() - status.st_mtime > SETTLED:
                stamp = status.st_ino, status.st_mtime_ns
        listing = self._listed.get(path)
        if listing is None or stamp is None or listing.stamp != stamp:
            listing = self._listed[path] = _Listing(path, stamp)
        return listing
