"""Which run a call goes to, and what a run survives: a bad init(), no locks, a clock set back."""

import errno
import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import mlmetrics
from mlmetrics._core import point_writer
from mlmetrics._core.current import current
from mlmetrics._util.log import WarnOnce
from tests.support import start_script


def logged():
    mlmetrics.finish()
    return {v.run_id: {n: s.last for n, s in v.metrics.items()} for v in mlmetrics.read().runs()}


@pytest.mark.parametrize("outer", [False, True])
def test_a_thread_that_a_block_starts_logs_to_its_run(outer, warnings_):
    if outer:
        mlmetrics.init("job", "outer")
    for number in range(2):
        with mlmetrics.Run("job", str(number)), ThreadPoolExecutor(1) as helper:
            helper.submit(mlmetrics.log, "m", number).result()
    assert logged() == {"0": {"m": 0}, "1": {"m": 1}} | ({"outer": {}} if outer else {})
    assert not warnings_()


@pytest.mark.skipif(getattr(sys.flags, "thread_inherit_context", 0), reason="Python knows then")
def test_a_thread_that_may_be_of_several_blocks_is_warned(warnings_, monkeypatch):
    monkeypatch.setattr(current, "_once", WarnOnce())
    both = threading.Barrier(2, timeout=30)

    def trial(number):
        with mlmetrics.Run("job", str(number)), ThreadPoolExecutor(1) as helper:
            both.wait()
            helper.submit(mlmetrics.log, "m", 1).result()
            both.wait()

    mlmetrics.init("job", "outer")
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(trial, range(2)))
    assert logged() == {"outer": {"m": 1}, "0": {}, "1": {}}
    [warning] = warnings_()
    assert "logs to run 'outer'" in warning and "copy_context" in warning


def test_threads_that_each_call_init_log_to_their_own_runs():
    both = threading.Barrier(2, timeout=30)

    def trial(number):
        mlmetrics.init("job", str(number))
        both.wait()
        mlmetrics.log("m", number)
        both.wait()
        mlmetrics.finish()

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(trial, range(2)))
    assert logged() == {"0": {"m": 0}, "1": {"m": 1}}


@pytest.mark.parametrize(
    "bad",
    [
        {"labels": {"job": "x"}},
        {"sinks": ["nonsense"]},
        {"stop": [1]},
        {"params": 3},
        {"params": {"a": "x" * 10**7}, "strict": True},
    ],
)
def test_an_init_that_raises_leaves_the_previous_run_running(bad):
    mlmetrics.init("job", "first")
    with pytest.raises((TypeError, ValueError)):
        mlmetrics.init("job", "second", **bad)
    mlmetrics.log("m", 1)
    assert logged() == {"first": {"m": 1}}


def test_without_locks_a_live_process_keeps_its_id_and_a_dead_one_does_not(monkeypatch):
    fcntl = pytest.importorskip("fcntl")
    script = """
        import errno, fcntl, mlmetrics
        def refuse(*arguments):
            raise OSError(errno.ENOSYS, "no locks")
        fcntl.flock = refuse
        mlmetrics.init("job", "r")
        print(flush=True), input()
    """

    def refuse(*arguments):
        raise OSError(errno.ENOSYS, "no locks")

    def next_id():
        with mlmetrics.init("job", "r") as run:
            return run.run_id

    monkeypatch.setattr(fcntl, "flock", refuse)
    monkeypatch.setenv("MLMETRICS_INTERVAL", "0.1")
    with start_script(script) as other:
        other.stdout.readline()
        assert next_id() == "r.2"
        # From another host, only the heartbeat shows that it is alive.
        owner = Path(".mlmetrics/job/r/owner")
        true = owner.read_text()
        owner.write_text("elsewhere 1")
        assert next_id() == "r.3"
        owner.write_text(true)
        other.kill()
    assert next_id() == next_id() == "r"
    with start_script(script) as other:
        other.stdout.readline()
        other.kill()
    # A process on another host was killed a moment ago, and its heartbeat is waited for in vain.
    owner.write_text("elsewhere 1")
    os.utime(owner, (0, 0))
    assert next_id() == "r"


def test_a_clock_that_is_set_back_leaves_durations_as_they_were(monkeypatch):
    def set_back(hours, real=time.time):
        monkeypatch.setattr(time, "time", lambda: real() - 3600 * hours)
        monkeypatch.setattr(point_writer, "time", time.time)

    began = time.monotonic()
    with mlmetrics.init("job", "r") as run:
        run.log("m", 1, 1)
        set_back(1)
        run.log("m", 2, 2)
        run.log_many({"m": 3}, 3)
    view = mlmetrics.read().run("r")
    times = [view.start_time, *view.history("m").timestamps, view.end_time]
    assert times == sorted(set(times)) and times[-1] - times[0] < time.monotonic() - began
    mlmetrics.init("job", "r").finish()
    view = mlmetrics.read().run("r")
    assert 0 < view.end_time - view.start_time < time.monotonic() - began
