"""Logs that are written here by hand, in the forms that their writers give them."""

import json
import os
import time
from pathlib import Path

import pytest

import mlmetrics
from mlmetrics.readers import NoHistory
from tests.support import need, pairs, require
from tests.support.cli import cli
from tests.support.logs import curves, json_lines, write

KERAS = "epoch,acc,loss,lr,val_loss\n0,0.5,2.0,0.1,NA\n1,0.75,1.0,0.01,1.5\n"


def test_a_column_keeps_its_name_and_steps_unless_canonical(warnings_):
    path = write("exp/training.log", KERAS)
    assert curves(path) == {
        "acc": [(0, 0.5), (1, 0.75)],
        "loss": [(0, 2), (1, 1)],
        "lr": [(0, 0.1), (1, 0.01)],
        "val_loss": [(1, 1.5)],
    }
    assert curves(path, canonical=True, ignore="acc") == {
        "train/loss": [(1, 2), (2, 1)],
        "val/loss": [(2, 1.5)],
        "learning_rate": [(1, 0.1), (2, 0.01)],
        "epoch": [(1, 1), (2, 2)],
    }
    assert not warnings_()


@pytest.mark.parametrize(("first", "step"), [(0, 1), (1, 1), (5, 6)])
def test_epochs_count_from_one(first, step):
    path = write("log.csv", f"epoch,loss\n{first},0.5\n")
    assert curves(path, canonical=True)["train/loss"] == [(step, 0.5)]


def test_two_columns_never_get_one_name():
    path = write("log.csv", "step,val_acc,val_accuracy,Loss/train,valid_f1,val_f1\n1,1,2,3,4,5\n")
    names = ["val/acc", "val/accuracy", "train/Loss", "valid_f1", "val_f1"]
    assert curves(path, canonical=True) == {name: [(1, i)] for i, name in enumerate(names, 1)}


def test_lightnings_table_is_known_under_another_name():
    rows = "epoch,step,train_loss,val_loss\n0,4,3,\n0,9,2,\n0,9,,1\n"
    assert curves(write("copy.csv", rows), canonical=True) == {
        "train/batch_loss": [(5, 3), (10, 2)],
        "val/loss": [(10, 1)],
        "epoch": [(10, 1)],
    }


def test_ultralytics_results_have_args_and_times():
    need("yaml")
    header = "epoch,time,train/box_loss,metrics/mAP50(B),val/box_loss,lr/pg0,lr/pg1"
    rows = [header, "1,30,0.9,0.3,0.8,0.01,0.02", "2,70,0.7,0.6,0.75,0.005,0.01"]
    text = "".join(",".join(f"{cell:>23}" for cell in row.split(",")) + "\n" for row in rows)
    path = write("runs/detect/train2/results.csv", text)
    write("runs/detect/train2/args.yaml", "lr0: 1e-2\nmodel: small.pt\nhub_token: abc\n")
    view = mlmetrics.read("runs", canonical=True).run("detect/train2", "runs")
    assert view.params == {"lr0": 0.01, "model": "small.pt", "hub_token": "[redacted]"}
    assert pairs(view.history("val/mAP50(B)")) == [(1, 0.3), (2, 0.6)]
    assert [view.metrics[n].last for n in ("learning_rate", "learning_rate/1")] == [0.005, 0.01]
    assert (view.start_time, view.end_time) == (path.stat().st_mtime - 40, path.stat().st_mtime)


def test_a_ray_trial_is_one_run_whose_config_is_its_params(warnings_):
    def result(iteration):
        own = {"training_iteration": iteration, "timestamp": 1700000000 + iteration, "pid": 7}
        own.update(time_total_s=iteration, done=iteration == 2, trial_id="1e5_00001")
        return {"loss": 1 / iteration, "eval": {"f1": 0.5}, "sizes": [1, 2], **own}

    config = {"lr": 0.1, "net": {"depth": 2}}
    rows = [{**result(i), "config": config} for i in (1, 2)]
    progress = (
        "loss,eval/f1,sizes,training_iteration,timestamp,pid,time_total_s,done,trial_id\n"
        f'1.0,0.5,"[1\n {"2 " * 100_000}]",1,1700000001,7,1,False,1e5_00001\n'
        '0.5,0.5,"[1, 2]",2,1700000002,7,2,True,1e5_00001\n'
    )
    for trial in ("both", "csv"):
        write(f"tune/{trial}/progress.csv", progress)
        write(f"tune/{trial}/params.json", json.dumps(config, indent=2))
    for trial in ("both", "json"):
        write(f"tune/{trial}/result.json", json_lines(rows))
    write("tune/json/result.json", json_lines([rows[0], {**rows[1], "done": False}]))
    write("tune/json/error.txt", "Traceback\ntorch.OutOfMemoryError: token=abc123 is full\n")
    write("tune/both/params.pkl", "")
    write("tune/both/events.out.tfevents.1.host", "")
    views = mlmetrics.read("tune").runs()
    states = [(view.run_id, view.state) for view in views]
    assert states == [("both", "finished"), ("csv", "finished"), ("json", "failed")]
    assert views[2].error.type == "OutOfMemoryError" and "abc123" not in views[2].error.message
    for view in views:
        assert view.params == {"lr": 0.1, "net.depth": 2}
        assert set(view.metrics) == {"loss", "eval/f1", "time_total_s", "sizes/0", "sizes/1"}
        assert list(view.history("loss")) == [(1, 1.0, 1700000001), (2, 0.5, 1700000002)]
    assert ["no list of at most 1,000 numbers" in text for text in warnings_()] == [True]


