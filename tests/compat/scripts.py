"""Scripts as wandb's users write them. Each takes the module, and returns what it has looked at.

`python scripts.py MODULE` runs them all, and prints the results as JSON.
"""

import argparse
import importlib
import json
import os
import sys
import typing
from pathlib import Path

import numpy as np


def quickstart(wandb):
    args = argparse.Namespace(batch_size=32, optimizer="adam")
    wandb.init(
        project="digits",
        id="quickstart",
        name="first try",
        notes="with momentum",
        tags=["baseline", "cpu"],
        group="sweep-1",
        config={"lr": 0.5, "model": {"layers": [64, 10]}},
    )
    wandb.config.update(args)
    wandb.config.epochs = 3
    wandb.config["seed"] = 7
    wandb.config.setdefaults({"lr": 9, "dropout": 0.1})
    for epoch in range(wandb.config.epochs):
        loss = wandb.config.lr / (epoch + 1)
        wandb.log({"loss": loss, "acc": np.float32(epoch / 4), "done": epoch == 2, "n": epoch})
    wandb.log({"loss": float("nan")})
    wandb.log({"loss": 0.125})
    wandb.run.summary["best_acc"] = 0.75
    wandb.summary.update({"acc": 0.625})
    run = wandb.run
    seen = [run.name, run.id, run.project, run.notes, list(run.tags), run.group, run.resumed]
    seen += [dict(wandb.config), wandb.config.model["layers"], "lr" in wandb.config, run.step]
    seen += [wandb.config.get("absent", 1), hasattr(wandb.config, "absent"), summary(run)]
    wandb.finish()
    return [*seen, wandb.run]


def steps_and_commits(wandb):
    with wandb.init(project="digits", id="steps_and_commits") as run:
        run.log({"a": 1}, commit=False)
        run.log({"b": 2}, commit=False)
        run.log({"a": 3})
        run.log({"a": 4}, step=5)
        run.log({"b": 5}, step=5)
        run.log({"a": 6}, step=5)
        run.log({"a": 7}, step=3)  # It goes back.
        run.log({"c": 8})
        run.log({"c": 9}, step=5)  # That row has been committed.
        run.log({"a": 10}, step=8, commit=True)
        run.log({"a": 11}, step=2, commit=True)
        run.log({})
        run.log({"b": 12})
        run.log({"c": 13}, step=20)
        run.log({"b": 14}, commit=False)
    return [wandb.run]


def nested(wandb):
    run = wandb.init(project="digits", id="nested")
    for step in range(3):
        run.log({"train": {"loss": 1 / (step + 1), "by": {"class0": step}}}, commit=False)
        run.log({"train": {"acc": step / 4}, "val/loss": 2 / (step + 1), "phase": "fit"})
    seen = [run.summary["train"]["loss"], run.summary["phase"], summary(run)]
    run.finish()
    return seen


def custom_axes(wandb):
    run = wandb.init(project="digits", id="custom_axes")
    epoch_axis = wandb.define_metric("epoch")
    wandb.define_metric("val/*", step_metric=epoch_axis)
    wandb.define_metric("loss", summary="min")
    wandb.define_metric("loss", summary="mean")
    run.define_metric("val/acc", step_metric="epoch", summary="max,last")
    run.define_metric("noise", summary="none")
    for epoch, accuracy in enumerate([0.5, 0.75, 0.625], 1):
        for batch in range(4):
            wandb.log({"loss": abs(2 - epoch) + batch / 4, "noise": batch})
        wandb.log({"val/acc": accuracy, "epoch": epoch})
        wandb.log({"val/loss": 1 - accuracy})  # It takes the latest epoch.
    seen = [summary(run)]
    wandb.finish(exit_code=1)
    return seen


def media(wandb):
    run = wandb.init(project="digits", id="media")
    image = wandb.Image(np.zeros((4, 4), dtype="uint8"), caption="a digit")
    table = wandb.Table(columns=["digit", "score"])
    table.add_data(3, 0.5)
    wandb.log({"loss": 0.5, "example": image, "examples": [image, image]})
    wandb.log({"weights": wandb.Histogram([1, 2, 3]), "loss": 0.25})
    artifact = wandb.Artifact("model", type="model")
    with artifact.new_file("weights.txt") as file:
        file.write("0.5")
    run.log_artifact(artifact, aliases=["best"])
    with open(f"{run.dir}/notes.txt", "w") as file:
        file.write("kept by the script")
    seen = [isinstance(image, wandb.Image), isinstance(table, wandb.Image)]
    run.finish()
    return seen


