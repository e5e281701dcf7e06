import signal
import tempfile
from pathlib import Path

import pytest

import mlmetrics
from tests.support import pairs, run_script

each_method = pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
QUIET = {"PYTHONWARNINGS": "ignore::DeprecationWarning"}


def test_a_thousand_forks_while_logging_never_deadlock():
    script = """
        import os, sys, threading, time, mlmetrics
        mlmetrics.init()
        going = True

        def chatter():
            while going:
                mlmetrics.log("parent", 1.0)
                time.sleep(0.0002)

        threading.Thread(target=chatter).start()
        for number in range(1000):
            if (pid := os.fork()) == 0:
                mlmetrics.log("child", number, number)
                mlmetrics.finish()
                sys.exit() if number % 100 == 0 else os._exit(0)
            assert os.waitpid(pid, 0)[1] == 0
        going = False
        assert mlmetrics.read().runs()[0].state == "running"
    """
    assert run_script(script, env=QUIET).stderr == ""
    (view,) = mlmetrics.read().runs()
    assert pairs(view.history("child")) == [(n, n) for n in range(1000)]
    assert (view.metrics["child"].last, view.state) == (999, "finished")
    assert [p.step for p in view.history("parent")] == list(
        range(1, view.metrics["parent"].count + 1)
    )


def test_a_child_can_import_what_a_sink_was_importing_at_the_fork():
    Path("slow.py").write_text("import __main__\n__main__.pause()\nwhole = True\n")
    Path("forks.py").write_text("import os\nchild = os.fork()\n")
    script = """
        import os, signal, sys, threading, mlmetrics
        begun, forked, parent = threading.Event(), threading.Event(), os.getpid()

        def pause():
            if os.getpid() == parent:
                begun.set()
                forked.wait()

        class Sink:
            def send(self, batch, timeout):
                import slow

            def close(self):
                pass

        mlmetrics.init(sinks=[Sink()])
        begun.wait()
        import forks  # The import that forks goes on in both.
        if forks.child == 0:
            signal.alarm(60)
            import slow
            os._exit(0 if slow.whole and sys.modules["forks"] is forks else 1)
        forked.set()
        assert os.waitpid(forks.child, 0)[1] == 0
    """
    assert run_script(script, env=QUIET).stderr == ""


@pytest.mark.parametrize("settings", [{}, {"MLMETRICS_DISABLED": "1"}], ids=["no sink", "disabled"])
def test_a_fork_leaves_the_imports_of_the_applications_threads_alone(settings):
    Path("slow.py").write_text("import __main__\n__main__.begun.set()\n__main__.forked.wait()\n")
    script = """
        import os, sys, threading, mlmetrics
        from mlmetrics.stop import MedianStop
        begun, forked = threading.Event(), threading.Event()
        mlmetrics.init(stop=[MedianStop(mlmetrics.read(), "m", "min")])
        threading.Thread(target=__import__, args=["slow"]).start()
        begun.wait()
        if (pid := os.fork()) == 0:
            os._exit("slow" not in sys.modules)
        forked.set()
        assert os.waitpid(pid, 0)[1] == 0
    """
    run_script(script, env={**QUIET, **settings})


def test_a_fork_waits_for_a_send_that_has_just_begun_but_not_for_one_that_hangs():
    script = """
        import os, threading, time, mlmetrics
        from mlmetrics._process import fork_guard as _forks
        lock, holding, forked = threading.Lock(), threading.Event(), threading.Event()

        class Sink:
            def send(self, batch, timeout):
                with lock:
                    holding.set()
                    forked.wait(None if batch.points else 0.2)

            def close(self):
                pass

        def child_finds_it_locked():
            holding.wait()
            if (pid := os.fork()) == 0:
                os._exit(lock.locked())
            return os.waitpid(pid, 0)[1] != 0

        grace, _forks._GRACE = _forks._GRACE, 60
        mlmetrics.init(sinks=[Sink()])
        assert not child_finds_it_locked()
        mlmetrics.flush()
        holding.clear()
        _forks._GRACE = grace
        mlmetrics.log("m", 1)
        assert child_finds_it_locked()
        forked.set()
    """
    assert run_script(script, env={**QUIET, "MLMETRICS_INTERVAL": "0.5"}).stderr == ""


@each_method
def test_a_pools_workers_join_whichever_run_is_current(method, gateway):
    script = f"""
        import multiprocessing, mlmetrics

        def work(number):
            mlmetrics.log("m", number, number)

        if __name__ == "__main__":
            with multiprocessing.get_context("{method}").Pool(2) as pool:
                for start in (0, 100):
                    mlmetrics.init(run_id=str(start), pushgateway="{gateway.url}")
                    pool.map(work, range(start, start + 20))
    """
    assert run_script(script, env=QUIET).stderr == ""
    found = {view.run_id: sorted(pairs(view.history("m"))) for view in mlmetrics.read().runs()}
    assert found == {str(s): [(n, n) for n in range(s, s + 20)] for s in (0, 100)}
    assert [v.metrics for v in mlmetrics.read(gateway.url).runs()] == [
        view.metrics for view in mlmetrics.read().runs()
    ]


