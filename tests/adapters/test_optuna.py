import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import mlmetrics
from mlmetrics._util.log import WarnOnce
from mlmetrics.adapters.loop import Loop
from mlmetrics.stop import Target
from tests.adapters.digits import Task
from tests.adapters.trainers import TRAINERS
from tests.support import pairs, require

optuna = require("optuna")
trial_run = require("mlmetrics.adapters.optuna").trial_run
State = optuna.trial.TrialState


def optimize(objective, trials=1, jobs=1, *, pruner=None, **options):
    pruner = pruner or optuna.pruners.ThresholdPruner(upper=10)
    study = optuna.create_study(pruner=pruner, **options)
    study.optimize(objective, trials, n_jobs=jobs, catch=RuntimeError)
    return study.trials


def view_of(trial):
    found = trial.user_attrs
    return mlmetrics.read().run(found["mlmetrics_run_id"], found["mlmetrics_job"])


def test_params_are_recorded_and_each_evaluation_is_reported():
    def objective(trial):
        trial.suggest_float("before", 1, 1)
        with trial_run(trial, "loss", params={"fixed": 3}, labels={"team": "a"}) as run:
            trial.suggest_categorical("within", ["x"])
            for step, value in [(-1, 9), (10, 3), (20, 2), (20, 1)]:
                mlmetrics.log("loss", value, step)
            assert "within" in mlmetrics.read().run(run.run_id).params
            return trial.suggest_int("last", 5, 5)

    (trial,) = optimize(objective, study_name="sweep")
    assert (trial.state, trial.intermediate_values) == (State.COMPLETE, {10: 3, 20: 2})
    view = view_of(trial)
    assert (view.job, view.state, view.labels) == ("sweep", "finished", {"trial": "0", "team": "a"})
    assert view.params == {"before": 1, "within": "x", "last": 5, "fixed": 3}


@pytest.mark.parametrize("framework", ["keras", "torch", "tensorflow"])
def test_pruning_ends_training_in_each_adapter(framework):
    def objective(trial):
        with trial_run(trial, "val/loss", align="evaluation"):
            TRAINERS[framework](Task(samples=96, epochs=6))
        return 0

    (trial,) = optimize(objective, pruner=optuna.pruners.ThresholdPruner(upper=0, n_warmup_steps=1))
    view = view_of(trial)
    assert (trial.state, view.state) == (State.PRUNED, "stopped")
    assert view.stop_reason.startswith("Optuna: pruned at step 6")
    assert pairs(view.history("val/loss")) == [
        (3, trial.intermediate_values[0]),
        (6, trial.intermediate_values[1]),
    ]
    assert view.metrics["train/batch_loss"].step == 6


def test_trials_on_several_threads_keep_to_their_own_runs():
    together = threading.Barrier(4, timeout=60)

    def objective(trial):
        with trial_run(trial, "val/loss"):
            together.wait()
            loop = Loop()
            for epoch in loop.epochs(4):
                for _ in loop.train(range(5)):
                    mlmetrics.log("number", trial.number)
                for _ in loop.val(range(1)):
                    loop.log(loss=20 if epoch and trial.number % 2 else trial.number, n=1)
            together.wait()
        return 0

    trials = optimize(objective, 8, 4)
    assert len(mlmetrics.read().runs()) == 8
    for trial in trials:
        view, pruned = view_of(trial), trial.number % 2
        assert trial.state == (State.PRUNED if pruned else State.COMPLETE)
        assert view.state == ("stopped" if pruned else "finished")
        assert dict(pairs(view.history("val/loss"))) == trial.intermediate_values
        assert [p.value for p in view.history("number")] == [trial.number] * (10 if pruned else 20)


def log_and_return(value, **arguments):
    def objective(trial):
        with trial_run(trial, "loss", **arguments):
            mlmetrics.log("loss", value)
            return value

    return objective


def test_a_verdict_on_the_last_point_counts_even_past_a_return():
    (trial,) = optimize(log_and_return(11))
    assert (trial.state, view_of(trial).state) == (State.PRUNED, "stopped")


def test_a_trial_that_another_rule_ends_is_complete_and_reported():
    (trial,) = optimize(log_and_return(11, stop=Target("loss", "max", 5)))
    assert (trial.state, trial.intermediate_values) == (State.COMPLETE, {1: 11})
    assert view_of(trial).stop_reason.startswith("Target")


@pytest.mark.parametrize(
    ("error", "state", "run_state"),
    [(optuna.TrialPruned, State.PRUNED, "stopped"), (RuntimeError, State.FAIL, "failed")],
)
def test_what_the_block_raises_decides_the_state(error, state, run_state):
    def objective(trial):
        with trial_run(trial, "loss"):
            raise error

    (trial,) = optimize(objective)
    assert (trial.state, view_of(trial).state) == (state, run_state)


def test_a_study_made_again_resumes_no_old_run():
    for value in (1, 2):
        (trial,) = optimize(log_and_return(value), study_name="same")
        assert trial.intermediate_values == {1: value}


