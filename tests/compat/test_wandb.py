"""The same scripts run on the real wandb, offline, and on the compatibility module."""

import copy
import json
import os
import pickle
import signal
import struct
import subprocess
import sys
from pathlib import Path

import pytest

import mlmetrics
from mlmetrics.compat import wandb
from tests.compat.scripts import SCRIPTS
from tests.support import ROOT, need, pairs, require, run_script, wait_for

NAMES = [script.__name__ for script in SCRIPTS]
# The step metrics that the scripts define.
AXES = {"custom_axes": {"val/acc": "epoch", "val/loss": "epoch"}}


@pytest.fixture(scope="module")
def both(tmp_path_factory):
    """The directory that the scripts ran in, and each module's output."""
    need("wandb", "PIL")
    folder = tmp_path_factory.mktemp("wandb")
    env = {k: v for k, v in os.environ.items() if not k.startswith(("WANDB_", "MLMETRICS_"))}
    env.update(WANDB_MODE="offline", WANDB_ERROR_REPORTING="false", WANDB_SILENT="true")
    env.update(WANDB_BASE_URL="http://127.0.0.1:9", WANDB_DISABLE_GIT="true", HOME=str(folder))
    env.update(WANDB_X_DISABLE_STATS="true", WANDB_X_DISABLE_META="true", WANDB_CONSOLE="off")
    options = {"cwd": folder, "env": env, "text": True, "stdout": -1, "stderr": -1}
    script = str(Path(__file__).with_name("scripts.py"))
    modules = "wandb", "mlmetrics.compat.wandb"
    return folder, *(
        wait_for(subprocess.Popen([sys.executable, script, module], **options))
        for module in modules
    )


def records(folder, run_id):
    """What wandb has stored of a run, in LevelDB's log format."""
    record = require("wandb.proto.wandb_internal_pb2").Record
    for path in folder.glob(f"wandb/offline-run-*-{run_id}/*.wandb"):
        data, at, parts = path.read_bytes(), 7, b""
        while at + 7 <= len(data):
            if -at % 32768 in range(1, 7):
                at += -at % 32768
                continue
            size, kind = struct.unpack_from("<HB", data, at + 4)
            parts, at = parts + data[at + 7 : at + 7 + size], at + 7 + size
            if kind in (1, 4):  # The whole of a record, or its last part.
                yield record.FromString(parts)
                parts = b""


def real_histories(folder, run_id):
    """Each number that wandb would plot, against its chart's x axis."""
    histories = {}
    for record in records(folder, run_id):
        row = {
            item.key or ".".join(item.nested_key): json.loads(item.value_json)
            for item in record.history.item
        }
        media = tuple(key.removesuffix("_type") for key in row if key.endswith("._type"))
        for name, value in row.items():
            if isinstance(value, int | float) and not name.startswith(("_", *media)):
                axis = AXES.get(run_id, {}).get(name, "_step")
                histories.setdefault(name, []).append((row[axis], float(value)))
    return histories


@pytest.mark.parametrize("name", NAMES)
def test_a_script_sees_and_records_what_it_does_with_wandb(both, name):
    folder, real, ours = both
    assert json.loads(ours.stdout)[name] == json.loads(real.stdout)[name]
    expected = real_histories(folder, name)
    views = [view for view in mlmetrics.read(folder / ".mlmetrics").runs() if view.run_id == name]
    assert len(views) == bool(expected) == (name != "disabled")
    for view in views:
        found = {metric: pairs(history) for metric, history in view.histories().items()}
        if name == "quickstart":  # wandb keeps these in the summary alone.
            assert (found.pop("best_acc"), found.pop("summary/acc")) == ([(4, 0.75)], [(4, 0.625)])
        if name == "media":  # A histogram's moments are metrics here.
            moments = [found.pop(f"weights/{each}") for each in ("min", "mean", "max", "std")]
            assert moments == [[(1, 1)], [(1, 2)], [(1, 3)], [(1, pytest.approx((2 / 3) ** 0.5))]]
        assert repr(sorted(found.items())) == repr(sorted(expected.items()))
        [code] = [r.exit.exit_code for r in records(folder, name) if r.HasField("exit")]
        assert view.state == ("failed" if code else "finished")