def disabled(wandb):
    run = wandb.init(project="digits", id="disabled", mode="disabled", config={"lr": 0.1})
    wandb.log({"loss": 1.0})
    wandb.run.summary["best"] = 2
    seen = [run.disabled, wandb.config.lr]
    wandb.finish()
    return seen


def out_of_order(wandb):
    seen = []
    for call in (lambda: wandb.log({"loss": 1}), lambda: wandb.config.update({"lr": 1})):
        try:
            call()
        except wandb.Error:
            seen.append("raises")
    first = wandb.init(project="digits", id="out_of_order")
    seen.append(wandb.init(project="digits") is first)
    try:
        wandb.log(0.5)
    except TypeError:
        seen.append("raises")
    wandb.log({"loss": 1})
    first.finish()
    return seen


def unfinished(wandb):
    """Last, as the process ends with its row uncommitted."""
    wandb.init(project="digits", id="unfinished")
    for step in (10, 20):
        wandb.log({"loss": 1 / step}, step=step)
    return []


def introspection(wandb):
    settings = wandb.Settings(silent=True)
    settings.mode = "offline"
    run = wandb.init(id="introspection", project="p", config={"lr": 1}, settings=settings)
    wandb.termwarn("a warning of the script's own")
    wandb.log({"loss": 1}, step=3, commit=True)
    seen = [run.settings.mode, run.settings.project, run.start_time > 0, wandb.config._items["lr"]]
    seen += [isinstance(run, wandb.sdk.wandb_run.Run), isinstance(run.config, wandb.Config)]
    seen += [run.summary["_step"], run.summary["_timestamp"] > 0, wandb.__version__ > "0.2"]
    run.finish()
    return seen


def config_sources(wandb):
    Path("config-defaults.yaml").write_text("epochs: {value: 7}\nwidth: {desc: units, value: 8}\n")
    Path("trial.yaml").write_text("wandb_version: 1\nlr: {value: 0.25}\nopt: {value: {beta: 1}}\n")
    os.environ["WANDB_SWEEP_PARAM_PATH"] = "trial.yaml"
    wandb.teardown()  # wandb reads its variables once.
    given = {"lr": 0.5, "width": 16, "opt": {"beta": 0, "name": "adam"}}
    with wandb.init(project="digits", id="config_sources", config=given) as run:
        run.config.update({"lr": 9, "seed": 1}, allow_val_change=True)
        run.log({"loss": run.config.lr})
        seen = [dict(run.config)]
    os.remove("config-defaults.yaml")
    del os.environ["WANDB_SWEEP_PARAM_PATH"]
    wandb.teardown()
    return seen


def types(wandb):
    def plot(image: wandb.Image | None, run: wandb.sdk.wandb_run.Run | None) -> list[wandb.Table]:
        return []

    seen = [typing.Optional[wandb.Artifact] is not None, len(typing.get_type_hints(plot))]  # noqa: UP045
    errors = wandb.errors
    kinds = errors.Error, errors.UsageError, errors.CommError, errors.AuthenticationError
    kinds += wandb.UsageError, wandb.CommError, errors.UnsupportedError
    seen += [[issubclass(one, other) for one in kinds for other in kinds]]
    seen += [isinstance(kind, type) for kind in (wandb.Api, wandb.Settings, wandb.sdk.Config)]
    with wandb.init(project="digits", id="types") as run:
        run.log({"loss": 1})
        seen += [isinstance(run, wandb.wandb_sdk.wandb_run.Run)]
    return seen


def summary(run):
    def plain(value):
        return {k: plain(value[k]) for k in value.keys()} if hasattr(value, "keys") else value  # noqa: SIM118

    return {key: value for key, value in plain(run.summary).items() if not key.startswith("_")}


SCRIPTS = (
    *(quickstart, steps_and_commits, nested, custom_axes, media, disabled, out_of_order),
    *(introspection, config_sources, types),
    unfinished,
)

if __name__ == "__main__":
    module = importlib.import_module(sys.argv[1])
    print(json.dumps({script.__name__: script(module) for script in SCRIPTS}))
