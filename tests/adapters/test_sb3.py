"""The callback under the real Stable-Baselines3, against SB3's own log of the same training."""

import copy
import csv
import pickle
import runpy
import sys

import pytest

import mlmetrics
from mlmetrics.stop import Budget, Target
from tests.support import ROOT, pairs, require
from tests.support.logs import curves

sb3 = require("stable_baselines3")

from stable_baselines3.common.callbacks import BaseCallback, EvalCallback  # noqa: E402
from stable_baselines3.common.env_util import make_vec_env  # noqa: E402
from stable_baselines3.common.logger import HParam, Image, configure  # noqa: E402

from mlmetrics.adapters.sb3 import MetricsCallback  # noqa: E402

SMALL = {"policy_kwargs": {"net_arch": [8]}, "seed": 0, "device": "cpu"}


def ppo(**options):
    """A rollout is 64 steps, of two environments."""
    envs = make_vec_env("CartPole-v1", n_envs=2)
    return sb3.PPO("MlpPolicy", envs, n_steps=32, n_epochs=1, **SMALL, **options)


def dqn():
    return sb3.DQN("MlpPolicy", "CartPole-v1", buffer_size=500, learning_starts=20, **SMALL)


def evaluation():
    return EvalCallback(make_vec_env("CartPole-v1"), eval_freq=48, n_eval_episodes=1, verbose=0)


class Calls(BaseCallback):
    def __init__(self, step, function):
        super().__init__()
        self.step, self.function = step, function

    def _on_step(self):
        if self.num_timesteps == self.step:
            self.function(self)
        return True


def only_run():
    mlmetrics.finish()
    [view] = mlmetrics.read().runs()
    return view


def steps(view, name="time/fps"):
    return view.history(name).steps.tolist()


@pytest.mark.parametrize("make", [ppo, dqn])
@pytest.mark.parametrize("order", [1, -1])
def test_the_run_has_all_of_sb3s_own_log_at_environment_steps(make, order, warnings_):
    model = make()
    model.set_logger(configure("log", ["csv"]))
    model.learn(256, [evaluation(), MetricsCallback(every_n_steps=100)][::order])
    view, expected = only_run(), {}
    with open("log/progress.csv") as file:
        for row in csv.DictReader(file):
            step = int(row.pop("time/total_timesteps"))
            for key, cell in row.items():
                name = key.replace("eval/", "val/").replace("train/learning_rate", "learning_rate")
                if cell:
                    expected.setdefault(name, []).append((step, pytest.approx(float(cell))))
    assert {"val/mean_reward", "rollout/ep_rew_mean", "train/loss"} < expected.keys()
    assert set(view.metrics) == {*expected, "perf/steps_per_second"}
    for name, points in expected.items():
        found = pairs(view.history(name))
        # What SB3 has recorded and not dumped is there too, at the last step.
        assert found[: len(points)] == points and [p[0] for p in found[len(points) :]] in (
            [],
            [256],
        )
        assert len({step for step, _ in found}) == len(found)
    logged = curves("log/progress.csv", canonical=True)
    assert logged["learning_rate"] == expected["learning_rate"]
    assert logged["val/mean_reward"] == expected["val/mean_reward"]
    assert steps(view, "perf/steps_per_second") == [100, 200, 256]
    assert (view.state, len(model.logger.output_formats), warnings_()) == ("finished", 1, [])


def test_one_rollout_gives_its_losses():
    ppo().learn(64, MetricsCallback())
    assert steps(only_run(), "train/loss") == [64]


def test_the_run_has_the_algorithms_settings_unless_told_not_to():
    with mlmetrics.init(run_id="a", params={"gamma": "mine"}):
        ppo(learning_rate=lambda left: left / 4).learn(64, MetricsCallback())
    with mlmetrics.init(run_id="b"):
        dqn().learn(8, MetricsCallback())
    with mlmetrics.init(run_id="c"):
        dqn().learn(8, MetricsCallback(describe=False))
    a, b, c = mlmetrics.read().runs()
    wanted = {"algorithm": "PPO", "policy": "ActorCriticPolicy", "n_envs": 2, "n_steps": 32}
    wanted.update({"learning_rate": 0.25, "clip_range": 0.2, "policy_kwargs.net_arch": [8]})
    wanted.update(gamma="mine", seed=0, env="CartPole-v1")
    assert {key: a.params.get(key) for key in wanted} == wanted
    assert (b.params["buffer_size"], b.params["train_freq.frequency"]) == (500, 4)
    assert " at 0x" not in repr([dict(a.params), dict(b.params)])
    assert (a.total_steps, b.total_steps, c.total_steps, c.params) == (64, 8, None, {})


