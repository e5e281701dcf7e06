import argparse
import base64
import dataclasses
import json
import random
import tracemalloc
import types
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mlmetrics
from mlmetrics._model.params import flatten


def stored(params):
    with mlmetrics.testing.capture() as view:
        mlmetrics.log_params(params)
    return view.params


def test_params_are_flat_and_plain():
    @dataclasses.dataclass
    class Model:
        depth: int = 3

    params = {
        "opt": {"lr": np.float64(0.1), "betas": (0.9, 0.99)},
        "model": Model(),
        "sizes": np.array([1, 2]),
        "out": Path("runs"),
        "none": None,
        "empty": {},
        7: True,
    }
    assert stored(params) == {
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
        *({key: "hunter2"} for key in ("hub_token", "push_to_hub_token", "use_auth_token")),
        *({key: "hunter2"} for key in ("API_KEY_PROD", "clientSecret", "PGPASSWORD", "my_token")),
        *({key: "hunter2"} for key in ("tokens.github", "token.value", "signing_key", "cookie")),
        {"auth": ("me", "hunter2")},
        {"headers": [["X-Api-Key", "hunter2"]]},
        {"fetch": ["curl", "-s", "--user", "me:hunter2", "https://host"]},
        {"credentials": {"name": "hunter2"}},
        {"env": [{"name": "WANDB_API_KEY", "value": "hunter2"}]},
        {"argv": ["train.py", "--hf-token", "hunter2"]},
        {"odbc": "Server=db;Pwd=hunter2;Uid=me"},
        {"data": "https://host/file?token=hunter2&v=1"},
        {"notes": "hf_hunter2hunter2hunter2hunter2"},
        {"tokens": "hunter2hunter2hunter2hunter2"},
        {"password": np.array(["hunter2"])},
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
    params |= {"train_tokens": "10B", "class_token": "cls", "tokens": "1B", "token_mixer": "pool"}
    params |= {"token_budget": "10B", "eos_token_id": 128009, "audio_token": 151646}
    params |= {"user_token": "<|user|>", "use_auth_token": True, "hub_token": None}
    params |= {"sort_key": "loss", "password_file": "/run/db", "min_password_length": 8}
    params |= {"api_key_env": "OPENAI_API_KEY", "secretary": "x", "num_key_value_heads": 8}
    params |= {"tokenizer.name": "gpt2", "author": "me", "max_api_tokens": 100, "pass_at_k": 5}
    params |= {"prompt": "Question: {q}\nAnswer:", "flops_per_token": 6e9, "keypoints": 17}
    assert stored(params) == params


def test_a_secret_is_redacted_whatever_its_type():
    params = {"db_password": 123456, "token": 123456, "secret": 1.5, "api_key": np.int64(7)}
    assert stored(params) == dict.fromkeys(params, "[redacted]")


def test_an_objects_address_is_no_part_of_a_param():
    assert stored({"f": object(), "shuffled": {3, 1}}) == {
        "f": "<object object>",
        "shuffled": [1, 3],
    }


def doubling(wrap):
    value = 1
    for _ in range(19):
        value = wrap(value)
    return value


def back_references():
    parent = argparse.Namespace()
    vars(parent).update({f"child{n}": types.SimpleNamespace(up=parent) for n in range(9)})
    return parent


@pytest.mark.parametrize(
    "make",
    [
        lambda: "x" * 50_000_000,
        lambda: np.broadcast_to(1.0, (50_000, 50_000)),
        lambda: np.empty((10**9, 0)),
        lambda: [0] * 10**6,
        lambda: dict.fromkeys(range(10**5)),
        lambda: doubling(lambda below: [below] * 3),
        lambda: doubling(lambda below: dict.fromkeys("abc", below)),
        back_references,
    ],
    ids=["text", "array", "empty array", "list", "mapping", "lists", "mappings", "cycles"],
)
def test_a_param_past_a_limit_is_refused_in_one_line_and_costs_no_other(make, warnings_):
    run, params = mlmetrics.init(), {"before": 1, "bad": make(), "after": {"lr": 2}}
    tracemalloc.start()
    try:
        run.log_params(params)
        assert tracemalloc.get_traced_memory()[1] < 20_000_000
    finally:
        tracemalloc.stop()
    assert mlmetrics.read().runs()[0].params == {"before": 1, "after.lr": 2}
    (warning,) = warnings_()
    assert "'bad" in warning and "\n" not in warning and len(warning) < 250


def test_small_params_are_kept_after_a_call_has_reached_its_size(warnings_):
    params = stored({**{f"text{n}": "x" * 90_000 for n in range(100)}, "lr": 0.1})
    assert (len(params), params["lr"], len(warnings_())) == (6, 0.1, 1)


KEYS = st.text("abc._", max_size=4) | st.integers() | st.none()
CONFIGS = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.binary(),
    lambda below: (
        st.lists(below, max_size=3)
        | st.dictionaries(KEYS, below, max_size=3)
        | st.builds(types.SimpleNamespace, a=below, password=st.just("hunter2"))
        | st.fixed_dictionaries({"b": below, "secrets": below.map(lambda v: [v, "hunter2"])})
    ),
    max_leaves=12,
)


