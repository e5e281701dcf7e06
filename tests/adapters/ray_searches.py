"""Searches on a Ray cluster of two nodes. Run it where the only network is loopback.

It leaves what Tune and the gateway have seen in seen.pickle.
"""

import faulthandler
import os
import pickle
import runpy
import signal
import socket
import tempfile
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import ray
from ray import tune
from ray.cluster_utils import Cluster
from ray.tune.schedulers import ASHAScheduler

import mlmetrics
from mlmetrics.adapters.ray import trial_run
from tests.support import ROOT
from tests.support.servers import Gateway

HERE = Path.cwd()
FRAMEWORKS = ("keras", "torch", "tensorflow")
# Of the first weights. ASHA stops the worst at the first rung, and the next worst at the second.
SCALES = (4, 1, 30, 3.5)


def digits(config):
    from tests.adapters.digits import Task
    from tests.adapters.trainers import TRAINERS

    task = Task(samples=96, epochs=5)
    task.weights *= config["scale"]
    with trial_run(config, "val/loss"):
        TRAINERS[config["framework"]](task)


def on_a_node(config):
    """Each node has a directory of its own. The trial reports for itself."""
    directory = HERE / "nodes" / ray.get_runtime_context().get_node_id()
    with trial_run(config, None, dir=directory, pushgateway=config["gateway"]):
        for step in range(1, 5):
            mlmetrics.log("loss", config["loss"], step)
            tune.report({"loss": config["loss"], "step": step})


def interrupted(config):
    """Its first attempt ends at step 3, and its latest checkpoint, if it has one, is of step 2."""
    how, step, mark = config["how"], 0, HERE / f"began-{config['how']}"
    attempt = 2 if mark.exists() else 1
    earlier = mlmetrics.read(HERE / ".mlmetrics").runs("restarts")
    mark.write_text("".join(f"{v.state} {v.error}" for v in earlier if v.params["how"] == how))
    if checkpoint := tune.get_checkpoint():
        with checkpoint.as_directory() as directory:
            step = int(Path(directory, "step").read_text())

    def save(directory):
        if (attempt, step) == (1, 3):
            if how == "moved":
                os.kill(os.getpid(), signal.SIGKILL)
            raise OSError("the disk is full")
        Path(directory, "step").write_text(str(step))

    options = {} if how == "reported" else {"save": save}
    if how == "moved" and attempt == 1:
        options["dir"] = HERE / "lost-node"
    with trial_run(config, "loss", **options):
        while step < 4:
            step += 1
            mlmetrics.log("loss", attempt, step)
            if (attempt, step) == (1, 3):
                raise MemoryError("out of memory")
            if how == "reported" and step == 2:
                with tempfile.TemporaryDirectory() as directory:
                    save(directory)
                    tune.report({}, checkpoint=tune.Checkpoint.from_directory(directory))


def deferred(config):
    """It notes the epoch of each checkpoint, and the last one that it has begun."""
    import jax

    work = jax.jit(lambda x: jax.lax.fori_loop(0, 8, lambda _, y: jax.numpy.tanh(y @ y), x).mean())

    def save(directory):
        with open(HERE / "saved-at", "a") as file:
            print(epoch, file=file)

    with trial_run(config, "loss", save=save, defer=True):
        for epoch in range(1, 30):
            (HERE / "begun").write_text(str(epoch))
            mlmetrics.log("other", work(jax.numpy.ones((300, 300))), epoch)
            mlmetrics.log("loss", work(jax.numpy.ones((300, 300))), epoch)


def worker(config):
    """A script as Ray Train's users write it, with no finish()."""
    mlmetrics.init("train", config["id"])
    mlmetrics.log("loss", 0.5, 1)
    if config["id"] == "raises":
        raise MemoryError("out of memory")


def train_workers():
    from ray import train
    from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

    for name in ("returns", "raises"):
        where = train.RunConfig(name=name, storage_path=str(HERE / "results"))
        with suppress(train.TrainingFailedError):
            DataParallelTrainer(worker, train_loop_config={"id": name}, run_config=where).fit()


class Reports(tune.Callback):
    """Not the results' own table, from which a restart can drop rows that were not yet synced."""

    def __init__(self):
        self.of_trial = defaultdict(list)

    def on_trial_result(self, iteration, trials, trial, result, **_):
        for name in result.keys() & {"val/loss", "loss"}:
            self.of_trial[trial.trial_id].append((result["step"], result[name]))


def search(name, trainable, space, *, failures=0, stop=None, **options):
    """Each trial's id, its reports of the loss, and its error."""
    reports = Reports()
    results = tune.Tuner(
        trainable,
        param_space=space,
        tune_config=tune.TuneConfig(max_concurrent_trials=1, **options),
        run_config=tune.RunConfig(
            name=name,
            storage_path=str(HERE / "results"),
            failure_config=tune.FailureConfig(max_failures=failures),
            stop=stop,
            verbose=0,
            callbacks=[reports],
        ),
    ).fit()
    trials = {}
    for result in results:
        trial_id = result.metrics["trial_id"]
        trials[trial_id] = reports.of_trial[trial_id], repr(result.error)
    return trials


def asha(metric, **options):
    return ASHAScheduler(metric=metric, mode="min", reduction_factor=2, **options)


def main(gateway):
    seen = {}
    for framework in FRAMEWORKS:
        space = {"framework": framework, "scale": tune.grid_search(SCALES)}
        scheduler = asha("val/loss", time_attr="step", grace_period=3)
        seen[framework] = search(framework, digits, space, scheduler=scheduler, reuse_actors=True)

    # Without `reuse_actors`, Ray kills the process of a trial that it stops.
    placed = tune.with_resources(on_a_node, lambda config: {"CPU": 1, config["node"]: 1})
    space = {
        "node": tune.grid_search(["first", "second"]),
        "loss": tune.sample_from(lambda config: 1 if config["node"] == "first" else 2),
        "gateway": gateway.url,
    }
    seen["nodes"] = search("nodes", placed, space, scheduler=asha("loss", grace_period=2))
    seen["gateway"] = mlmetrics.read(gateway.url).runs()

    space = {"how": tune.grid_search(["saved", "reported", "moved"])}
    seen["restarts"] = search("restarts", interrupted, space, failures=1, reuse_actors=True)
    search("deferred", deferred, {}, stop={"training_iteration": 3})
    train_workers()
    Path("seen.pickle").write_bytes(pickle.dumps(seen))
    runpy.run_path(str(ROOT / "integrations/examples/ray/tune_digits.py"))["main"](["--trials=1"])


if __name__ == "__main__":
    assert not [name for _, name in socket.if_nameindex() if name.startswith(("eth", "en", "wl"))]
    faulthandler.dump_traceback_later(780)  # just before the test gives up, to show where it hangs
    cluster, small = Cluster(), {"num_cpus": 1, "object_store_memory": 80 * 2**20}
    cluster.add_node(resources={"first": 1}, include_dashboard=False, **small)
    cluster.add_node(resources={"second": 1}, **small)
    ray.init(cluster.address)
    with Gateway("gateway") as gateway:
        main(gateway)
    os._exit(0)  # The nodes end with the namespace, where Ray's own shutdown takes a minute.
