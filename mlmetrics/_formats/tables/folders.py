"""Finds the logs below a folder, and tells which of them make up one run."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from mlmetrics._formats.tables.parse import WORKBOOKS
from mlmetrics._formats.tables.trackers import dvclive_folder, tensorboard_download

_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".json", ".log", ".txt")
# A file with such a name is its folder's log. Of several in a folder, the first here is.
_USUAL_NAMES = (
    *("trainer_state", "result", "metrics", "results", "progress", "scalars", "history"),
    *("training", "training_log", "train_log", "log", "logs", "train"),
)
_NOT_SEARCHED = ("node_modules", "site-packages", "__pycache__", "mlruns", "mlartifacts", "wandb")
_CHECKPOINT = re.compile(r"checkpoint-(\d{1,18})|last-checkpoint")


def is_named_as_log(path: Path) -> bool:
    """Whether the name alone says that the file is meant as a log."""
    suffix = path.suffix.lower()
    is_usual_json = suffix == ".json" and path.stem in _USUAL_NAMES
    return is_usual_json or suffix in (".csv", ".tsv", ".jsonl", ".ndjson", *WORKBOOKS)


def is_searched(path: Path, root: Path) -> bool:
    """Whether `candidates(root)` would give this file below it."""
    return path.suffix.lower() in _SUFFIXES and not any(
        map(_is_skipped, path.relative_to(root).parts)
    )


def _is_skipped(name: str) -> bool:
    return name.startswith(".") or name in _NOT_SEARCHED


def candidates(root: Path) -> Iterator[Path]:
    """The files that may be logs, going by their names."""
    # A link may lead above the root, where other runs are.
    seen, waiting, links = set(root.resolve().parents), list[Path](), [root]
    while waiting or links:
        folder = waiting.pop() if waiting else links.pop(0)
        if (real := folder.resolve()) in seen:
            continue
        seen.add(real)
        try:
            with os.scandir(folder) as listing:
                entries = sorted(listing, key=lambda entry: entry.name)
        except OSError:
            continue
        files = []
        for entry in entries:
            if _is_skipped(entry.name):
                continue
            if os.path.isdir(entry):
                (links if entry.is_symlink() else waiting).append(Path(entry))
            elif entry.name.lower().endswith(_SUFFIXES) and os.path.isfile(entry):
                files.append(entry.name)
        yield from (folder / name for name in _without_copies(folder, files))


def _without_copies(folder: Path, names: list[str]) -> list[str]:
    """Ray and mmengine each write the same rows twice."""
    if folder.name == "vis_data" and "scalars.json" in names:
        return ["scalars.json"]
    if "result.json" in names and "params.json" in names:
        return [name for name in names if name != "progress.csv"]
    return names


def group(logs: Iterable[Path]) -> dict[Path, list[Path]]:
    """The files of each run, by the run's path: a folder, or a file's without its suffix."""
    runs: dict[Path, list[Path]] = defaultdict(list)
    for path in sorted(logs, key=_precedence):
        home = run_path(path)
        if runs[home] and _part_of(path) != _part_of(runs[home][0]):
            home = path.with_suffix("") if not runs.get(path.with_suffix("")) else path
        runs[home].append(path)
    return {home: _latest_states(files) for home, files in runs.items()}


def run_path(path: Path) -> Path:
    folder = path.parent
    if home := dvclive_folder(path):
        return home
    if path.name == "trainer_state.json" and _CHECKPOINT.fullmatch(folder.name):
        return folder.parent
    if path.name == "scalars.json" and folder.name == "vis_data":
        return folder.parent
    is_usual = path.stem.lower() in _USUAL_NAMES or tensorboard_download(path)
    return folder if is_usual else path.with_suffix("")


def _part_of(path: Path) -> object:
    """Equal for the files that a writer spreads a run over."""
    if dvclive_folder(path):
        return "dvclive"
    if tensorboard_download(path):
        return "tensorboard"
    return path.name if path.name == "trainer_state.json" else path


def _precedence(path: Path) -> tuple[int, Path]:
    stem = path.stem.lower()
    if isinstance(_part_of(path), str):
        return -1, path
    return _USUAL_NAMES.index(stem) if stem in _USUAL_NAMES else len(_USUAL_NAMES), path


def _latest_states(files: list[Path]) -> list[Path]:
    """Each checkpoint of a Trainer holds all that came before it, so two of them are enough."""
    matches = ((_CHECKPOINT.fullmatch(path.parent.name), path) for path in files)
    numbered = sorted((int(match[1]), path) for match, path in matches if match and match[1])
    earlier = {path for _, path in numbered[:-2] if path.name == "trainer_state.json"}
    return [path for path in files if path not in earlier]
