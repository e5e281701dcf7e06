"""Which runs are repeats of one configuration."""

import random

import pytest

from mlmetrics.analysis import compare
from mlmetrics.analysis._grouping import group_runs
from mlmetrics.readers import NotFound
from tests.support.views import view


def grid(extra):
    """Two learning rates with three seeds. `extra` takes a run's index, rate and seed."""
    cases = enumerate((lr, seed) for lr in (0.1, 0.01) for seed in range(3))
    return [view({}, {"lr": lr, "seed": seed, **extra(i, lr, seed)}) for i, (lr, seed) in cases]


def sizes(runs, **options):
    return [len(each.runs) for each in group_runs(runs, **options).configurations]


@pytest.mark.parametrize(
    "extra",
    [
        lambda i, lr, seed: {"output_dir": f"out/{i}"},
        lambda i, lr, seed: {"output_dir": f"out/{'monday' if seed < 2 else 'tuesday'}"},
        lambda i, lr, seed: {"trainer": {"default_root_dir": f"/tmp/{seed}"}},
        lambda i, lr, seed: {"model_dir": f"/models/{i}"},
        lambda i, lr, seed: {"out": f"lr{lr}_seed{seed}"},
        lambda i, lr, seed: {"init_from": f"pretrained/seed{seed}/last.ckpt"},
        lambda i, lr, seed: {"run_name": f"r{i}", "name": f"try {i}"},
        lambda i, lr, seed: {"nickname": "abcdef"[i] * 3},
        lambda i, lr, seed: {"zzz": "abcdef"[i] * 3},
        lambda i, lr, seed: {"data_seed": 17 * i, "env": {"randomSeed": i}, "random_state": i},
        lambda i, lr, seed: {"shuffle": seed + 1000},
        lambda i, lr, seed: {"timestamp": 1.7e9 + i, "launched": f"2025-01-02T03:04:0{i}"},
        lambda i, lr, seed: {"time": 1.7e9 + i, "slurm_job_id": 500 + i, "trial": i},
        lambda i, lr, seed: {"device": f"cuda:{i % 2}", "hostname": f"node{i % 2}"},
        lambda i, lr, seed: {"master_port": 29500 + i},
    ],
)
def test_what_only_names_a_run_does_not_split_a_group(extra):
    grouping = group_runs(grid(extra))
    assert [each.params for each in grouping.configurations] == [{"lr": 0.1}, {"lr": 0.01}]


@pytest.mark.parametrize(
    "draw",
    [
        lambda i: {"lr": random.Random(i).random()},
        lambda i: {"lr": str(random.Random(i).random())},
        lambda i: {"width": 17 + i * i},
        lambda i: {"layers": i + 1},
        lambda i: {"hidden": [64, i]},
        lambda i: {"tokens": 1_700_000_000 + i * i},
        lambda i: {"num_seeds": i * i},
        lambda i: {"optimizer": ["adam", "sgd", "lion", "lamb", "lars", "muon"][i]},
        lambda i: {"model_name_or_path": f"org/bert-{i}"},
        lambda i: {"data_dir": f"/data/v{i}"},
        lambda i: {"env_id": f"Maze{i}-v0"},
    ],
)
@pytest.mark.parametrize("seed", [lambda i: {}, lambda i: {"seed": 0}, lambda i: {"seed": i}])
def test_a_real_param_splits_even_if_each_run_has_its_own_value(draw, seed):
    runs = [view({}, {**draw(i), **seed(i), "output_dir": f"out/{i}"}) for i in range(6)]
    assert sizes(runs) == [1] * 6


def test_a_name_that_is_repeated_over_seeds_is_a_configuration():
    runs = [view({}, {"exp_name": name, "seed": s}) for name in ("ppo", "dqn") for s in range(3)]
    assert sizes(runs) == [3, 3]


def test_jobs_are_configurations():
    runs = [view({}, {"seed": seed}, job=job) for job in ("old", "new") for seed in range(2)]
    assert [each.params for each in group_runs(runs).configurations] == [
        {"job": "old"},
        {"job": "new"},
    ]


def test_runs_without_params_are_grouped_by_their_ids():
    runs = [view({}, run_id=f"{name}_seed{s}") for name in ("ours", "theirs") for s in range(3)]
    assert [each.params for each in group_runs(runs).configurations] == [
        {"run": "ours"},
        {"run": "theirs"},
    ]


def test_equal_numbers_are_one_value_and_an_absent_param_is_another():
    values = ({"x": 1}, {"x": 1.0}, {"x": True}, {"x": None}, {})
    assert sizes([view({}, {**x, "seed": i}) for i, x in enumerate(values)]) == [2, 1, 1, 1]


