import math
import sys

import pytest

import mlmetrics
from mlmetrics.stop import Budget, Diverged, Target
from mlmetrics.testing import capture
from tests.adapters.digits import Task, assert_matches, reference, steps, values
from tests.adapters.old_pickles import load_old
from tests.support import ROOT, need, pairs, require, start_script, wait_for

torch, transformers = require("torch"), require("transformers")
need("accelerate")

from mlmetrics.adapters.transformers import MetricsCallback  # noqa: E402
from tests.adapters.transformers_digits import InOrder, expected, rows, trainer  # noqa: E402


@pytest.fixture(scope="module")
def small():
    """12 steps an epoch, the last of 10 samples."""
    return Task(samples=362, epochs=2)


@pytest.mark.parametrize("every_n_steps", [1, 10])
def test_it_gives_the_reference(small, every_n_steps, warnings_):
    with capture() as view:
        trained = trainer(small, [MetricsCallback(every_n_steps=every_n_steps)])
        trained.train()
    assert_matches(view, expected(small, every_n_steps))
    assert "training_step" not in vars(trained)
    assert not warnings_()


def test_accumulation_counts_updates():
    task = Task(samples=384, epochs=2)
    with capture() as view:
        trainer(task, [MetricsCallback(every_n_steps=3)], gradient_accumulation_steps=3).train()
    assert_matches(view, expected(task, 3, accumulate=3))


def test_the_trainers_own_logs_are_unchanged_and_their_other_values_recorded(small):
    class Rewarding(InOrder):
        def log(self, logs, *arguments):
            super().log({**logs, "reward": 2.0} if "loss" in logs else logs, *arguments)

    def history(callbacks):
        options = {"logging_strategy": "steps", "logging_steps": 7, "max_grad_norm": 9}
        trained = trainer(small, callbacks, kind=Rewarding, **options)
        trained.train()
        return [entry for entry in trained.state.log_history if "loss" in entry]

    with capture() as view:
        theirs = history([MetricsCallback()])
    assert theirs == history([])
    assert pairs(view.history("grad_norm")) == [(e["step"], e["grad_norm"]) for e in theirs]
    assert pairs(view.history("reward")) == [(7, 2), (14, 2), (21, 2)]
    others = {name for name in view.metrics if "/" not in name}
    assert others == {"grad_norm", "reward", "epoch", "learning_rate"}


def test_sets_and_phases_come_from_the_prefix(small):
    val = rows(small.val_x, small.val_y)
    with capture() as view:
        trained = trainer(small, data={"eval_dataset": {"all": val, "first_few": val[:30]}})
        trained.train()
        tested = trained.predict(val).metrics
        trained.evaluate(val, metric_key_prefix="test_again")
        trained.evaluate(val, metric_key_prefix="holdout")
    losses = {name: steps(view, name) for name in view.metrics if name.endswith("/loss")}
    assert losses == {
        "train/loss": [12, 24],
        "val/all/loss": [12, 24],
        "val/first_few/loss": [12, 24],
        "val/holdout/loss": [24],
        "test/loss": [24],
        "test/again/loss": [24],
    }
    assert values(view, "test/accuracy") == [tested["test_accuracy"]]


@pytest.mark.parametrize(
    ("rule", "options", "last"),
    [
        (Budget(steps=17), {}, 17),
        (Target("val/accuracy", "max", 0.0), {}, 12),
        (Target("val/accuracy", "max", 0.0), {"eval_strategy": "steps", "eval_steps": 5}, 5),
        (Target("train/batch_loss", "max", 0.0), {}, 10),
    ],
)
def test_a_rule_ends_training_at_its_step(small, rule, options, last):
    with mlmetrics.init("job", "a", stop=[rule]):
        assert trainer(small, **options).train().global_step == last
    view = mlmetrics.read().run("a")
    assert (view.state, view.metrics["train/batch_loss"].step) == ("stopped", last)
    assert ("train/loss" in view.metrics) == (last >= 12)


def test_a_nan_that_the_trainer_hides_is_seen(small):
    class Diverging(InOrder):
        def compute_loss(self, *arguments, **options):
            loss = super().compute_loss(*arguments, **options)
            return loss + (math.nan if self.state.global_step == 3 else 0)

    with mlmetrics.init(stop=[Diverged("train/batch_loss")]):
        outcome = trainer(small, kind=Diverging, eval_strategy="no").train()
    assert outcome.global_step == 10 and math.isfinite(outcome.training_loss)


