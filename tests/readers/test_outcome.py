"""How a run turned out is decided once, and everything that shows or ranks runs follows it."""

import csv
import io
import json
import math
from dataclasses import replace

import pytest

import mlmetrics
from mlmetrics._formats import description
from mlmetrics.analysis import check
from mlmetrics.analysis._overview import standings
from mlmetrics.stop import Diverged
from tests.readers.test_objective import Held
from tests.support.cli import cli
from tests.support.servers import Gateway, Prometheus
from tests.support.views import partial, view

ENDINGS = {"finished": 0.5, "stopped": 0.6, "pruned": 0.7, "failed": 0.1, "diverged": 0.2}


def log_endings(**options):
    for name, loss in ENDINGS.items():
        with mlmetrics.Run("endings", name, name="shared", **options) as run:
            run.log_many({"val/loss": loss, "train/loss": 1}, 1)
            if name == "diverged":
                run.log("train/loss", math.nan, 2)
            elif name == "failed":
                run.finish("failed")
            elif name != "finished":
                run.stop("Optuna: pruned at step 1" if name == "pruned" else "good enough")


def test_every_location_gives_the_same_outcomes(tmp_path):
    with Gateway(tmp_path / "gateway") as gateway, Prometheus(tmp_path / "store") as store:
        sinks = [f"remote-write={store.write_url}"]
        log_endings(dir=tmp_path / "runs", pushgateway=gateway.url, sinks=sinks)
        for location in (tmp_path / "runs", gateway.url, store.url):
            reader = mlmetrics.read(location)
            assert {v.run_id: v.outcome for v in reader.runs()} == {n: n for n in ENDINGS}
            assert reader.best("val/loss").run_id == "finished"


def test_the_commands_show_and_filter_by_the_outcome():
    log_endings()
    table = cli("runs").out
    assert "1 finished, 1 stopped, 1 pruned, 1 diverged, 1 failed" in table
    assert "shared (finished) has the lowest val/loss" in table
    assert "shared (failed) would lead, but it failed" in table
    # The metric that diverged is not among those shown.
    rows = csv.DictReader(io.StringIO(cli("runs", "--csv", "-m", "val/loss").out))
    assert [row["outcome"] for row in rows] == list(ENDINGS)

    def chosen(*options):
        return [run["outcome"] for run in json.loads(cli("runs", "--json", *options).out)]

    assert chosen("--where", "outcome=finished") == ["finished"]
    assert chosen("--where", "state=finished") == ["finished", "diverged"]
    assert chosen("--where", "state=Diverged") == chosen("--state", "diverged") == ["diverged"]
    assert chosen("--where", "state!=pruned", "--where", "state=stopped") == ["stopped"]


@pytest.mark.parametrize(
    ("outcome", "fields"),
    [
        ("incomplete", {"incomplete": True}),
        ("stalled", {"stalled": True, "state": "lost"}),
        ("stalled", {"stalled": True, "state": "running"}),
        ("diverged", {"state": "stopped", "stop_reason": "Diverged: x is nan at step 3"}),
        ("failed", {"state": "failed", "incomplete": True}),
    ],
)
def test_a_run_that_went_wrong_neither_leads_nor_passes(outcome, fields):
    good, bad = view({"val/loss": 2}), view({"val/loss": 1}, **fields)
    assert bad.outcome == outcome
    assert Held(good, bad).best("val/loss") is good
    assert Held(good, bad).best("val/loss", states=["finished", outcome]) is bad
    assert standings([good, bad]).leader is good
    assert standings([good, bad], at="val/loss").leader.run_id == good.run_id
    assert outcome in str(check(bad))


def test_a_run_that_recovered_from_a_stall_has_finished():
    assert view({"loss": 1}, stalled=True).outcome == "finished"


def test_the_diverged_rule_makes_the_outcome():
    with mlmetrics.Run(stop=[Diverged("grad_norm")]) as run:
        run.log("grad_norm", math.inf, 1)
        assert run.should_stop()
    assert mlmetrics.read().runs()[0].outcome == "diverged"


def test_a_store_keeps_that_a_run_is_incomplete():
    assert description.decode(description.encode(view({}, incomplete=True)))["incomplete"]


def test_tests_on_a_run_take_what_tables_show():
    short = view({"loss": [3, 2]}, run_id="20260101-120000-0123abcde")
    long = view({"loss": [3, 2, 1]}, {"outcome": "mortality"}, name="long", seconds_a_step=60)
    reader = Held(short, long)
    assert reader.runs(where="run=0123abcde") == reader.runs(where="step<3") == [short]
    assert reader.runs(where="run=long") == reader.runs(where="duration>100") == [long]
    assert reader.runs(where="outcome=mortality") == [long]
    with pytest.raises(ValueError, match="outcome must be one of"):
        Held(short).runs(where="outcome=good")


def test_best_mentions_a_partial_run_only_if_it_could_change_the_winner(warnings_):
    first, second = view({"val/loss": 1}), view({"val/loss": 2}, run_id="resumed")
    lacking = replace(second, partial=True)
    Held(replace(first, partial=True), second).best("val/loss")
    Held(first, lacking).best("val/loss", by="last")
    Held(first, replace(lacking, state="failed")).best("val/loss")
    Held(first, partial(second, "val/loss", 1.5, 9)).best("val/loss")
    assert warnings_() == []
    for unsure in (lacking, partial(second, "val/loss", 0.5, 9)):
        assert Held(first, unsure).best("val/loss") is first
    assert ["resumed is partial" in text for text in warnings_()] == [True, True]


def test_csv_keeps_line_breaks_and_escapes_other_control_characters():
    texts = ["a\nb", "a\\nb", "a\r\nb\tc", "\n=1+1", "a\x1b[2Jb\rc"]
    for text in texts:
        mlmetrics.Run(params={"text": text}).finish()
    rows = csv.DictReader(io.StringIO(cli("runs", "--csv").out, newline=""))
    assert [row["param.text"] for row in rows] == [*texts[:3], "'\n=1+1", "a\\x1b[2Jb\\rc"]