@settings(derandomize=True, database=None, deadline=None, max_examples=150)
@given(CONFIGS)
def test_any_config_gives_json_without_its_secrets_and_costs_no_other_param(config):
    flat = dict(flatten({"config": config, "lr": 0.1}, lambda key, problem: None))
    text = json.dumps(flat, ensure_ascii=False).encode()
    assert b"hunter2" not in text and flat["lr"] == 0.1
    assert repr(json.loads(text)) == repr(flat)
    assert repr(dict(flatten(flat))) == repr(flat)  # Readers flatten what a sink was sent.


def test_odd_params_cost_no_others(warnings_):
    class Unprintable:
        def __repr__(self):
            raise RuntimeError

    loop = []
    loop.append(loop)
    params = stored({"odd": Unprintable(), "loop": loop, "": 1, "huge": 10**5000, "fine": 1})
    assert (params["odd"], params["fine"]) == ("<Unprintable>", 1)
    assert ["'loop'" in warning for warning in warnings_()] == [True, False]


def test_params_past_the_limit_are_refused_once(warnings_):
    mlmetrics.init(params={f"p{n}": n for n in range(1100)})
    mlmetrics.log_params({"p0": "changed", "new": 1})
    params = mlmetrics.read().runs()[0].params
    assert (len(params), params["p0"]) == (1000, "changed")
    assert ["1,000 params" in warning for warning in warnings_()] == [True]


def test_a_plain_class_that_is_named_as_a_config_gives_its_attributes():
    class BaseCFG:
        lr, folds, api_key, _private = 0.1, 5, "abc", 1

    class CFG(BaseCFG):
        lr = 0.2

        def __init__(self):
            self.seed = 3

        @property
        def costly(self):
            raise AssertionError

    expected = {"lr": 0.2, "folds": 5, "api_key": "[redacted]"}
    assert dict(flatten(CFG)) == expected
    assert dict(flatten(CFG())) == {**expected, "seed": 3}
    nested = dict(flatten({"train": CFG(), "kind": CFG}))
    assert (nested["train.seed"], nested["kind"]) == (3, str(CFG))


def test_two_params_that_flatten_to_one_name_are_reported(warnings_):
    assert dict(flatten({"opt": {"lr": 1, "b": 2}, "opt.lr": 3, "opt.b": 2})) == {
        "opt.lr": 3,
        "opt.b": 2,
    }
    assert ["'opt.lr' is given twice" in warning for warning in warnings_()] == [True]


def test_a_doubtful_name_keeps_words_and_small_numbers():
    kept = {"think_token": "wait", "secret_ratio": 0.5, "chess_token": "rook", "token": "cls"}
    kept |= {"alpha_secret": 1e-3, "secret_sharing": {"parties": 5}, "password_attempts": 3}
    kept |= {"secret_scheme": "shamir", "client_key": "user_id", "third_pass": "beam"}
    kept |= {"s3_key": "models/ResNet50/ImageNet1k/V2/best", "sort_key": "validationAccuracyTop5"}
    kept |= {"classes": ["secret", "public"], "backward_pass": "bf16"}
    hidden = {"our_token": "a1b2c3d4", "pw": 123456, "privkey": "x", "neo4j_pass": "hunter2"}
    hidden |= {"gitlab_pat": "abc", "my_secret": "swordfish", "client_key": "hunter2"}
    assert dict(flatten(kept)) == {
        "secret_sharing.parties": kept.pop("secret_sharing")["parties"],
        **kept,
    }
    assert dict(flatten(hidden)) == dict.fromkeys(hidden, "[redacted]")


def test_random_values_that_may_be_ids_are_hidden_but_stay_apart():
    keys = [base64.b64encode(random.Random(seed).randbytes(30)).decode() for seed in range(200)]
    held = [dict(flatten({"blob_key": key}))["blob_key"] for key in keys]
    assert all(each.startswith("[redacted ") for each in held) and len(set(held)) == 200


def test_a_secret_variable_s_value_is_stored_nowhere(monkeypatch):
    monkeypatch.setenv("ACME_API_KEY", "hunter2/hunter2")
    monkeypatch.setenv("DATABASE_URL", "postgres://me:hunter2x@db/x")
    text = "sent hunter2/hunter2, hunter2%2Fhunter2 and hunter2x"
    params = {"a": text, "b": [{text: 1}], text: 1}
    with (
        pytest.raises(ValueError),
        mlmetrics.init(params=params, labels={"l": text}, name=text) as run,
    ):
        run.describe(note=text)
        raise ValueError(text)
    view = mlmetrics.read().runs()[0]
    clean = "sent [redacted], [redacted] and [redacted]"
    assert view.params == {"a": clean, "b": [{clean: 1}], clean: 1}
    assert {view.labels["l"], view.name, view.note, view.error.message} == {clean}


def test_a_variable_that_holds_no_secret_changes_nothing(monkeypatch, tmp_path):
    harmless = {"POSTGRES_PASSWORD": "postgres", "GOOGLE_APPLICATION_CREDENTIALS": str(tmp_path)}
    harmless |= {"PWD": "/gone/work", "USE_AUTH": "false", "MAX_TOKENS": "100000"}
    for name, value in harmless.items():
        monkeypatch.setenv(name, value)
    params = {"values": list(harmless.values())}
    assert dict(flatten(params)) == params
