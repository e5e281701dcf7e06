"""Which folders of event files are runs, and which are parts of the run above them."""

from __future__ import annotations

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any

from mlmetrics._formats.tensorboard.outline import Outline
from mlmetrics._model.names import PHASES
from mlmetrics._model.values import param_key

_TIMESTAMP = re.compile(r"\d{9,}\.\d+")
# Keras's, Estimator's and CatBoost's folders, and those of a distributed job's processes.
_PART = re.compile(
    rf"(?:(.*)[_-])?(?:{'|'.join(PHASES)}|learn)|(?:eval|val)[_-].+|(?:rank|worker|node)[_-]?\d+",
    re.IGNORECASE,
)


def hparams_folders(files: Iterable[tuple[str, Outline]], run_id: str) -> set[str]:
    """The folders that `add_hparams` made for this run, whose names are not those of metrics.

    Each file comes with its folder. Calls with different params are different trials.
    """
    files = list(files)
    folders = {folder for folder, _ in files}
    calls: dict[str, dict[str, Mapping[str, Any]]] = defaultdict(dict)
    for folder, file in files:
        parent, leaf = posixpath.split(folder)
        # Its folder is named after the time, unless the caller gives the run's name.
        named = leaf in run_id or run_id in leaf or any(map(str.isdigit, leaf))
        is_beside = leaf and named and file.is_result and parent in folders
        if file.params and (_TIMESTAMP.fullmatch(leaf) or is_beside):
            calls[parent][folder] = file.params
    alike = (each for each in calls.values() if len(set(map(param_key, each.values()))) == 1)
    return {folder for each in alike for folder in each}


class Layout:
    """The runs in a tree of folders. A folder's path is from the root, which is "".

    A folder with event files is a run, as in TensorBoard. But a sub-folder is a part of the run
    above it if a framework made it as one, or if it adds only new tags to that run.
    `outlines` gives those of a folder's files. `homes` are known to be runs from their other files.
    """

    def __init__(
        self,
        folders: Collection[str],
        outlines: Callable[[str], list[Outline]],
        homes: Collection[str],
        root_name: str,
    ) -> None:
        self._folders, self._outlines, self._root_name = folders, outlines, root_name
        self._children: dict[str, set[str]] = defaultdict(set)
        for folder in folders:
            while folder:
                self._children[posixpath.dirname(folder)].add(folder)
                folder = posixpath.dirname(folder)
        self._homes = homes

    def runs(self) -> Iterator[tuple[str, list[str]]]:
        """Each run's folder, and the folders that its files are in."""
        waiting = [""]
        while waiting:
            folder = waiting.pop()
            parts = self._parts(folder)
            own = [folder] if folder in self._folders else []
            if own := own + [each for part in parts for each in self._below(part)]:
                yield folder, own
            waiting += sorted(self._children[folder] - parts, reverse=True)

    def _parts(self, folder: str) -> set[str]:
        children = {
            child
            for child in self._children[folder]
            if not any(each in self._homes for each in (child, *self._below(child)))
        }
        parts = self._made_as_parts(folder, children)
        others = self._children[folder] - parts
        if parts and others:  # Such as `train` beside `train2`.
            theirs = set().union(*(self._tags(self._below(child), child) for child in others))
            parts = {p for p in parts if self._tags(self._below(p), p).isdisjoint(theirs)}
        if not children - parts:
            return parts
        own = self._tags([folder, *(each for part in parts for each in self._below(part))], folder)
        if own:
            tags = Counter(own)
            for child in self._children[folder] - parts:
                tags.update(self._tags(self._below(child), child))
            if max(tags.values()) == 1:
                return children
        return parts

    def _made_as_parts(self, folder: str, children: Collection[str]) -> set[str]:
        named = {c: match[1] for c in children if (match := _PART.fullmatch(posixpath.basename(c)))}
        if len(set(named.values()) - {None}) > 1:  # Such as `lr_test` and `size_test`.
            named = {child: prefix for child, prefix in named.items() if prefix is None}
        parts = {child for child in children if self._is_of_add_scalars(child, folder)}
        if folder in self._folders:
            files = ((f, each) for f in (folder, *children) for each in self._outlines(f))
            parts |= hparams_folders(files, posixpath.basename(folder) or self._root_name) - {
                folder
            }
        # A folder such as `train` that only holds others may hold a sweep.
        if folder in self._folders or any(child in self._folders for child in named):
            parts |= named.keys()
        return parts

    def _is_of_add_scalars(self, child: str, parent: str) -> bool:
        """That makes a folder for each line of a tag, whose path begins with the tag."""
        for folder in self._below(child):
            path = folder[len(parent) :].lstrip("/").replace("/", "_")
            tags = self._tags([folder], folder) if "_" in path else ()
            if not (tags and all(path.startswith(tag.replace("/", "_") + "_") for _, tag in tags)):
                return False
        return True

    def _below(self, folder: str) -> Iterator[str]:
        """Those with event files, itself among them."""
        waiting = [folder]
        while waiting:
            if (each := waiting.pop()) in self._folders:
                yield each
            waiting += self._children[each]

    def _tags(self, folders: Iterable[str], base: str) -> set[tuple[str, str]]:
        """Each tag, with its folder's path from `base`."""
        return {
            (folder[len(base) :].lstrip("/"), tag)
            for folder in folders
            for outline in self._outlines(folder)
            for tag in outline.tags
        }
