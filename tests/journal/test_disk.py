"""Real file systems, mounted in a namespace that only the script sees."""

import json
import subprocess
from pathlib import Path

import pytest

import mlmetrics
from tests.support import ROOT, missing, run_script


def mounted(options, then="true"):
    Path("disk").mkdir()
    prefix = ["unshare", "-rm", "sh", "-c", f'mount {options} none disk && {then}; "$@"', "sh"]
    try:
        subprocess.run(["unshare", "-rm", "true"], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        missing("a mount namespace (unshare -rm)")
    return prefix


TRAIN = """
    import json, shutil, sys, mlmetrics

    class Counting:
        points = 0
        def send(self, batch, timeout): self.points += len(batch.points)
        def close(self): pass

    sink = Counting()
    mlmetrics.init("job", "r", dir="disk/runs", sinks=[sink], pushgateway=sys.argv[1])
    for step in range(1, 60_001):
        mlmetrics.log("m", 1e6 if step == 50_000 else float(step), step)
        if step == 100 and "delete" in sys.argv:
            mlmetrics.flush()
            shutil.rmtree("disk/runs", ignore_errors=True)
    print(json.dumps([mlmetrics.finish(timeout=60), sink.points]))
"""


@pytest.mark.parametrize(
    ("options", "then", "cause"),
    [
        ("-t tmpfs -o size=300k", "true", "No space left"),
        (
            "-t tmpfs -o size=300k",
            "head -c 1M /dev/zero 2>/dev/null >disk/ballast",
            "No space left",
        ),
        ("-t tmpfs -o ro", "true", "Read-only"),
        ("-t tmpfs", "true", "delete"),
    ],
    ids=["fills up", "full from the start", "read-only", "deleted"],
)
def test_a_failing_disk_is_one_warning_and_sinks_get_everything(gateway, options, then, cause):
    result = run_script(TRAIN, gateway.url, cause, prefix=mounted(options, then))
    (warning,) = result.stderr.splitlines()
    assert "cannot be written" in warning and (cause in warning or "No such file" in warning)
    assert json.loads(result.stdout) == [True, 60_000]
    view = mlmetrics.read(gateway.url).run("r")
    m = view.metrics["m"]
    assert (view.state, m.count, m.last, m.min, m.max_step) == (
        "finished",
        60_000,
        60_000,
        1,
        50_000,
    )


def test_rows_outlive_a_disk_that_fills_up():
    script = """
        import json, mlmetrics
        from tests.support.faults import Memory

        with mlmetrics.Run("job", "r", dir="disk/runs", sinks=[sink := Memory()]):
            for step in range(1000):
                mlmetrics.log({f"m{n}": float(step) for n in range(100)}, step)
        stored = set(map(len, mlmetrics.read("disk/runs").run("r").histories().values()))
        print(json.dumps([len(sink.points), sink.batches[-1].run.metrics["m99"].count, *stored]))
    """
    prefix = mounted("-t tmpfs -o size=300k")
    result = run_script(script, prefix=prefix, env={"PYTHONPATH": str(ROOT)})
    delivered, counted, stored = json.loads(result.stdout)
    assert (delivered, counted) == (100_000, 1000) and 0 < stored < 1000


def test_without_a_disk_memory_is_bounded_and_what_a_dead_sink_missed_is_counted():
    script = """
        import json, mlmetrics

        class Down:
            up, points = False, 0
            def send(self, batch, timeout):
                assert self.up
                self.points, self.run = self.points + len(batch.points), batch.run
            def close(self): pass

        sink = Down()
        run = mlmetrics.init(dir="disk/runs", sinks=[sink])
        for step in range(1, 1_000_001):
            mlmetrics.log("m", float(step), step)
        run.stats()
        run.flush(0.5)
        sink.up = True
        complete = run.finish(timeout=120)
        m = sink.run.metrics["m"]
        given_up = run.stats().sinks[0].given_up
        print(json.dumps([complete, sink.points, given_up, m.count, m.min, m.max]))
    """
    result = run_script(script, prefix=mounted("-t tmpfs -o ro"))
    complete, delivered, given_up, *summary = json.loads(result.stdout)
    assert (complete, delivered + given_up, summary) == (False, 10**6, [10**6, 1, 10**6])
    assert 0 < delivered * 32 < 20 << 20


def test_an_unknown_file_system_is_not_mapped_and_is_written_without_a_flush():
    script = """
        import time, mlmetrics
        mlmetrics.init("job", "r", dir="disk/runs")
        for step in range(5000):
            mlmetrics.log("m", 1.0, step)
        assert ".journal" not in open("/proc/self/maps").read()
        reader = mlmetrics.read("disk/runs")
        while sum(s.count for view in reader.runs() for s in view.metrics.values()) < 5000:
            time.sleep(0.05)
        mlmetrics.log("m", 2.0)
        mlmetrics.finish()
        view = reader.run("r")
        print(view.state, len(view.history("m")))
    """
    result = run_script(script, prefix=mounted("-t ramfs"), timeout=60)
    assert (result.stdout, result.stderr) == ("finished 5001\n", "")


def test_a_deleted_working_directory_is_survived():
    script = """
        import os, mlmetrics
        os.mkdir("gone"); os.chdir("gone"); os.rmdir("../gone")
        mlmetrics.log("m", 1.0)
        print(mlmetrics.current_run().stats().logged)
    """
    result = run_script(script)
    assert (result.stdout, len(result.stderr.splitlines())) == ("1\n", 1)
