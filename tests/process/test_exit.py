"""How a process's end becomes its run's state: exit, exceptions, signals and shutdown."""

import signal
import time

import pytest

import mlmetrics
from tests.support import need, pairs, run_script, start_script, until, wait_for


@pytest.fixture
def on_gateway(gateway, monkeypatch):
    monkeypatch.setenv("MLMETRICS_PUSHGATEWAY", gateway.address)
    monkeypatch.setenv("MLMETRICS_RUN_ID", "r")
    monkeypatch.setenv("MLMETRICS_INTERVAL", "600")

    def outcome():
        views = [*mlmetrics.read(gateway.url).runs(), *mlmetrics.read().runs()]
        there, here = ((view.state, view.metrics["m"].last) for view in views)
        assert there == here
        return there

    return outcome


@pytest.mark.parametrize(
    ("ending", "status", "state"),
    [
        ("", 0, "finished"),
        ("raise ValueError", 1, "failed"),
        ("import os, time; os.kill(os.getpid(), 2); time.sleep(60)", -signal.SIGINT, "terminated"),
        ("import sys; sys.excepthook = print; 1 / 0", 1, "failed"),
    ],
)
def test_a_script_that_logs_once_is_on_the_gateway(on_gateway, ending, status, state):
    script = f"import mlmetrics\nmlmetrics.log('m', 1.0)\n{ending}"
    run_script(script, status=status)
    assert on_gateway() == (state, 1)


def terminate(script, *args, status, **options):
    process = start_script(script, *args, **options)
    assert process.stdout.readline() == "ready\n"
    process.terminate()
    return wait_for(process, status=status)


@pytest.mark.parametrize(
    "activity",
    [
        "time.sleep(200)",
        "while True: mlmetrics.log('other', 1.0)",
        "while True: mlmetrics.log('other', 1.0); mlmetrics.current_run().stats()",
        # Locking a mutex twice blocks in native code, where Python runs no handler.
        "m = ctypes.create_string_buffer(64); [libc.pthread_mutex_lock(m) for _ in 'ab']",
    ],
    ids=["asleep", "logging", "asking for stats", "stuck in native code"],
)
def test_sigterm_delivers_and_the_process_dies_of_it(on_gateway, activity):
    script = f"""
        import ctypes, threading, time, mlmetrics
        libc = ctypes.CDLL(None)
        mlmetrics.log("m", 7.0)
        threading.Timer(0.3, lambda: print("ready", flush=True)).start()
        {activity}
    """
    # Only the main thread can bring the signal's default action back.
    terminate(script, status=128 + signal.SIGTERM if "mutex" in activity else -signal.SIGTERM)
    assert on_gateway() == ("terminated", 7)


def test_sigterm_that_does_not_wake_the_main_thread_is_still_died_of(on_gateway):
    """As when it comes just before the main thread begins to wait."""
    script = """
        import signal, threading, mlmetrics
        mlmetrics.log("m", 7.0)
        threading.Timer(0.3, signal.raise_signal, [signal.SIGTERM]).start()
        threading.Event().wait()
    """
    run_script(script, status=-signal.SIGTERM)
    assert on_gateway() == ("terminated", 7)


OWN_HANDLER = """
    import signal, sys, time, mlmetrics
    asked = []

    def handler(*arguments):
        asked.append(True)
        if sys.argv[1] == "chained":
            previous(*arguments)

    if sys.argv[1] == "first":
        signal.signal(signal.SIGTERM, handler)
    mlmetrics.log("m", 1.0)
    if sys.argv[1] != "first":
        previous = signal.signal(signal.SIGTERM, handler)
    print("ready", flush=True)
    while not asked:
        time.sleep(0.01)
    time.sleep(1.5)  # Saving a checkpoint, for longer than the watcher's grace.
    mlmetrics.log("m", 2.0)
    mlmetrics.finish()
    assert signal.getsignal(signal.SIGTERM) is handler
"""


@pytest.mark.parametrize("order", ["first", "last", "chained"])
def test_the_applications_handler_is_neither_replaced_nor_bypassed(on_gateway, order):
    terminate(OWN_HANDLER, order, status=0)
    assert on_gateway() == ("terminated", 2)


def test_a_handler_that_exits_ends_a_with_block_as_terminated(on_gateway):
    script = """
        import signal, sys, time, mlmetrics
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
        with mlmetrics.init():
            mlmetrics.log("m", 1.0)
            print("ready", flush=True)
            while True:  # Python handles a signal that comes just before a sleep only after it.
                time.sleep(0.1)
    """
    terminate(script, status=143)
    assert on_gateway() == ("terminated", 1)


def test_an_event_loops_signal_handling_still_works():
    script = """
        import asyncio, signal, mlmetrics

        async def main():
            asked = asyncio.Event()
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, asked.set)
            mlmetrics.init().finish()
            mlmetrics.log("m", 1.0)
            print("ready", flush=True)
            await asked.wait()

        asyncio.run(main())
    """
    assert terminate(script, status=0).stderr == ""


