import argparse
import dataclasses
from pathlib import Path

import numpy as np
import pytest

import mlmetrics


def stored(params):
    with mlmetrics.testing.capture() as view:
        mlmetrics.log_params(params)
    return view.params


def test_params_are_flat_and_plain():
    @dataclasses.dataclass
    class Model:
        depth: int = 3

    given = {
        "opt": {"lr": np.float64(0.1), "betas": (0.9, 0.99)},
        "model": Model(),
        "sizes": np.array([1, 2]),
        "out": Path("runs"),
        "none": None,
        "empty": {},
        7: True,
    }
    assert stored(given) == {
        "opt.lr": 0.1,
        "opt.betas": [0.9, 0.99],
        "model.depth": 3,
        "sizes": [1, 2],
        "out": "runs",
        "none": None,
        "empty": {},
        "7": True,
    }
    assert stored(argparse.Namespace(lr=1)) == {"lr": 1}


def test_params_add_up_and_change_at_any_time():
    mlmetrics.init(params={"a": 1, "b": 1})
    mlmetrics.log("m", 1.0)
    mlmetrics.log_params({"b": 2, "c": 3})
    assert mlmetrics.read().runs()[0].params == {"a": 1, "b": 2, "c": 3}


@pytest.mark.parametrize(
    "params",
    [
        *({key: "hunter2"} for key in ("token", "HF_TOKEN", "apiKey", "apikey", "api-key")),
        *({key: "hunter2"} for key in ("db_password", "AWS_SECRET_ACCESS_KEY", "authtoken")),
        *({key: "hunter2"} for key in ("image_api_token", "wandb_key", "db_pass", "api.key")),
        {"image": {"registry": {"token": "hunter2"}}},
        {"cls": {"token": "hunter2"}},
        {"database": "postgres://me:a/hunter2@db/x"},
        {"hub": {"token": b"hunter2"}},
        {"api_keys": ["hunter2"]},
        {"servers": [{"password": "hunter2"}]},
        {"database": "postgres://me:hunter2@db/x"},
    ],
    ids=str,
)
def test_secrets_never_reach_the_disk(params):
    mlmetrics.init(params=params).finish()
    assert "hunter2" not in repr(mlmetrics.read().runs()[0].params)
    assert "hunter2" not in next(Path().rglob("run.json")).read_text()


def test_what_only_sounds_secret_is_kept():
    params = {"max_tokens": 512, "tokenizer": "bert", "pad_token": "<pad>", "key": "C", "token": 5}
    params |= {"text.eos_token": "</s>", "forward_pass": "eager", "data": "http://host:80/a@v1"}
    assert stored(params) == params


def test_odd_params_cost_no_others(warnings_):
    class Unprintable:
        def __repr__(self):
            raise RuntimeError

    loop = []
    loop.append(loop)
    params = stored({"odd": Unprintable(), "loop": loop, "": 1, "huge": 10**5000, "fine": 1})
    assert (params["odd"], params["fine"]) == ("<Unprintable>", 1)
    assert len(warnings_()) == 1


def test_params_past_the_limit_are_refused_once(warnings_):
    mlmetrics.init(params={f"p{n}": n for n in range(1100)})
    mlmetrics.log_params({"p0": "changed", "new": 1})
    params = mlmetrics.read().runs()[0].params
    assert (len(params), params["p0"]) == (1000, "changed")
    assert ["1,000 params" in warning for warning in warnings_()] == [True]
