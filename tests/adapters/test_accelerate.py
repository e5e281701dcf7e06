import contextlib

import mlmetrics
from tests.support import pairs, require

torch, accelerate = require("torch"), require("accelerate")
MetricsTracker = require("mlmetrics.adapters.accelerate").MetricsTracker


def train(rate, log_with="mlmetrics", **init_arguments):
    accelerator = accelerate.Accelerator(cpu=True, log_with=log_with)
    accelerator.init_trackers("project", {"lr": rate, "seed": 1}, {"mlmetrics": init_arguments})
    try:
        accelerator.log({"loss": torch.tensor(rate), "f1": {0: 1 / rate}}, step=3)
        return accelerator.get_tracker("mlmetrics", unwrap=True)
    finally:
        accelerator.end_training()


def test_each_init_trackers_is_a_run_of_the_project_and_a_crash_is_failed():
    run = train(0.5, run_id="a", name="first")
    with contextlib.suppress(ZeroDivisionError):
        train(0.0)
    train(0.25, MetricsTracker("other"))
    good, bad, other = mlmetrics.read().runs()
    assert (run.run_id, good.job, good.name, good.state) == ("a", "project", "first", "finished")
    assert (good.params, pairs(good.history("f1/0"))) == ({"lr": 0.5, "seed": 1}, [(3, 2)])
    assert (bad.state, bad.error.type, bad.params["lr"]) == ("failed", "ZeroDivisionError", 0)
    assert (other.job, pairs(other.history("loss"))) == ("other", [(3, 0.25)])


def test_the_users_own_run_is_used_and_left_open():
    with mlmetrics.init("mine", params={"seed": 2}):
        train(0.5)
        mlmetrics.log("afterwards", 1)
    (view,) = mlmetrics.read().runs()
    assert (view.job, view.params) == ("mine", {"seed": 2, "lr": 0.5})
    assert set(view.metrics) == {"loss", "f1/0", "afterwards"}


def test_a_run_that_is_left_without_end_training_is_named(warnings_):
    accelerate.Accelerator(cpu=True, log_with="mlmetrics").init_trackers("project")
    left = mlmetrics.current_run()
    train(0.5)
    [warning] = warnings_()
    assert left.run_id in warning and "end_training" in warning
