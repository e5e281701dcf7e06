import _thread
import itertools
import random
import shutil
import signal
import threading
from pathlib import Path

import pytest

import mlmetrics
from mlmetrics._core.handle import live_of
from mlmetrics._journal import journal, state
from mlmetrics._journal.holder import Holder
from mlmetrics._journal.state import JournalState
from tests.support import pairs, run_script, start_script, until
from tests.support.faults import Memory

TRAIN = """
    import os, sys, mlmetrics
    run_id, start, killed_at = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
    mlmetrics.init("job", run_id, resume_step=start or None)
    for step in range(start + 1, 301):
        # What the doomed steps log is extreme, so that a trace of it would show.
        doomed = killed_at and step > 200
        mlmetrics.log("loss", (-1) ** step * 1e9 if doomed else 1 / step, step)
        if doomed:
            mlmetrics.log("only then", 1.0, step)
        if step == killed_at:
            os.kill(os.getpid(), 9)
"""


def outline(view):
    return {
        name: (pairs(view.history(name)), {**vars(summary), "timestamp": None})
        for name, summary in view.metrics.items()
    }


def test_a_resumed_run_is_like_one_never_interrupted():
    run_script(TRAIN, "whole", 0, 0)
    run_script(TRAIN, "broken", 0, 212, status=-signal.SIGKILL)
    reader = mlmetrics.read()
    before = reader.run("broken")
    assert (before.state, before.metrics["loss"].step) == ("lost", 212)
    assert "supersedes 24 later points" in run_script(TRAIN, "broken", 200, 0).stderr
    after = reader.run("broken")
    assert (after.state, after.start_time) == ("finished", before.start_time)
    assert outline(after) == outline(reader.run("whole"))
    assert len(after.history("loss", superseded=True)) == 312
    assert len(after.history("only then", superseded=True)) == 12


def attempt(steps, **arguments):
    with mlmetrics.init("job", "r", **arguments) as run:
        for step in steps:
            run.log("m", live_of(run).address.attempt, step)
    return mlmetrics.read().run("r")


def test_an_attempt_that_goes_on_supersedes_nothing(warnings_):
    attempt([1, 2, 3], params={"a": 1}, labels={"team": "x"})
    view = attempt([None, 2], params={"b": 2})
    assert pairs(view.history("m")) == [(1, 1), (2, 1), (3, 1), (4, 2), (2, 2)]
    assert pairs(view.history("m").by_step()) == [(1, 1), (2, 2), (3, 1), (4, 2)]
    assert (view.metrics["m"].step, view.params, view.labels) == (
        2,
        {"a": 1, "b": 2},
        {"team": "x"},
    )
    [warning] = warnings_()
    assert "b from unset to 2" in warning


def test_each_resume_supersedes_all_earlier_attempts():
    attempt(range(1, 6))
    attempt([None, None], resume_step=4)
    view = attempt([None], resume_step=2)
    assert pairs(view.history("m")) == [(1, 1), (2, 1), (3, 3)]
    assert view.metrics["m"].count == 3


def test_only_an_attempts_first_training_supersedes():
    attempt(range(1, 6))
    with mlmetrics.init("job", "r") as run:
        run.drive(lambda: 0)  # An evaluation.
        run.drive(lambda: 3, training=True)
        run.drive(lambda: 0, training=True)
    assert [point.step for point in mlmetrics.read().run("r").history("m")] == [1, 2, 3]


def test_a_missing_journal_is_announced(warnings_):
    mlmetrics.init().drive(lambda: 50, training=True)  # Fine-tuning under a new id is no resume.
    assert not warnings_()
    attempt([51], resume_step=50)
    assert ["beside the checkpoints" in warning for warning in warnings_()] == [True]


def test_a_run_that_is_open_elsewhere_is_not_touched(warnings_):
    with mlmetrics.init("job", "r"):
        mlmetrics.log("m", 1.0, 5)
        with mlmetrics.init("job", "r", resume_step=0) as second:
            pass
    assert second.run_id == "r.2"
    assert mlmetrics.read().run("r").metrics["m"].count == 1
    assert ["open elsewhere" in warning for warning in warnings_()] == [True]


