"""The logger; which run, step and params a Trainer's values get; and that none is dropped."""

import copy
import pickle
import shutil
from pathlib import Path

import pytest

import mlmetrics
from mlmetrics.stop import Budget
from mlmetrics.testing import capture
from tests.adapters.digits import Task, assert_matches, reference, steps, values
from tests.support import pairs, require

lightning, torch = require("lightning"), require("torch")

from lightning.pytorch import callbacks as theirs  # noqa: E402
from lightning.pytorch.loggers import CSVLogger  # noqa: E402
from lightning.pytorch.tuner import Tuner  # noqa: E402

from mlmetrics.adapters.lightning import MetricsCallback, MetricsLogger  # noqa: E402
from tests.adapters.lightning_digits import Digits, fit, loader, trainer  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")


@pytest.fixture(scope="module")
def tiny():
    """4 steps an epoch."""
    return Task(samples=128, epochs=2)


@pytest.fixture(params=["callback", "logger"])
def way(request):
    """Gives a Trainer's options, with further callbacks."""

    def options(*callbacks):
        is_saving = any(isinstance(each, theirs.ModelCheckpoint) for each in callbacks)
        if request.param == "logger":
            given = {"callbacks": list(callbacks), "logger": MetricsLogger()}
        else:
            given = {"callbacks": [*callbacks, MetricsCallback()], "logger": CSVLogger(".")}
        return {**given, "enable_checkpointing": is_saving}

    return options


def crash_at(step):
    def check(trainer, *_):
        if trainer.global_step == step:
            raise MemoryError("no room")

    return theirs.LambdaCallback(on_train_batch_end=check)


@pytest.mark.parametrize("callbacks", [[], [MetricsCallback()]])
@pytest.mark.parametrize("beside", [False, True])
def test_the_logger_gives_the_reference_once(tiny, callbacks, beside, warnings_):
    loggers = [CSVLogger(".")] * beside + [MetricsLogger(name="first")]
    with capture() as view:
        fitted = fit(tiny, None, list(callbacks), logger=loggers, log_every_n_steps=1)
        assert_matches(view, reference(tiny))
        fitted.test(fitted.lightning_module, loader(tiny.val), verbose=False)
    assert (steps(view, "test/loss"), view.name, warnings_()) == ([8], "first", [])


def test_the_logger_obeys_rules_and_gives_each_run_a_folder_for_checkpoints(tiny):
    logger, paths = MetricsLogger(), []
    for _ in range(2):
        saver = theirs.ModelCheckpoint(monitor="val/acc", mode="max")
        fit(tiny, None, [saver], logger=logger, enable_checkpointing=True)
        paths.append(Path(saver.best_model_path).relative_to(Path.cwd()).parts[:3])
    with mlmetrics.init("../job", "a", stop=[Budget(steps=3)]):
        assert fit(tiny, None, [], logger=logger).global_step == 3
    assert Path(logger.log_dir).parts[-3:] == ("lightning_logs", "..%2Fjob", "a")
    *runs, _ = mlmetrics.read().runs()
    assert paths == [("lightning_logs", view.job, view.run_id) for view in runs]
    assert {(v.objective.metric, v.objective.mode) for v in runs} == {("val/accuracy", "max")}


def test_what_callbacks_log_or_give_the_loggers_is_recorded_once(tiny, way):
    class Adding(theirs.Callback):
        def on_train_start(self, trainer, module):
            module.log("weights", 650.0)

        def on_validation_start(self, trainer, module):
            module.log("epoch_begun", float(trainer.current_epoch))

        def on_validation_epoch_end(self, trainer, module):
            for logger in trainer.loggers if not trainer.sanity_checking else ():
                logger.log_metrics({"recall": 0.5}, step=trainer.current_epoch)

    options = way(Adding(), theirs.LearningRateMonitor("step"))
    options["logger"] = [options["logger"], CSVLogger("second")]
    with capture() as view:
        fit(tiny, **options, log_every_n_steps=4)
    assert pairs(view.history("train/weights")) == [(4, 650)]
    assert pairs(view.history("val/epoch_begun")) == [(4, 0), (8, 1)]
    assert pairs(view.history("recall")) == [(4, 0.5), (8, 0.5)]
    assert values(view, "lr-SGD") == values(view, "learning_rate")


