"""Locations, --where, names and short ids, in every command."""

import shutil

import pytest

import mlmetrics
from tests.support.cli import cli
from tests.support.events import scalar, write
from tests.support.runs import written


def log(run_id, loss, **options):
    with mlmetrics.Run("job", run_id, params={"lr": loss}, **options) as run:
        run.log("loss", loss, 1)
    return run.run_id


@pytest.fixture
def places():
    """Three runs in two directories. The generated id is that of the last."""
    log("first", 1, dir="a", name="baseline")
    log("second", 2, dir="b")
    return log(None, 3, dir="b")


@pytest.mark.parametrize(
    "command", ["runs", "show", "watch --until-done", "plot", "compare", "check", "clean --dry-run"]
)
def test_a_command_takes_locations_a_test_a_name_and_a_short_id(places, command):
    def chosen(*options):
        out = cli(*command.split(), "a", "--json", "b", *options).out
        return [name for name in ("first", "second", places) if f'"{name}"' in out]

    assert chosen("--where", "lr>1", "--where", "loss<3") == ["second"]
    assert chosen("--run", "baseline") == ["first"]
    assert chosen("--run", places[-6:]) == [places]
    assert "not one test" in cli(*command.split(), "a", "--where", "lr", status=2).err


def test_so_do_the_commands_that_name_no_run_in_their_output(places):
    assert cli("summarize", "a", "b", "--where", "lr=2", "--json").json()["loss_min"]["value"] == 2
    result = cli("diff", "baseline", places[-9:], "a", "b", "--json").json()
    assert (result["a"]["run_id"], result["b"]["run_id"]) == ("first", places)
    assert "where lr>1" in cli("diff", "first", "second", "a", "b", "--where", "lr>1", status=1).err
    cli("export", "a", "b", "--to", "jsonl=out.jsonl", "--where", "lr=2")
    assert list(written()) == ["second"]
    cli("export", "a", "b", "--to", "jsonl=out.jsonl", "--run", "baseline")
    assert list(written()) == ["second", "first"]
    cli("annotate", "a", "b", "--run", places[-6:], "--name", "ours")
    assert mlmetrics.read("b").run("ours").run_id == places
    cli("clean", "a", "b", "--where", "lr<3", "--yes")
    assert [run.name for run in mlmetrics.read(["a", "b"]).runs()] == ["ours"]


def test_a_test_that_nothing_passes_is_named(places):
    assert "no runs where lr>9 at a, b" in cli("check", "a", "b", "--where", "lr>9", status=1).err
    assert "no run has a param" in cli("clean", "a", "--where", "rl>9", "-y", status=1).err


def test_a_run_that_is_gone_or_to_come_is_not_taken_for_one_with_a_longer_id():
    log("old-trial-1", 1)
    cli("clean", "--run", "trial-1", "--yes", status=1)
    cli("export", ".mlmetrics", "--run", "trial-1", "--to", "jsonl=out.jsonl", status=1)
    with pytest.raises(TimeoutError):
        mlmetrics.read().wait("trial-1", timeout=0)
    assert mlmetrics.read().run("trial-1").run_id == "old-trial-1"


def test_an_id_beats_a_name_and_what_names_several_runs_is_refused():
    log("one-trial", 1, name="two-trial")
    log("two-trial", 2, name="twin")
    log("three", 3, name="twin")
    assert mlmetrics.read().wait("two-trial").params == {"lr": 2}
    assert "'-trial' names 2 runs" in cli("runs", "--run=-trial", status=1).err
    assert "'twin' names 2 runs" in cli("show", "--run", "twin", status=1).err
    assert len(cli("runs", "--run", "twin", "--json").json()) == 2


def test_a_copy_is_listed_once_and_another_run_of_the_same_id_is_kept_apart():
    log("run", 1, dir="before/runs")
    shutil.copytree("before", "backup")
    assert len(mlmetrics.read(["before/runs", "backup/runs"]).runs()) == 1
    log("run", 2, dir="after/runs")
    both = "before/runs", "after/runs"
    assert [run.run_id for run in mlmetrics.read(both).runs()] == ["before/run", "after/run"]
    assert "part at step 1" in cli("diff", "before/run", "after/run", *both).out
    groups = cli("compare", *both, "--group-by", "location", "--json").json()["groups"]
    assert [group["params"]["location"] for group in groups] == list(both)
    assert "one by one" in cli("export", *both, "--to", "jsonl=out.jsonl", status=1).err


def test_the_history_comes_from_whichever_location_has_it(gateway):
    log("run", 1, pushgateway=gateway.url)
    (run,) = mlmetrics.read([gateway.url, ".mlmetrics"]).runs()
    assert run.history("loss")[0].value == 1


def test_runs_of_one_id_in_two_jobs_are_named_by_job_and_id():
    for job, loss in (("ours", 1), ("theirs", 2)):
        write(f"{job}/logs", scalar("loss", 1, loss))
    assert "1 against 2" in cli("diff", "ours/logs", "theirs/logs", "ours/logs", "theirs/logs").out