def test_trio_runs_without_a_warning_and_sigterm_is_still_seen_afterwards(on_gateway):
    need("trio")
    script = """
        import signal, sys, time, warnings, mlmetrics
        warnings.simplefilter("error", RuntimeWarning)
        mlmetrics.log("m", 1.0)
        import trio
        trio.run(trio.sleep, 0)
        signal.signal(signal.SIGTERM, lambda *_: sys.exit())
        print("ready", flush=True)
        while True:
            time.sleep(0.1)
    """
    assert terminate(script, status=0).stderr == ""
    assert on_gateway() == ("terminated", 1)


def test_a_run_that_ends_inside_trio_leaves_no_closed_descriptor_and_no_filter():
    need("trio")
    script = """
        import os, signal, warnings, trio, mlmetrics
        filters = list(warnings.filters)
        mlmetrics.init()

        async def main():
            mlmetrics.finish()

        trio.run(main)
        signal.signal(signal.SIGUSR1, lambda *_: None)
        os.kill(os.getpid(), signal.SIGUSR1)
        mlmetrics.init().finish()
        assert (signal.set_wakeup_fd(-1), warnings.filters) == (-1, filters)
    """
    assert run_script(script).stderr == ""


def test_the_switch_leaves_signals_alone():
    script = """
        import signal, time, mlmetrics
        mlmetrics.log("m", 1.0)
        assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
        assert signal.set_wakeup_fd(-1) == -1
        print("ready", flush=True)
        time.sleep(200)
    """
    terminate(script, status=-signal.SIGTERM, env={"MLMETRICS_SIGNALS": "0"})
    (view,) = mlmetrics.read().runs()
    assert (view.state, view.metrics["m"].count) == ("lost", 1)


@pytest.mark.parametrize("sigterm", [False, True])
def test_one_deadline_covers_every_hanging_sink_of_every_run(gateway, sigterm):
    script = f"""
        import sys, threading, mlmetrics

        class Stuck:
            def send(self, batch, timeout): threading.Event().wait()
            def close(self): pass

        for name in "abcde":
            sinks = [Stuck() for _ in range(4)]
            mlmetrics.Run("my job", name, sinks=sinks, pushgateway="{gateway.url}").log("m", 1.0)
        print("ready", flush=True)
        sys.stdin.readline() if not {sigterm} else threading.Event().wait()
    """
    gateway.process.send_signal(signal.SIGSTOP)
    process = start_script(script, env={"MLMETRICS_EXIT_TIMEOUT": "2"})
    assert process.stdout.readline() == "ready\n"
    began = time.monotonic()
    if sigterm:
        process.terminate()
    result = wait_for(process, status=-signal.SIGTERM * sigterm)
    # A deadline for each run would make this 10 s, and one for each sink 50 s.
    assert 2 <= time.monotonic() - began < 8
    assert result.stderr.count("ended without delivering") == 25
    assert f"'--job=my job' --run=a --to pushgateway={gateway.url}" in result.stderr
    assert {view.state for view in mlmetrics.read().runs()} == {
        "terminated" if sigterm else "finished"
    }


def test_logging_during_shutdown_joins_the_run():
    script = """
        import atexit, threading, time
        atexit.register(lambda: mlmetrics.log("m", 4.0, 4))
        import mlmetrics

        class Last:
            def __del__(self, log=mlmetrics.log):
                log("m", 5.0, 5)

        def straggle():
            threading.main_thread().join()
            mlmetrics.log("m", 2.0, 2)

        last = Last()
        atexit.register(mlmetrics.log, "m", 3.0, 3)
        mlmetrics.log("m", 1.0, 1)
        threading.Thread(target=straggle).start()
    """
    assert run_script(script).stderr == ""
    (view,) = mlmetrics.read().runs()
    assert (view.state, pairs(view.history("m"))) == ("finished", [(n, n) for n in range(1, 6)])


@pytest.mark.parametrize(
    "script",
    [
        "import atexit, mlmetrics; atexit.register(mlmetrics.log, 'm', 1.0)",
        "import atexit; atexit.register(lambda: mlmetrics.log('m', 1.0)); import mlmetrics",
    ],
    ids=["before the exit handler", "after it"],
)
def test_a_run_that_starts_during_shutdown_is_delivered(on_gateway, script):
    assert run_script(script).stderr == ""
    assert on_gateway() == ("finished", 1)


def test_a_run_without_heartbeat_is_lost_to_the_gateways_reader(gateway):
    script = "import mlmetrics; mlmetrics.log('m', 1.0); input()"
    settings = {"PUSHGATEWAY": gateway.url, "INTERVAL": "0.1", "RUN_ID": "r"}
    process = start_script(script, env={f"MLMETRICS_{k}": v for k, v in settings.items()})
    reader = mlmetrics.read(gateway.url)
    first = until(lambda: [view for view in reader.runs() if view.metrics])[0]
    until(lambda: reader.run("r").liveness.heartbeat > first.liveness.heartbeat + 3)
    assert reader.run("r").state == "running"
    process.kill()
    wait_for(process, status=-signal.SIGKILL)
    assert reader.wait("r", timeout=60).state == "lost"