def test_detectron2_counts_iterations_from_zero():
    rows = [{"iteration": i, "total_loss": 2.0, "lr": 0.1, "time": 0.3} for i in (19, 39)]
    rows[0]["bbox/AP"] = 10
    path = write("output/metrics.json", json_lines([*rows, {"iteration": 40, "bbox/AP": 20}]))
    assert curves(path, canonical=True) == {
        "train/batch_loss": [(20, 2), (40, 2)],
        "val/bbox/AP": [(20, 10), (40, 20)],
        "learning_rate": [(20, 0.1), (40, 0.1)],
        "time": [(20, 0.3), (40, 0.3)],
    }


def test_mmengine_validation_lines_get_the_latest_iteration():
    rows = []
    for epoch in (1, 2):
        times = {"data_time": 0.1, "time": 0.2}
        rows.append({"lr": 0.1, "loss": 1 / epoch, **times, "epoch": epoch, "step": 50 * epoch})
        rows.append({"coco/mAP": epoch / 4, **times, "step": epoch})
    for name in ("scalars", "20250101_120000"):
        write(f"work/20250101_120000/vis_data/{name}.json", json_lines(rows))
    assert [view.run_id for view in mlmetrics.read("work").runs()] == ["20250101_120000"]
    plain, canonical = curves("work"), curves("work", canonical=True)
    assert (plain["coco/mAP"], plain["time"]) == ([(1, 0.25), (2, 0.5)], [(50, 0.2), (100, 0.2)])
    assert canonical["val/coco/mAP"] == [(50, 0.25), (100, 0.5)]
    assert canonical["train/batch_loss"] == [(50, 1), (100, 0.5)]


def test_tensorboard_downloads_of_one_run_are_joined():
    names = ("run-a_train-tag-epoch_loss", "run-a_validation-tag-epoch_loss", "run-b-tag-lr (1)")
    for value, name in enumerate(names):
        write(f"downloads/{name}.csv", f"Wall time,Step,Value\r\n1700000000.5,0,{value}\r\n")
    reader = mlmetrics.read("downloads", canonical=True)
    assert reader.run("a").histories() == {
        "train/loss": [(1, 0, 1700000000.5)],
        "val/loss": [(1, 1, 1700000000.5)],
    }
    assert curves(f"downloads/{names[2]}.csv") == {"lr": [(0, 2)]}


def test_a_wandb_download_has_a_run_for_each_line_of_the_chart(warnings_):
    columns = [
        f"{run} - val/loss{twin}" for run in ("a - 1", "b") for twin in ("", "__MIN", "__MAX")
    ]
    rows = [["Step", *columns], ["0", *["2.5"] * 3, *[""] * 3], ["5", *["1"] * 3, *["3"] * 3]]
    path = Path("wandb_export.csv")
    path.write_text("\n".join(",".join(f'"{cell}"' for cell in row) for row in rows))
    found = {v.run_id: pairs(v.history("val/loss")) for v in mlmetrics.read(path).runs()}
    assert found == {"a - 1": [(0, 2.5), (5, 1)], "b": [(5, 3)]}
    assert not warnings_()
    write(path, "Step,a - loss,b - loss\n0,1,2\n")
    assert [list(view.metrics) for view in mlmetrics.read(path).runs()] == [["loss"]] * 2
    write(path, '"Name","State","epoch","loss"\n"a","finished","9","0.5"\n')
    with pytest.raises(ValueError, match="a row for each run and no curves"):
        mlmetrics.read(path)


def test_columns_of_runs_and_phases_split_a_table():
    rows = ["a,train,1,4", "a,val,1,3", "b,train,1,2", "a,train,2,1"]
    reader = mlmetrics.read(write("all.csv", "\n".join(["run,split,step,loss", *rows, ""])))
    assert pairs(reader.run("a").history("train/loss")) == [(1, 4), (2, 1)]
    assert {view.run_id: set(view.metrics) for view in reader.runs()} == {
        "a": {"train/loss", "val/loss"},
        "b": {"train/loss"},
    }


@pytest.fixture
def own():
    """Two runs, with names and values that are hard to keep."""
    for job, run_id in (("digits", "=007"), ("a, b", "step")):
        params = {"lr": 1e-5, "layers": [1, 2], "tag": "+x", "fast": True}
        options = {"params": params, "labels": {"team": "v"}, "sinks": ["jsonl=points.jsonl"]}
        with mlmetrics.init(job, run_id, **options) as run:
            for step, value in ((1, 0.1 + 0.2), (2, float("nan")), (2, -float("inf")), (1, -1.234)):
                run.log_many({"val/loss": value, 'é "x"': step}, step)
    return mlmetrics.read().runs()


