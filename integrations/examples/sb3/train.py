"""PPO on CartPole, until it balances the pole for 200 steps.

python train.py --steps 50000
mlmetrics show
"""

import argparse

from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.env_util import make_vec_env

import mlmetrics
from mlmetrics.adapters.sb3 import MetricsCallback
from mlmetrics.stop import Target

parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int, default=50_000)
parser.add_argument("--learning_rate", type=float, default=1e-3)
args = parser.parse_args()

environments = make_vec_env("CartPole-v1", n_envs=4, seed=0)
model = PPO("MlpPolicy", environments, args.learning_rate, n_steps=128, seed=0)
evaluation = EvalCallback(make_vec_env("CartPole-v1", seed=1), eval_freq=256, verbose=0)
with mlmetrics.init("cartpole", stop=[Target("val/mean_reward", "max", 200)]):
    model.learn(args.steps, callback=[evaluation, MetricsCallback()])
