import csv
import io
import math
import time

import pytest

import mlmetrics
from mlmetrics._model.objective import mode_of
from tests.support.cli import cli


def rows(out):
    """The words of each line of a table, less the age."""
    lines = [line[3:].split() for line in out.splitlines()[1:] if line[1:3] == "  "]
    return [words[:3] + words[4:] for words in lines]


def ids(*options):
    return [run["run_id"] for run in cli("runs", "--json", *options).json()]


def test_the_table_says_which_trial_wins_and_which_still_learn(sweep):
    out = cli("runs").out
    assert out.startswith("sweep: 2 finished, 1 stopped, 1 diverged (each run's best values)\n")
    assert rows(out) == [
        ["run", "state", "step", "lr", "val/loss", "trend", "val/accuracy"],
        ["overfits", "stopped", "40", "0.1", "0.4000", "best", "at", "20", "0.9000"],
        ["wins", "finished", "40", "0.03", "0.3000", "improving", "0.9250"],
        ["slow", "finished", "40", "0.001", "1.700", "improving", "0.5750"],
        ["diverges", "diverged", "40", "10", "1.500", "diverged", "at", "step", "30", "0.6250"],
    ]
    assert "\n*  wins " in out
    assert out.endswith("wins has the lowest val/loss: 0.3000 at step 40\n")


@pytest.mark.parametrize(
    ("options", "order"),
    [
        ("--sort val/loss", "wins overfits diverges slow"),
        ("--sort val/accuracy", "wins overfits diverges slow"),
        ("--sort val/loss --by last", "wins overfits slow diverges"),
        ("--sort val/loss --mode max", "diverges slow overfits wins"),
        ("--sort val/loss --mode max --by last", "slow overfits wins diverges"),
        ("--state failed --state stopped", "overfits diverges"),
        ("--run slow --run *i?s", "overfits wins slow"),
    ],
)
def test_runs_are_sorted_and_filtered(sweep, options, order):
    assert ids(*options.split()) == order.split()


def test_chosen_metrics_and_params_replace_the_usual_ones(sweep):
    header, first, *_ = rows(cli("runs", "-m", "val/acc*", "-p", "seed", "--by", "last").out)
    assert header == ["run", "state", "step", "seed", "val/accuracy", "trend"]
    assert first[3:5] == ["7", "0.8250"]
    run = cli("runs", "-m", "epoch", "-p", "seed", "--json").json()[0]
    assert (list(run["metrics"]), run["params"]) == (["epoch"], {"seed": 7})


def test_each_job_has_its_own_table_unless_they_are_ranked_together(sweep):
    with mlmetrics.Run("other", "solo") as run:
        run.log("val/loss", 0.1)
    apart = cli("runs").out
    assert "wins has the lowest" in apart
    assert "\n\nother: 1 finished " in apart
    together = cli("runs", "--sort", "val/loss").out
    assert rows(together)[1][:2] == ["solo", "other"]
    assert ids("--job", "other") == ["solo"]


def test_no_winner_is_declared_by_a_metric_of_unknown_kind():
    for value in (1, 2):
        with mlmetrics.Run("job", f"run{value}") as run:
            run.log("flux", value)
    assert " has the " not in cli("runs").out
    assert "run1 has the lowest flux: 1 at step 1 (--mode max" in cli("runs", "--sort", "flux").out
    assert "run2 has the highest flux" in cli("runs", "--mode", "max").out


def test_runs_without_any_finite_value_have_no_winner():
    mlmetrics.Run("job", "empty").finish()
    with mlmetrics.Run("job", "nan") as run:
        run.log("loss", math.nan)
    out = cli("runs", "--sort", "loss").out
    assert "NaN  diverged" in out
    assert "*" not in out


