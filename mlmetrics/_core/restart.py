"""Changes to an open run: it starts over in a new attempt, or learns that its rank was wrong."""

from __future__ import annotations

import shutil
import struct
import time
from collections.abc import Collection
from dataclasses import replace

from mlmetrics._core import resume
from mlmetrics._core.owned_run import OwnedRun, RecordedRun
from mlmetrics._core.point_writer import RecentOutput
from mlmetrics._core.ranks import Group
from mlmetrics._core.run import Run, implementation, prepare
from mlmetrics._journal import files, format
from mlmetrics._journal.histories import read_histories
from mlmetrics._model import Point
from mlmetrics._model.history import History
from mlmetrics._process import context, lifecycle
from mlmetrics._util.threads import wait_until

# How long rank 0 waits for another rank to give up the run's id.
_HANDOVER_SECONDS = 10.0


def start_over(run: Run, step: int, since: float, names: Collection[str]) -> None:
    """Supersede what a training that began at the time `since` has logged beyond `step`.

    `names` are that training's own. Other names stay as they are if they were last logged before.
    """
    impl = implementation(run)
    if impl.stop_kind:  # A built-in rule judges the points again.
        impl.stop_reason, impl.stop_kind = None, ""
    if not isinstance(impl, RecordedRun):
        if impl.evaluator:
            impl.evaluator.start({})
        return
    session, journal = impl.session, impl.session.journal
    past = resume.read_past(impl.journal_state())
    others = [n for n, s in past.run.metrics.items() if n not in names and s.timestamp < since]
    kept = resume.read_past(journal.state, others).histories
    old = journal.writer
    journal.begin_attempt({})
    impl.writer.redirect(journal.writer)
    old.freeze()
    session.workers.append(journal.writer.worker)
    journal.writer.worker.start()
    impl.address = session.address = session.address._replace(attempt=journal.attempt)
    lifecycle.publish()
    if past.run.provenance:
        impl.note("provenance", values=past.run.provenance)
    if impl.stop_reason:
        impl.note("stop", reason=impl.stop_reason, kind="")
    # An attempt supersedes all names alike, so what must stay is written again.
    for name, history in kept.items():
        impl.writer.copy_points(name, (point for point in history if point.step > step))
    impl.began, impl.resumed = time.monotonic(), False
    impl.resume_at(step)


def set_group(run: Run, group: Group) -> None:
    """Correct an open run's rank, unless that was given to `init()`."""
    old = implementation(run)
    if not isinstance(old, OwnedRun):
        old.group = group
        return
    if old.group == group or old.state is not None or old.recipe.rank is not None:
        return
    settings = replace(old.settings, group=group)
    recorded = old if isinstance(old, RecordedRun) else None
    # Every rank has taken itself for rank 0, and another has been the first to open the id.
    displaced = recorded and group.size > 1 and recorded.session.wanted_id != old.address.run_id
    if old.group.rank == group.rank and not displaced:
        old.group, old.settings = group, settings
        return
    recipe, points = old.recipe, _points_so_far(old)
    if recorded:
        recipe = recipe._replace(sinks=recorded.sinks, pushgateway=None)
        if not old.group.rank:
            settings = replace(settings, run_id=recorded.session.wanted_id, id_source="argument")
        _withdraw(recorded, group.rank)
    else:
        old.evaluator = None
        old.finish(None, 0)
    if displaced and not group.rank:
        wanted = files.run_directory(settings.root, settings.job, settings.run_id)
        wait_until(lambda: not files.is_held(wanted), time.monotonic() + _HANDOVER_SECONDS)
    new = prepare(run, settings, recipe, run.rules, old.writer.params)()
    for name, history in points.items():
        new.writer.copy_points(name, history)
    if old.stop_reason:
        new.stop(old.stop_reason, old.stop_kind)
    new.publish()
    context.on_change()


def _points_so_far(impl: OwnedRun) -> dict[str, History]:
    if state := impl.journal_state():
        resume.read_past(state)
        own = [file for file in state.offsets() if file.attempt == impl.address.attempt]
        return read_histories(state, own, ())
    output, names = impl.writer.output, impl.writer.numbered()
    records = format.points_in(b"".join(output.records if isinstance(output, RecentOutput) else ()))
    points: dict[str, list[Point]] = {}
    for timestamp, value, step, number in struct.iter_unpack("<ddqH6x", records):
        points.setdefault(names[number], []).append(Point(step, value, timestamp))
    return {name: History(each) for name, each in points.items()}


def _withdraw(impl: RecordedRun, rank: int) -> None:
    """End a run that this process should not have opened, and remove it if it is new."""
    session, address = impl.session, impl.address
    if impl.evaluator:
        impl.evaluator.close()
    impl.evaluator = None
    if address.run_id == session.wanted_id and impl.settings.id_source != "generated":
        # Rank 0 takes this id over, so sinks must not hear that the run has ended.
        if session.sending:
            session.sending.withdraw()
    else:
        impl.note("about", rank=rank or 1)  # Where a sink has it already, readers leave it out.
    session.begin_finish("terminated", deadline := time.monotonic() + 1)
    if address.attempt == 1 and address.directory:
        wait_until(lambda: all(worker.done for worker in session.workers), deadline)
        # Moved while it is still locked, since rank 0 may open this id at once.
        doomed = session.journal.directory
        if doomed:
            with_suffix = doomed.with_name(f".{doomed.name}.{time.time_ns()}")
            try:
                shutil.rmtree(doomed.rename(with_suffix))
            except OSError:
                shutil.rmtree(doomed, ignore_errors=True)
    session.await_finish(deadline)