def test_folds_split_unless_runs_are_repeated_over_them():
    runs = [view({}, {"c": c, "fold": f, "seed": f}) for c in (1.0, 2.0) for f in range(3)]
    assert sizes(runs, over="fold") == [3, 3]
    runs = [view({}, {"fold": fold, "seed": seed}) for fold in range(3) for seed in range(2)]
    assert sizes(runs) == [2, 2, 2]
    with pytest.raises(NotFound, match="no param 'flod'"):
        group_runs(runs, over="flod")


def test_group_by_names_the_params_outright():
    runs = grid(lambda i, lr, seed: {"width": i * i})
    assert sizes(runs, group_by="lr") == [3, 3]
    assert sizes(runs, group_by=["seed"]) == [2, 2, 2]
    with pytest.raises(LookupError, match="no run has a param, label or metric 'rl'"):
        group_runs(runs, group_by="rl")


def test_an_adapters_copy_of_a_param_is_not_a_second_param():
    def params(lr, seed, copy):
        return {
            "lr": lr,
            "seed": seed,
            "width": lr,
            **({"opt.learning_rate": copy} if copy else {}),
        }

    in_float32 = {0.1: 0.10000000149011612, 0.5: 0.5}
    runs = [view({"loss": 1}, params(lr, s, in_float32[lr])) for lr in in_float32 for s in (0, 1)]
    # It crashed before the adapter had added anything.
    runs.append(view({}, params(0.5, 2, None), state="failed"))
    groups = compare(runs).groups
    assert [(list(group.params), group.failed) for group in groups] == [
        (["lr", "width"], 0),
        (["lr", "width"], 1),
    ]


@pytest.mark.parametrize(
    ("ids", "stems"),
    [
        ("PPO_1 PPO_2 PPO_3 A2C_1 A2C_2", "PPO A2C"),
        ("Ant-v4__ppo__1__1700000009 Ant-v4__ppo__2__1700000001 Ant-v4__sac__1__1700000005", None),
        ("resnet_18 resnet_50 resnext_18 resnext_50", ""),
        ("version_0 version_1 version_2", ""),
    ],
)
def test_runs_without_params_are_grouped_by_ids_that_count_repeats(ids, stems):
    groups = group_runs([view({"loss": 1}, run_id=each) for each in ids.split()]).configurations
    found = " ".join(group.params.get("run", "") for group in groups)
    assert found == ("Ant-v4__ppo Ant-v4__sac" if stems is None else stems)


@pytest.mark.parametrize(
    ("name", "values"), [("use_fixed_seed", [True, False]), ("run_name", ["base", "ours"])]
)
def test_what_alone_tells_the_same_seeds_apart_is_a_setting(name, values):
    runs = [view({"loss": 1}, {name: value, "seed": seed}) for value in values for seed in (0, 1)]
    assert [each.params for each in group_runs(runs).configurations] == [{name: v} for v in values]


def test_a_number_and_its_text_are_one_value_but_two_texts_are_two():
    def sizes(*values):
        runs = [view({"loss": 1}, {"x": value}) for value in values]
        return [len(each.runs) for each in group_runs(runs).configurations]

    assert sizes(0.001, "1e-3", "0.001", 0.1) == [3, 1]
    assert sizes("3.1", "3.10") == [1, 1]


@pytest.mark.parametrize(
    ("held", "names"),
    [
        (
            [
                {"framework": "keras", "decay": None, "optimizer.use_ema": False},
                {"framework": "torch", "decay": 0, "optimizer.nesterov": False},
            ],
            ["framework=keras", "framework=torch"],
        ),
        (
            [{"method": "erm"}, *({"method": "smooth", "eps": eps} for eps in (1, 2))],
            ["method=erm", "method=smooth, eps=1", "method=smooth, eps=2"],
        ),
        (
            [{"lr": lr, "width": w, "size": 9 * w} for lr, w in ((1, 1), (1, 2), (2, 1))],
            ["lr=1, size=9", "lr=1, size=18", "lr=2, size=9"],
        ),
        (
            [{"lr": 1}, {"lr": 1, "p": 1}, {"lr": 2}],
            ["lr=1, without p", "lr=1, p=1", "lr=2"],
        ),
    ],
)
def test_a_configuration_is_named_by_the_fewest_params_that_tell_it_apart(held, names):
    runs = [view({"loss": index}, params) for index, params in enumerate(held)]
    assert [group.name for group in compare(runs).groups] == names
