"""What the sub-directories of a log directory are: parts of one run, or runs of their own."""

from __future__ import annotations

import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

from mlmetrics._formats.tensorboard.file_state import EventFileState
from mlmetrics._model.names import PHASES
from mlmetrics._model.values import param_key

_TIMESTAMP = re.compile(r"\d{9,}\.\d+")
# Keras's and Estimator's folders, and those of a distributed job's processes.
_PART = re.compile(
    rf"(.*[_-])?({'|'.join(PHASES)})|(eval|val)[_-].+|(rank|worker|node)[_-]?\d+", re.IGNORECASE
)


def hparams_folders(files: Sequence[EventFileState], run_id: str) -> set[str]:
    """The folders that `add_hparams` made for this run, whose names are not those of metrics.

    Calls with different params are different trials, which must not be merged.
    """
    folders = {file.entry.folder for file in files}
    calls: dict[str, dict[str, dict[str, Any]]] = defaultdict(dict)
    for file in files:
        parent, leaf = posixpath.split(file.entry.folder)
        # Its folder is named after the time, unless the caller gives the run's name.
        named = leaf in run_id or run_id in leaf or any(map(str.isdigit, leaf))
        is_result = all(summary.count == 1 for summary in file.summaries.values())
        made = _TIMESTAMP.fullmatch(leaf) or (leaf and named and is_result and parent in folders)
        if file.params and made:
            calls[parent][file.entry.folder] = file.params
    alike = (each for each in calls.values() if len(set(map(param_key, each.values()))) == 1)
    return {folder for each in alike for folder in each}


def separate_runs(files: Sequence[EventFileState], own: Collection[str]) -> list[str]:
    """The child directories that log the same tags as one another, as a sweep's runs do."""
    children: dict[tuple[str, str], set[str]] = defaultdict(set)
    for file in files:
        child, _, below = file.entry.folder.partition("/")
        if child and child not in own and not _PART.fullmatch(child):
            for tag in file.tags:
                # `add_scalars` has a folder for each line of a tag, whose name begins with it.
                if not file.entry.folder.replace("/", "_").startswith(tag.replace("/", "_") + "_"):
                    children[below, tag].add(child)
    return sorted({child for each in children.values() if len(each) > 1 for child in each})
