"""Lightning's logger. A logger is shown too little, so it adds the callback to its Trainer."""

from __future__ import annotations

import os
from collections.abc import Mapping
from itertools import chain, repeat
from typing import Any
from urllib.parse import quote

from typing_extensions import Unpack

import mlmetrics
from mlmetrics._host.patches import MethodPatch
from mlmetrics._model.description import CHECKS
from mlmetrics._model.scalars import flatten_values, not_as_text
from mlmetrics.adapters._common.adapter_options import AdapterOptions
from mlmetrics.adapters._common.tracker import EpochTracker
from mlmetrics.adapters.lightning._callback import (
    MetricsCallback,
    fail_run,
    has_callback,
    prepare_run,
)
from mlmetrics.adapters.lightning._launch import Launched
from mlmetrics.adapters.lightning._packages import Logger, classes, locals_of


class MetricsLogger(Launched, Logger):
    """Records what `MetricsCallback` does, as `Trainer(logger=MetricsLogger())`.

    `name` is the run's. Checkpoints go to `<save_dir>/<job>/<run id>`, by default in the Trainer's
    `lightning_logs`. docs/guide/metrics.md describes the options that all adapters share.
    """

    _UNDER_WAY = ("_last_run", "_attached", "log_metrics")
    _last_run: mlmetrics.Run | None = None
    _attached = False  # to a call of a Trainer that is under way

    def __init__(
        self,
        *,
        name: str | None = None,
        save_dir: str | os.PathLike[str] | None = None,
        **options: Unpack[AdapterOptions],
    ) -> None:
        super().__init__(**options)
        self._run_name = None if name is None else CHECKS["name"](name, "name")
        self._save_dir = save_dir and os.fspath(save_dir)
        self._root = "."

    @property
    def name(self) -> str:
        return _folder(self._run().job)

    @property
    def version(self) -> str:
        return _folder(self._run().run_id)

    @property
    def save_dir(self) -> str:
        return str(self._save_dir or os.path.join(self._root, "lightning_logs"))

    @property
    def log_dir(self) -> str:
        return os.path.join(self.save_dir, self.name, self.version)

    @property
    def experiment(self) -> mlmetrics.Run:
        """The run. A Trainer asks for it just before it sets its callbacks up."""
        if not self._attached and (trainer := locals_of("_call_setup_hook").get("trainer")):
            self._attach(trainer)
        return self._run()

    def log_graph(self, model: Any, input_array: Any = None) -> None:
        if not self._attached and (trainer := locals_of("_log_hyperparams").get("trainer")):
            self._attach(trainer)

    def log_hyperparams(self, params: Any, *_: Any, **__: Any) -> None:
        if not locals_of("_log_hyperparams"):  # The callback has the Trainer's, as defaults.
            self._run().log_params(params)

    def log_metrics(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        # While a Trainer trains or evaluates, the callback listens to this method.
        if not isinstance(vars(self).get("log_metrics"), MethodPatch):
            self._log({name: not_as_text(each) for name, each in flatten_values(metrics)}, step)

    def log_image(self, key: str, images: Any, step: int | None = None, **each: Any) -> None:
        """Record a list of images. As with WandbLogger, `caption` has one for each of them."""
        captions = chain(each.get("caption") or (), repeat(None))
        shown = [
            image
            if isinstance(image, mlmetrics.media.Image)
            else mlmetrics.media.Image(image, caption=text)
            for image, text in zip(images, captions, strict=False)
        ]
        self._log({key: shown}, step)

    def log_table(
        self,
        key: str,
        columns: Any = None,
        data: Any = None,
        dataframe: Any = None,
        step: int | None = None,
    ) -> None:
        """Record the rows `data` under the names `columns`, or a data frame."""
        rows = data if dataframe is None else dataframe
        self._log({key: mlmetrics.media.Table(rows, columns=columns)}, step)

    def log_text(self, key: str, *args: Any, text: str | None = None, **more: Any) -> None:
        """Record a string, as in `log_text(key, text, step)`, or a table as WandbLogger does."""
        if args and isinstance(args[0], str):
            text, args = args[0], args[1:]
        if text is None:
            return self.log_table(key, *args, **more)
        self._log({key: mlmetrics.media.Text(text)}, args[0] if args else more.get("step"))

    def finalize(self, status: str) -> None:
        # The callback knows of an exception, unless it came first or in a spawned process.
        if not self._attached and (call := locals_of("_interrupt")):
            fail_run(self._options, call["trainer"], call["exception"])
        self._attached = False

    def _log(self, values: Mapping[str, Any], step: int | None) -> None:
        self._run().log_many(EpochTracker(**self._options).named(values), step)

    def _run(self) -> mlmetrics.Run:
        """A run that has finished stays until there is another: its folder is still asked for."""
        run = (
            EpochTracker(**self._options).existing_run or self._last_run or mlmetrics.current_run()
        )
        if run is not self._last_run:
            self._last_run = run
            if self._run_name and not self._attached:
                run.describe(name=self._run_name, default=True)
        return run

    def _attach(self, trainer: Any) -> None:
        self._attached, self._root = True, trainer.default_root_dir
        if trainer.state.fn != "predict":
            self._last_run = prepare_run(self._options, trainer)
            self._last_run.describe(name=self._run_name, default=True)
        if not has_callback(trainer, self._options["prefix"]):
            # A checkpoint should hold the values of its own step.
            callbacks, savers = trainer.callbacks, classes("callbacks", "Checkpoint")
            at = next((i for i, c in enumerate(callbacks) if isinstance(c, savers)), len(callbacks))
            callbacks.insert(at, MetricsCallback(**self._options))


def _folder(name: str) -> str:
    return quote(name, safe=" =,+@") if name.strip(".") else name.replace(".", "%2E")
