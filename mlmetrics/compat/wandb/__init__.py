"""wandb's interface for logging, recorded by mlmetrics: `from mlmetrics.compat import wandb`.

docs/migrating.md says what differs. Nothing here imports wandb or contacts its servers.
"""

from __future__ import annotations

import os
import secrets
import sys
from collections.abc import Iterable, Mapping
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import mlmetrics
from mlmetrics._util.checks import one_of
from mlmetrics._util.env import env
from mlmetrics.compat.wandb import _config, _unsupported
from mlmetrics.compat.wandb._history import Metric
from mlmetrics.compat.wandb._run import Identity, Run
from mlmetrics.compat.wandb._unsupported import Error

if TYPE_CHECKING:
    from mlmetrics.readers import RunView

__all__ = [
    "Error",
    "Run",
    "config",
    "define_metric",
    "finish",
    "init",
    "log",
    "login",
    "run",
    "summary",
]

# The current run, and its config and summary.
run: Run | None = None
config = _config.before_init("config")
summary = _config.before_init("summary")

# The release of wandb whose interface this follows, for scripts that check it.
__version__ = "0.32.0"

# Names that scripts use in annotations and isinstance().
Config = _config.Values
wandb_run = SimpleNamespace(Run=Run)
sdk = wandb_sdk = SimpleNamespace(wandb_run=wandb_run, wandb_config=SimpleNamespace(Config=Config))

Settings = _config.Settings
util = SimpleNamespace(generate_id=lambda length=8: secrets.token_hex(length)[:length])
errors = SimpleNamespace(Error=Error, UsageError=Error, CommError=Error)

_NEEDS_SERVER = ("Api", "agent", "controller", "sweep")
_CHANGES_WHAT_IS_RECORDED = ("fork_from", "resume_from", "sync_tensorboard", "tensorboard")


def init(
    entity: str | None = None,
    project: str | None = None,
    *,
    name: str | None = None,
    id: str | None = None,
    config: Any = None,
    tags: Iterable[str] | None = None,
    notes: str | None = None,
    group: str | None = None,
    job_type: str | None = None,
    resume: bool | str | None = None,
    mode: str | None = None,
    reinit: bool | str | None = None,
    dir: str | os.PathLike[str] | None = None,
    config_include_keys: Iterable[str] | None = None,
    config_exclude_keys: Iterable[str] | None = None,
    **others: Any,
) -> Run:
    """Start a run. `project` is the job and `config` the params; `tags` and `group` are labels.

    An argument that is left out comes from wandb's variable for it, such as WANDB_PROJECT.
    """
    if run is not None and reinit != "create_new":
        in_notebook = "ipykernel" in sys.modules
        if reinit in (False, "return_previous") or (
            reinit in (None, "default") and not in_notebook
        ):
            message = (
                "wandb.init() returns the run under way. For another, call wandb.finish() first."
            )
            _unsupported.warnings.warn("reinit", message)
            return run
        run.finish()
    for option in filter(others.get, _CHANGES_WHAT_IS_RECORDED):
        _unsupported.warnings.warn(option, f"wandb.init({option}=) does nothing in mlmetrics.")
    settings = _config.to_dict(others.get("settings"))
    mode = mode or settings.get("mode") or env("WANDB_MODE") or "online"
    one_of(mode, "mode", ("online", "offline", "disabled", "shared", "dryrun", "run"))
    if (env("WANDB_DISABLED") or "").lower() in ("true", "1"):
        mode = "disabled"
    params = _chosen(_config.to_dict(config), config_include_keys, config_exclude_keys)
    project, id = project or env("WANDB_PROJECT"), id or env("WANDB_RUN_ID")
    name, notes = name or env("WANDB_NAME"), notes or env("WANDB_NOTES")
    tags = env("WANDB_TAGS") if tags is None else tags
    tags = tuple(filter(None, tags.split(",") if isinstance(tags, str) else map(str, tags or ())))
    group, job_type = group or env("WANDB_RUN_GROUP"), job_type or env("WANDB_JOB_TYPE")
    started = earlier = None
    if mode != "disabled":
        resume = "auto" if resume is True else resume or env("WANDB_RESUME")
        earlier = _earlier_run(project, id, resume)
        # As in wandb, an id that is used again without `resume` starts that run's history anew.
        anew = earlier is not None and not resume
        labels = {"tags": ",".join(tags), "group": group, "job_type": job_type}
        started = (mlmetrics.Run if reinit == "create_new" else mlmetrics.init)(
            earlier.job if earlier else project,
            earlier.run_id if earlier else id,
            params=params,
            labels={key: str(value) for key, value in labels.items() if value},
            resume_step=-1 if anew else None,
        )
        project, id, earlier = started.job, started.run_id, None if anew else earlier
    identity = Identity(
        project=project or "uncategorized",
        id=id or util.generate_id(),
        name=name,
        notes=notes,
        tags=tags,
        group=group,
        job_type=job_type,
        entity=entity,
        mode=mode,
        dir=os.fspath(dir or env("WANDB_DIR") or "."),
    )
    new = Run(started, identity, params, earlier, _forget)
    if reinit != "create_new" or run is None:
        _make_current(new)
    return new


