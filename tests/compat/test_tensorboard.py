"""`sync_tensorboard=True`, with each library that writes event files."""

import signal
import sys

import pytest

import mlmetrics
from mlmetrics.compat import wandb
from tests.support import need, pairs, require, run_script, until

WRITERS = ["tensorboardX", "torch.utils.tensorboard"]


def histories():
    return {name: pairs(h) for name, h in mlmetrics.read().run("a").histories().items()}


@pytest.mark.parametrize("library", WRITERS)
def test_a_writer_that_is_left_open_is_recorded_with_its_steps_and_times(library):
    writer_class = require(library).SummaryWriter
    with writer_class("logs", filename_suffix=".old") as earlier:
        earlier.add_scalar("reward", -1, 5)
    with wandb.init(id="a", sync_tensorboard=True) as run:
        writer = writer_class("logs")
        for step in range(100, 3100, 100):
            writer.add_scalar("reward", step / 4, step, walltime=run.start_time + step / 1e4)
        writer.add_text("config", "a table")
        run.log({"score": 1})
    writer.close()
    assert histories() == {"reward": [(s, s / 4) for s in range(100, 3100, 100)], "score": [(0, 1)]}
    first = mlmetrics.read().run("a").history("reward")[0]
    assert (first.timestamp, run.summary["reward"]) == (run.start_time + 0.01, 750)


def test_points_arrive_while_the_script_runs_and_its_classes_are_as_before_afterwards():
    library = require("tensorboardX")
    before = library.event_file_writer.EventFileWriter.__init__, list(sys.meta_path)
    with wandb.init(id="a", sync_tensorboard=True), library.SummaryWriter(flush_secs=0.1) as writer:
        writer.add_scalar("loss", 0.5, 1)
        until(histories)
    assert (library.event_file_writer.EventFileWriter.__init__, sys.meta_path) == before
    assert histories() == {"loss": [(1, 0.5)]}


def test_folders_keep_their_tags_apart_and_a_reopened_file_loses_nothing():
    writer_class = require("tensorboardX").SummaryWriter
    with wandb.init(id="a", sync_tensorboard=True):
        for step, folder in enumerate(["train", "validation", "train", "train"]):
            with writer_class(f"logs/{folder}") as writer:
                writer.add_scalar("loss", step, step)
    assert histories() == {"train/loss": [(0, 0), (2, 2), (3, 3)], "validation/loss": [(1, 1)]}


def test_patch_names_tags_by_their_folder_below_the_root():
    writer_class = require("tensorboardX").SummaryWriter
    wandb.tensorboard.patch(root_logdir="logs")
    with wandb.init(id="a"), writer_class("logs/actor") as writer:
        writer.add_scalar("loss", 1, 3)
    assert histories() == {"actor/loss": [(3, 1)]}


def test_a_writer_from_before_init_is_not_followed_and_that_is_said(warnings_):
    with require("tensorboardX").SummaryWriter() as writer, wandb.init(sync_tensorboard=True):
        writer.add_scalar("loss", 1, 3)
    assert ["created after wandb.init()" in text for text in warnings_()] == [True]


def test_a_late_import_a_forked_childs_writer_and_sigterm():
    need("tensorboardX")
    script = """
        import multiprocessing, os, signal
        from mlmetrics.compat import wandb
        wandb.init(id="a", sync_tensorboard=True)
        from tensorboardX import SummaryWriter

        def work():
            with SummaryWriter("logs", filename_suffix=".child") as writer:
                writer.add_scalar("child", 1, 10)

        child = multiprocessing.get_context("fork").Process(target=work)
        child.start()
        child.join()
        writer = SummaryWriter("logs")
        writer.add_scalar("parent", 2, 20)
        os.kill(os.getpid(), signal.SIGTERM)
        signal.pause()
    """
    run_script(script, status=-signal.SIGTERM)
    assert histories() == {"child": [(10, 1)], "parent": [(20, 2)]}
    assert wandb.init(id="a", resume="must").step == 0


def test_tensorflows_writers():
    tf = require("tensorflow")
    with wandb.init(id="a", sync_tensorboard=True):
        writer = tf.summary.create_file_writer("logs")
        with writer.as_default():
            tf.summary.scalar("loss", 0.5, step=2)
        with tf.Graph().as_default():
            old = tf.compat.v1.summary.FileWriter("logs/old")
        value = tf.compat.v1.Summary.Value(tag="loss", simple_value=0.25)
        old.add_summary(tf.compat.v1.Summary(value=[value]), 3)
    old.close()
    assert histories() == {"loss": [(2, 0.5)], "old/loss": [(3, 0.25)]}