def test_the_run_has_the_config_name_notes_tags_and_group(both):
    view = mlmetrics.read(both[0] / ".mlmetrics").run("quickstart", "digits")
    assert view.params == {
        "lr": 0.5,
        "model.layers": [64, 10],
        "batch_size": 32,
        "optimizer": "adam",
        "epochs": 3,
        "seed": 7,
        "dropout": 0.1,
    }
    assert view.labels == {"tags": "baseline,cpu", "group": "sweep-1"}
    assert (view.name, view.note, view.objective) == ("first try", "with momentum", None)


def test_what_is_not_recorded_warns_once(both):
    for text in ("wandb.Artifact", "'phase'", "after reaching step"):
        assert both[2].stderr.count(text) == 1, text
    assert "example" not in both[2].stderr


def history(run_id, name="loss"):
    return pairs(mlmetrics.read().run(run_id).history(name))


def test_login_watch_and_plots_never_raise(warnings_):
    assert wandb.login(key="0" * 40)
    with wandb.init(id="a", settings=wandb.Settings(start_method="fork"), save_code=True) as run:
        for _ in range(2):
            wandb.watch(object(), log="all")
            run.watch(object())
            run.log({"matrix": wandb.plot.confusion_matrix(y_true=[0], preds=[0]), "loss": 1})
    assert [text.split()[0] for text in warnings_()] == ["wandb.watch", "wandb.plot"]
    assert history("a") == [(0, 1), (1, 1)]
    with pytest.raises(AttributeError, match="needs wandb's servers"):
        wandb.sweep({})


def test_a_name_notes_and_tags_can_be_set_later_and_outlast_a_resume():
    with wandb.init(id="a", name="first", tags=["early"]) as run:
        run.name, run.notes = "second", "a lower rate"
        run.tags += ("late",)
    with wandb.init(id="a", resume="must") as run:
        assert (run.name, run.notes, run.tags) == ("second", "a lower rate", ("early", "late"))
    view = mlmetrics.read().run("a")
    assert (view.name, view.note) == ("second", "a lower rate")
    assert view.labels == {"tags": "early,late"}
    wandb.init(id="a", resume="must", tags=["other"]).finish()
    assert mlmetrics.read().run("a").labels == {"tags": "other"}


@pytest.mark.parametrize(
    ("definitions", "objective"),
    [
        ({"fitness": {"goal": "maximize"}, "loss": {"summary": "min"}}, ("fitness", "max")),
        ({"val/acc": {"summary": "max"}, "loss": {"summary": "min"}}, ("val/acc", "max")),
        ({"val/*": {"summary": "max"}}, ("val/acc", "max")),
        ({"loss": {"summary": "max,min"}}, ("loss", "min")),
        ({"grad_norm": {"summary": "max"}, "loss": {"summary": "max"}}, None),
    ],
)
def test_define_metric_gives_the_objective_where_it_leaves_no_doubt(definitions, objective):
    with wandb.init(id="a") as run:
        for name, options in definitions.items():
            run.define_metric(name, **options)
        run.log(dict.fromkeys(("fitness", "loss", "val/acc", "val/loss", "grad_norm"), 1))
    assert mlmetrics.read().run("a").objective == objective


def test_an_exit_code_is_the_runs_error_unless_an_exception_says_more():
    wandb.init(id="a").log({"loss": 1}, step=7)
    wandb.finish(exit_code=3)
    wandb.init(id="b")
    try:
        raise MemoryError("no room")
    except MemoryError:
        wandb.finish(exit_code=1)
    assert [(view.state, str(view.error)) for view in mlmetrics.read().runs()] == [
        ("failed", "SystemExit: exit status 3 (at step 7)"),
        ("failed", "MemoryError: no room"),
    ]


def test_a_resumed_run_goes_on_with_its_steps_config_and_summary():
    with wandb.init(project="p", id="a", resume="allow", config={"model": {"depth": 2}}) as run:
        assert not run.resumed
        run.log({"loss": 1.0})
        run.log({"loss": 3.0})
    with wandb.init(project="p", id="a", resume="must") as run:
        assert (run.resumed, run.step, run.summary["loss"]) == (True, 2, 3.0)
        assert run.config.model == {"depth": 2}
        run.define_metric("loss", summary="min")
        run.log({"loss": 9.0}, step=1)
        run.log({"loss": 2.0})
        assert run.summary["loss"] == {"min": 1.0}
    assert history("a") == [(0, 1), (1, 3), (2, 2)]


