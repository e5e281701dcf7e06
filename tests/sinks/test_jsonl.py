import json
import math
import os
import signal
import subprocess
import sys
from datetime import datetime
from pathlib import Path

import pytest

import mlmetrics
from tests.support import run_script, start_script, until, wait_for
from tests.support.cli import cli

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX")


def parse(text):
    def refuse(word):
        raise AssertionError(f"{word} is not JSON")

    return [json.loads(line, parse_constant=refuse) for line in text.splitlines()]


def rows(path="out.jsonl"):
    return parse(Path(path).read_text())


def steps(path="out.jsonl"):
    return [row["global_step"] for row in rows(path)]


def test_each_point_is_one_object_with_its_step_and_time():
    with mlmetrics.init("job", "a", sinks=["jsonl=new/folder/out.jsonl"]) as run:
        run.log_many({"loss": 0.1 + 0.2, 'odd "name"\n\u2028损失': 5e-324}, step=2**53)
    first, second = rows("new/folder/out.jsonl")
    moment = datetime.fromisoformat(first.pop("timestamp"))
    assert first == {
        "name": "loss",
        "value": 0.1 + 0.2,
        "global_step": 2**53,
        "job": "job",
        "run_id": "a",
        "attempt": 1,
        "superseded": False,
    }
    assert (second["name"], second["value"]) == ('odd "name"\n\u2028损失', 5e-324)
    logged = mlmetrics.read().run("a").metrics["loss"].timestamp
    assert moment.tzinfo and moment.timestamp() == pytest.approx(logged, abs=1e-6, rel=0)


def test_non_finite_values_stay_valid_json():
    with mlmetrics.init(sinks=["jsonl=out.jsonl"]) as run:
        for value in (math.nan, math.inf, -math.inf):
            run.log("loss", value)
    assert [row["value"] for row in rows()] == ["NaN", "Infinity", "-Infinity"]


@pytest.mark.parametrize(("sink", "advice"), [("jsonl", "needs a path"), ("jsonl=.", "directory")])
def test_a_target_that_is_no_file_is_refused_at_init(sink, advice):
    with pytest.raises(ValueError, match=f"sinks: jsonl: .*{advice}"):
        mlmetrics.init(sinks=[sink])


def test_the_file_stays_where_it_was_when_the_process_changes_directory(tmp_path):
    with mlmetrics.init(sinks=["jsonl=out.jsonl"]) as run:
        os.mkdir("elsewhere")
        os.chdir("elsewhere")
        run.log("loss", 1)
    assert steps(tmp_path / "out.jsonl") == [1]


def test_a_rotated_file_is_begun_again():
    with mlmetrics.init(sinks=["jsonl=out.jsonl"]) as run:
        run.log("loss", 1)
        assert run.flush()
        os.rename("out.jsonl", "old.jsonl")
        run.log("loss", 2)
    assert (steps("old.jsonl"), steps()) == ([1], [2])


def test_a_later_attempt_adds_what_is_missing_and_nothing_twice():
    for sinks in (["jsonl=out.jsonl"], [], ["jsonl=out.jsonl"]):
        with mlmetrics.init("job", "a", sinks=sinks) as run:
            run.log("loss", 1)
    assert steps() == [1, 2, 3]


def test_an_export_adds_nothing_that_the_file_has():
    with mlmetrics.init("job", "a", sinks=["jsonl=out.jsonl"]) as run:
        run.log("loss", 1)
    with mlmetrics.init("job", "a") as run:
        run.log("loss", 2)
    for _ in range(2):
        cli("export", ".mlmetrics", "--to", "jsonl=./out.jsonl")
    assert steps() == [1, 2]


@posix
def test_lines_written_just_before_a_kill_are_not_written_again():
    script = """
        import os, signal, mlmetrics
        from mlmetrics.sinks._jsonl import Jsonl

        run = mlmetrics.init("job", "a", sinks=["jsonl=out.jsonl"])
        run.log("loss", 0.5, step=1)
        run.flush()
        send = Jsonl.send
        Jsonl.send = lambda *given: (send(*given), os.kill(os.getpid(), signal.SIGKILL))
        for step in (2, 2, 3):
            run.log("loss", 0.5, step=step)
        run.flush()
    """
    run_script(script, status=-signal.SIGKILL)
    assert steps() == [1, 2, 2, 3]
    with mlmetrics.init("job", "a", sinks=["jsonl=out.jsonl"]) as run:
        run.log("loss", 0.5)
    assert steps() == [1, 2, 2, 3, 4]