@pytest.mark.parametrize(
    ("mode", "names"),
    [
        ("min", "val/loss validation/epoch_loss val/logloss rmse val/mae test/wer top5_error"),
        ("max", "val/accuracy val_acc eval/f1 val/auc mAP episode_reward top_1_accuracy"),
        ("min", "val/MeanSquaredError val/CrossEntropyLoss"),
        ("max", "val/MulticlassAccuracy BinaryAUROC BinaryF1Score val/mIoU acc1 val/top5 mAP50"),
        (None, "epoch learning_rate lr-SGD grad_norm perf/steps_per_second system/cpu vaccine"),
    ],
)
def test_a_name_says_which_way_is_better(mode, names):
    assert {name: mode_of(name) for name in names.split()} == dict.fromkeys(names.split(), mode)


def test_the_end_of_a_generated_id_names_the_run():
    runs = [mlmetrics.Run("job") for _ in range(2)]
    for run in runs:
        run.finish()
    ending = runs[0].run_id[-9:]
    assert ids("--run", ending) == [runs[0].run_id]
    assert cli("show", "--run", ending, "--json").json()["run_id"] == runs[0].run_id


def test_json_is_valid_with_values_that_are_not_finite(sweep):
    with mlmetrics.Run("sweep", "odd", params={"clip": math.inf, "all": [math.nan]}) as run:
        run.log("val/loss", -math.inf)
    *_, diverged, odd = cli("runs", "--json").json()
    assert diverged["metrics"]["val/loss"]["last"] == "NaN"
    assert diverged["metrics"]["val/loss"]["max"] == 3.0
    assert odd["params"] == {"clip": "Infinity", "all": ["NaN"]}
    assert odd["metrics"]["val/loss"]["last"] == "-Infinity"


def test_no_match_is_an_empty_result_and_a_note(sweep):
    result = cli("runs", "--state", "running", "--json")
    assert result.json() == []
    assert "there are no running runs" in result.err


def test_csv_has_exact_numbers(sweep):
    first = next(csv.DictReader(io.StringIO(cli("runs", "--csv").out)))
    assert (first["run_id"], first["state"], first["param.lr"]) == ("overfits", "stopped", "0.1")
    assert (first["min.val/loss"], first["min_step.val/loss"]) == ("0.4", "20")
    assert float(first["last.val/accuracy"]) == 1 - 0.7 / 4
    assert first["start_time"].endswith("+00:00")


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1+1", "@SUM(1)", " =1", "\t=1", "\r=1", "＝1"])
def test_user_text_in_csv_cannot_become_a_formula(text):
    with mlmetrics.Run(text, text, params={text: text, "n": -1}, labels={"a": text}) as run:
        run.log(text, -2.5)
        run.stop(text)
    out = cli("runs", "--csv").out
    header, row = csv.reader(io.StringIO(out), quoting=csv.QUOTE_NONNUMERIC)
    texts = [cell for cell in header + row if isinstance(cell, str) and cell]
    assert not [cell for cell in texts if cell.lstrip()[0] in "=+-@＝" or not cell.isprintable()]
    assert row[header.index("param.n")] == -1
    assert row[-1] == 1


def log(run_id, values, *, state=None, **options):
    """Each metric's values at the steps from 1. None is not logged."""
    run = mlmetrics.Run("job", run_id, **options)
    for name, series in values.items():
        for step, value in enumerate(series, 1):
            if value is not None:
                run.log(name, value, step)
    run.finish(state)


def test_the_objective_ranks_the_runs_and_only_a_guess_is_called_one():
    for run_id, flux in (("low", 1), ("high", 2)):
        log(run_id, {"val/loss": [flux], "flux": [flux, 0]}, objective=("flux", "MAX"))
    out = cli("runs").out
    assert "high has the highest flux: 2 at step 1" in out and "guess" not in out
    assert ids("--sort", "flux") == ["high", "low"]
    assert "is a guess" in cli("runs", "-m", "val/loss").out
    assert [curve["metric"] for curve in cli("plot", "--json").json()] == ["flux"] * 2
    assert "2 max" in cli("show").out
    log("other", {"flux": [3]}, objective=("flux", "min"))
    out = cli("runs").out
    assert "different objectives" in out and "*" not in out