def test_a_failed_run_resumes_from_its_checkpoint(small):
    class Failing(transformers.TrainerCallback):
        def on_step_end(self, args, state, control, **_):
            assert state.global_step < 21

    with pytest.raises(AssertionError), mlmetrics.init("job", "a"):
        trainer(small, [MetricsCallback(), Failing()], save_strategy="epoch").train()
    assert steps(mlmetrics.read().run("a"), "train/batch_loss") == [10, 12, 20, 21]
    with mlmetrics.init("job", "a"):
        trainer(small).train(resume_from_checkpoint=True)
    assert_matches(mlmetrics.read().run("a"), expected(small))


def test_an_evaluation_after_an_interrupted_training_goes_to_the_current_run(small, warnings_):
    class Interrupting(transformers.TrainerCallback):
        def on_step_end(self, args, state, control, **_):
            if state.global_step == 3:
                raise KeyboardInterrupt

    trained = trainer(small, [MetricsCallback(), Interrupting()])
    with pytest.raises(KeyboardInterrupt), mlmetrics.init("job", "a"):
        trained.train()
    with capture() as view:
        theirs = trained.evaluate()
    assert pairs(view.history("val/loss")) == [(3, theirs["eval_loss"])]
    assert "training_step" not in vars(trained) and not warnings_()


def test_data_without_a_length_has_an_epoch_each_time_it_runs_out(small):
    class Stream(torch.utils.data.IterableDataset):
        def __iter__(self):
            return iter(rows(small.x, small.y))

    with capture() as view:
        trainer(small, data={"train_dataset": Stream()}, max_steps=30).train()
    assert pairs(view.history("epoch")) == [(12, 1), (24, 2)]
    assert values(view, "train/loss") == pytest.approx(
        [value for _, value in reference(small)["train/loss"]], rel=1e-4
    )
    assert view.metrics["train/batch_loss"].step == 30


def test_the_common_options_work(small):
    options = {"prefix": "s", "functions": {"one": lambda: 1}, "rename": {"val/loss": "goal"}}
    with capture() as view:
        trainer(small, [MetricsCallback(skip_after_step=20, **options)]).train()
    assert (steps(view, "s/one"), steps(view, "s/goal")) == ([10, 12, 20], [12])


@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")
def test_two_ranks_give_one_run_of_the_whole_data_and_stop_together():
    script = """
        import pathlib, sys, torch
        import mlmetrics
        from mlmetrics.stop import Budget
        from tests.adapters.digits import Task
        from tests.adapters.transformers_digits import trainer

        place, rank = pathlib.Path("meeting").absolute().as_uri(), int(sys.argv[1])
        torch.distributed.init_process_group("gloo", place, rank=rank, world_size=2)
        with mlmetrics.init("job", stop=[Budget(steps=24)] if rank == 0 else []):
            trained = trainer(Task(samples=384), per_device_train_batch_size=16)
            assert trained.train().global_step == 24
        torch.distributed.destroy_process_group()
    """
    env = {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1"}
    env |= {"PYTHONPATH": str(ROOT), "GLOO_SOCKET_IFNAME": "lo"}
    ranks = [
        start_script(script, r, name=f"rank{r}.py", env={**env, "RANK": r, "LOCAL_RANK": r})
        for r in "01"
    ]
    try:
        for process in ranks:
            wait_for(process)
    finally:
        ranks[1].kill()
    (view,) = mlmetrics.read().runs()
    assert_matches(view, expected(Task(samples=384, epochs=2)))


def test_a_callback_pickled_by_the_last_release_keeps_its_settings(small):
    with capture() as view:
        trainer(small, [load_old("transformers")], max_steps=4).train()
    assert steps(view, "old/train/batch_loss") == [2, 4]


def test_the_summary_of_training_is_not_taken_for_validation(small):
    with capture() as view:
        trained = trainer(small, [MetricsCallback()])
        summary = trained.train().metrics
        summary["train_samples"] = 362
        trained.evaluate()
        trained.log(summary)
    assert not [name for name in view.metrics if name.startswith("val/train")]
