"""A run's settings, from arguments and the environment."""

from __future__ import annotations

import os
import re
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from mlmetrics._core import ranks
from mlmetrics._host.interrupts import pass_on_interrupt
from mlmetrics._model import Objective, Parent
from mlmetrics._model.description import (
    checked_labels,
    checked_name,
    checked_objective,
    checked_text,
    checked_total_steps,
    without_empty,
)
from mlmetrics._model.scalars import Unusable, to_step
from mlmetrics._process.children import Address
from mlmetrics._util.env import (
    DEFAULT_DIR,
    DEFAULT_INTERVAL,
    env,
    parse_bool,
    positive_seconds,
    seconds,
    users_path,
)
from mlmetrics._util.log import logger, short_repr
from mlmetrics.alerts._detectors import checked_detectors

T = TypeVar("T")

DEFAULT_EXIT_TIMEOUT = 10.0


@dataclass(frozen=True, kw_only=True)
class Settings:
    job: str
    run_id: str
    id_source: str  # "argument", "environment" or "generated"
    root: Path
    labels: Mapping[str, str]
    group: ranks.Group
    interval: float
    exit_timeout: float
    signals: bool
    strict: bool
    disabled: bool
    all_ranks: bool
    name: str | None = None
    objective: Objective | None = None
    total_steps: int | None = None
    provenance: bool = True
    defer: bool = False
    implicit: bool = False  # Whether `log()` or an adapter started the run, and not the user.
    given_rank: Any = None
    system: bool = False
    alerts: Any = ()  # The detectors.
    resume_step: int | None = None
    fork_from: Parent | None = None  # Its job is empty if only an id was given.
    sinks: Any = ()  # As given, like `pushgateway`; the environment may add more.
    pushgateway: str | None = None

    @property
    def records(self) -> bool:
        return not self.disabled and (self.group.rank == 0 or self.all_ranks)

    def address_without_journal(self) -> Address:
        return Address(self.job, self.run_id, "", 0, records=False, strict=self.strict)


def resolve(
    *,
    job: object = None,
    run_id: object = None,
    labels: object = None,
    name: object = None,
    objective: object = None,
    total_steps: object = None,
    dir: object = None,
    rank: object = None,
    strict: object = None,
    defer: object = None,
    system: object = False,
    alerts: object = None,
    resume_step: object = None,
    fork_from: object = None,
    sinks: object = (),
    pushgateway: str | None = None,
    lenient: bool = False,
    faults: dict[str, str] | None = None,
) -> Settings:
    """The settings in force. A bad one raises, or with `lenient` warns and keeps its default.

    With `faults`, what is wrong with each variable is put there instead.
    """

    def setting(variable: str, parse: Callable[[Any, str], T], default: T) -> T:
        if (text := env(variable)) is None:
            return default
        try:
            return parse(text, variable)
        except ValueError as error:
            pass_on_interrupt(error)
            if faults is not None:
                faults[variable] = str(error)
            elif lenient:
                logger.warning("%s. The default is used instead.", error)
            else:
                raise
            return default

    if run_id is not None:
        chosen, source = checked_text(run_id, "run_id"), "argument"
    else:
        chosen = setting("MLMETRICS_RUN_ID", checked_text, "")
        chosen, source = chosen or setting("KATIB_TRIAL_NAME", checked_text, ""), "environment"
    inherited: dict[str, str] = setting("MLMETRICS_LABELS", _parse_labels, {})
    own = {} if labels is None else checked_labels(labels, "labels")
    return Settings(
        job=setting("MLMETRICS_JOB", checked_text, _script())
        if job is None
        else checked_text(job, "job"),
        run_id=chosen or _new_id(),
        id_source=source if chosen else "generated",
        root=setting("MLMETRICS_DIR", _root, _root(DEFAULT_DIR, ""))
        if dir is None
        else _root(dir, "dir"),
        labels=without_empty({**inherited, **own}),
        name=setting("MLMETRICS_NAME", checked_name, None)
        if name is None
        else checked_name(name, "name"),
        objective=setting("MLMETRICS_OBJECTIVE", checked_objective, None)
        if objective is None
        else checked_objective(objective, "objective"),
        total_steps=None
        if total_steps is None
        else checked_total_steps(total_steps, "total_steps"),
        provenance=setting("MLMETRICS_PROVENANCE", parse_bool, True),
        group=_group(rank),
        interval=setting("MLMETRICS_INTERVAL", positive_seconds, DEFAULT_INTERVAL),
        exit_timeout=setting("MLMETRICS_EXIT_TIMEOUT", seconds, DEFAULT_EXIT_TIMEOUT),
        signals=setting("MLMETRICS_SIGNALS", parse_bool, True),
        strict=setting("MLMETRICS_STRICT", parse_bool, False)
        if strict is None
        else parse_bool(strict, "strict"),
        defer=setting("MLMETRICS_DEFER", parse_bool, False)
        if defer is None
        else parse_bool(defer, "defer"),
        disabled=setting("MLMETRICS_DISABLED", parse_bool, False),
        all_ranks=setting("MLMETRICS_ALL_RANKS", parse_bool, False),
        implicit=lenient,
        given_rank=rank,
        system=parse_bool(system or False, "system"),
        resume_step=None if resume_step is None else _step(resume_step, "resume_step"),
        fork_from=None if fork_from is None else _parent(fork_from),
        alerts=checked_detectors(
            setting("MLMETRICS_ALERTS", parse_bool, True) if alerts is None else alerts
        ),
        sinks=tuple(sinks) if isinstance(sinks, Iterator) else sinks,
        pushgateway=pushgateway,
    )


