"""Which files may be logs, and which of them are the logs of one training."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import NamedTuple

from mlmetrics._formats.tables.parse import WORKBOOKS
from mlmetrics._formats.tables.trackers import dvclive_folder, tensorboard_download
from mlmetrics._model.names import PHASES

SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".json", ".log", ".txt")
# The words in a file's name that do not name a run. Of a folder's logs, the first here is its own.
_USUAL_WORDS = (
    *("state", "result", "metrics", "results", "progress", "scalars", "history", "training", "log"),
    *("logs", "trainer", "metric", "stats", "scores", "curves", "error", "time", "left"),
)
_PHASE = re.compile(rf"(?:{'|'.join(PHASES)}|learn|evaluation|testing)|test\d", re.IGNORECASE)
_CHECKPOINT = re.compile(r"checkpoint-(\d{1,18})|last-checkpoint")


class Place(NamedTuple):
    """What a log's path says. `home` is the run's path: a folder, or a name within one."""

    home: Path
    phase: str = ""


def is_named_as_log(path: Path) -> bool:
    """Whether the name alone says that the file is meant as a log."""
    suffix = path.suffix.lower()
    is_usual_json = suffix == ".json" and has_usual_name(path)
    return is_usual_json or suffix in (".csv", ".tsv", ".jsonl", ".ndjson", *WORKBOOKS)


def has_usual_name(path: Path) -> bool:
    return all(word.lower() in _USUAL_WORDS or is_phase(word) for word in _words(path.stem))


def is_phase(word: str) -> bool:
    return bool(_PHASE.fullmatch(word))


def place_of(path: Path, metrics: Collection[str] = ()) -> Place:
    """`val_loss.csv` is a part of its folder's run, and `fast_val.csv` of the run `fast`."""
    folder = path.parent
    if home := dvclive_folder(path):
        return Place(home)
    if folder.name == "vis_data" or (is_trainer_state(path) and _CHECKPOINT.fullmatch(folder.name)):
        return Place(folder.parent)
    if tensorboard_download(path):
        return Place(folder)
    usual = {*_USUAL_WORDS, *(word.lower() for name in metrics for word in _words(name))}
    words = _words(path.stem)
    own = [word for word in words if word.lower() not in usual and not is_phase(word)]
    phase = next(filter(is_phase, words), "")
    if not own:
        return Place(folder, phase)
    name = re.sub(rf"^{phase}[-_. ]|[-_. ]{phase}(?=$|[-_. ])", "", path.stem) if phase else ""
    return Place(folder / (name or path.stem), phase)


def is_trainer_state(path: Path) -> bool:
    return path.name == "trainer_state.json"


def original_of(path: Path) -> Path | None:
    """Ray and mmengine each write the same rows twice."""
    if path.parent.name == "vis_data" and path.name != "scalars.json":
        return path.with_name("scalars.json")
    return path.with_name("result.json") if path.name == "progress.csv" else None


def without_early_states(paths: Iterable[Path]) -> list[Path]:
    """Each checkpoint of a Trainer holds all that came before it, so two of them are enough."""
    numbered: dict[Path, list[tuple[int, Path]]] = {}
    kept = []
    for path in paths:
        match = _CHECKPOINT.fullmatch(path.parent.name) if is_trainer_state(path) else None
        if match and match[1]:
            numbered.setdefault(path.parent.parent, []).append((int(match[1]), path))
        else:
            kept.append(path)
    return kept + [path for each in numbered.values() for _, path in sorted(each)[-2:]]


def precedence(path: Path) -> tuple[int, Path]:
    words = [word.lower() for word in _words(path.stem)]
    ranks = [rank for rank, word in enumerate(_USUAL_WORDS) if word in words]
    return min(ranks, default=len(_USUAL_WORDS)), path


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", text)
