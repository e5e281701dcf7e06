"""The commands compare, importance, diff and check."""

import json
import math
import time
from pathlib import Path
from xml.etree import ElementTree

import pytest

import mlmetrics
from tests.support import need, run_script
from tests.support.cli import cli
from tests.support.events import scalar, write
from tests.support.servers import Gateway, Prometheus

need("scipy")


def log_seeds(**options):
    """Three rates with three seeds. The second is the best, and one run of the third diverges."""
    for index, (lr, loss) in enumerate({0.001: 4.0, 0.01: 0.5, 0.1: 0.515625}.items()):
        for seed in range(3):
            run_id = f"run-{index}{seed}"
            params = {"lr": lr, "seed": seed, "output_dir": f"out/{run_id}"}
            with mlmetrics.Run("sweep", run_id, params=params, **options) as run:
                best = loss + seed / 16
                last = math.nan if run_id == "run-21" else best + 1
                for step, value in enumerate([8, best, last], 1):
                    run.log_many({"val/loss": value, "test/accuracy": step / 4}, step)


@pytest.fixture(scope="module")
def places(tmp_path_factory):
    root = tmp_path_factory.mktemp("seeds")
    with Gateway(root / "gateway") as gateway, Prometheus(root / "prometheus") as prometheus:
        sinks = [f"remote-write={prometheus.write_url}", f"tensorboard={root / 'events'}"]
        log_seeds(dir=root / "runs", pushgateway=gateway.url, sinks=sinks)
        yield {
            "directory": [root / "runs"],
            "gateway": [gateway.address],
            "prometheus": [prometheus.url],
            "events": [root / "events" / "sweep", "--each"],
        }


@pytest.fixture
def runs(places, monkeypatch):
    monkeypatch.setenv("MLMETRICS_DIR", str(places["directory"][0]))


def rows(text):
    return [line.split() for line in text.splitlines()]


def test_compare_prints_a_table_and_one_closing_sentence(runs):
    out = cli("compare").out
    assert out.startswith("val/loss: 9 runs of 3 configurations over seed (each run's best value")
    assert [" ".join(row) for row in rows(out)[1:5]] == [
        "lr n mean sd 95% interval diverged",
        "* 0.01 3 0.5625 0.062 0.4072 to 0.7178 -",
        "* 0.1 2 0.5781 0.088 -0.2160 to 1.372 1",
        "0.001 3 4.062 0.062 3.907 to 4.218 -",
    ]
    assert "output_dir only names a run" in out and "is a guess" in out
    assert out.endswith("lr=0.1 cannot be ruled out at 95% confidence.\n")


def test_compare_takes_its_options(runs):
    def first(*options):
        return cli("compare", *options, "--json").json()["groups"][0]

    assert first()["runs"][0]["run_id"] == "run-10"
    assert first("-m", "val/loss", "--mode", "MAX")["mean"] == 8
    assert first("--by", "last")["mean"] == 1.5625
    assert first("-m", "test/accuracy")["mean"] == 0.75
    assert first("-m", "test/accuracy", "--at", "val/loss")["mean"] == 0.5
    assert first("--where", "lr<0.01")["mean"] == 4.0625
    assert first("--group-by", "seed,job", "--stat", "IQM")["params"] == {"seed": 0, "job": "sweep"}
    assert rows(cli("compare", "--at", "val/loss").out)[2][-3:] == ["0.5000", "(sd", "0)"]
    single = cli("compare", "--where", "seed=0").out
    assert rows(single)[2][0] == "?" and "noise is unknown" in single
    assert "no param 'fold'" in cli("compare", "--over", "fold", status=1).err
    cli("compare", "--confidence", "95", status=2)


def test_importance_gives_shares_and_warns_of_few_runs(runs):
    need("optuna", "sklearn")
    out, err = cli("importance")
    assert rows(out)[2][:2] == ["lr", "100%"] and "9 runs are too few" in err
    result = cli("importance", "--json").json()
    assert (result["shares"], len(result["warnings"])) == ({"lr": 1}, 1)


def test_diff_shows_what_differs(runs):
    out = cli("diff", "run-11", "run-21").out
    assert ["lr", "0.01", "0.1"] in rows(out)
    assert "diverged at step 3" in out
    assert "val/loss min 0.5625 0.5781 +0.01562 part at step 2" in map(" ".join, rows(out))
    result = cli("diff", "run-11", "run-21", "--by", "last", "--tolerance", "0.1", "--json").json()
    assert result["parting"] == {"metric": "val/loss", "step": 3, "a": 1.5625, "b": "NaN"}
    assert "no run 'nine'" in cli("diff", "run-11", "nine", status=1).err


def test_check_exits_with_its_verdict_and_writes_junit(runs):
    assert "passed 2 checks" in cli("check", "--require", "val/loss<1").out
    options = (
        "--require",
        "val/loss<0.1",
        "--require",
        "val/loss>0",
        "--no-worse",
        "total_wall_time",
    )
    out = cli("check", "--run", "run-10", *options, "--junit", "reports/a.xml", status=1).out
    assert "0.5 is not below 0.1" in out and out.endswith("failed 1 of 4 checks: val/loss_min.\n")
    suite = ElementTree.parse("reports/a.xml").find("testsuite")
    assert [suite.get(key) for key in ("name", "tests", "failures", "skipped")] == ["sweep", *"411"]
    assert {case.get("name"): [each.tag for each in case] for case in suite.iter("testcase")} == {
        "state": [],
        "val/loss_min": ["failure"],
        "val/loss_min (2)": [],
        "total_wall_time": ["skipped"],
    }
    report = cli("check", "--run", "run-21", "--json", status=1).json()
    assert report["checks"][0]["reason"] == "val/loss diverged at step 3"
    cli("check", "--require", "val/loss", status=2)
    cli("check", "--require", "val/loss=low", status=2)


