import json
import math
import re
import signal

import pytest

import mlmetrics
from mlmetrics._journal.state import JournalState
from mlmetrics.cli._render.runs_table import Divergences
from tests.support import wait_for
from tests.support.cli import cli, start_cli
from tests.support.terminal import OnTerminal, plain

FAST = "--interval", "0.05"


def order(lines, *run_ids):
    return [name for line in lines for name in run_ids if re.match(rf"\S? +{name} ", line)]


def test_the_screen_follows_a_sweep_from_before_it_starts():
    with OnTerminal("watch", *FAST) as terminal:
        terminal.frame(lambda text: "Waiting for runs at .mlmetrics" in text)
        with mlmetrics.Run("sweep", "hare") as hare, mlmetrics.Run("sweep", "tortoise") as tortoise:
            hare.log("val/loss", 0.5)
            tortoise.log("val/loss", 0.9)
            lines = terminal.frame(lambda text: "0.9000" in text and "0.5000" in text)
            assert order(lines, "hare", "tortoise") == ["hare", "tortoise"]
            tortoise.log("val/loss", 0.1)
            lines = terminal.frame(lambda text: "tortoise has the lowest" in text)
            assert order(lines, "hare", "tortoise") == ["tortoise", "hare"]
            assert len(re.findall("[\u2801-\u28ff]", "".join(lines))) > 50
            assert len(lines) <= 24
        terminal.frame(lambda text: "2 finished" in text)
        terminal.type("q")
        assert "2 finished" in plain(terminal.end().rpartition("\x1b[?1049l")[2])


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_gives_the_terminal_back(sweep, number):
    with OnTerminal("watch") as terminal:
        terminal.frame(lambda text: "wins" in text)
        assert not terminal.echoes()
        terminal.process.send_signal(number)
        text = terminal.end(status=130)
        assert terminal.echoes()
    assert "\x1b[?25h\x1b[?1049l" in text
    assert "Traceback" not in text


def test_a_small_screen_keeps_the_leaders_and_the_live_runs(sweep):
    for number in range(30):
        with mlmetrics.Run("big", f"done{number}") as run:
            run.log("loss", number)
    with mlmetrics.Run("big", "live") as run, OnTerminal("watch", "--interval", "600") as terminal:
        run.log("loss", 99)
        terminal.frame(lambda text: "Other jobs, for --job: sweep" in text)
        terminal.resize(40, 12)
        terminal.process.send_signal(signal.SIGWINCH)
        lines = terminal.frame(lambda text: text.count("\n") < 12)
    assert order(lines, "live", "done0", "done29") == ["done0", "live"]
    assert "more runs not shown" in "".join(lines)
    assert max(map(len, lines)) <= 40


def test_over_a_gateway_curves_are_sampled_and_an_outage_is_survived(gateway):
    run = mlmetrics.Run("job", "trial", pushgateway=gateway.url)
    with run, OnTerminal("watch", gateway.url, *FAST) as terminal:
        for loss in ("0.9000", "0.2000"):
            run.log("loss", float(loss))
            assert run.flush(30)
            lines = terminal.frame(lambda text, loss=loss: f"loss: {loss}" in text)
        assert "loss since this watch began" in lines
        assert any(line.startswith("0.9000 ┤") for line in lines)
        gateway.stop()
        assert "trial" in "".join(terminal.frame(lambda text: "Not up to date" in text))
        gateway.start()
        run.log("loss", 0.1)
        assert run.flush(60)
        terminal.frame(lambda text: "0.1000" in text and "Not up to date" not in text)


def test_a_pipe_gets_one_json_line_a_change_until_the_runs_are_done():
    with mlmetrics.Run("job", "trial") as run:
        run.log("loss", 1)
        process = start_cli("watch", "--json", "--until-done", *FAST)
        try:
            assert json.loads(process.stdout.readline())[0]["state"] == "running"
        finally:
            run.finish()
            (line,) = wait_for(process).stdout.splitlines()
    assert json.loads(line)[0]["state"] == "finished"


def test_a_metric_that_has_not_appeared_is_pointed_out(sweep):
    out = cli("watch", "--until-done", "--sort", "val/los").out
    assert "No 'val/los' yet; the metrics are 'epoch'" in out


def test_a_run_that_stays_diverged_is_not_read_again_for_each_frame(monkeypatch):
    reader, known, starts, blocks = mlmetrics.read(), Divergences(), [], JournalState.blocks

    def spy(state, file, start=0, *others, **options):
        starts.append(start)
        return blocks(state, file, start, *others, **options)

    def step_after(*values):
        for value in values:
            run.log("loss", value)
        run.flush()
        starts.clear()
        return known.of(reader.run("r"), None).step

    monkeypatch.setattr(JournalState, "blocks", spy)
    with mlmetrics.Run("job", "r") as run:
        assert step_after(1.0, math.nan, math.nan) == 2
        assert step_after(math.nan) == 2 and starts and 0 not in starts
        assert step_after(1.0, math.nan) == 6


def test_the_screen_shows_progress_and_the_values_at_the_best_step():
    with (
        mlmetrics.Run("job", "live", total_steps=10) as run,
        OnTerminal("watch", "--at", "val/loss", *FAST) as terminal,
    ):
        run.log("test/accuracy", 0.25, 1)
        terminal.frame(lambda text: "No 'val/loss' yet" in text and "10%" in text)
        run.log_many({"val/loss": 0.5, "test/accuracy": 0.75}, 2)
        run.log_many({"val/loss": 0.6, "test/accuracy": 0.99}, 4)
        lines = terminal.frame(lambda text: "40%" in text and "0.7500" in text)
    assert "lowest val/loss" in lines[0]
    assert re.search(r"at step +done +left", lines[1])
    assert re.search(r"running +2 +40% +\d+s .*0\.5000 .*0\.7500", lines[2])