@pytest.mark.parametrize("end", ["wandb.finish()", "os._exit(0)"])
def test_a_resume_goes_on_from_wandbs_step_whatever_the_step_metrics_have_reached(end):
    script = f"""
        import os
        from mlmetrics.compat import wandb
        run = wandb.init(id="a", resume="allow")
        print(run.step, flush=True)
        run.define_metric("*", step_metric="samples")
        for step in range(run.step, run.step + 3):
            run.log({{"loss": step, "samples": 500 * (step + 1)}}, step=step, commit=True)
        {end}
    """
    assert [run_script(script).stdout.strip() for _ in range(2)] == ["0", "3"]
    assert history("a") == [(500 * (step + 1), step) for step in range(6)]


def test_rows_without_numbers_count_for_a_resume_unless_the_history_began_anew():
    with wandb.init(id="a") as run:
        run.log({"phase": "warm-up"}, step=40)
    with wandb.init(id="a", resume="must") as run:
        assert run.step == 41
    wandb.init(id="a").finish()
    assert wandb.init(id="a", resume="must").step == 0


def test_an_id_without_resume_starts_the_history_anew():
    for loss in (1.0, 2.0):
        with wandb.init(id="a") as run:
            run.log({"loss": loss})
    assert history("a") == [(0, 2)]


def test_resume_must_and_never_are_checked():
    with pytest.raises(wandb.Error, match="there is no run 'a'"):
        wandb.init(id="a", resume="must")
    wandb.init(id="a", resume="never").finish()
    with pytest.raises(wandb.Error, match="there is a run 'a'"):
        wandb.init(id="a", resume="never")


def test_auto_resumes_only_a_run_that_failed():
    with pytest.raises(ZeroDivisionError), wandb.init(project="p", resume="auto") as first:
        first.log({"loss": 1.0}, step=4)
        first.log({"loss": 1 / 0})
    assert mlmetrics.read().run(first.id).state == "failed"
    with wandb.init(project="p", resume=True) as second:
        assert (second.id, second.step) == (first.id, 5)
    assert wandb.init(project="p", resume="auto").id != first.id


def test_reinit_finishes_the_previous_run_or_starts_one_beside_it():
    wandb.init(id="a").log({"loss": 1}, step=3)
    wandb.init(id="b", reinit=True)
    with wandb.init(id="c", reinit="create_new") as beside:
        beside.log({"loss": 3})
        wandb.log({"loss": 2})
    assert [history(name) for name in "abc"] == [[(3, 1)], [(0, 2)], [(0, 3)]]


def test_wandbs_variables_apply(monkeypatch):
    for name, value in {"PROJECT": "p", "RUN_ID": "a", "TAGS": "x,y", "RUN_GROUP": "g"}.items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    wandb.init().finish()
    monkeypatch.setenv("WANDB_MODE", "disabled")
    wandb.init(id="b").finish()
    [view] = mlmetrics.read().runs()
    assert (view.job, view.run_id, view.labels) == ("p", "a", {"tags": "x,y", "group": "g"})


def test_a_config_file_is_read_and_a_config_can_be_saved():
    Path("config.yaml").write_text("lr: {desc: the rate, value: 1e-3}\ndepth: 2\nnote: x\n")
    run = wandb.init(config="config.yaml", config_exclude_keys=["note"])
    for saved in (pickle.loads(pickle.dumps(run.config)), copy.deepcopy(run.config)):
        assert (saved.lr, {**saved}) == (0.001, {"lr": 0.001, "depth": 2})


def test_a_config_that_the_last_release_pickled_loads():
    script = "import pickle, sys; c = pickle.load(open(sys.argv[1], 'rb')); print(type(c), c.lr)"
    done = run_script(script, ROOT / "tests/fixtures/pickles-0.2.0/wandb_config.pickle")
    assert done.stdout == "<class 'mlmetrics.compat.wandb.Config'> 0.1\n"