def test_a_run_that_has_ended_can_be_resumed_while_its_sinks_finish(monkeypatch):
    # The sink holds up the first run until the second has found it ended, but still locked.
    found_locked, wait_for_lock = threading.Event(), journal.wait_for_lock
    monkeypatch.setattr(journal, "wait_for_lock", lambda f: wait_for_lock(f) or found_locked.set())
    run = mlmetrics.Run("job", "r", sinks=[Memory(lambda batch: found_locked.wait(60))])
    finishing = threading.Thread(target=run.finish)
    finishing.start()
    mlmetrics.read().wait("r", timeout=60)
    assert mlmetrics.init("job", "r").run_id == "r"
    assert found_locked.is_set()
    finishing.join()


def test_a_replacement_waits_for_a_process_in_its_grace_period(monkeypatch):
    script = """
        import signal, mlmetrics
        signal.signal(signal.SIGTERM, lambda *_: print(flush=True))
        mlmetrics.init("job", "r")
        mlmetrics.log("m", 0, 1)
        print(flush=True), input()
        mlmetrics.log("m", 0, 2)
    """
    may_let_go = Holder.may_let_go

    def let_it_end(holder):
        if (answer := may_let_go(holder)) and not old.stdin.closed:
            old.stdin.write("\n"), old.stdin.close()
        return answer

    monkeypatch.setattr(Holder, "may_let_go", let_it_end)
    with start_script(script) as old:
        old.stdout.readline()
        old.terminate()
        until(lambda: b"sigterm" in Path(".mlmetrics/job/r/0001.journal").read_bytes())
        view = attempt([2, 3], resume_step=1)
    assert (view.state, pairs(view.history("m"))) == ("finished", [(1, 0), (2, 2), (3, 2)])
    assert len(mlmetrics.read().runs()) == 1


def test_any_chain_of_resumes_gives_the_summaries_of_the_history():
    chance, step = random.Random(3), 0
    for _ in range(25):
        # Mostly a little back, sometimes far behind the last resume, and sometimes not at all.
        back = chance.choice([None, 0, 3, 3, 3, 45])
        step = step if back is None else max(step - back, 0)
        with mlmetrics.Run("job", "r", resume_step=None if back is None else step) as run:
            for _ in range(chance.randrange(1, 20)):
                step += 1
                run.log_many({name: chance.random() for name in chance.sample("abc", 2)}, step)
        view = mlmetrics.read().run("r")
        assert view.metrics == mlmetrics.RunView.from_points("job", "r", view.histories()).metrics


def test_a_resume_reads_only_the_attempts_since_the_last_one(monkeypatch):
    for first in range(0, 40, 8):
        with mlmetrics.Run("job", "r", resume_step=first) as run:
            for step in range(first + 1, first + 11):
                run.log("m", -step, step)
    read, blocks = set(), JournalState.blocks

    def spy(state, file, *arguments, **options):
        read.add(file.attempt)
        return blocks(state, file, *arguments, **options)

    monkeypatch.setattr(JournalState, "blocks", spy)
    mlmetrics.Run("job", "r", resume_step=40).finish()
    summary = mlmetrics.read().run("r").metrics["m"]
    assert (min(read), summary.count, summary.min, summary.max) == (5, 40, -40, -1)


def test_ctrl_c_during_a_resume_spoils_nothing(monkeypatch):
    attempt(range(1, 30_001))
    summarize, calls = state.digests_in, itertools.count()

    interrupted = threading.Event()

    def on_sigint(*_):
        signal.signal(signal.SIGINT, signal.default_int_handler)
        interrupted.set()
        raise KeyboardInterrupt

    def interrupt_midway(*arguments):
        if next(calls) == 3:
            _thread.interrupt_main()
            interrupted.wait(60)
        return summarize(*arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt) as kept:
        patch.setattr(state, "digests_in", interrupt_midway)
        signal.signal(signal.SIGINT, on_sigint)
        mlmetrics.init("job", "r", resume_step=29_000)
    assert mlmetrics.read().wait("r", timeout=60).state == "terminated"
    summary = attempt([None]).metrics["m"]
    assert (summary.count, summary.step, kept.type) == (29_001, 29_001, KeyboardInterrupt)


def test_a_run_whose_directory_was_deleted_leaves_its_successor_alone():
    old = mlmetrics.Run("job", "r", params={"old": 1})
    until(Path(".mlmetrics/job/r/run.json").exists)
    shutil.rmtree(".mlmetrics")
    attempt([1], params={"new": 1})
    old.finish()
    assert mlmetrics.read().run("r").params == {"new": 1}
