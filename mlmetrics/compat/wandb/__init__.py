"""wandb's interface for logging, recorded by mlmetrics: `from mlmetrics.compat import wandb`.

Under `mlmetrics run --wandb`, `import wandb` gives this module. docs/reference/migrating.md says
what differs. Nothing here imports wandb or contacts its servers.
"""

from __future__ import annotations

import json
import os
import sys
import time
from collections.abc import Iterable, Mapping
from functools import partial
from types import SimpleNamespace
from typing import Any

import mlmetrics
from mlmetrics._util.checks import one_of
from mlmetrics._util.env import env, parse_bool
from mlmetrics.compat.wandb import _modules, _start, _unsupported, _values, errors
from mlmetrics.compat.wandb._alerts import AlertLevel
from mlmetrics.compat.wandb._media import Histogram, Image, Table
from mlmetrics.compat.wandb._modules import Api
from mlmetrics.compat.wandb._recorder import Recorder
from mlmetrics.compat.wandb._run import Identity, Run
from mlmetrics.compat.wandb._summary import Metric
from mlmetrics.compat.wandb._values import Config, Settings
from mlmetrics.compat.wandb.errors import CommError, Error, UsageError

__all__ = [
    "AlertLevel",
    "Api",
    "CommError",
    "Config",
    "Error",
    "Histogram",
    "Image",
    "Run",
    "Settings",
    "Table",
    "UsageError",
    "alert",
    "config",
    "define_metric",
    "errors",
    "finish",
    "init",
    "log",
    "login",
    "run",
    "summary",
    "unwatch",
    "watch",
]

# The current run, and its config and summary.
run: Run | None = None
config = _values.before_init("config")
summary = _values.before_init("summary")
_started_by = 0  # The process that has called `init()`. A forked child may start a run of its own.

# The release of wandb whose interface this follows, for scripts that check it.
__version__ = "0.32.0"

_NEEDS_SERVER = ("agent", "controller", "sweep")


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
    sync_tensorboard: bool | None = None,
    settings: Settings | Mapping[str, Any] | None = None,
    **others: Any,
) -> Run:
    """Start a run. `project` is the job and `config` the params; `tags` and `group` are labels.

    An argument that is left out comes from `settings`, or from wandb's variable for it, such as
    WANDB_PROJECT. Under a sweep's agent, its project and run id override the arguments.
    """
    given = Settings(**_values.to_dict(settings))
    reinit = given.reinit if reinit is None else reinit
    if run is not None and _started_by == os.getpid() and reinit != "create_new":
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

    def setting(argument: Any, field: str, variable: str) -> str | None:
        value = argument or getattr(given, field) or env(f"WANDB_{variable}")
        return str(value) if value else None

    mode = setting(mode, "mode", "MODE") or "online"
    one_of(mode, "mode", ("online", "offline", "disabled", "shared", "dryrun", "run"))
    if (env("WANDB_DISABLED") or "").lower() in ("true", "1"):
        mode = "disabled"
    if sweep_id := setting(None, "sweep_id", "SWEEP_ID"):
        project, id = env("WANDB_PROJECT") or project, env("WANDB_RUN_ID") or id
    project, id = setting(project, "project", "PROJECT"), setting(id, "run_id", "RUN_ID")
    group = setting(group, "run_group", "RUN_GROUP")
    job_type = setting(job_type, "run_job_type", "JOB_TYPE")
    tags = (given.run_tags or env("WANDB_TAGS")) if tags is None else tags
    tags = tuple(filter(None, tags.split(",") if isinstance(tags, str) else map(str, tags or ())))
    chosen = _values.parse_config(config, config_exclude_keys, config_include_keys)
    params, locked = _values.initial(chosen, given)

    labels = {"tags": ",".join(tags), "group": group, "job_type": job_type, "sweep": sweep_id}
    open_run = partial(
        mlmetrics.Run if reinit == "create_new" else mlmetrics.init,
        params=params,
        labels={key: value for key, value in labels.items() if value},
    )
    if mode == "disabled":
        id = id or _modules.generate_id()
        started = _start.Started(Recorder(None), project or "uncategorized", id, None)
    elif mode == "shared" and id:
        primary = given.x_primary if given.x_primary is not None else env("WANDB_X_PRIMARY")
        is_primary = primary is None or parse_bool(primary, "x_primary")
        started = _start.start_shared(open_run, project, id, is_primary=is_primary)
    elif moment := setting(others.get("resume_from"), "resume_from", "RESUME_FROM"):
        started = _start.rewind(open_run, project, moment)
    elif moment := setting(others.get("fork_from"), "fork_from", "FORK_FROM"):
        started = _start.fork(open_run, project, id, moment)
    else:
        resume = "auto" if resume is True else setting(resume, "resume", "RESUME")
        started = _start.start(open_run, project, id, resume)

    earlier = started.earlier
    identity = Identity(
        project=started.job,
        id=started.run_id,
        name=setting(name, "run_name", "NAME") or (earlier.name if earlier else None),
        notes=setting(notes, "run_notes", "NOTES") or (earlier.note if earlier else None),
        tags=tuple(filter(None, earlier.labels.get("tags", "").split(","))) if earlier else tags,
        group=group,
        job_type=job_type,
        entity=setting(entity, "entity", "ENTITY"),
        sweep_id=sweep_id,
        mode=mode,
        dir=os.path.abspath(setting(dir, "root_dir", "DIR") or "."),
        start_time=time.time(),
        resumed=earlier is not None,
        first_step=started.first_step,
    )
    values = {**_values.nested(earlier.params), **params} if earlier else params
    new = Run(started.recorder, identity, values, locked, _forget)
    if tags and tags != new.tags:
        new.tags = tags
    if not started.recorder.own and (joined := started.recorder.run):
        joined.describe(params=params, default=True)
    if sync_tensorboard or others.get("tensorboard") or given.sync_tensorboard or _tensorboard:
        new.sync_tensorboard(_tensorboard.get("root"))
    if reinit != "create_new" or run is None:
        _make_current(new)
    return new


