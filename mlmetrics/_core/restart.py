"""Changes to an open run: it starts over in a new attempt, or learns that its rank was wrong."""

from __future__ import annotations

import shutil
import time
from collections.abc import Collection
from dataclasses import replace

from mlmetrics._core import opening, resume
from mlmetrics._core.current import current
from mlmetrics._core.live_run import LiveRun
from mlmetrics._core.point_writer import RecentOutput
from mlmetrics._core.ranks import Group
from mlmetrics._core.recording import Recording
from mlmetrics._journal import files
from mlmetrics._journal.histories import JournalHistories, pairs_in, read_histories
from mlmetrics._journal.reader import scan
from mlmetrics._model import Point
from mlmetrics._model.facts import is_system
from mlmetrics._model.history import History
from mlmetrics._process import lifecycle
from mlmetrics._util.threads import wait_until

# How long rank 0 waits for another rank to give up the run's id.
_HANDOVER_SECONDS = 10.0


def start_over(run: LiveRun, step: int, since: float, names: Collection[str]) -> None:
    """Supersede what a training that began at the time `since` has logged beyond `step`.

    `names` are that training's own. Other names stay as they are if they were last logged before.
    """
    if run.outcome.stop_kind:  # A built-in rule judges the points again.
        run.outcome.withdraw_stop()
    if not isinstance(backend := run.backend, Recording):
        if run.rules:
            run.rules.start({})
        return
    run.writer.wait()
    journal = backend.journal
    past = resume.read_past(journal.state)
    others = [n for n, s in past.run.metrics.items() if n not in names and s.timestamp < since]
    kept = resume.read_past(journal.state, [n for n in others if not is_system(n)]).histories
    reading = JournalHistories(journal.state, journal.state.offsets(), past.run.attempts)
    media = reading.media_notes(None, False) if past.run.media else []
    old = journal.writer
    journal.begin_attempt({})
    run.writer.redirect(journal.writer)
    old.freeze()
    backend.workers.append(journal.writer.worker)
    journal.writer.worker.start()
    backend.address = backend.address._replace(attempt=journal.attempt)
    lifecycle.publish()
    if past.run.provenance:
        run.writer.note("provenance", values=past.run.provenance)
    if run.outcome.stop_reason:
        run.outcome.note_stop()
    # An attempt supersedes all names alike, so what must stay is written again.
    for name, history in kept.items():
        run.writer.copy_points(name, (point for point in history if point.step > step))
    recent = {note["name"] for note in media if note["time"] >= since}
    for note in media:
        if note["step"] > step and note["name"] not in recent:
            run.writer.note("media", **note)
    run.resumption.begin_again(step)


def reopen(run: LiveRun) -> None:
    """Go on with a run that has ended, in a new attempt. Its failure and stop reason stay."""
    run.settings = replace(run.settings, run_id=run.run_id, id_source="argument")
    opening.prepare(run, run.given_rules)
    opening.open_run(run)


def set_group(run: LiveRun, group: Group) -> None:
    """Correct an open run's rank, unless that was given to `init()`."""
    old, has_ended = run.settings, run.outcome.state is not None
    if run.backend.is_owner and (old.group == group or has_ended or old.given_rank is not None):
        return
    run.settings = replace(old, group=group)
    recording = run.backend if isinstance(run.backend, Recording) else None
    # Every rank has taken itself for rank 0, and another has been the first to open the id.
    displaced = recording and group.size > 1 and recording.wanted_id != run.run_id
    if not run.backend.is_owner or (old.group.rank == group.rank and not displaced):
        return
    points, params = _points_so_far(run), run.writer.params
    if run.rules:
        run.rules.close()
    run.backend.stop_sampling()
    run.health.stop("terminated")
    if recording:
        _withdraw(run, recording, old.id_source)
        if not old.group.rank:
            run.settings = replace(run.settings, run_id=recording.wanted_id, id_source="argument")
    run.writer.close()
    if displaced and not group.rank:
        wanted = files.run_directory(old.root, old.job, run.settings.run_id)
        wait_until(lambda: not files.is_held(wanted), time.monotonic() + _HANDOVER_SECONDS)
    opening.prepare(run, run.given_rules)
    opening.open_run(run, params)
    for name, history in points.items():
        run.writer.copy_points(name, history)
    run.publish()
    current.refresh()


def _points_so_far(run: LiveRun) -> dict[str, History]:
    if state := run.journal_state():
        resume.read_past(state)
        own = [file for file in state.offsets() if file.attempt == run.address.attempt]
        return read_histories(state, own, ())
    output, names = run.writer.output, run.writer.numbered()
    records = b"".join(output.records if isinstance(output, RecentOutput) else ())
    points: dict[str, list[Point]] = {}
    for block in scan(lambda at, size: records[at : at + size], 0):
        for name, point in pairs_in(block, names):
            points.setdefault(name, []).append(point)
    return {name: History(each) for name, each in points.items()}


def _withdraw(run: LiveRun, recording: Recording, id_source: str) -> None:
    """End an attempt that this process should not have opened, and remove the run if it is new."""
    if run.run_id == recording.wanted_id and id_source != "generated":
        # Rank 0 takes this id over, so sinks must not hear that the run has ended.
        if recording.sending:
            recording.sending.withdraw()
    else:  # Where a sink has it already, readers leave it out.
        run.writer.note("about", rank=run.settings.group.rank or 1)
    recording.close("terminated", deadline := time.monotonic() + 1)
    if run.address.attempt == 1 and (doomed := recording.journal.directory):
        wait_until(recording.is_stored, deadline)
        # Moved while it is still locked, since rank 0 may open this id at once.
        with_suffix = doomed.with_name(f".{doomed.name}.{time.time_ns()}")
        try:
            shutil.rmtree(doomed.rename(with_suffix))
        except OSError:
            shutil.rmtree(doomed, ignore_errors=True)
    run.await_finish(deadline)
