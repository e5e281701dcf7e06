"""Which run, step and params a Trainer's values get, and that none is dropped."""

import copy
import pickle
import shutil
from pathlib import Path

import pytest

import mlmetrics
from mlmetrics.testing import capture
from tests.adapters.digits import Task, assert_matches, caught, steps, values
from tests.support import need, pairs, require

torch, transformers = require("torch"), require("transformers")
need("accelerate")

from mlmetrics.adapters.transformers import MetricsCallback  # noqa: E402
from tests.adapters.transformers_digits import (  # noqa: E402
    Digits,
    InOrder,
    expected,
    rows,
    trainer,
)


@pytest.fixture(scope="module")
def tiny():
    """4 steps an epoch."""
    return Task(samples=128, epochs=2)


def on(event, action):
    def hook(self, args, state, control, **given):
        action(state, given.get("logs") or given.get("metrics"))

    return type("Hook", (transformers.TrainerCallback,), {event: hook})()


@pytest.mark.parametrize("callbacks", [[], [MetricsCallback]])
def test_report_to_gives_the_reference_once(tiny, callbacks):
    with capture() as view:
        trained = trainer(tiny, callbacks, report_to="mlmetrics")
        trained.train()
        assert_matches(view, expected(tiny))
        trained.predict(trained.eval_dataset)
    assert steps(view, "test/loss") == [8]


def test_the_arguments_describe_the_run_and_the_users_own_win(tiny):
    options = {
        "run_name": "first",
        "metric_for_best_model": "accuracy",
        "torch_empty_cache_steps": 9,
    }
    with mlmetrics.init("job", "a", params={"seed": "mine"}):
        trainer(tiny, hub_token="hf_abcdefgh", **options).train()
    with mlmetrics.init("job", "b"):
        trainer(tiny, [MetricsCallback(describe=False)], **options).train()
    view, bare = mlmetrics.read().runs()
    assert (view.name, view.total_steps) == ("first", 8)
    assert (view.objective.metric, view.objective.mode) == ("val/accuracy", "max")
    wanted = {"seed": "mine", "learning_rate": 0.5, "weight_decay": 0, "optimizer.name": "SGD"}
    wanted |= {"torch_empty_cache_steps": 9, "model.class": "Digits"}
    assert {key: view.params.get(key) for key in wanted} == wanted
    assert not {"output_dir", "run_name", "hub_token", "eval_delay"} & set(view.params)
    assert (bare.params, bare.name, bare.total_steps, bare.objective) == ({}, None, None, None)


def test_whatever_the_history_shows_is_recorded_once_or_named(tiny, warnings_):
    np = require("numpy")

    class Adding(InOrder):
        def log(self, logs, *rest):
            is_set = "eval_a_loss" in logs or "eval_b_loss" in logs
            super().log({**logs, "eval_reward": len(self.state.log_history)} if is_set else logs)

        def evaluate(self, *arguments, **options):
            metrics = super().evaluate(*arguments, **options)
            if "eval_a_loss" in metrics and "eval_b_loss" in metrics:
                self.log({"eval_a_perplexity": 2.0, "eval_mean": 3.0})
            return metrics

    def scores(_):
        by_class = {np.int64(0): {"f1": np.float32(0.5)}, 1: {"f1": 1}}
        return {"of": by_class, "recall": np.ones(2), "table": "text", "matrix": np.eye(2)}

    val = rows(tiny.val_x, tiny.val_y)[:30]
    later = [
        on("on_evaluate", lambda state, metrics: metrics.update(eval_late=4)),
        on("on_epoch_end", lambda state, _: state.log_history.append({"norm": 5})),
    ]
    data = {"eval_dataset": {"a": val, "b": val}, "compute_metrics": scores}
    with capture() as view:
        trained = trainer(tiny, [MetricsCallback, *later], kind=Adding, data=data)
        trained.train()
        trained.log({"afterwards": 6})
    of_set = ["loss", "reward", "late", "of/0/f1", "of/1/f1", "recall/0", "recall/1"]
    names = {f"val/{name}/{metric}" for name in "ab" for metric in of_set}
    names |= {"val/a/perplexity", "val/mean"}
    assert {n: steps(view, n) for n in view.metrics if "val" in n} == {n: [4, 8] for n in names}
    assert (steps(view, "norm"), pairs(view.history("afterwards"))) == ([4, 8], [(8, 6)])
    for name, warning in zip("ab", warnings_(), strict=True):
        assert f"'eval_{name}_matrix', 'eval_{name}_table'" in warning


