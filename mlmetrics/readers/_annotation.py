"""A name, a note or labels that are given to a run from outside its process."""

from __future__ import annotations

import time
from pathlib import Path
from typing import Any

from mlmetrics._journal import files, format
from mlmetrics._journal.state import JournalState
from mlmetrics._model.description import checked_labels, checked_name, checked_note

Annotation = dict[str, Any]


def checked_annotation(name: object, note: object, labels: object) -> Annotation:
    """Without what is None. Empty text stays, since it removes the field."""
    annotation: Annotation = {"labels": {} if labels is None else checked_labels(labels, "labels")}
    if name is not None:
        annotation["name"] = name if name == "" else checked_name(name, "name")
    if note is not None:
        annotation["note"] = note if note == "" else checked_note(note, "note")
    return annotation


def write_annotation(directory: Path, state: JournalState, annotation: Annotation) -> None:
    """In a journal file of its own, as a child process has, so it needs no lock and no attempt."""
    with state.lock:
        attempt = max((file.attempt for file in state.files.values()), default=1)
        # The number orders annotations from hosts whose clocks differ.
        number = len(state.description.annotations) + 1
    note = format.pack_note("annotation", number=number, time=time.time(), **annotation)
    with open(directory / files.journal_name(attempt, child=True), "xb") as file:
        file.write(format.header() + format.seal(note))
