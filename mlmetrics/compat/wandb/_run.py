"""What `wandb.init()` returns."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from datetime import timedelta
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mlmetrics._process import channel
from mlmetrics._util.log import guard
from mlmetrics.compat.wandb._alerts import AlertLevel, Alerts
from mlmetrics.compat.wandb._history import Rows
from mlmetrics.compat.wandb._media import Watcher
from mlmetrics.compat.wandb._recorder import Recorder
from mlmetrics.compat.wandb._summary import Metric
from mlmetrics.compat.wandb._unsupported import UNSUPPORTED, Placeholder
from mlmetrics.compat.wandb._values import Config, Settings, entries_without_secrets, nested
from mlmetrics.compat.wandb.errors import UsageError

if TYPE_CHECKING:
    from typing_extensions import Self

    from mlmetrics.compat.wandb._events import EventFiles


@dataclass(frozen=True, kw_only=True)
class Identity:
    """What a run's attributes say of it."""

    project: str
    id: str
    name: str | None
    notes: str | None
    tags: tuple[str, ...]
    group: str | None
    job_type: str | None
    entity: str | None
    sweep_id: str | None
    mode: str
    dir: str
    start_time: float
    resumed: bool
    first_step: int = 0


class Run:
    """A wandb run that records to a `mlmetrics.Run`, or with `mode="disabled"` to nothing.

    It can be pickled, and any process may log to it. Only the one that has started it ends it.
    """

    __module__ = "mlmetrics.compat.wandb"  # as pickles name it

    url = project_url = sweep_url = None

    def __init__(
        self,
        recorder: Recorder,
        identity: Identity,
        config: dict[str, Any],
        locked: Collection[str],
        on_finish: Callable[[Run], None],
    ) -> None:
        self._attach(recorder, identity)
        self._on_finish: Callable[[Run], None] | None = on_finish
        self.config = Config(lambda: config, self._log_params, locked)
        if recorder.own:
            self._rows = Rows(recorder, drops_earlier_steps=identity.mode != "shared")
            if identity.resumed:
                self._rows.resume()
            else:
                self._rows.start_anew(identity.first_step)
            self._describe()
            recorder.before_end(self._end)
        self.starting_step = self._rows.step

    def _attach(self, recorder: Recorder, identity: Identity) -> None:
        self._recorder, self._identity = recorder, identity
        self._finished = self._has_ended = False  # by the script's call; in any way
        self._on_finish, self._topic = None, f"wandb config {os.urandom(16).hex()}"
        self._saved_config: dict[str, Any] = {}
        self._events: EventFiles | None = None
        self.project, self.id, self.entity = identity.project, identity.id, identity.entity
        self.group, self.job_type = identity.group, identity.job_type
        self.sweep_id, self.resumed = identity.sweep_id, identity.resumed
        self.start_time, self.starting_step = identity.start_time, 0
        self.disabled, self.offline = identity.mode == "disabled", identity.mode == "offline"
        self.settings = self._settings = Settings(
            mode=identity.mode,
            project=identity.project,
            run_id=identity.id,
            run_name=self.name,
            files_dir=str(self._dir),
        )
        self.summary = Config(lambda: self._rows.summary(), lambda v: self._rows.set_summary(v))

    # These two are made on first use, so that loading a model that holds a run reads no journal.
    @cached_property
    def _rows(self) -> Rows:
        rows = Rows(self._recorder)
        rows.join()
        return rows

    @cached_property
    def config(self) -> Config:
        if (answer := channel.ask(self._topic)) is not None:
            values = json.loads(answer)
        else:  # The run has ended, or is no ancestor's. Its secrets are then redacted.
            view = self._recorder.view()
            values = (nested(view.params) if view else {}) | self._saved_config
        return Config(lambda: values, self._log_params)

    @property
    def name(self) -> str:
        return self._identity.name or self.id

    @name.setter
    def name(self, name: str) -> None:
        self._identity = replace(self._identity, name=name and str(name))
        self._describe()

    @property
    def notes(self) -> str | None:
        return self._identity.notes

    @notes.setter
    def notes(self, notes: str) -> None:
        self._identity = replace(self._identity, notes=notes and str(notes))
        self._describe()

    @property
    def tags(self) -> tuple[str, ...]:
        return self._identity.tags

    @tags.setter
    def tags(self, tags: Iterable[str]) -> None:
        self._identity = replace(self._identity, tags=tuple(map(str, tags)))
        self._recorder.set_labels(tags=",".join(self.tags))

    @property
    def step(self) -> int:
        """The step that the next `log()` adds to."""
        return self._rows.step

    @property
    def path(self) -> str:
        return "/".join(filter(None, (self.entity, self.project, self.id)))

    @property
    def dir(self) -> str:
        """A directory for the script's own files. Nothing reads it."""
        self._dir.mkdir(parents=True, exist_ok=True)
        return str(self._dir)

    @property
    def _dir(self) -> Path:
        return Path(self._identity.dir, "wandb", f"run-{self.id}", "files")

    @property
    def _attach_id(self) -> str:
        """What Lightning passes to `wandb.attach()` in the processes that it spawns."""
        return json.dumps(self.__getstate__())

    def _label(self, *args: Any, **kwargs: Any) -> None:
        """Transformers calls this, for wandb's telemetry."""

    def get_url(self) -> None:
        """A run has no web page."""

    get_project_url = get_sweep_url = get_url

    def project_name(self) -> str:
        return self.project

    def log(self, data: Mapping[str, Any], step: Any = None, commit: bool | None = None) -> None:
        """Add values to the step's row. With neither `step` nor `commit`, the row is committed."""
        if self._finished:
            raise UsageError(f"run {self.id!r} has finished; start another with wandb.init()")
        self._rows.log(data, step, commit)

    def watch(
        self,
        models: Any,
        criterion: Any = None,
        log: str | None = "gradients",
        log_freq: int = 1000,
        idx: int | None = None,
        log_graph: bool = False,
    ) -> None:
        """Record "gradients", "parameters" or "all" of PyTorch models, every `log_freq` updates."""
        self.unwatch(models)
        for model in models if isinstance(models, list | tuple) else [models]:
            number = len(self._watchers) if idx is None else idx
            prefix = f"graph_{number}" if number else ""
            self._watchers.append(Watcher(model, log, log_freq, prefix, self._rows.add_media))
        self._recorder.before_end(self.unwatch)

    def unwatch(self, models: Any = None) -> None:
        """End the watch of these models, or of all."""
        given = models if isinstance(models, list | tuple) else [models]
        for watcher in list(self._watchers):
            if models is None or any(watcher.model is model for model in given):
                watcher.remove()
                self._watchers.remove(watcher)

    @cached_property
    def _watchers(self) -> list[Watcher]:
        return []

    def define_metric(
        self,
        name: str,
        step_metric: str | Metric | None = None,
        step_sync: bool | None = None,
        hidden: bool | None = None,
        summary: str | None = None,
        goal: str | None = None,
        overwrite: bool | None = None,
    ) -> Metric:
        """`step_metric` gives a metric's steps. `goal` or `summary` can make it the objective."""
        axis = step_metric.name if isinstance(step_metric, Metric) else step_metric
        kinds = tuple(kind.strip() for kind in summary.lower().split(",")) if summary else ()
        metric = Metric(name, axis, kinds, goal, step_sync)
        return self._rows.define(metric, overwrite=bool(overwrite))

    def alert(
        self,
        title: str,
        text: str,
        level: str | AlertLevel | None = None,
        wait_duration: float | timedelta | None = None,
    ) -> None:
        """Record an alert, unless one of this title came within its `wait_duration`, a minute."""
        self._alerts.send(title, text, level, wait_duration)

    @cached_property
    def _alerts(self) -> Alerts:
        return Alerts(self._recorder.run)

    def sync_tensorboard(self, root: str | None = None) -> None:
        """Record what TensorBoard writers write, if they are created from now on."""
        from mlmetrics.compat.wandb._events import EventFiles

        if self._recorder.run:
            self._events = self._events or EventFiles(self._recorder, self._rows)
            self._events.follow(root)

    def finish(self, exit_code: int | None = None, quiet: bool | None = None) -> None:
        """End the run. An `exit_code` other than 0 makes it `failed`."""
        if not (self._close() and (run := self._recorder.own)):
            return
        if exit_code:
            error = SystemExit(exit_code)
            error.__context__ = sys.exc_info()[1]  # In an `except` block, that says more.
            self._recorder.fail(error)
        run.finish("failed" if exit_code else None)

    join = finish

    def __enter__(self) -> Self:
        if run := self._recorder.own:
            run.__enter__()
        return self

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        self._close()
        if run := self._recorder.own:
            run.__exit__(kind, error, traceback)

    def __getattr__(self, name: str) -> Placeholder:
        if name not in UNSUPPORTED:
            raise AttributeError(f"a run of mlmetrics.compat.wandb has no attribute {name!r}")
        return Placeholder(name)

    def __getstate__(self) -> dict[str, Any]:
        # This may become a saved model, so a child process asks for the config's secrets.
        config = self._saved_config
        if self._recorder.own or self.disabled:
            with suppress(ValueError):  # It may contain itself.
                whole = json.dumps(self.config.as_dict(), default=str, skipkeys=True)
                config = entries_without_secrets(json.loads(whole))
                if config != json.loads(whole) and not self._has_ended:
                    channel.offer(self._topic, lambda _: whole)
        journal = self._recorder.directory and str(self._recorder.directory)
        own = {"journal": journal, "topic": self._topic, "config": config}
        return {"version": 1, **own, **asdict(self._identity)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        fields = {name: state[name] for name in Identity.__dataclass_fields__}
        identity = Identity(**{**fields, "tags": tuple(state["tags"])})
        self._attach(Recorder(state["journal"] and Path(state["journal"])), identity)
        self._topic, self._saved_config = state["topic"], state["config"]

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, copied: object) -> Self:
        return self  # A copied model or callback must go on logging to this run.

    def __repr__(self) -> str:
        return f"Run(project={self.project!r}, id={self.id!r}, name={self.name!r})"

    def _log_params(self, params: dict[str, Any]) -> None:
        if run := self._recorder.run:
            run.log_params(params)

    def _describe(self) -> None:
        if run := self._recorder.run:
            run.describe(name=self._identity.name or None, note=self._identity.notes or None)

    def _close(self) -> bool:
        if self._finished:
            return False
        self._finished = True
        if self._recorder.own:
            self._end()
        else:
            if self._events and self._identity.mode == "shared":
                self._events.end()
            self._rows.flush()
        if self._on_finish:
            self._on_finish(self)
        return True

    def _end(self) -> None:
        """The last chance to record, in the process that owns the run."""
        if self._has_ended:
            return
        self._has_ended = True
        with guard("ending a wandb run"):
            if self._events:
                self._events.end()
            self._rows.end()
        self._recorder.shared.remove()
        channel.withdraw(self._topic)
