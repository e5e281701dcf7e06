"""What a new attempt takes over from a run's earlier ones."""

from __future__ import annotations

import time
from collections.abc import Collection, Mapping
from typing import NamedTuple

from mlmetrics._core.config import Settings
from mlmetrics._journal.journal import Journal
from mlmetrics._journal.state import JournalState
from mlmetrics._model import RunInfo
from mlmetrics._model.history import History
from mlmetrics._util.log import logger

Histories = Mapping[str, History]


class Past(NamedTuple):
    run: RunInfo
    histories: Histories

    @property
    def training_seconds(self) -> float:
        return sum(attempt.end - attempt.start for attempt in self.run._attempts[:-1])


def read_past(journal: Journal, step: int | None, names: Collection[str]) -> Past:
    """The run so far, with the histories of `names`, after superseding what lies beyond `step`."""
    state = journal.state
    with state.lock:
        before = _superseded(state)
        if step is not None:
            journal.note("resume", step=step, time=time.time())
        count = _superseded(state) - before
        run, offsets = state.info(), state.offsets()
    if count:
        logger.warning(
            "Run %r resumes at step %d, which supersedes %d later point%s of earlier attempts. "
            "history(name, superseded=True) still gives them.",
            *(journal.run_id, step, count, "s" if count != 1 else ""),
        )
    return Past(run, state.histories(offsets, run._attempts, names))


def warn_of_missing_journal(settings: Settings, run_id: str, step: int) -> None:
    logger.warning(
        "Run %r resumes at step %d, but %s has no journal of it, so its history and summaries "
        "start here. Keep MLMETRICS_DIR beside the checkpoints, and give the same job and run id "
        "each time.",
        *(run_id, step, settings.root),
    )


def _superseded(state: JournalState) -> int:
    state.update()
    logged = sum(file.points for file in state.files.values())
    return logged - sum(summary.count for summary in state.summaries.values())