@pytest.mark.parametrize(
    ("good", "bad", "starred"),
    [
        ({"charts/episodic_return": 9, "losses/entropy": 2}, [1, 0], True),
        ({"neg_log_loss": -0.1}, [-2], True),
        ({"accuracy": 0.9, "0/f1-score": 0.5}, [0.8, 1], True),
        ({"losses/value_loss": 2, "losses/entropy": 2}, [1, 1], False),
    ],
)
def test_without_an_objective_only_a_sure_name_gives_a_star(good, bad, starred):
    log("bad", {name: [value] for name, value in zip(good, bad, strict=True)})
    log("good", {name: [value] for name, value in good.items()})
    out = cli("runs").out
    assert [line.split()[1] for line in out.splitlines() if line[0] == "*"] == ["good"] * starred
    assert ("is a guess" if starred else "No run is marked as the best") in out


def test_a_crashed_run_does_not_lead_and_its_error_is_printed():
    log("sound", {"loss": [2]})
    for run_id in ("crashed", "again"):
        with pytest.raises(MemoryError), mlmetrics.Run("job", run_id) as run:
            run.log("loss", 1, 7)
            raise MemoryError("CUDA \x1b[2J out of memory")
    out, error = cli("runs").out, r"MemoryError: CUDA \x1b[2J out of memory (at step 7)"
    assert "\n*  sound " in out and "crashed would lead, but it failed." in out
    assert f"crashed failed, and so did 1 more: {error}" in out
    assert f"Error: {error}" in cli("show").out


def test_seeds_point_to_compare(sweep):
    assert "compare" not in cli("runs").out
    log("twin", {"loss": [1]}, params={"seed": 1, "lr": 1})
    log("other", {"loss": [2]}, params={"seed": 2, "lr": 1})
    assert "`mlmetrics compare`" in cli("runs", "--job", "job").out


def test_at_gives_the_values_of_the_selected_step_and_no_other():
    log("a", {"val/loss": [3, 1, 2], "test/accuracy": [0.1, 0.5, 0.9], "rare": [7, None, 7]})
    log("b", {"val/loss": [3, 3, 2], "test/accuracy": [0.1, 0.1, 0.6], "rare": [7, None, 8]})
    assert rows(cli("runs", "--at", "val/loss").out)[1:] == [
        ["a", "finished", "2", "1", "0.5000", "-"],
        ["b", "finished", "3", "2", "0.6000", "8"],
    ]
    b, a = cli("runs", "--at", "val/loss", "--sort", "test/accuracy", "--json").json()
    assert (b["run_id"], a["at"]["test/accuracy"]["value"], "rare" in a["at"]) == ("b", 0.5, False)
    first = next(csv.DictReader(io.StringIO(cli("runs", "--at", "val/loss", "--csv").out)))
    assert first["max.test/accuracy"] == "0.5"
    assert "no metric 'loss'" in cli("runs", "--at", "loss", status=1).err


def test_a_live_run_shows_its_progress_and_the_time_left(monkeypatch):
    with mlmetrics.Run("job", "live", total_steps=1000, name="ours") as run:
        now = time.time()
        for step in (50, 250):
            monkeypatch.setattr("mlmetrics._core.point_writer.time", lambda at=now + step: at)
            run.log("loss", 1, step)
        header, row = (line.split() for line in cli("runs").out.splitlines()[1:3])
        assert header[:6] == ["run", "name", "state", "step", "done", "left"]
        assert row[1:7] == ["live", "ours", "running", "250", "25%", "12m"]
        assert "step 250 of 1000, 12m left" in cli("show").out
        (found,) = cli("runs", "--json").json()
        assert found["progress"]["seconds_left"] == pytest.approx(750, abs=1)