@pytest.mark.parametrize(("align", "at"), [("step", 2), ("evaluation", 0)])
def test_a_run_id_used_again_reports_none_of_the_superseded_points(align, at):
    def objective(trial):
        with trial_run(trial, "train/loss", align=align, run_id="same"):
            loop = Loop()
            for _ in loop.train(range(2)):
                loop.log(loss=1 if trial.number else 50)
        return 0

    first, second = optimize(objective, 2)
    assert first.state == State.PRUNED
    assert (second.state, second.intermediate_values) == (State.COMPLETE, {at: 1})


def test_a_study_in_place_of_a_trial_is_named():
    with pytest.raises(TypeError, match="not a Study"), trial_run(optuna.create_study(), "loss"):
        pass


def test_the_objective_can_be_run_again_on_the_best_or_a_fixed_trial():
    (best,) = optimize(log_and_return(1))
    for trial in (best, optuna.trial.FixedTrial({})):
        assert log_and_return(99)(trial) == 99


def test_several_objectives_need_no_metric():
    trial = optuna.create_study(directions=["minimize", "maximize"]).ask()
    with pytest.raises(ValueError, match="pass None"), trial_run(trial, "loss"):
        pass
    with trial_run(trial, None):
        trial.suggest_int("depth", 2, 2)
    assert view_of(trial).params == {"depth": 2}


@pytest.mark.parametrize(
    ("steps", "reported"),
    [([1, 2, 3], range(1, 10)), ([0, 1], range(6)), ([5], [5, 10, 15]), ([2, 4], range(2, 13, 2))],
)
def test_every_fold_reaches_the_pruner(steps, reported):
    def objective(trial):
        with trial_run(trial, "loss"):
            for fold in range(3):
                for step in steps:
                    mlmetrics.log("loss", 11 * (fold == 2 and step == steps[-1]), step)
        return 0

    (trial,) = optimize(objective)
    assert (trial.state, list(trial.intermediate_values)) == (State.PRUNED, list(reported))


@pytest.mark.parametrize("method", ["set_trial_intermediate_value", "get_all_trials"])
def test_pruning_outlasts_an_error_of_the_storage(method, monkeypatch, warnings_):
    study = optuna.create_study(pruner=optuna.pruners.MedianPruner(1, n_warmup_steps=2))

    def refuse(*arguments, **options):
        raise ConnectionError("postgresql://me:hunter2@db/studies has gone away")

    def objective(trial):
        with trial_run(trial, "loss"):
            for step in range(1, 6):
                with monkeypatch.context() as patch:
                    if trial.number and step == 2:
                        patch.setattr(optuna.storages.InMemoryStorage, method, refuse)
                    mlmetrics.log("loss", trial.number, step)
                if mlmetrics.should_stop():
                    break
        return trial.number

    monkeypatch.setattr("mlmetrics.adapters.optuna._once", WarnOnce())
    study.optimize(objective, n_trials=2)
    trial = study.trials[1]
    assert (trial.state, sorted(trial.intermediate_values)) == (State.PRUNED, [1, 2, 3])
    assert [("gone away" in text, "hunter2" in text) for text in warnings_()] == [(True, False)]


class OwnPruner(optuna.pruners.BasePruner):
    def prune(self, study, trial):
        return False


@pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")
@pytest.mark.parametrize("name", ["WilcoxonPruner", "OwnPruner"])
def test_instance_numbers_reach_the_pruner_unchanged(name):
    def objective(trial):
        with trial_run(trial, "cost"):
            for instance in (4, 0, 7, 2):
                mlmetrics.log("cost", instance / 2, instance)
        return 0

    study = optuna.create_study(pruner=getattr(optuna.pruners, name, OwnPruner)())
    study.optimize(objective, n_trials=1)
    assert study.trials[0].intermediate_values == {4: 2, 0: 0, 7: 3.5, 2: 1}


def test_a_thread_that_a_trial_starts_logs_to_it():
    def objective(trial):
        with trial_run(trial, "loss"), ThreadPoolExecutor(1) as helper:
            helper.submit(mlmetrics.log, "loss", trial.number, 1).result()
        return 0

    with mlmetrics.init("outer"):
        trials = optimize(objective, 2)
    assert [trial.intermediate_values for trial in trials] == [{1: 0}, {1: 1}]
    assert [view_of(trial).metrics["loss"].last for trial in trials] == [0, 1]


@pytest.mark.parametrize("direction", ["minimize", "maximize"])
def test_the_studys_direction_gives_the_objective_unless_one_is_given(direction):
    def objective(trial):
        with trial_run(trial, "goal" if trial.number else None, **given[trial.number]):
            return 0

    given = [{}, {}, {"objective": ("other", "min")}]
    found = [view_of(trial).objective for trial in optimize(objective, 3, direction=direction)]
    assert found == [None, ("goal", direction[:3]), ("other", "min")]


def test_a_metric_that_goes_against_the_study_gives_a_warning_and_no_objective(warnings_):
    trials = optimize(log_and_return(1), 2, direction="maximize")
    (warning,) = warnings_()
    assert "maximize" in warning and view_of(trials[0]).objective is None
