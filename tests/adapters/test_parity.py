"""The same training gives the same metrics in every framework."""

import signal

import pytest

import mlmetrics
from mlmetrics.testing import capture
from tests.adapters.digits import Task, assert_matches, reference, steps, values
from tests.adapters.trainers import RESUMABLE, TRAINERS
from tests.support import ROOT, need, run_script


@pytest.mark.parametrize("every_n_steps", [1, 10])
@pytest.mark.parametrize("framework", TRAINERS)
def test_each_framework_gives_the_reference_through_the_gateway(
    framework, every_n_steps, task, gateway, warnings_
):
    mlmetrics.init("digits", framework, pushgateway=gateway.url)
    TRAINERS[framework](task, every_n_steps=every_n_steps)
    assert mlmetrics.finish(timeout=60)

    expected = reference(task, every_n_steps)
    journal = mlmetrics.read().run(framework)
    assert_matches(journal, expected)
    pushed = mlmetrics.read(gateway.url).run(framework)
    assert pushed.state == "finished"
    assert set(pushed.metrics) == set(journal.metrics)
    for name, points in expected.items():
        summary, numbers = pushed.metrics[name], [value for _, value in points]
        assert (summary.step, summary.count) == (points[-1][0], len(points))
        assert (summary.last, summary.min, summary.max) == pytest.approx(
            (numbers[-1], min(numbers), max(numbers)), rel=1e-4
        )
    assert warnings_() == []


@pytest.mark.parametrize("framework", ["keras", "torch", "jax"])
def test_accumulation_counts_updates_and_carries_batches_over_an_epoch(framework, task):
    # With 11, the batch left over in each epoch follows a record.
    with capture() as view:
        TRAINERS[framework](task, accumulate=4, every_n_steps=11)
    assert steps(view, "epoch") == [11, 22, 33]
    assert_matches(view, reference(task, 11, accumulate=4))


class Below:
    def __init__(self, metric, limit):
        self.metric, self.limit = metric, limit

    def check(self, point):
        return "low enough" if point.value < self.limit else None


class AtStep:
    metric = None

    def check(self, point):
        return "long enough" if point.step >= 57 else None


@pytest.mark.parametrize("framework", TRAINERS)
@pytest.mark.parametrize(
    ("metric", "last"), [("val/loss", 90), ("train/batch_loss", 60), (None, 57)]
)
def test_one_rule_stops_every_framework_at_the_same_step(framework, metric, last, task):
    rule = AtStep()
    if metric:
        rule = Below(metric, dict(reference(task)[metric])[last] * 1.001)
    run = mlmetrics.init(stop=[rule])
    TRAINERS[framework](task)
    mlmetrics.finish()

    view = mlmetrics.read().run(run.run_id)
    assert view.state == "stopped"
    assert "enough" in view.stop_reason
    assert max(summary.step for summary in view.metrics.values()) == last
    assert view.metrics["train/batch_loss"].step == last
    assert steps(view, "train/loss") == steps(view, "epoch") == list(range(45, last + 1, 45))


@pytest.mark.parametrize("framework", TRAINERS)
def test_every_adapter_takes_the_common_options(framework):
    with capture() as view:
        TRAINERS[framework](
            Task(epochs=2),
            every_n_steps=20,
            rename={"accuracy": "top1", "val/loss": "objective"},
            prefix="student",
            functions={"memory": iter(range(100)).__next__},
            skip_after_step=60,
        )
    names = "train/loss train/top1 train/batch_loss train/batch_top1 objective val/top1 epoch "
    names += "learning_rate memory perf/steps_per_second perf/samples_per_second"
    own = set(view.metrics) - {"student/perf/data_wait_fraction"}
    assert own == {f"student/{name}" for name in names.split()}
    assert steps(view, "student/memory") == steps(view, "student/train/batch_loss")
    assert steps(view, "student/memory") == [20, 40, 45, 60]
    assert values(view, "student/memory") == [0, 1, 2, 3]
    assert steps(view, "student/objective") == [45]


def test_runs_killed_at_step_212_and_resumed_from_200_equal_uninterrupted_ones(tmp_path):
    need("keras", "torch", "tensorflow")
    # One process for the three, as importing them is most of its time.
    script = """
        import os, signal, sys, threading
        import keras, torch._dynamo
        import mlmetrics
        from tests.adapters.digits import Task
        from tests.adapters.trainers import RESUMABLE

        task = Task(samples=1590, epochs=6)
        kill = lambda: os.kill(os.getpid(), signal.SIGKILL)
        arrived = threading.Barrier(len(RESUMABLE), action=kill, timeout=200)
        threading.excepthook = lambda error: (sys.excepthook(*error[:3]), os._exit(1))
        for name, train in RESUMABLE.items():
            options = dict(checkpoint=".", after_step=lambda step: step == 212 and arrived.wait())
            options["run"] = mlmetrics.Run("digits", name)
            threading.Thread(target=train, args=[task], kwargs=options).start()
        threading.Event().wait(210)
    """
    run_script(script, status=-signal.SIGKILL, env={"PYTHONPATH": str(ROOT)})

    task = Task(samples=1590, epochs=6)
    expected = reference(task)
    for name, train in RESUMABLE.items():
        assert mlmetrics.read().run(name).metrics["train/batch_loss"].step == 210
        with mlmetrics.init("digits", name):
            train(task, checkpoint=tmp_path)
        view = mlmetrics.read().run(name)
        assert_matches(view, expected)
        for metric, points in expected.items():
            summary, numbers = view.metrics[metric], [value for _, value in points]
            assert (summary.count, summary.step) == (len(points), 300)
            assert (summary.min, summary.max) == pytest.approx(
                (min(numbers), max(numbers)), rel=1e-4
            )
        assert [p.step for p in view.history("train/batch_loss", superseded=True)].count(210) == 2