def test_a_config_that_cannot_be_read_costs_only_its_defaults(warnings_):
    Path("config-defaults.yaml").write_text("lr: [")
    assert dict(wandb.init(config={"depth": 2}).config) == {"depth": 2}
    assert ["config-defaults.yaml" in text for text in warnings_()] == [True]


def test_an_agents_project_and_id_override_the_scripts(monkeypatch):
    for name, value in {"SWEEP_ID": "s", "PROJECT": "swept", "RUN_ID": "trial"}.items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    assert wandb.init(project="mine", id="fixed").sweep_id == "s"
    [view] = mlmetrics.read().runs()
    assert (view.job, view.run_id, view.labels) == ("swept", "trial", {"sweep": "s"})


def test_an_uncommitted_value_is_the_one_that_was_logged():
    array = require("numpy").ones(1)
    wandb.init(id="a").log({"loss": array}, step=1)
    array[0] = 5
    mlmetrics.finish()
    assert history("a") == [(1, 1)]


def test_sigterm_commits_the_open_row_and_a_forked_child_does_not():
    script = """
        import os, signal, sys
        from mlmetrics.compat import wandb
        wandb.init(id="a")
        wandb.log({"loss": 0.5}, step=3)
        if not os.fork():
            sys.exit()
        os.wait()
        os.kill(os.getpid(), signal.SIGTERM)
        signal.pause()
    """
    run_script(script, status=-signal.SIGTERM)
    assert (history("a"), mlmetrics.read().run("a").state) == ([(3, 0.5)], "terminated")


def test_a_step_metric_that_is_not_whole_gives_way_to_wandbs_steps(warnings_):
    with wandb.init(id="a") as run:
        run.define_metric("*", step_metric="epoch")
        for epoch in (0.5, 1.0):
            run.log({"loss": epoch, "epoch": epoch})
    assert history("a") == [(0, 0.5), (1, 1)]
    assert ["steps are whole numbers" in text for text in warnings_()] == [True]


def test_the_example_runs():
    need("sklearn")
    run_script((ROOT / "integrations/examples/wandb/train.py").read_text())
    [view] = mlmetrics.read().runs()
    assert view.history("val/accuracy").steps.tolist() == [1, 2, 3, 4, 5]
    assert view.metrics["best_accuracy"].last == view.metrics["val/accuracy"].max > 0.85


def test_tags_filter_as_a_set():
    for name, tags in {"a": ["gpu", "base"], "b": ["baseline"], "c": ["base"], "d": []}.items():
        wandb.init(project="p", id=name, tags=tags).finish()
    due = {"tags=base": "ac", "tags!=base": "bd", "tags=base,gpu": "a", "label.tags='gpu'": "a"}
    for test, ids in due.items():
        assert "".join(run.run_id for run in mlmetrics.read().runs(where=test)) == ids, test


def test_resume_from_goes_back_to_a_step_unless_metrics_have_steps_of_their_own():
    with wandb.init(id="a", config={"lr": 1}) as run:
        for loss in (5, 4, 0, 0):
            run.log({"loss": loss})
    with wandb.init(resume_from="a?_step=1") as run:
        assert (run.id, run.step, run.config.lr, run.summary["loss"]) == ("a", 2, 1, 4)
        run.define_metric("score", step_metric="tokens")
        run.log({"loss": 3, "score": 1, "tokens": 900})
    for moment, cause in (("a?_step=0", "'score'"), ("b?_step=0", "no run"), ("a", "must be like")):
        with pytest.raises(wandb.UsageError, match=cause):
            wandb.init(resume_from=moment)
    assert history("a") == [(0, 5), (1, 4), (2, 3)]


def test_a_list_of_numbers_is_a_metric_for_each(warnings_):
    with wandb.init(id="a") as run:
        run.log({"f1": [0.5, 0.25], "long": [0] * 1001})
        assert run.summary["f1"] == [0.5, 0.25]
    assert (history("a", "f1/0"), history("a", "f1/1")) == ([(0, 0.5)], [(0, 0.25)])
    assert ["'long' is not recorded" in text for text in warnings_()] == [True]