def test_the_training_set_can_be_evaluated_and_is_not_the_summary(tiny):
    with capture() as view:
        trained = trainer(tiny)
        trained.train()
        theirs = trained.evaluate(trained.train_dataset, metric_key_prefix="train")
    assert pairs(view.history("val/train/loss")) == [(8, theirs["train_loss"])]
    assert {name for name in view.metrics if "/" not in name} == {"epoch", "learning_rate"}


def test_tokens_that_the_trainer_counts_have_the_common_names(tiny):
    model = Digits(tiny)
    model.main_input_name = "x"
    with capture() as view:
        trainer(tiny, data={"model": model}, include_num_input_tokens_seen=True).train()
    assert pairs(view.history("tokens_seen")) == [(4, 128 * 64), (8, 256 * 64)]


@pytest.mark.parametrize("where", ["on_step_end", "on_evaluate"])
def test_a_sweep_without_init_has_a_run_for_each_model_and_a_crash_is_failed(tiny, where):
    def crash(state, _):
        if state.global_step == 4:
            raise MemoryError("no room")

    for rate, callbacks in [(0.1, []), (0.2, [on(where, crash)]), (0.3, [])]:
        try:
            trainer(tiny, [MetricsCallback, *callbacks], learning_rate=rate).train()
        except MemoryError:
            continue
    mlmetrics.finish()
    runs = mlmetrics.read().runs()
    assert [(v.params["learning_rate"], v.state, steps(v, "val/loss")[-1:]) for v in runs[::2]] == [
        (0.1, "finished", [8]),
        (0.3, "finished", [8]),
    ]
    error = runs[1].error
    assert runs[1].state == "failed" and error.type in caught("MemoryError")
    assert error.message == "no room" or error.type == "Exception"
    assert error.step == 4


def test_a_second_trainer_on_the_same_model_goes_on(tiny, warnings_):
    with capture() as view:
        model = Digits(tiny)
        for _ in range(2):
            trainer(tiny, data={"model": model}).train()
    assert pairs(view.history("epoch")) == [(4, 1), (8, 2), (12, 3), (16, 4)]
    assert view.total_steps == 16 and not warnings_()


class OutOfMemory(InOrder):
    def training_step(self, model, inputs, *rest):
        if len(inputs["x"]) == 32 and self.state.global_step == 6:
            raise RuntimeError("CUDA out of memory.")
        return super().training_step(model, inputs, *rest)


