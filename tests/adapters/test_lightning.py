import contextlib
import copy
import gc
import itertools
import json
import pickle
import signal
import sys
import weakref
from pathlib import Path
from types import SimpleNamespace

import pytest

import mlmetrics
from mlmetrics._core import ranks
from mlmetrics.stop import Budget, Target
from mlmetrics.testing import capture
from tests.adapters.digits import Task, assert_matches, reference, steps, values
from tests.adapters.old_pickles import load_old
from tests.support import ROOT, pairs, require, run_script
from tests.support.servers import free_port

lightning, torch, torchmetrics = map(require, ("lightning", "torch", "torchmetrics"))

from mlmetrics.adapters.lightning import MetricsCallback  # noqa: E402
from tests.adapters.lightning_digits import Digits, fit, loader, trainer  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")
posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")


@pytest.fixture(scope="module")
def small():
    """12 steps an epoch, the last of 10 samples."""
    return Task(samples=362, epochs=2)


def only(expected, *names):
    return {name: points for name, points in expected.items() if name in names}


def assert_has(view, expected):
    for name, points in expected.items():
        near = [(step, pytest.approx(value, rel=1e-4)) for step, value in points]
        assert pairs(view.history(name)) == near, name


def run_ranks(script):
    """The standard error of a script that starts ranks, all on loopback."""
    meeting = """
        import functools, pathlib, torch.distributed as distributed

        # torch's own rendezvous would listen on every interface.
        place = pathlib.Path("meeting").absolute().as_uri()
        join = functools.partial(distributed.init_process_group, init_method=place)
        distributed.init_process_group = join
"""
    env = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port()), "PYTHONPATH": str(ROOT)}
    env["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    return run_script(meeting + script, env=env).stderr


def at_step(step, action):
    def check(trainer, *_):
        if trainer.global_step == step:
            action()

    return lightning.pytorch.callbacks.LambdaCallback(on_train_batch_end=check)


@pytest.mark.parametrize(
    "how", [{"on_step": True, "on_epoch": True}, {"on_step": False, "on_epoch": True}]
)
def test_how_lightning_is_asked_to_log_a_mean_makes_no_difference(small, how):
    with capture() as view:
        fit(small, Digits(small, **how), num_sanity_val_steps=2, log_every_n_steps=7)
    assert_matches(view, reference(small))


def test_a_module_that_logs_nothing_gives_its_loss_also_under_accumulation(small):
    class Silent(Digits):
        def training_step(self, batch, index):
            return self.measure(batch)[0]

    with capture() as view:
        fit(small, Silent(small), [MetricsCallback(every_n_steps=2)], accumulate_grad_batches=3)
    assert steps(view, "train/loss") == [4, 8]
    expected = reference(small, 2, accumulate=3)
    assert_has(view, only(expected, "train/loss", "train/batch_loss", "learning_rate", "val/loss"))


def test_what_is_no_mean_has_lightnings_value_for_the_whole_pass(small):
    class Whole(Digits):
        def __init__(self, task):
            super().__init__(task)
            self.top = torchmetrics.MaxMetric()
            self.count = torchmetrics.SumMetric()
            self.size = torchmetrics.MeanMetric()

        def training_step(self, batch, index):
            self.top(index), self.size(len(batch[1]))
            self.log("top", self.top, on_step=True, on_epoch=True)
            self.log("size", self.size)
            self.log("seen", float(len(batch[1])), on_step=False, on_epoch=True, reduce_fx="sum")
            self.log("hidden", 1.0, logger=False)
            if index == 3:
                self.log("rare", 7.0)
            return self.measure(batch)[0]

        def validation_step(self, batch, index):
            self.count.update(len(batch[1]))
            self.log("val_count", self.count)
            self.log("val_tokens", float(index), batch_size=100 * (index == 5))

        def on_validation_epoch_end(self):
            self.log("val_auc", 0.75)

        def on_train_epoch_end(self):
            self.log("train_norm", float(self.current_epoch))

    with capture() as view:
        fit(small, Whole(small))
    assert_has(
        view,
        {
            "train/top": [(12, 11), (24, 11)],
            "train/seen": [(12, 362), (24, 362)],
            "train/norm": [(12, 0), (24, 1)],
            "train/batch_rare": [(10, 7), (20, 7)],
            "val/count": [(12, 360), (24, 360)],
            "val/tokens": [(12, 5), (24, 5)],
            "val/auc": [(12, 0.75), (24, 0.75)],
        },
    )
    assert values(view, "train/batch_size")[0] == 32
    assert not {"train/batch_top", "train/batch_seen", "train/hidden"} & set(view.metrics)


def test_a_training_loss_kept_in_a_mean_metric_has_batch_records(small):
    class Kept(Digits):
        def __init__(self, task):
            super().__init__(task)
            self.mean = torchmetrics.MeanMetric()

        def training_step(self, batch, index):
            loss = self.measure(batch)[0]
            self.mean(loss)
            self.log("train/loss", self.mean, on_step=False, on_epoch=True)
            return loss

    with capture() as view:
        fit(small, Kept(small))
    assert_has(view, only(reference(small), "train/loss", "train/batch_loss"))


def test_two_spellings_of_a_name_stay_two_metrics(small):
    class Both(Digits):
        def validation_step(self, batch, index):
            self.log_dict({"loss": 1.0, "val_loss": 2.0, "score/val": 3.0})

    with capture() as view:
        fit(small, Both(small))
    found = {name: s.last for name, s in view.metrics.items() if name.startswith("val/")}
    assert found == {"val/loss": 1, "val/val_loss": 2, "val/score": 3}


def test_a_value_of_the_end_is_kept_apart_from_a_mean_of_the_same_name(small):
    class Averaging(Digits):
        def training_step(self, batch, index):
            return self.measure(batch)[0]

        def on_train_epoch_end(self):
            self.log("train_loss", 7.0)

        def on_validation_epoch_end(self):
            self.log("val_loss", 8.0)

    with capture() as view:
        fit(small, Averaging(small))
    assert_has(view, only(reference(small), "train/loss", "train/batch_loss", "val/loss"))
    assert_has(view, {"train/train_loss": [(12, 7), (24, 7)], "val/val_loss": [(12, 8), (24, 8)]})


def test_several_loaders_are_several_sets(small):
    class Summed(Digits):
        def test_step(self, batch, index, dataloader_idx):
            super().validation_step(batch, index)
            self.log("test_batches", 1.0, reduce_fx=torch.sum)

    module, fitted = Summed(small), trainer(small)
    sets = {"all": loader(small.val), "first": loader(small.val[:1])}
    with capture() as view:
        fitted.fit(module, loader(small.train), sets)
        results = fitted.test(module, list(sets.values()), verbose=False)
    assert_has(view, {"val/all/loss": reference(small)["val/loss"]})
    for index, (name, count) in enumerate([("all", 12), ("first", 1)]):
        theirs = results[index][f"val_loss/dataloader_idx_{index}"]
        assert_has(view, {f"test/{index}/loss": [(24, theirs)]})
        assert view.metrics[f"val/{name}/loss"].last == pytest.approx(theirs)
        assert pairs(view.history(f"test/{index}/batches")) == [(24, count)]


def test_validation_within_an_epoch_and_a_last_epoch_cut_short(small):
    with capture() as view:
        fit(small, val_check_interval=5, max_steps=19)
    assert steps(view, "val/loss") == [5, 10, 17]
    assert steps(view, "train/batch_loss") == [10, 12, 19]
    assert_has(view, {"train/loss": reference(small)["train/loss"][:1], "epoch": [(12, 1)]})


def test_data_without_a_length_has_epochs_too(small):
    class Stream(torch.utils.data.IterableDataset):
        def __iter__(self):
            return iter(small.train)

    with capture() as view:
        trainer(small).fit(Digits(small), loader(Stream()), loader(small.val))
    assert_matches(view, reference(small))


def test_the_first_of_several_optimizers_is_the_clock_also_after_a_resume(small):
    class Two(Digits):
        def __init__(self, task):
            super().__init__(task)
            self.automatic_optimization = False

        def training_step(self, batch, index):
            self.manual_backward(super().training_step(batch, index))
            for optimizer in self.optimizers():
                optimizer.step()
            self.zero_grad()

        def configure_optimizers(self):
            parts = [(self.linear.weight, 0.5), (self.linear.bias, 0.25)]
            return [torch.optim.SGD([parameter], lr=rate) for parameter, rate in parts]

    with capture() as view:
        fit(small, Two(small), max_epochs=1).save_checkpoint("one.ckpt")
        assert fit(small, Two(small), resume="one.ckpt").global_step == 48
    assert pairs(view.history("epoch")) == [(12, 1), (24, 2)]
    assert pairs(view.history("learning_rate/1")) == [(step, 0.25) for step in (10, 12, 20, 24)]


@pytest.mark.parametrize(("every", "kept"), [({}, 12), ({"every_n_train_steps": 15}, 15)])
def test_a_failed_run_resumes_from_its_checkpoint(small, every, kept):
    saver = lightning.pytorch.callbacks.ModelCheckpoint("saved", **every)
    callbacks = [MetricsCallback(), saver, at_step(21, lambda: 1 / 0)]
    with pytest.raises(ZeroDivisionError), mlmetrics.init("job", "a"):
        fit(small, None, callbacks, enable_checkpointing=True)
    failed = mlmetrics.read().run("a")
    assert (failed.state, steps(failed, "train/batch_loss")) == ("failed", [10, 12, 20, 21])
    assert steps(failed, "train/loss") == [12]
    with mlmetrics.init("job", "a"):
        fit(small, resume=saver.best_model_path)
    view = mlmetrics.read().run("a")
    assert steps(view, "train/batch_loss") == [10, 12, 20, 24]
    assert pairs(view.history("epoch")) == [(12, 1), (24, 2)]
    if kept == 12:  # Within an epoch, Lightning begins the data again.
        assert_matches(view, reference(small))


def test_a_rule_on_a_value_of_the_epochs_end_stops_at_that_epoch(small):
    class Late(Digits):
        def on_train_epoch_end(self):
            self.log("score", 1.0)

    with mlmetrics.init(stop=[Target("train/score", "max", 1.0)]):
        assert fit(small, Late(small)).global_step == 12


def test_nothing_is_left_on_the_trainer_and_copies_work_in_mid_training(small):
    callbacks = [MetricsCallback(), MetricsCallback(prefix="again")]
    callbacks.append(at_step(5, lambda: pickle.dumps((callbacks[0], copy.deepcopy(module)))))
    module = Digits(small)
    with capture() as view:
        fitted = fit(small, module, callbacks)
    assert values(view, "again/train/loss") == values(view, "train/loss")
    loop = fitted.fit_loop.epoch_loop
    assert "log" not in {*vars(loop._results), *vars(loop.val_loop._results)}


def test_a_compiled_step_gives_what_lightning_itself_works_out(small):
    # Validation, since torch cannot trace Lightning's own `self.log` in a training step.
    with capture() as view:
        module = torch.compile(Digits(small), backend="eager")
        (theirs,) = trainer(small).validate(module, loader(small.val), verbose=False)
    assert_has(view, {"val/loss": [(0, theirs["val_loss"])]})


def test_ctrl_c_ends_the_run_terminated(small):
    def interrupt():
        raise KeyboardInterrupt

    handler = signal.getsignal(signal.SIGINT)
    try:
        with pytest.raises(SystemExit), mlmetrics.init("job", "a"):
            fit(small, None, [MetricsCallback(), at_step(5, interrupt)])
    finally:
        signal.signal(signal.SIGINT, handler)  # Lightning leaves it ignored.
    view = mlmetrics.read().run("a")
    assert (view.state, steps(view, "train/batch_loss")) == ("terminated", [5])


@posix
def test_sigterm_is_lightnings_to_handle_and_the_run_ends_terminated(small):
    # One process for all three ways to have a run, and for the package's other name.
    script = """
        import contextlib, os, signal
        import pytorch_lightning as pl, torch
        import mlmetrics
        from mlmetrics.adapters.lightning import MetricsCallback

        class Model(pl.LightningModule):
            def training_step(self, batch, index):
                assert "Compose" in repr(signal.getsignal(signal.SIGTERM))
                if index == 14:
                    os.kill(os.getpid(), signal.SIGTERM)
                return self.weight * 2

            def configure_optimizers(self):
                self.weight = torch.nn.Parameter(torch.ones(()))
                return torch.optim.SGD([self.weight], lr=0.1)

        def fit(name):
            saver = pl.callbacks.ModelCheckpoint(".", name, save_on_exception=True)
            options = dict(accelerator="cpu", logger=False, enable_progress_bar=False)
            trainer = pl.Trainer(max_epochs=1, callbacks=[MetricsCallback(), saver], **options)
            trainer.fit(Model(), torch.utils.data.DataLoader(range(100)))

        with contextlib.suppress(SystemExit), mlmetrics.init("job", "block"):
            fit("block")
        with contextlib.suppress(SystemExit):
            mlmetrics.init("job", "init")
            fit("init")
        mlmetrics.finish()
        fit("implicit")
        print("not reached")
    """
    done = run_script(script, env={"MLMETRICS_RUN_ID": "implicit"})
    assert "not reached" not in done.stdout and "Traceback" not in done.stderr
    for name in ("block", "init", "implicit"):
        view = mlmetrics.read().run(name)
        assert (view.state, steps(view, "train/batch_loss")) == ("terminated", [10, 15]), name
        assert "train/loss" not in view.metrics
        assert torch.load(f"{name}.ckpt", weights_only=False)["global_step"] == 15


@posix
def test_two_ranks_give_one_run_of_the_whole_data_and_stop_together():
    script = """
        import json, os
        import mlmetrics
        from mlmetrics.stop import Budget
        from tests.adapters.digits import Task
        from tests.adapters.lightning_digits import fit

        mlmetrics.init("job", stop=[Budget(steps=30)])
        task, rank = Task(samples=384), int(os.environ.get("LOCAL_RANK", 0))
        task.train = [(x[rank::2], y[rank::2]) for x, y in task.train]
        task.val = [(x[rank::2], y[rank::2]) for x, y in task.val]
        trainer = fit(task, devices=2, strategy="ddp", use_distributed_sampler=False)
        with open(f"rank{rank}.json", "w") as file:
            json.dump(trainer.global_step, file)
    """
    assert "Traceback" not in run_ranks(script)
    assert [json.loads(Path(f"rank{rank}.json").read_text()) for rank in (0, 1)] == [30, 30]
    (view,) = mlmetrics.read().runs()
    expected = reference(Task(samples=384))
    assert view.state == "stopped"
    assert_has(view, {"train/batch_loss": expected["train/batch_loss"][:5]})
    assert_has(view, {"train/accuracy": expected["train/accuracy"][:2]})
    assert values(view, "val/loss")[:2] == pytest.approx([v for _, v in expected["val/loss"][:2]])


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_ranks_that_are_children_obey_the_launchers_rules_and_add_to_its_run():
    script = """
        import contextlib, mlmetrics
        from lightning.pytorch.callbacks import LambdaCallback
        from torch.multiprocessing import ProcessRaisedException
        from mlmetrics.adapters.lightning import MetricsCallback, MetricsLogger
        from mlmetrics.stop import Budget
        from tests.adapters.digits import Task
        from tests.adapters.lightning_digits import Digits, fit

        if __name__ == "__main__":
            task = Task(samples=128, epochs=2)

            def fork(crash_at=None):
                def check(trainer, *_):
                    if trainer.global_step == crash_at:
                        raise MemoryError("no room")

                callbacks = [MetricsCallback(), LambdaCallback(on_train_batch_end=check)]
                with contextlib.suppress(ProcessRaisedException):
                    fit(task, None, callbacks, devices=2, strategy="ddp_fork")
                pathlib.Path("meeting").unlink(missing_ok=True)

            fork(3), fork()
            with mlmetrics.init("job", "retried"):
                fork(3), fork()
            with mlmetrics.init("job", "forked", stop=[Budget(steps=7)]):
                module = Digits(task)
                for _ in range(2):
                    callbacks = [MetricsCallback(every_n_steps=5)]
                    fit(task, module, callbacks, devices=2, strategy="ddp_fork")
                    pathlib.Path("meeting").unlink(missing_ok=True)
            with mlmetrics.init("job", "spawned", stop=[Budget(steps=3)]):
                fit(task, None, [], logger=MetricsLogger(), devices=2, strategy="ddp_spawn")
    """
    assert "Traceback" not in run_ranks(script)
    crashed, other, retried, forked, spawned = mlmetrics.read().runs()
    assert (crashed.state, crashed.error.type) == ("failed", "MemoryError")
    for view in (other, retried):
        assert (view.state, pairs(view.history("epoch"))) == ("finished", [(2, 1), (4, 2)])
    assert (forked.state, steps(forked, "train/batch_loss")) == ("stopped", [2, 4, 5, 6, 7])
    assert (spawned.state, steps(spawned, "train/batch_loss")) == ("stopped", [2, 3])
    assert spawned.params["optimizer.name"] == "SGD"


@pytest.mark.parametrize("rank", [0, 1])
def test_under_slurm_lightnings_rank_wins_over_that_of_an_earlier_init(rank, monkeypatch):
    # With no MASTER_ADDR, init() takes each task for rank 0.
    monkeypatch.setattr(ranks, "of_framework", None)
    monkeypatch.setattr(lightning.pytorch.utilities.rank_zero_only, "rank", 0)
    slurm = {"NTASKS": 2, "NTASKS_PER_NODE": 2, "NODEID": 0, "PROCID": rank, "LOCALID": rank}
    for name, value in slurm.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    run = mlmetrics.init("job")
    assert run.rank == 0
    callback = MetricsCallback()
    tasks = trainer(Task(), [callback], devices=2, strategy="ddp")
    callback.setup(tasks, Digits(Task()), "fit")
    mlmetrics.log("m", 1)
    assert (run.rank, run.world_size) == (rank, 2)
    assert [set(view.metrics) for view in mlmetrics.read().runs()] == ([] if rank else [{"m"}])


def test_min_steps_delays_a_stop(small):
    with mlmetrics.init(stop=[Budget(steps=3)]):
        assert fit(small, min_steps=14).global_step == 14


def test_a_callback_pickled_by_the_last_release_keeps_its_settings(small):
    with capture() as view:
        fit(small, callbacks=[load_old("lightning")], max_steps=4)
    assert steps(view, "old/train/batch_loss") == [2, 4]


def test_a_trainer_without_the_private_results_gives_its_loss_and_a_warning(warnings_):
    # A stand-in, as the real Trainer cannot work without them.
    future = SimpleNamespace(world_size=1, training=True, global_step=0, current_epoch=0)
    vars(future).update(is_last_batch=True, accumulate_grad_batches=1, loggers=[])
    vars(future).update(checkpoint_callbacks=[], early_stopping_callbacks=[])
    vars(future).update(
        profiler=lightning.pytorch.profilers.PassThroughProfiler(), save_checkpoint=id
    )
    callback = MetricsCallback(describe=False)
    with capture() as view:
        callback.on_train_start(future, None)
        callback.on_train_batch_start(future, None, torch.ones(2), 0)
        future.global_step = 1
        callback.on_train_batch_end(future, None, {"loss": 3.0}, None, 0)
        callback.on_train_end(future, torch.nn.Module())
    assert pairs(view.history("train/batch_loss")) == [(1, 3)]
    (warning,) = warnings_()
    assert "self.log" in warning


class Dying(Digits):
    """Raises once, when `hook` has been called so many times."""

    def __init__(self, task, hook, calls, error=RuntimeError):
        super().__init__(task)
        counter = itertools.count(1)

        def count(*_):
            if next(counter) == calls:
                raise error

        setattr(self, hook, count)


@pytest.mark.parametrize(
    ("hook", "calls", "lacking"),
    # The sanity check has the first two validation batches.
    [("on_validation_batch_start", 4, "val/loss"), ("on_train_batch_start", 5, "train/loss")],
)
def test_a_pass_that_a_resume_cuts_short_has_no_mean(small, hook, calls, lacking):
    saver = lightning.pytorch.callbacks.OnExceptionCheckpoint(".", "last")
    with pytest.raises(RuntimeError), mlmetrics.init("job", "r"):
        fit(small, Dying(small, hook, calls), [MetricsCallback(), saver], enable_checkpointing=True)
    with mlmetrics.init("job", "r"):
        fit(small, resume="last.ckpt")
    view = mlmetrics.read().run("r")
    assert (len(view.history(lacking)), values(view, "epoch")) == (1, [1, 2])


@pytest.mark.parametrize("in_module", [False, True])
def test_a_validation_that_prunes_its_trial_is_recorded(small, in_module):
    class TrialPruned(Exception):
        pass

    def prune(*_):
        raise TrialPruned

    pruner = lightning.pytorch.callbacks.LambdaCallback(on_validation_end=prune)
    module = Dying(small, "on_validation_epoch_end", int(in_module), TrialPruned)
    with capture() as view, pytest.raises(TrialPruned):
        fit(small, module, [pruner, MetricsCallback()], num_sanity_val_steps=0)
    assert_has(view, {"val/loss": reference(small)["val/loss"][:1]})


def test_a_model_is_freed_after_an_error_though_its_run_stays_open(small):
    module = Dying(small, "on_train_batch_start", 3)
    with contextlib.suppress(RuntimeError):
        fit(small, module)
    reference, module = weakref.ref(module), None
    gc.collect()
    assert reference() is None