def log(data: Mapping[str, Any], step: Any = None, commit: bool | None = None) -> None:
    """Add values to the current run. See `Run.log`."""
    _current("log").log(data, step, commit)


def define_metric(name: str, *args: Any, **kwargs: Any) -> Metric:
    """Choose a metric's steps or its summary. See `Run.define_metric`."""
    return _current("define_metric").define_metric(name, *args, **kwargs)


def finish(exit_code: int | None = None, quiet: bool | None = None) -> None:
    """End the current run, if there is one. An `exit_code` other than 0 makes it `failed`."""
    if run is not None:
        run.finish(exit_code)


def login(*args: Any, **kwargs: Any) -> bool:
    """Always succeeds, as there is no account."""
    return True


def termlog(string: str = "", *args: Any, **kwargs: Any) -> None:
    """Print a line to stderr."""
    print(string, file=sys.stderr)


termwarn = termerror = termlog
join = finish
require = setup = teardown = login


def __getattr__(name: str) -> Any:
    if name in _unsupported.UNSUPPORTED:
        return _unsupported.Placeholder(name)
    advice = "; it needs wandb's servers, see docs/migrating.md" if name in _NEEDS_SERVER else ""
    raise AttributeError(f"mlmetrics.compat.wandb has no {name!r}{advice}")


def _current(function: str) -> Run:
    if run is None:
        raise Error(f"call wandb.init() before wandb.{function}()")
    return run


def _make_current(new: Run | None) -> None:
    global run, config, summary
    run = new
    config = new.config if new else _config.before_init("config")
    summary = new.summary if new else _config.before_init("summary")


def _forget(finished: Run) -> None:
    if finished is run:
        _make_current(None)


def _chosen(
    params: dict[str, Any], include: Iterable[str] | None, exclude: Iterable[str] | None
) -> dict[str, Any]:
    wanted = set(include or params) - set(exclude or ())
    return {key: value for key, value in params.items() if key in wanted}


def _earlier_run(project: str | None, run_id: str | None, resume: Any) -> RunView | None:
    """The run that has this id. With no id, "auto" takes the latest run if it did not end well."""
    if resume:
        one_of(resume, "resume", ("allow", "must", "never", "auto"))
    project, run_id = project or env("MLMETRICS_JOB"), run_id or env("MLMETRICS_RUN_ID")
    found = None
    if run_id or resume == "auto":
        views = mlmetrics.read().find_runs(project, run_id)
        views = [v for v in views if project in (None, v.job) and run_id in (None, v.run_id)]
        found = max(views, key=lambda view: view.start_time, default=None)
    if found and not run_id and found.state not in ("failed", "lost", "terminated"):
        found = None
    if resume == "must" and not found:
        raise Error(f"resume='must', but there is no run {run_id!r} in {mlmetrics.read().location}")
    if resume == "never" and found:
        raise Error(f"resume='never', but there is a run {run_id!r}; give another id")
    return found
