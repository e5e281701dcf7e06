"""A run's settings, from arguments and the environment."""

from __future__ import annotations

import os
import re
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from mlmetrics._core import ranks
from mlmetrics._model import MAX_NAME_LENGTH, RESERVED_LABELS
from mlmetrics._model.scalars import is_text
from mlmetrics._process.children import Address
from mlmetrics._util.env import (
    DEFAULT_DIR,
    DEFAULT_INTERVAL,
    env,
    parse_bool,
    positive_seconds,
    seconds,
)
from mlmetrics._util.log import logger, short_repr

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
    dir: object = None,
    rank: object = None,
    strict: object = None,
    lenient: bool = False,
    faults: dict[str, str] | None = None,
) -> Settings:
    """The settings in force. A bad one raises, or with `lenient` warns and keeps its default.

    With `faults`, what is wrong with each variable is put there instead.
    """

    def setting(name: str, parse: Callable[[Any, str], T], default: T) -> T:
        if (text := env(name)) is None:
            return default
        try:
            return parse(text, name)
        except ValueError as error:
            if faults is not None:
                faults[name] = str(error)
            elif lenient:
                logger.warning("%s. The default is used instead.", error)
            else:
                raise
            return default

    if run_id is not None:
        chosen, source = _identifier(run_id, "run_id"), "argument"
    else:
        chosen = setting("MLMETRICS_RUN_ID", _identifier, "")
        chosen, source = chosen or setting("KATIB_TRIAL_NAME", _identifier, ""), "environment"
    return Settings(
        job=setting("MLMETRICS_JOB", _identifier, _script())
        if job is None
        else _identifier(job, "job"),
        run_id=chosen or _new_id(),
        id_source=source if chosen else "generated",
        root=setting("MLMETRICS_DIR", _root, _root(DEFAULT_DIR, ""))
        if dir is None
        else _root(dir, "dir"),
        labels=_labels(labels),
        group=_group(rank),
        interval=setting("MLMETRICS_INTERVAL", positive_seconds, DEFAULT_INTERVAL),
        exit_timeout=setting("MLMETRICS_EXIT_TIMEOUT", seconds, DEFAULT_EXIT_TIMEOUT),
        signals=setting("MLMETRICS_SIGNALS", parse_bool, True),
        strict=setting("MLMETRICS_STRICT", parse_bool, False)
        if strict is None
        else parse_bool(strict, "strict"),
        disabled=setting("MLMETRICS_DISABLED", parse_bool, False),
        all_ranks=setting("MLMETRICS_ALL_RANKS", parse_bool, False),
    )


def _identifier(value: object, source: str) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{source} must be text, not {short_repr(value)}")
    if not (is_text(value) and 0 < len(value) <= MAX_NAME_LENGTH):
        raise ValueError(f"{source} must be 1 to {MAX_NAME_LENGTH} characters of valid Unicode")
    return str.__str__(value)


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
    root = Path(os.path.expanduser(directory))
    try:
        return root.absolute()
    except OSError:  # The working directory is gone. The journal will say so.
        return root


def _labels(labels: object) -> dict[str, str]:
    if labels is None:
        return {}
    if not isinstance(labels, Mapping):
        raise TypeError(f"labels must be a mapping of names to text, not {short_repr(labels)}")
    for name, value in labels.items():
        if not isinstance(name, str) or not re.fullmatch(r"(?!__)[A-Za-z_][A-Za-z0-9_]*", name):
            raise ValueError(
                f"labels: {short_repr(name)} is not a Prometheus label name; "
                "use letters, digits and underscores, and start with a letter"
            )
        if name in RESERVED_LABELS:
            raise ValueError(f"labels: {name!r} is a label of the schema; choose another name")
        if not (isinstance(value, int | float) or is_text(value)):
            raise TypeError(f"labels: the value of {name!r} must be text, not {short_repr(value)}")
    # To Prometheus an empty label is no label, so no source keeps one.
    return {name: str(value) for name, value in labels.items() if value != ""}


def _group(rank: object) -> ranks.Group:
    group = ranks.detect()
    if rank is None:
        return group
    if isinstance(rank, bool) or not hasattr(rank, "__index__") or rank.__index__() < 0:
        raise ValueError(f"rank must be an integer from 0, not {short_repr(rank)}")
    return ranks.Group(rank.__index__(), max(group.size, rank.__index__() + 1))