def test_the_jsonl_sinks_file_gives_the_runs_back(own, warnings_):
    for before, after in zip(own, mlmetrics.read("points.jsonl").runs(), strict=True):
        assert (after.job, after.run_id) == (before.job, before.run_id)
        assert after.metrics.keys() == before.metrics.keys()
        for name, history in before.histories().items():
            assert repr(pairs(after.history(name))) == repr(pairs(history))
            assert after.history(name).timestamps == pytest.approx(history.timestamps, abs=1e-5)
    assert not warnings_()


def test_the_csv_of_runs_gives_their_summaries_back(own, warnings_):
    printed = cli("runs", "--csv").out
    assert cli("runs", write("runs.csv", printed), "--csv").out == printed
    view = mlmetrics.read("runs.csv").run("=007")
    assert (view.params, view.labels) == (own[0].params, own[0].labels)
    with pytest.raises(NoHistory):
        view.history("val/loss")
    assert not warnings_()


def test_what_pandas_saves_is_read(own):
    pandas = require("pandas")
    own[0].to_pandas().to_csv("points.csv")
    assert curves("points.csv")['é "x"'] == pairs(own[0].history('é "x"'))
    pandas.DataFrame({"loss": [2.0, 1.0]}).to_csv("history.csv")
    assert curves("history.csv", canonical=True)["train/loss"] == [(1, 2), (2, 1)]


def test_each_log_below_a_folder_is_a_run_with_its_own_id(warnings_):
    names = ("metrics.csv", "a/metrics.csv", "a/results.csv", "a/b/log.txt", "fast.csv", "fast.tsv")
    for loss, name in enumerate(names):
        write(f"sweep/{name}", f"step,loss\n1,{loss}\n")
    for name in ("data.csv", "notes.txt", ".hidden/metrics.csv"):
        write(f"sweep/{name}", "step,loss\n1,0\n" if "/" in name else "x,y\n1,2\n")
    write("sweep/a/all_results.json", json.dumps({"epoch": 3, "loss": 1}, indent=2))
    write("sweep/a/best.json", json.dumps({"epoch": 3, "loss": 1}))
    write("sweep/a/state.json", json_lines([{"run": {"step": 3}}]))
    os.symlink("a", "sweep/latest")
    found = {view.run_id: view.metrics["loss"].last for view in mlmetrics.read("sweep").runs()}
    assert found == {"sweep": 0, "a": 1, "a/results": 2, "a/b": 3, "fast": 4, "fast.tsv": 5}
    assert mlmetrics.read("sweep/a/metrics.csv").runs()[0].run_id == "a"
    assert mlmetrics.read("sweep").best("loss", "max").run_id == "fast.tsv"
    assert not warnings_()


def test_a_bad_file_in_a_folder_costs_only_itself(warnings_):
    write("logs/good.csv", KERAS)
    write("logs/bad.csv", "epoch,loss\n0,0,5\n")
    write("logs/params.json", "{")
    reader = mlmetrics.read("logs")
    assert [[view.run_id for view in reader.runs()] for _ in range(2)] == [["good"]] * 2
    assert [text.split()[0] for text in warnings_()] == ["logs/bad.csv", "logs/params.json"]


def test_yaml_runs_no_code_and_cannot_expand_without_end(warnings_):
    need("yaml")
    write("a/metrics.csv", KERAS)
    write("a/hparams.yaml", "x: !!python/object/apply:os.mkdir [made]\nf: !!python/name:a.b ''\n")
    assert mlmetrics.read("a").runs()[0].params == {"x": ["made"], "f": "a.b"}
    assert not Path("made").exists()
    lines = (f"k{i}: &k{i} [*k{i - 1}, *k{i - 1}]" for i in range(1, 60))
    write("a/hparams.yaml", "\n".join(["k0: &k0 1", *lines]))
    assert mlmetrics.read("a").runs()[0].params == {}
    assert ["100,000 values" in text for text in warnings_()] == [True]


def test_a_journal_comes_before_a_log():
    with mlmetrics.init("job", "a", dir="runs") as run:
        run.log("x", 1, 1)
    write("runs/metrics.csv", KERAS)
    for canonical in (False, True):
        assert curves("runs", canonical=canonical) == {"x": [(1, 1)]}


def test_a_log_is_running_until_it_has_been_idle():
    reader = mlmetrics.read("live")
    assert not reader.runs()
    path = write("live/metrics.csv", "epoch,loss\n", age=0)
    assert not reader.runs()
    write(path, "epoch,loss\n0,2\n", age=0)
    assert reader.best("loss", "min").state == "running"
    os.utime(path, (time.time() - 301,) * 2)
    assert reader.wait("live", timeout=0).state == "finished"


@pytest.mark.parametrize("command", ["runs", "show", "plot", "summarize"])
def test_commands_take_a_log(command):
    out = cli(command, write("log.csv", KERAS), "--canonical").out
    assert "1.5" in out