def test_a_retry_with_a_smaller_batch_supersedes_the_first_try(tiny):
    with mlmetrics.init("job", "a"):
        trained = trainer(tiny, kind=OutOfMemory, auto_find_batch_size=True)
        last = trained.train().global_step
    view = mlmetrics.read().run("a")
    assert (view.state, view.error, view.total_steps) == ("finished", None, last)
    assert steps(view, "val/loss") == [last // 2, last] != [4, 8]
    assert view.params["per_device_train_batch_size"] == trained.state.train_batch_size < 32


def search(tiny, callbacks=(MetricsCallback,), rates=(0.1, 0.2), pruner=None, **options):
    optuna = require("optuna")
    data = {"model": None, "model_init": lambda: Digits(tiny)}

    def space(trial):
        rate = rates[trial.number]
        return {"learning_rate": trial.suggest_float("learning_rate", rate, rate)}

    return trainer(tiny, callbacks, data=data, **options).hyperparameter_search(
        space,
        lambda metrics: metrics["eval_loss"],
        len(rates),
        backend="optuna",
        pruner=pruner or optuna.pruners.NopPruner(),
    )


@pytest.mark.parametrize(
    ("options", "at"),
    [
        ({}, [4, 8]),
        ({"eval_strategy": "no"}, [8]),
        ({"kind": OutOfMemory, "auto_find_batch_size": True}, None),
        ({"callbacks": [MetricsCallback, MetricsCallback(prefix="again")]}, [4, 8]),
    ],
)
def test_each_trial_of_a_search_is_a_run_beside_the_users(tiny, options, at):
    with mlmetrics.init("job", "search", params={"data": "digits"}):
        best = search(tiny, **options)
        mlmetrics.log("best", best.objective)
    parent, *trials = mlmetrics.read().runs("job")
    assert list(parent.metrics) == ["best"]
    found = [(v.name, v.state, v.params["learning_rate"], v.params["data"]) for v in trials]
    assert found == [("trial-0", "finished", 0.1, "digits"), ("trial-1", "finished", 0.2, "digits")]
    assert trials[1].metrics["val/loss"].last == best.objective
    assert at is None or [steps(view, "val/loss") for view in trials] == [at, at]


def test_a_pruned_trial_is_stopped_and_a_crashed_one_failed(tiny):
    class Crashing(InOrder):
        def training_step(self, *arguments):
            return super().training_step(*arguments) * (1 / (self.args.learning_rate != 0.3))

    pruner = require("optuna").pruners.MedianPruner(n_startup_trials=1)
    with pytest.raises(ZeroDivisionError):
        search(tiny, rates=(0.5, 0.001, 0.3), pruner=pruner, kind=Crashing)
    runs = mlmetrics.read().runs()
    assert [view.state for view in runs] == ["finished", "stopped", "failed"]
    assert (steps(runs[1], "val/loss"), runs[2].error.type) == ([4], "ZeroDivisionError")


def test_evaluating_the_best_model_or_other_data_replaces_no_value(tiny):
    best = {"metric_for_best_model": "loss", "greater_is_better": True}  # the first epoch's
    with capture() as view:
        trained = trainer(tiny, load_best_model_at_end=True, save_strategy="epoch", **best)
        trained.train()
        curve = pairs(view.history("val/loss"))
        trained.evaluate()
        other = trained.evaluate(trained.train_dataset)
        trained.predict(trained.eval_dataset)
    assert pairs(view.history("val/loss")) == curve
    assert pairs(view.history("val/evaluated/loss")) == [(4, other["eval_loss"])]
    assert pairs(view.history("test/loss")) == curve[:1]


def test_a_model_from_one_of_the_runs_checkpoints_is_evaluated_at_its_step(tiny):
    with mlmetrics.init("job", "a"):
        trainer(tiny, save_strategy="epoch").train()
    model = Digits(tiny)
    model.name_or_path = "out/checkpoint-4"  # as from_pretrained sets it
    for run_id, step in [("a", 4), ("b", 0)]:
        with mlmetrics.init("job", run_id):
            trainer(tiny, data={"model": model}).predict(rows(tiny.val_x, tiny.val_y))
        assert steps(mlmetrics.read().run(run_id), "test/loss") == [step]


@pytest.mark.parametrize("damaged", [False, True])
def test_the_checkpoint_carries_the_run_to_an_empty_disk(tiny, damaged, warnings_):
    options = {"save_strategy": "epoch", "restore_callback_states_from_checkpoint": True}
    with mlmetrics.init("job", "a"):
        trainer(tiny, **options).train()
    before = mlmetrics.read().run("a").metrics["val/loss"]
    shutil.rmtree(".mlmetrics")
    if damaged:
        Path("out/checkpoint-4/mlmetrics.json").write_text("{")
    with mlmetrics.init("job", "a"):
        trainer(tiny, **options).train("out/checkpoint-4")
    view = mlmetrics.read().run("a")
    after = view.metrics["val/loss"]
    assert values(view, "val/loss")[-1] == pytest.approx(before.last)
    assert (after.count, after.max_step) == ((1, 8) if damaged else (2, 4))
    assert ["mlmetrics.json" in warning for warning in warnings_()[:1]] == [True] * damaged


def test_the_callback_is_copied_before_during_and_after_training(tiny):
    callback, copies = MetricsCallback(prefix="copy"), []

    def clone(*_):
        copies.append(pickle.loads(pickle.dumps(copy.deepcopy(callback))))

    clone()
    search(tiny, [callback, on("on_evaluate", clone)], rates=[0.1], num_train_epochs=1)
    clone()
    for each in copies:
        with capture() as view:
            trainer(tiny, [each], num_train_epochs=1).train()
        assert steps(view, "copy/val/loss") == [4]
