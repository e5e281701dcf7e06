from pathlib import Path

import mlmetrics
from tests.support import pairs, run_script, start_script, until, wait_for


def test_sixteen_threads_share_one_run_and_lose_nothing():
    run_script("""
        import sys, threading, mlmetrics
        sys.setswitchinterval(1e-5)
        together = threading.Barrier(16)

        def work(name):
            together.wait()
            for step in range(5000):
                mlmetrics.log(name, float(step), step)
                mlmetrics.log_many({"shared": 1.0, name + "/many": float(step)}, step)

        for number in range(16):
            threading.Thread(target=work, args=(f"t{number}",)).start()
    """)
    (view,) = mlmetrics.read().runs()
    histories = dict(view.histories())
    assert len(histories.pop("shared")) == view.metrics["shared"].count == 16 * 5000
    assert len(histories) == 32
    assert all(pairs(history) == [(n, n) for n in range(5000)] for history in histories.values())


def test_a_signal_handler_may_log_and_flush_at_any_moment():
    result = run_script("""
        import signal, mlmetrics
        calls = 0

        class Quiet:
            def send(self, batch, timeout): pass
            def close(self): pass

        def handler(*_):
            global calls
            calls += 1
            mlmetrics.log(f"signal/{calls % 50}", 1.0, calls)
            if calls % 100 == 0:
                assert mlmetrics.flush(60)
            signal.setitimer(signal.ITIMER_REAL, 0.0002 * going)

        going = True
        mlmetrics.init(sinks=[Quiet()])
        signal.signal(signal.SIGALRM, handler)
        handler()
        for step in range(200_000):
            mlmetrics.log("main", 1.0, step)
        going = False
        signal.signal(signal.SIGALRM, signal.SIG_IGN)
        print(calls)
    """)
    (view,) = mlmetrics.read().runs()
    counts = {name: summary.count for name, summary in view.metrics.items()}
    assert counts.pop("main") == 200_000
    assert sum(counts.values()) == int(result.stdout) > 10


def test_a_signal_handler_may_log_while_the_run_is_starting():
    result = run_script("""
        import signal, mlmetrics
        calls = 0

        def handler(*_):
            global calls
            calls += 1
            mlmetrics.log("signal", 1.0, calls)
            signal.setitimer(signal.ITIMER_REAL, 0.002)

        signal.signal(signal.SIGALRM, handler)
        signal.setitimer(signal.ITIMER_REAL, 0.002)
        mlmetrics.log("main", 1.0)
        signal.signal(signal.SIGALRM, signal.SIG_IGN)
        print(calls)
    """)
    (view,) = mlmetrics.read().runs()
    assert (view.metrics["main"].count, view.metrics["signal"].count) == (1, int(result.stdout))


def test_a_thousand_runs_leak_no_thread_descriptor_or_memory(gateway):
    result = run_script(f"""
        import gc, os, sys, threading, mlmetrics

        def sweep(count):
            for number in range(count):
                url = None if number % 20 else "{gateway.url}"
                mlmetrics.init("sweep", params={{"lr": 0.1}}, pushgateway=url)
                mlmetrics.log("m", 1.0)
                assert mlmetrics.finish(timeout=60)
            gc.collect()
            with open("/proc/self/maps") as maps:
                mapped = sum(".journal" in line for line in maps)
            descriptors = len(os.listdir("/proc/self/fd"))
            print(threading.active_count(), mapped, descriptors, len(gc.get_objects()))

        sweep(50)
        sweep(1000)
    """)
    before, after = ([int(word) for word in line.split()] for line in result.stdout.splitlines())
    assert after[:3] == [1, 0, before[2]]
    assert after[3] - before[3] < 500
    assert len(mlmetrics.read().runs()) == 1050


def test_threads_never_get_the_same_omitted_step():
    run_script("""
        import sys, threading, mlmetrics
        sys.setswitchinterval(1e-5)
        work = lambda: [mlmetrics.log("m", 1.0) for _ in range(50_000)]
        for _ in range(4):
            threading.Thread(target=work).start()
    """)
    (view,) = mlmetrics.read().runs()
    assert sorted(point.step for point in view.history("m")) == list(range(1, 200_001))


def test_the_locks_for_python_without_the_gil_lose_nothing_and_survive_a_fork():
    script = """
        import os, sys, threading
        sys._is_gil_enabled = lambda: False
        import mlmetrics

        run = mlmetrics.init("job", "r")
        def work():
            for _ in range(5000):
                run.log("m", 1.0)
        threads = [threading.Thread(target=work) for _ in range(4)]
        for thread in threads:
            thread.start()
        for _ in range(5):
            if not (pid := os.fork()):
                run.log("child", 1.0)
                os._exit(0)
            os.waitpid(pid, 0)
        assert not sys.modules["mlmetrics._process.free_threading"].HAS_GIL
    """
    run_script(script, timeout=60)
    view = mlmetrics.read().run("r")
    assert sorted(view.history("m").steps) == list(range(1, 20_001))
    assert view.metrics["child"].count == 5


def test_reading_a_run_that_is_being_written_raises_no_alarm(warnings_):
    script = """
        import mlmetrics
        mlmetrics.init(run_id="r")
        for step in range(150_000):
            mlmetrics.log_many({"a": 1.0, "b": 1.0}, step)
    """
    process, reader = start_script(script), mlmetrics.read()
    until(lambda: list(Path().rglob("*.journal")))
    while process.poll() is None:
        for view in reader.runs():
            assert len({summary.count for summary in view.metrics.values()}) <= 1
    wait_for(process)
    assert (reader.run("r").metrics["a"].count, warnings_()) == (150_000, [])
