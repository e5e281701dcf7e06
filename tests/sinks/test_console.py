import logging
import math
import re
from types import SimpleNamespace

import pytest

import mlmetrics
from mlmetrics import Point
from mlmetrics.sinks import Batch, RunInfo, _console
from tests.support import run_script, until


@pytest.fixture
def lines(caplog):
    return lambda: [r.getMessage() for r in caplog.records if r.name == "mlmetrics.console"]


def test_a_measurement_is_one_line(lines, caplog):
    with mlmetrics.init("job", "a", sinks=["console"], alerts=()) as run:
        run.log_many({"loss": 1 / 3, "epoch": 12}, step=10)
        run.log("loss", math.nan, step=20)
    assert lines() == ["[a] step 10: loss 0.333333, epoch 12", "[a] step 20: loss nan"]
    assert {record.levelno for record in caplog.records} == {logging.INFO}


def test_a_name_cannot_break_the_line_or_drive_the_terminal(lines):
    with mlmetrics.init("job", "a", sinks=["console"]) as run:
        run.log("损失\n\x1b[2J%s", 1)
    assert lines() == [r"[a] step 1: 损失\n\x1b[2J%s 1"]


def test_a_wide_measurement_is_cut(lines):
    with mlmetrics.init(sinks=["console"]) as run:
        run.log_many({f"m{number}": 0 for number in range(500)}, step=1)
    (line,) = lines()
    assert line.endswith("m19 0, and 480 more")


def test_a_flood_is_thinned_to_the_newest_of_each_name(lines):
    with mlmetrics.init("job", "a", sinks=["console"]) as run:
        for step in range(1, 50_001):
            run.log("loss", 0.5, step)
            if step == 777:
                run.log("val/loss", 0.25, step)
    assert len(lines()) < 60
    assert lines()[-1] == "[a] step 50000: loss 0.5"
    assert any("step 777:" in line and "val/loss 0.25" in line for line in lines())


def test_names_take_turns_at_a_line_a_second(lines, monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: now)
    monkeypatch.setattr(_console, "time", clock)
    now, run = 0, RunInfo(job="job", run_id="a", state="running", start_time=0)
    sink = _console.Console()
    sink.open(None)
    for tick in range(800):
        now = tick / 8
        points = [(name, Point(tick, 0.0, now + i / 100)) for i, name in enumerate("xyz")]
        sink.send(Batch(run=run, points=points), 1)
    assert len(lines()) == 20 + 99
    assert sorted(line.split()[-2] for line in lines()[-9:]) == list("xxxyyyzzz")


def test_what_was_held_back_is_shown_when_the_run_goes_quiet(lines):
    with mlmetrics.init("job", "a", sinks=["console"]) as run:
        for _ in range(25):
            run.log("loss", 0.5)
            run.flush()
        until(lambda: lines()[-1] == "[a] step 25: loss 0.5")


@pytest.mark.parametrize(
    ("setup", "expected"),
    [
        ("", "[a] step 1: loss 0.5\n"),
        ("logging.basicConfig()", "INFO:mlmetrics.console:[a] step 1: loss 0.5\n"),
        ("logging.getLogger('mlmetrics.console').setLevel('WARNING')", ""),
    ],
)
def test_lines_show_once_whether_or_not_logging_is_set_up(setup, expected):
    script = f"import logging, mlmetrics\n{setup}\nmlmetrics.log('loss', 0.5)"
    done = run_script(script, env={"MLMETRICS_SINKS": "console", "MLMETRICS_RUN_ID": "a"})
    assert (done.stdout, done.stderr) == ("", expected)
    assert not re.search(r"loss\s*=", done.stderr)  # Katib would count it.


def test_a_target_is_refused():
    with pytest.raises(ValueError, match="console: it takes no target"):
        mlmetrics.init(sinks=["console=stdout"])
