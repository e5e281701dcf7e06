"""A run's attempts, as the markers in its event files show them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from mlmetrics._formats.tensorboard.file_state import EventFileState
from mlmetrics._model import Attempt


def attempts_in(
    files: Sequence[EventFileState], run_step: Callable[[str, int, float], int]
) -> tuple[Attempt, ...]:
    """Empty without a resume's marker: a new file alone may be only another writer's.

    `run_step` gives the run's step for a folder's step at a time.
    """
    points = Counter[str]()
    for file in files:
        points[file.entry.folder] += sum(each.count for each in file.summaries.values())
    folder = max(points, key=points.__getitem__)
    found: list[Attempt] = []
    for file in (file for file in files if file.entry.folder == folder and file.tags):
        first, last = min(file.tags.values()), file.last_time
        for index, marker in enumerate(file.purges):
            opens_file = index == 0 and (marker.time <= first or bool(found))
            start = first if opens_file else min(max(marker.time, first), last)
            if not (found or opens_file):
                found.append(Attempt(1, first, start))
            step = run_step(folder, marker.step - 1, marker.time)
            found.append(Attempt(len(found) + 1, start, start, step if found or step > 0 else None))
        found = found or [Attempt(1, first, last)]
        found[-1] = replace(
            found[-1], end=last, last_step=run_step(folder, int(file.top_step), last)
        )
    return tuple(found) if found[1:] else ()
