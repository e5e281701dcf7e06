"""Which params matter."""

import math
import random
import sys

import pytest

from mlmetrics.analysis import importance
from tests.support import need
from tests.support.views import seeds, view

need("scipy", "sklearn", "optuna")


def search(loss, runs=60):
    """A random search whose loss is `loss(params)` and a little noise."""
    rng, views = random.Random(0), []
    for seed in range(runs):
        params = {
            "lr": 10 ** rng.uniform(-7, 0),
            "dropout": rng.random(),
            "decay": rng.choice([0, 1e-6, 1e-4, 1e-2]),
            "optimizer": rng.choice(["adam", "sgd", "lion", "lamb"]),
        }
        extra = {"seed": seed, "output_dir": f"out/{seed}", "epochs": 10}
        views.append(view({"val/loss": loss(params) + rng.gauss(0, 0.02)}, params | extra))
    return views


@pytest.mark.parametrize(
    ("name", "loss"),
    [
        ("lr", lambda p: abs(math.log10(p["lr"]) + 5) if p["lr"] < 1e-3 else 2),
        ("dropout", lambda p: (p["dropout"] - 0.5) ** 2 * 4),
        ("decay", lambda p: p["decay"] == 1e-6),
        ("optimizer", lambda p: p["optimizer"] in ("adam", "lion")),
        ("lr", lambda p: math.nan if p["lr"] > 1e-3 else 1),
    ],
)
def test_the_param_that_decides_comes_first(name, loss, warnings_, capfd):
    shares = importance(search(loss), "val/loss")
    assert set(shares) == {"lr", "dropout", "decay", "optimizer"}
    assert next(iter(shares)) == name and shares[name] > 0.7
    assert list(shares.values()) == sorted(shares.values(), reverse=True)
    assert sum(shares.values()) == pytest.approx(1)
    assert (warnings_(), capfd.readouterr().err) == ([], "")


def test_one_exploded_loss_does_not_decide_and_the_result_repeats():
    runs = search(lambda p: p["dropout"], 40)
    runs.append(view({"val/loss": 1e30}, {**runs[0].params, "lr": 5.0, "dropout": 0.9}))
    shares = importance(runs, "val/loss")
    assert next(iter(shares)) == "dropout"
    assert importance(runs, "val/loss") == shares


def test_a_param_that_only_some_runs_have_counts():
    runs = [
        view({"loss": i % 2 + i / 100}, {"x": i % 3, **({"momentum": 0.9} if i % 2 else {})})
        for i in range(18)
    ]
    assert next(iter(importance(runs, "loss"))) == "momentum"


@pytest.mark.parametrize(
    ("runs", "warning"),
    [
        (lambda: search(lambda p: p["dropout"], 8), "8 runs are too few"),
        (lambda: search(lambda p: 1, 30), "No param's effect stands out"),
        (
            lambda: [view({"val/loss": i}, {"a": i // 4, "b": i // 4 * 2}) for i in range(12)],
            "only change together, so either may be the cause: a with b",
        ),
    ],
)
def test_shares_that_cannot_be_trusted_come_with_a_warning(runs, warning, warnings_):
    importance(runs(), "val/loss")
    assert any(warning in each for each in warnings_())


def test_there_must_be_something_to_explain(monkeypatch):
    with pytest.raises(LookupError, match="no param but seeds and names differs"):
        importance(seeds([0.1, 0.2], lr=1))
    with pytest.raises(LookupError, match="the same in the 2 runs"):
        importance(seeds([0.1], lr=1) + seeds([0.1], lr=2))
    monkeypatch.setitem(sys.modules, "optuna", None)
    with pytest.raises(ImportError, match=r"mlmetrics-sdk\[stats\]"):
        importance([])


def test_a_param_that_follows_another_does_not_take_half_of_its_share():
    runs = [
        view({"val/loss": 1.3 * a + b}, {"batch": 2**a, "steps_per_epoch": 64 // 2**a, "decay": b})
        for a in range(5)
        for b in range(5)
    ]
    assert list(importance(runs)) == ["batch", "decay"]