def test_the_logger_serves_fabric_too():
    with capture() as view:
        fabric = lightning.Fabric(accelerator="cpu", loggers=MetricsLogger(prefix="p"))
        fabric.logger.log_hyperparams({"lr": 0.1})
        fabric.log_dict({"loss": torch.tensor(0.5), "recall": {0: 1.0}}, step=3)
    assert {name: (s.step, s.last) for name, s in view.metrics.items()} == {
        "p/loss": (3, 0.5),
        "p/recall/0": (3, 1),
    }
    assert view.params == {"lr": 0.1}


class Tuned(Digits):
    def __init__(self, task, lr=0.5, width=3, head=None):
        super().__init__(task)
        self.save_hyperparameters(ignore="task")

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), self.hparams.lr)


def test_hyperparameters_describe_the_run_and_the_users_own_win(tiny, way, monkeypatch):
    monkeypatch.setenv("PL_GLOBAL_SEED", "7")
    with capture() as view:
        mlmetrics.log_params({"width": "mine"})
        fit(tiny, Tuned(tiny, head=torch.nn.ReLU()), **way(), accumulate_grad_batches=2)
    wanted = {"lr": 0.5, "width": "mine", "head": "ReLU", "seed": 7, "optimizer.name": "SGD"}
    wanted |= {"trainer.accumulate_grad_batches": 2}
    assert {key: view.params.get(key) for key in wanted} == wanted
    assert view.total_steps == view.metrics["train/loss"].step == 4
    with capture() as view:
        fit(tiny, Tuned(tiny), [], logger=MetricsLogger(describe=False))
    assert (view.params, view.total_steps) == ({}, None)


@pytest.mark.parametrize("in_sanity_check", [False, True])
def test_a_sweep_without_init_has_a_run_for_each_model_and_a_crash_is_failed(
    tiny, way, in_sanity_check
):
    def crash(*_):
        raise MemoryError("no room")

    bad = theirs.LambdaCallback(on_sanity_check_end=crash) if in_sanity_check else crash_at(5)
    for rate, callbacks in [(0.1, []), (0.2, [bad]), (0.3, [])]:
        try:
            fit(tiny, Tuned(tiny, rate), **way(*callbacks))
        except MemoryError:
            continue
    mlmetrics.finish()
    runs = mlmetrics.read().runs()
    found = [(view.params["lr"], view.state, view.error and view.error.type) for view in runs]
    assert found == [
        (0.1, "finished", None),
        (0.2, "failed", "MemoryError"),
        (0.3, "finished", None),
    ]
    assert steps(runs[0], "val/loss") == steps(runs[2], "val/loss") == [4, 8]


def test_without_init_a_new_module_that_resumes_a_checkpoint_stays_in_the_run(tiny, way):
    fit(tiny, **way(), max_epochs=1).save_checkpoint("one.ckpt")
    fit(tiny, **way(), resume="one.ckpt")
    (view,) = mlmetrics.read().runs()
    assert_matches(view, reference(tiny))


def test_a_retry_supersedes_the_first_try(tiny, way):
    with mlmetrics.init("job", "a"):
        with pytest.raises(MemoryError):
            fit(tiny, **way(crash_at(6)))
        fit(tiny, **way())
    view = mlmetrics.read().run("a")
    assert (view.state, view.error) == ("finished", None)
    assert_matches(view, reference(tiny))


def test_a_second_trainer_goes_on_and_each_checkpoint_is_tested_at_its_step(tiny, way, warnings_):
    module = Digits(tiny)
    with capture() as view:
        for stage in ("head", "all"):
            saver = theirs.ModelCheckpoint(stage, "{epoch}", save_top_k=-1)
            fitted = fit(tiny, module, **way(saver))
        for path in ("head/epoch=0.ckpt", "all/epoch=0.ckpt"):
            fitted.test(module, loader(tiny.val), path, verbose=False)
    assert pairs(view.history("epoch")) == [(4, 1), (8, 2), (12, 3), (16, 4)]
    assert pairs(view.history("test/loss")) == pairs(view.history("val/loss"))[::2]
    assert view.total_steps == 16 and not warnings_()