def _step(step: object, source: str) -> int:
    try:
        return to_step(step)
    except Unusable as problem:
        raise problem.error(f"{source}: {problem}") from None


def _parent(given: object) -> Parent:
    if not (isinstance(given, tuple | list) and len(given) == 2):
        wanted = "a run and a step, as in ('base', 200)"
        raise TypeError(f"fork_from must be {wanted}, not {short_repr(given)}")
    run, step = given
    run_id = checked_text(getattr(run, "run_id", run), "fork_from's run")
    return Parent(getattr(run, "job", ""), run_id, _step(step, "fork_from"))


def _script() -> str:
    path = Path(sys.argv[0] if getattr(sys, "argv", None) else "")
    name = path.parent.name if path.stem == "__main__" else path.stem
    if not name or name.startswith("-"):
        return "python"
    return "notebook" if name == "ipykernel_launcher" else name.encode(errors="replace").decode()


def _new_id() -> str:
    # Microseconds keep the ids of a quick sweep in order. Seeding `random` does not affect urandom.
    whole, micro = divmod(time.time_ns() // 1000, 1_000_000)
    return f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime(whole))}-{micro:05x}{os.urandom(2).hex()}"


def _root(directory: object, source: str) -> Path:
    if not (isinstance(directory, str | os.PathLike) and directory):
        raise TypeError(f"{source} must be a path, not {short_repr(directory)}")
    if re.search(r"^\w{2,}://|\x00", os.fspath(directory)):
        raise ValueError(
            f"{source} must be a directory of the file system; to send runs elsewhere, add a sink"
        )
    root = users_path(directory)
    try:
        return root.absolute()
    except OSError as error:  # The working directory is gone. The journal will say so.
        pass_on_interrupt(error)
        return root


def _parse_labels(text: str, source: str) -> dict[str, str]:
    """From `team=vision, project="ocr, v2"`, with commas or line breaks between the labels."""
    labels = {}
    for item in re.findall(r"""(?:=\s?"[^"\n]*"|=\s?'[^'\n]*'|[^,\n])+""", text):
        name, equals, value = (part.strip() for part in item.partition("="))
        is_quoted = len(value) > 1 and value[0] == value[-1] and value[0] in "\"'"
        # Labels that are separated by anything else would silently become one.
        if (name and not equals) or (not is_quoted and re.search(r"[\s;]\w+=", value)):
            raise ValueError(
                f"{source} must be like team=vision,namespace=ml, and {short_repr(item)} is not "
                "one name=value; put a value that holds a comma or = in quotes"
            )
        if equals:
            labels[name] = value[1:-1] if is_quoted else value
    return checked_labels(labels, source)


def _group(rank: object) -> ranks.Group:
    group = ranks.detect()
    if rank is None:
        return group
    if isinstance(rank, bool) or not hasattr(rank, "__index__") or rank.__index__() < 0:
        raise ValueError(f"rank must be an integer from 0, not {short_repr(rank)}")
    return ranks.Group(rank.__index__(), max(group.size, rank.__index__() + 1))