def test_what_other_callbacks_record_is_kept_or_named(warnings_):
    def record(callback):
        callback.logger.record("custom/score", 0.5)
        callback.logger.record("hparams", HParam({"wrapper": "frames"}, {"custom/score": 0}))
        callback.logger.record("frame", Image(None, "HWC"))
        callback.logger.record("phase", "warm-up")
        callback.logger.dump()
        mlmetrics.log("direct", 1)

    ppo().learn(64, [Calls(10, record), MetricsCallback()])
    view = only_run()
    assert (steps(view, "custom/score"), steps(view, "direct")) == ([10], [10])
    assert view.params["wrapper"] == "frames"
    assert len(warnings_()) == 2 and all(
        f"'{key}'" in str(warnings_()) for key in ("frame", "phase")
    )


@pytest.mark.parametrize(
    ("rule", "step"), [(Budget(steps=70), 70), (Target("val/mean_reward", "max", 1), 96)]
)
def test_a_stop_rule_ends_learning(rule, step):
    mlmetrics.init(stop=[rule])
    model = ppo().learn(10_000, [evaluation(), MetricsCallback()])
    assert (model.num_timesteps, only_run().state) == (step, "stopped")


@pytest.mark.parametrize("reset", [True, False])
def test_a_second_learn_goes_on(reset, warnings_):
    model, callback = ppo(), MetricsCallback()
    for _ in range(2):
        model.learn(128, callback, reset_num_timesteps=reset)
    view = only_run()
    assert (steps(view), view.total_steps, warnings_()) == ([64, 128, 192, 256], 256, [])


def test_another_model_is_another_run():
    for _ in range(2):
        ppo().learn(64, MetricsCallback())
    mlmetrics.finish()
    assert [(v.state, steps(v)) for v in mlmetrics.read().runs()] == [("finished", [64])] * 2


def crash(model):
    with pytest.raises(ZeroDivisionError):
        model.learn(256, [MetricsCallback(), Calls(140, lambda _: 1 / 0)])


def test_a_crash_that_is_caught_fails_the_run():
    crash(ppo())
    view = only_run()
    assert (view.state, view.error.step) == ("failed", 140)


def test_a_retry_after_a_crash_starts_over():
    model = ppo()
    model.set_logger(configure("log", []))
    crash(model)
    model.learn(64, MetricsCallback())
    view = only_run()
    assert (view.state, view.error, steps(view)) == ("finished", None, [64])
    assert not model.logger.output_formats


def test_a_loaded_model_resumes_its_run():
    with mlmetrics.init(run_id="a"):
        ppo().learn(192, [MetricsCallback(), Calls(128, lambda c: c.model.save("model"))])
    with mlmetrics.init(run_id="a"):
        model = sb3.PPO.load("model", make_vec_env("CartPole-v1", n_envs=2))
        model.learn(128, MetricsCallback(), reset_num_timesteps=False)
    assert steps(only_run()) == [64, 128, 192, 256]


def test_it_pickles_and_copies_before_during_and_after_learning():
    callback, copies = MetricsCallback(prefix="agent"), []

    def duplicate(other=None):
        copies.extend([pickle.loads(pickle.dumps(callback)), copy.deepcopy(callback)])
        if other:
            copy.deepcopy(other.logger).dump()

    duplicate()
    ppo().learn(64, [callback, Calls(10, duplicate)])
    duplicate()
    for each in copies:
        ppo().learn(64, each)
    mlmetrics.finish()
    assert [steps(view, "agent/time/fps") for view in mlmetrics.read().runs()] == [[64]] * 7


def test_the_example_runs(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["train.py", "--steps=1024"])
    runpy.run_path(str(ROOT / "integrations/examples/sb3/train.py"))
    assert steps(only_run(), "val/mean_reward") == [1024]
