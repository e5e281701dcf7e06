"""What `wandb.init()` returns."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import mlmetrics
from mlmetrics._core.handle import live_of
from mlmetrics._model import Objective
from mlmetrics.compat.wandb._config import Settings, Values
from mlmetrics.compat.wandb._history import Metric, Rows
from mlmetrics.compat.wandb._unsupported import UNSUPPORTED, Error, Placeholder, warnings

if TYPE_CHECKING:
    from typing_extensions import Self

    from mlmetrics.readers import RunView


@dataclass(frozen=True, kw_only=True)
class Identity:
    """What `init` was told of a run."""

    project: str
    id: str
    name: str | None
    notes: str | None
    tags: tuple[str, ...]
    group: str | None
    job_type: str | None
    entity: str | None
    mode: str
    dir: str


class Run:
    """A wandb run that records to a `mlmetrics.Run`, or with `mode="disabled"` to nothing."""

    url = project_url = sweep_id = sweep_url = None

    def __init__(
        self,
        run: mlmetrics.Run | None,
        identity: Identity,
        config: dict[str, Any],
        earlier: RunView | None,
        on_finish: Callable[[Run], None],
    ) -> None:
        self._run, self._on_finish, self._finished = run, on_finish, False
        self._dir = Path(identity.dir, "wandb", f"run-{identity.id}", "files").absolute()
        self._rows = Rows(self._record, self._set_objective)
        self._name, self._notes = identity.name, identity.notes
        self.project, self.id, self.entity = identity.project, identity.id, identity.entity
        self.group, self.job_type, self._tags = identity.group, identity.job_type, identity.tags
        self.disabled, self.offline = run is None, identity.mode == "offline"
        self.settings = self._settings = Settings(
            mode=identity.mode, project=identity.project, run_id=identity.id
        )
        self.start_time = time.time()
        self.resumed = earlier is not None
        if earlier is not None:
            self._rows.restore(earlier.histories())
            self._name, self._notes = self._name or earlier.name, self._notes or earlier.note
            config = {**_nested(earlier.params), **config}
        self.starting_step = self._rows.step
        self.config = Values(config, run.log_params if run else None)
        self.summary = Values(self._rows.summary, self._rows.set_summary)
        self._describe()
        if run:
            live_of(run).on_end.append(self._rows.flush)

    @property
    def name(self) -> str:
        return self._name or self.id

    @name.setter
    def name(self, name: str) -> None:
        self._name = name
        self._describe()

    @property
    def notes(self) -> str | None:
        return self._notes

    @notes.setter
    def notes(self, notes: str) -> None:
        self._notes = notes
        self._describe()

    @property
    def tags(self) -> tuple[str, ...]:
        return self._tags

    @tags.setter
    def tags(self, tags: Iterable[str]) -> None:
        self._tags = tuple(tags)
        warnings.warn("tags", "Tags set after wandb.init() are not recorded; pass it tags=.")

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

    def get_url(self) -> None:
        """A run has no web page."""

    get_project_url = get_sweep_url = get_url

    def project_name(self) -> str:
        return self.project

    def log(self, data: Mapping[str, Any], step: Any = None, commit: bool | None = None) -> None:
        """Add values to the step's row. With neither `step` nor `commit`, the row is committed."""
        if self._finished:
            raise Error(f"run {self.id!r} has finished; start another with wandb.init()")
        self._rows.log(data, step, commit)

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

    def finish(self, exit_code: int | None = None, quiet: bool | None = None) -> None:
        """End the run. An `exit_code` other than 0 makes it `failed`."""
        if not (self._close() and self._run):
            return
        if exit_code:
            error = SystemExit(exit_code)
            error.__context__ = sys.exc_info()[1]  # In an `except` block, that says more.
            live_of(self._run).outcome.fail(error)
        self._run.finish("failed" if exit_code else None)

    join = finish

    def __enter__(self) -> Self:
        if self._run:
            self._run.__enter__()
        return self

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        self._close()
        if self._run:
            self._run.__exit__(kind, error, traceback)

    def __getattr__(self, name: str) -> Placeholder:
        if name not in UNSUPPORTED:
            raise AttributeError(f"a run of mlmetrics.compat.wandb has no attribute {name!r}")
        return Placeholder(name)

    def __deepcopy__(self, copied: object) -> Self:
        return self  # A copied model or callback must go on logging to this run.

    def __repr__(self) -> str:
        return f"Run(project={self.project!r}, id={self.id!r}, name={self.name!r})"

    def _record(self, values: Mapping[str, float], step: int) -> None:
        if self._run:
            self._run.log_many(values, step)

    def _describe(self) -> None:
        if self._run:
            name, note = (str(text) if text else None for text in (self._name, self._notes))
            self._run.describe(name=name, note=note)

    def _set_objective(self, objective: Objective) -> None:
        if self._run:
            self._run.describe(objective=objective, default=True)

    def _close(self) -> bool:
        if self._finished:
            return False
        self._finished = True
        self._rows.flush()
        self._on_finish(self)
        return True


def _nested(params: Mapping[str, Any]) -> dict[str, Any]:
    """Undoes the flattening of params."""
    config: dict[str, Any] = {}
    for name, value in params.items():
        branch, rest = config, name
        while "." in rest and isinstance(branch.setdefault(rest.partition(".")[0], {}), dict):
            branch, rest = branch[rest.partition(".")[0]], rest.partition(".")[2]
        branch[rest] = value
    return config