@each_method
def test_a_top_level_that_is_imported_again_starts_no_stray_run(method):
    script = f"""
        import multiprocessing, mlmetrics
        run = mlmetrics.init("job")
        mlmetrics.log("top", 1.0)

        def grandchild():
            mlmetrics.log("grandchild", 1.0)

        def child(given):
            mlmetrics.log("module", 1.0)
            run.log("global", 1.0)
            given.log("argument", 1.0)
            launch(grandchild)
            mlmetrics.finish()
            given.finish("failed")

        def launch(target, *args):
            process = multiprocessing.get_context("{method}").Process(target=target, args=args)
            process.start()
            process.join()
            assert process.exitcode == 0

        if __name__ == "__main__":
            launch(child, run)
            mlmetrics.log("after", 1.0)
    """
    assert run_script(script, env=QUIET).stderr == ""
    (view,) = mlmetrics.read().runs()
    names = ["top", "module", "global", "argument", "grandchild", "after"]
    assert {name: s.count for name, s in view.metrics.items()} == dict.fromkeys(names, 1)
    assert view.state == "finished"


@each_method
def test_a_child_that_calls_init_has_its_own_run_delivered_at_its_exit(method, gateway):
    script = f"""
        import multiprocessing, mlmetrics

        def trial(number):
            mlmetrics.init()
            mlmetrics.log("m", number)
            assert number == 1

        if __name__ == "__main__":
            mlmetrics.log("m", 0)
            for number in (1, 2):
                context = multiprocessing.get_context("{method}")
                process = context.Process(target=trial, args=[number])
                process.start()
                process.join()
    """
    run_script(script, env={"MLMETRICS_PUSHGATEWAY": gateway.url, "MLMETRICS_RUN_ID": "r"})
    found = [(v.run_id, v.state, v.metrics["m"].last) for v in mlmetrics.read(gateway.url).runs()]
    assert found == [("r", "finished", 0), ("r.2", "finished", 1), ("r.3", "failed", 2)]


def test_a_program_started_by_subprocess_is_no_child():
    with mlmetrics.init("tuner"):
        run_script("import mlmetrics; mlmetrics.log('m', 1.0)")
    assert [(v.job, len(v.metrics)) for v in mlmetrics.read().runs()] == [
        ("tuner", 0),
        ("train", 1),
    ]


def test_terminating_a_child_kills_it_and_leaves_the_parent_alone():
    script = """
        import multiprocessing, time, mlmetrics
        mlmetrics.log("m", 1.0)
        for _ in range(100):
            process = multiprocessing.get_context("fork").Process(target=time.sleep, args=[200])
            process.start()
            process.terminate()
            process.join()
            assert process.exitcode == -15
    """
    run_script(script)
    assert [view.state for view in mlmetrics.read().runs()] == ["finished"]


def test_an_orphan_does_not_keep_its_killed_parents_run_alive():
    script = """
        import os, time, mlmetrics
        mlmetrics.log("m", 1.0)
        ready, tell = os.pipe()
        if os.fork() == 0:
            for descriptor in (1, 2, tell):
                os.close(descriptor)
            for _ in range(600):
                os.path.exists("done") or time.sleep(0.1)
            os._exit(0)
        os.close(tell)
        os.read(ready, 1)
        os.kill(os.getpid(), 9)
    """
    run_script(script, status=-signal.SIGKILL)
    state = mlmetrics.read().runs()[0].state
    Path("done").touch()
    assert state == "lost"


def test_nothing_stays_in_the_temporary_directory():
    with tempfile.TemporaryDirectory() as scratch:
        run_script("import mlmetrics; mlmetrics.log('m', 1.0)", env={"TMPDIR": scratch})
        assert not list(Path(scratch).iterdir())


def test_no_temporary_directory_is_no_obstacle(monkeypatch):
    def none():
        raise FileNotFoundError("No usable temporary directory found")

    monkeypatch.setattr(tempfile, "gettempdir", none)
    with mlmetrics.init():
        mlmetrics.log("m", 1.0)
    assert mlmetrics.read().runs()[0].metrics["m"].last == 1


@pytest.mark.parametrize("tasks_a_worker", [None, 1])
def test_a_pools_trials_under_one_id_from_the_environment_stay_apart(tasks_a_worker):
    script = f"""
        import multiprocessing, mlmetrics

        def trial(number):
            with mlmetrics.init():
                mlmetrics.log("m", number)

        if __name__ == "__main__":
            with multiprocessing.Pool(2, maxtasksperchild={tasks_a_worker}) as pool:
                pool.map(trial, range(6), chunksize=1)
    """
    run_script(script, env={"MLMETRICS_RUN_ID": "r"})
    found = sorted(pairs(view.history("m")) for view in mlmetrics.read().runs())
    assert found == [[(1, number)] for number in range(6)]