def test_a_full_disk_leaves_whole_lines_and_the_retry_goes_on_from_them(monkeypatch, warnings_):
    Path("out.jsonl").touch()
    ours, write, room = os.stat("out.jsonl"), os.write, [1000]

    def limited(descriptor, data):
        if os.path.samestat(os.fstat(descriptor), ours):
            data = data[: room[0] - os.fstat(descriptor).st_size]
            if not data:
                raise OSError(28, "No space left on device")
        return write(descriptor, data)

    monkeypatch.setattr(os, "write", limited)
    with mlmetrics.init(sinks=["jsonl=out.jsonl"]) as run:
        for _ in range(100):
            run.log("loss", 0.5)
        assert not run.flush(timeout=0)
        until(lambda: any("No space left" in warning for warning in warnings_()))
        until(lambda: Path("out.jsonl").read_bytes().endswith(b"\n"))
        room[0] = 10**9
    assert steps() == list(range(1, 101))


def test_a_line_that_another_writer_left_open_does_not_spoil_the_next():
    Path("out.jsonl").write_text('{"name": "lo')
    with mlmetrics.init(sinks=["jsonl=out.jsonl"]) as run:
        run.log("loss", 1)
    _, line = Path("out.jsonl").read_text().splitlines()
    assert json.loads(line)["name"] == "loss"


def test_processes_share_a_file():
    script = """
        import sys, mlmetrics
        with mlmetrics.init("job", sys.argv[1], sinks=["jsonl=out.jsonl"]) as run:
            for _ in range(10_000):
                run.log("loss", 0.5)
    """
    for process in [start_script(script, name, name=f"{name}.py") for name in "abc"]:
        wait_for(process)
    found = rows()
    for name in "abc":
        assert [r["global_step"] for r in found if r["run_id"] == name] == list(range(1, 10_001))


@posix
def test_standard_output_can_be_the_file():
    script = "import mlmetrics; mlmetrics.log('loss', 0.5)"
    output = run_script(script, env={"MLMETRICS_SINKS": "jsonl=/dev/stdout"}).stdout
    assert [row["value"] for row in parse(output)] == [0.5]


@posix
@pytest.mark.parametrize("stream", ["stdout", "stderr"])
def test_a_stream_that_is_sent_to_a_file_keeps_both_its_prints_and_its_points(stream):
    script = f"""if True:
        import sys, mlmetrics
        mlmetrics.init(sinks=["jsonl=/dev/{stream}"])
        for value in range(3):
            mlmetrics.log("loss", value), mlmetrics.flush()
            print("printed", file=sys.{stream}, flush=True)
    """
    with open("log", "w") as log:
        subprocess.run([sys.executable, "-c", script], check=True, **{stream: log})
    lines = Path("log").read_text().splitlines()
    assert lines[1::2] == ["printed"] * 3
    assert [json.loads(line)["value"] for line in lines[::2]] == [0, 1, 2]


def attempt(first, last, run_id="a", **options):
    with mlmetrics.init("job", run_id, **options) as run:
        for step in range(first, last + 1):
            run.log("loss", step, step)


def counted(run_id="a"):
    return [r["global_step"] for r in rows() if r["run_id"] == run_id and not r["superseded"]]


@pytest.mark.parametrize("how", ["live", "exported", "exported each time"])
def test_each_line_says_whether_a_resume_has_superseded_it(how):
    sinks = [] if how.startswith("exported") else ["jsonl=out.jsonl"]
    attempt(1, 9, "other", sinks=sinks)
    # The last attempt logs nothing.
    for first, last in [(1, 6), (5, 8), (4, 5), (5, 4)]:
        attempt(first, last, sinks=sinks, resume_step=first - 1 or None)
        if how == "exported each time":
            cli("export", ".mlmetrics", "--to", "jsonl=out.jsonl")
    cli("export", ".mlmetrics", "--to", "jsonl=out.jsonl")
    assert (counted(), counted("other")) == ([1, 2, 3, 4], list(range(1, 10)))
    assert len(rows()) == 9 + 12
    found = next(view for view in mlmetrics.read("out.jsonl").runs() if view.run_id != "other")
    assert [(a.resume_step, a.last_step) for a in found.attempts] == [(None, 6), (4, 8), (3, 5)]
    before = Path("out.jsonl").read_bytes()
    cli("export", ".mlmetrics", "--to", "jsonl=out.jsonl", "--again")
    assert Path("out.jsonl").read_bytes() == before


def test_a_rotated_file_gets_no_old_line_from_the_run_but_does_from_an_export():
    with mlmetrics.init("job", "a", sinks=["jsonl=out.jsonl"]) as run:
        run.log("loss", 1, 1)
        run.flush()
        os.rename("out.jsonl", "old.jsonl")
        run.log("loss", 2, 2)
    assert steps() == [2]
    cli("export", ".mlmetrics", "--to", "jsonl=out.jsonl")
    assert sorted(steps()) == [1, 2]
    assert "Sent 0 points" in cli("export", ".mlmetrics", "--to", "jsonl=out.jsonl").err
