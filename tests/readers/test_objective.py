"""What runs are judged by, and the values at the best step."""

import math

import pytest

from mlmetrics._model import Objective
from mlmetrics._model.measures import mode_from_name
from mlmetrics._model.objective import objective_of
from mlmetrics.readers import NoHistory, NoObjective, NotFound, Reader, RunView
from tests.support.views import view


class Held(Reader):
    def __init__(self, *views):
        super().__init__("memory")
        self.views = views

    def find_runs(self, job, run_id):
        return self.views


@pytest.mark.parametrize(
    ("mode", "names"),
    [
        ("min", "val/loss validation/epoch_loss Loss/train val/logloss log_loss val_loss_epoch"),
        ("min", "rmse val/mae test/wer top5_error val/MeanSquaredError val/CrossEntropyLoss"),
        ("min", "dice_loss loss_dice cross_entropy neg_log_likelihood brier_score fid_score"),
        ("max", "val/accuracy val_acc eval/f1 val/auc mAP top_1_accuracy recall[0] val/top5"),
        ("max", "val/MulticlassAccuracy BinaryAUROC BinaryF1Score val/mIoU acc1 mAP50 rougeL"),
        ("max", "neg_log_loss test_neg_mean_squared_error neg_brier_score mean_test_score"),
        ("max", "charts/episodic_return rollout/ep_rew_mean eval/mean_reward log_likelihood"),
        (None, "epoch learning_rate lr lr-SGD grad_norm perf/steps_per_second system/cpu vaccine"),
        (None, "entropy losses/entropy train/entropy_loss losses/approx_kl losses/clipfrac"),
        (None, "loss_scale loss_weight reward_std std_test_score rank_test_score anomaly_score"),
        (None, "neg_loss rewards/rejected best_loss_epoch mean_fit_time score_time accuracy_drop"),
    ],
)
def test_a_name_gives_a_mode_only_if_it_is_sure(mode, names):
    names = names.split()
    assert {name: mode_from_name(name) for name in names} == dict.fromkeys(names, mode)


@pytest.mark.parametrize(
    ("guess", "others"),
    [
        ("val/loss", "train/loss train/batch_loss val/accuracy test/loss epoch learning_rate"),
        ("val/accuracy", "train/loss test/accuracy"),
        ("test/accuracy", "train/loss"),
        ("train/loss", "train/batch_loss"),
        ("val_loss_epoch", "val_loss_step train_loss"),
        ("val/clean/loss", "train/loss"),
        ("charts/episodic_return", "losses/value_loss losses/entropy charts/episodic_length"),
        ("eval/mean_reward", "rollout/ep_rew_mean train/loss train/value_loss"),
        ("env_runners/episode_return_mean", "env_runners/episode_return_max learners/total_loss"),
        ("accuracy", "0/precision 0/recall 0/f1-score"),
        ("eval/loss", "eval/rewards/chosen eval/rewards/margins eval/rewards/accuracies"),
        ("metrics/mAP50(B)", "val/box_loss val/cls_loss metrics/precision(B)"),
        ("neg_log_loss", "fit_time"),
        (None, "train/loss train/value_loss train/entropy_loss time/fps"),
        (None, "d_loss g_loss loss"),
        (None, "entropy lr flux"),
        (None, "training_mean_squared_error Unscaled_Test_MSE"),
        (None, "loss mse scaled_val_mse"),
        (None, "train/loss train/accuracy val/kappa"),
        (None, "train/reward eval/loss"),
        ("eval/accuracy", "train/reward"),
        ("holdout_rmse", "train_rmse loss"),
        ("train/loss", "eval/runtime val/num_samples"),
        (None, "val/precision val/recall"),
        (None, "val/cat/f1 val/dog/f1 0/f1-score"),
    ],
)
def test_the_objective_is_guessed_only_from_a_name_that_can_judge_a_run(guess, others):
    runs = [view(dict.fromkeys(filter(None, [*others.split(), guess]), 1.0))]
    if guess is None:
        with pytest.raises(NoObjective, match="no run declares an objective"):
            objective_of(runs)
    else:
        ranking = objective_of(runs)
        assert (ranking.metric, ranking.guessed) == (guess, "metric")
        assert "is a guess" in ranking.caveat


def test_a_declared_objective_beats_what_names_suggest(warnings_):
    goal = Objective("loss", "max")
    low, high = view({"loss": 1, "val/loss": 1}, objective=goal), view({"loss": 2, "val/loss": 2})
    reader = Held(low, high)
    assert reader.best() is reader.best("loss") is high
    assert reader.best(mode="MIN") is reader.best("val/loss") is low
    assert objective_of([low, high]).guessed is None
    assert warnings_() == []


def test_best_says_when_it_guesses_and_refuses_when_it_cannot(warnings_):
    worse, better = view({"neg_log_loss": -2, "flux": 1}), view({"neg_log_loss": -1, "flux": 2})
    reader = Held(worse, better)
    assert reader.best() is better
    assert "higher neg_log_loss is a guess" in warnings_()[0]
    with pytest.raises(NoObjective, match="'flux' does not say whether less or more"):
        reader.best("flux")
    with pytest.raises(NotFound, match="no metric 'flix'"):
        reader.best("flix")
    assert reader.best("flux", " Min") is worse


def test_runs_that_disagree_are_named():
    metrics = {"a": 1, "b": 1}
    reader = Held(
        view(metrics, run_id="one", objective=Objective("a", "min")),
        view(metrics, run_id="two", objective=Objective("b", "max")),
    )
    with pytest.raises(NoObjective, match=r"a:min \(one\), b:max \(two\)"):
        reader.best()
    assert reader.best("b").run_id == reader.best(where="run=one").run_id == "one"


def test_at_best_gives_only_what_was_logged_at_that_step():
    run = view(
        {
            "val/loss": {10: 0.5, 20: 0.2, 30: 0.2, 40: math.nan},
            "test/accuracy": {10: 0.8, 20: 0.9, 30: 0.99},
            "train/loss": {19: 0.3, 21: 0.1},
        },
        objective=Objective("val/loss", "min"),
    )
    values = {name: point[:2] for name, point in run.at_best().items()}
    assert values == {"val/loss": (20, 0.2), "test/accuracy": (20, 0.9)}
    assert run.at_best("test/accuracy")["val/loss"].step == 30
    assert run.at_best("val/loss", "MAX")["test/accuracy"].value == 0.8


def test_at_best_keeps_to_one_pass_over_a_step_that_was_repeated():
    points = {"loss": [(1, 0.1, 10), (1, 0.5, 50)], "accuracy": [(1, 0.9, 11), (1, 0.6, 51)]}
    assert RunView.from_points("job", "r", points).at_best("loss")["accuracy"].value == 0.9


def test_at_best_says_what_it_lacks():
    run = view({"loss": math.nan})
    with pytest.raises(LookupError, match="no finite value of 'loss'"):
        run.at_best("loss")
    with pytest.raises(NotFound, match="no metric 'val/loss'"):
        run.at_best("val/loss")
    with pytest.raises(NoHistory):
        RunView(job="j", run_id="r", state="finished", start_time=0, metrics=run.metrics).at_best()