def test_check_takes_a_target_from_flags_or_a_file(runs):
    target = {"accuracy_tag": "test/accuracy", "accuracy_threshold": 0.9}
    config = {"metric_collection_config": {"time_to_accuracy": target}}
    Path("gate.json").write_text(json.dumps(config))
    assert "never reached 0.9" in cli("check", "--config", "gate.json", status=1).out
    cli("check", "--config", "gate.json", "--accuracy-threshold", "0.5")
    assert cli("summarize", "--config", "gate.json", "--json").json()["time_to_accuracy"] is None


def test_odd_names_stay_text_in_junit_and_on_the_screen():
    with mlmetrics.Run("<j&b>", "r", params={"x": "\x1b[2J", "y": math.nan}) as run:
        run.log("loss", 1)
    with mlmetrics.Run("<j&b>", "s", params={"x": "b", "y": math.inf}) as run:
        run.log("loss", 2)
    out = cli("check", "--require", "\x01]]&>0", "--junit", "a.xml", status=1).out
    case = ElementTree.parse("a.xml").find(".//testcase[failure]")
    assert (case.get("classname"), case.get("name")) == ("<j&b>", r"\x01]]&")
    assert all(
        map(str.isprintable, (out + cli("compare").out + cli("diff", "r", "s").out).split("\n"))
    )
    assert cli("compare", "--json").json()["groups"][0]["params"]["y"] == "NaN"


@pytest.mark.parametrize("place", ["gateway", "prometheus", "events"])
def test_every_source_gives_the_same_decision(places, place):
    def both(*command):
        return [cli(*command, *places[p], "--json").json() for p in ("directory", place)]

    here, there = both("compare")
    assert there == here
    here, there = both("check", "--no-worse", "val/loss", "--require", "val/loss_final<2")
    assert there == here
    if place != "gateway":
        here, there = both("compare", "--at", "val/loss")
        assert there == here
        here, there = both("diff", "run-10", "run-11")
        assert (there["parting"], there["params"]) == (here["parting"], here["params"])


def test_a_gateway_says_what_it_cannot_tell(places):
    gateway = places["gateway"]
    assert "no history" in cli("compare", *gateway, "--at", "val/loss", status=1).err
    assert "The curves are not compared" in cli("diff", "run-10", "run-11", *gateway).out
    assert "no history" in cli("check", *gateway, "--require", "val/loss_median<9", status=1).out
    cli("check", *gateway, "--require", "total_wall_time<600")


def test_several_locations_are_compared_as_one(places):
    with mlmetrics.Run("sweep", "more", params={"lr": 0.01, "seed": 3}, dir="more") as run:
        run.log("val/loss", 0.5625)
    result = cli("compare", *places["directory"], *places["gateway"], "more", "--json").json()
    assert [group["n"] for group in result["groups"]] == [4, 2, 3]


def test_event_files_that_were_just_written_count():

    for name, loss in (("ours", 1), ("theirs", 9)):
        for seed in range(2):
            write(f"logs/{name}_seed{seed}", scalar("loss", 1, loss + seed / 8, at=time.time()))
    groups = cli("compare", "logs", "--each", "--json").json()["groups"]
    assert [(g["params"], g["n"]) for g in groups] == [({"run": "ours"}, 2), ({"run": "theirs"}, 2)]


def test_the_commands_work_without_numpy(runs):
    script = """
        import sys
        sys.modules.update(dict.fromkeys(["numpy", "scipy", "sklearn", "optuna"]))
        from mlmetrics.cli import main
        commands = "compare", "diff run-10 run-11", "check --no-worse val/loss", "importance"
        print([main(command.split()) for command in commands])
    """
    done = run_script(script)
    assert done.stdout.endswith("[0, 0, 0, 1]\n")
    assert "0.5625" in done.stdout and "mlmetrics-sdk[stats]" in done.stdout
    assert "mlmetrics-sdk[stats]" in done.stderr


def test_a_check_that_cannot_be_made_replaces_the_report_that_passed(runs):
    cli("check", "--junit", "a.xml")
    cli("check", "--job", "absent", "--junit", "a.xml", status=1)
    assert "nothing was checked" in ElementTree.parse("a.xml").find(".//failure").text


def test_check_says_when_the_latest_run_is_old(runs, monkeypatch):
    assert "ago" not in cli("check").out
    tomorrow = time.time() + 90_000
    monkeypatch.setattr(time, "time", lambda: tomorrow)
    assert "This run ended 25h ago" in cli("check").out


def test_runs_of_several_folds_point_to_compare():
    for fold in range(2):
        with mlmetrics.Run("cv", params={"fold": fold}) as run:
            run.log("val/loss", fold)
    assert "mlmetrics compare --over fold" in cli("runs").out