@pytest.mark.parametrize("weights_only", [False, True])
def test_validating_a_checkpoint_replaces_no_value(tiny, way, weights_only):
    saver = theirs.ModelCheckpoint(
        "saved", "{epoch}", save_top_k=-1, save_weights_only=weights_only
    )
    with mlmetrics.init("job", "a"):
        trainer(tiny, **way()).validate(module := Digits(tiny), loader(tiny.val), verbose=False)
        fit(tiny, module, **way(saver))
    curve = pairs(mlmetrics.read().run("a").history("val/loss"))
    path = "saved/epoch=0.ckpt"
    with mlmetrics.init("job", "a"):
        trainer(tiny, **way()).validate(Digits(tiny), loader(tiny.val), path, verbose=False)
        loaded = Digits.load_from_checkpoint(path, task=tiny)
        trainer(tiny, **way()).validate(loaded, loader(tiny.val), verbose=False)
    view = mlmetrics.read().run("a")
    assert pairs(view.history("val/loss")) == curve
    assert pairs(view.history("val/evaluated/loss")) == [(8, curve[1][1])]


def test_the_tuners_tries_are_not_the_runs_and_its_rate_is(tiny, way, warnings_):
    with capture() as view:
        module, tuned = Tuned(tiny), trainer(tiny, **way())
        Tuner(tuned).lr_find(module, loader(tiny.train * 9), num_training=30)
        assert not view.metrics
        tuned.fit(module, loader(tiny.train), loader(tiny.val))
    assert pairs(view.history("epoch")) == [(4, 1), (8, 2)]
    assert view.params["lr"] == view.metrics["learning_rate"].last == module.hparams.lr != 0.5
    assert not warnings_()


def test_a_rate_finder_in_mid_training_adds_nothing_to_the_means(tiny):
    class Again(theirs.LearningRateFinder):
        def on_fit_start(self, *_):
            pass

        def on_train_epoch_start(self, trainer, module):
            if trainer.current_epoch == 1:
                self.lr_find(trainer, module)

    class Marked(Tuned):
        def training_step(self, batch, index):
            self.log("tries", float(len(self.trainer.callbacks) == 1))
            return super().training_step(batch, index)

    with capture() as view:
        finder = Again(num_training_steps=5, update_attr=False)
        fit(tiny, Marked(tiny), [MetricsCallback(), finder])
    assert values(view, "train/tries") == [0, 0]


def test_the_checkpoint_carries_the_run_to_an_empty_disk(tiny, way, warnings_):
    with mlmetrics.init("job", "a"):
        fit(tiny, **way(theirs.ModelCheckpoint("saved", "{epoch}", save_top_k=-1)))
    before = mlmetrics.read().run("a").metrics["val/loss"]
    shutil.rmtree(".mlmetrics")
    assert torch.load("saved/epoch=0.ckpt", weights_only=True)["mlmetrics"]
    with mlmetrics.init("job", "a"):
        fit(tiny, **way(), resume="saved/epoch=0.ckpt")
    after = mlmetrics.read().run("a").metrics["val/loss"]
    assert (after.count, after.max, after.max_step, after.step) == (2, before.max, 4, 8)
    assert not warnings_()


def test_the_logger_and_callback_are_copied_before_during_and_after_training(tiny):
    both, copies = (MetricsLogger(prefix="a"), MetricsCallback(prefix="b")), []

    def clone(*_):
        copies.append(pickle.loads(pickle.dumps(copy.deepcopy(both))))

    clone()
    fit(tiny, None, [theirs.LambdaCallback(on_train_epoch_end=clone), both[1]], logger=both[0])
    clone()
    for logger, callback in copies:
        with capture() as view:
            fit(tiny, None, [callback], logger=logger, max_epochs=1)
            logger.log_metrics({"afterwards": 1})
        assert steps(view, "a/val/loss") == steps(view, "b/val/loss") == [4]
        assert values(view, "a/afterwards") == [1]


def test_the_tuners_tries_of_batch_sizes_are_not_recorded(tiny, way):
    class Sized(Digits):
        batch_size = 2

        def train_dataloader(self):
            return torch.utils.data.DataLoader(
                list(zip(*tiny.train[0], strict=True)), self.batch_size
            )

        def val_dataloader(self):
            return self.train_dataloader()

    module, tuned = Sized(tiny), trainer(tiny, **way())
    with capture() as view:
        Tuner(tuned).scale_batch_size(module, max_trials=2, steps_per_trial=1)
        assert not view.metrics
        tuned.fit(module)
    assert steps(view, "train/loss") == [tuned.global_step // 2, tuned.global_step]
    assert view.params["batch_size"] == module.batch_size > 2