def attach(attach_id: str) -> Run:
    """Another process's run, by its `_attach_id`. It becomes the current run."""
    attached = Run.__new__(Run)
    attached.__setstate__(json.loads(attach_id))
    _make_current(attached)
    return attached


def log(data: Mapping[str, Any], step: Any = None, commit: bool | None = None) -> None:
    """Add values to the current run. See `Run.log`."""
    _current("log").log(data, step, commit)


def watch(*args: Any, **kwargs: Any) -> None:
    """Record a PyTorch model's gradients or parameters as histograms. See `Run.watch`."""
    _current("watch").watch(*args, **kwargs)


def unwatch(models: Any = None) -> None:
    """End the watch of these models, or of all."""
    if run is not None:
        run.unwatch(models)


def define_metric(name: str, *args: Any, **kwargs: Any) -> Metric:
    """Choose a metric's steps or its summary. See `Run.define_metric`."""
    return _current("define_metric").define_metric(name, *args, **kwargs)


def alert(*args: Any, **kwargs: Any) -> None:
    """Record an alert in the current run. See `Run.alert`."""
    _current("alert").alert(*args, **kwargs)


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


def _patch_tensorboard(*args: Any, root_logdir: str = "", **kwargs: Any) -> None:
    """`wandb.tensorboard.patch()`: `sync_tensorboard=True` for the current run and later ones."""
    _tensorboard["root"] = root_logdir or None
    if run is not None:
        run.sync_tensorboard(root_logdir or None)


_tensorboard: dict[str, str | None] = {}  # Empty unless `patch()` is in force.
tensorboard = SimpleNamespace(patch=_patch_tensorboard, unpatch=_tensorboard.clear)

termwarn = termerror = termlog
join, _attach = finish, attach
require = setup = teardown = ensure_configured = login
api = SimpleNamespace(api_key="none", default_entity=None)  # Scripts test for a key.

_modules.add_to(sys.modules[__name__])
sys.modules.update(_modules.by_name(sys.modules[__name__], __name__))
wandb_sdk = sys.modules[f"{__name__}.sdk"]


def __getattr__(name: str) -> Any:
    if name in _unsupported.UNSUPPORTED:
        return _unsupported.Placeholder(name)
    advice = "; it needs wandb's servers, so use a tuner" if name in _NEEDS_SERVER else ""
    raise AttributeError(f"mlmetrics.compat.wandb has no {name!r}{advice}")


def _current(function: str) -> Run:
    if run is None:
        raise Error(f"call wandb.init() before wandb.{function}()")
    return run


def _make_current(new: Run | None) -> None:
    global run, config, summary, _started_by
    run, _started_by = new, os.getpid()
    config = new.config if new else _values.before_init("config")
    summary = new.summary if new else _values.before_init("summary")


def _forget(finished: Run) -> None:
    if finished is run:
        _make_current(None)
