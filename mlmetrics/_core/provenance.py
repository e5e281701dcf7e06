"""What a run was made with: the commit, the command line, versions and hardware."""

from __future__ import annotations

import os
import platform
import re
import shlex
import shutil
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from pathlib import Path

from mlmetrics._host.interrupts import pass_on_interrupt, suppress
from mlmetrics._journal.journal import Journal
from mlmetrics._model import COMMIT
from mlmetrics._process.fork_guard import apart_from_forks
from mlmetrics._util.log import guard
from mlmetrics._util.redaction import without_secret_arguments, without_secrets
from mlmetrics._util.threads import Worker, wait_until

_LIBRARIES = (
    *("mlmetrics", "numpy", "scipy", "pandas", "sklearn", "xgboost", "lightgbm", "catboost"),
    *("torch", "torchvision", "torchmetrics", "lightning", "pytorch_lightning", "deepspeed"),
    *("tensorflow", "keras", "tf_keras", "jax", "jaxlib", "flax", "optax", "timm"),
    *("transformers", "accelerate", "datasets", "tokenizers", "peft", "trl", "diffusers"),
    *("optuna", "ray", "keras_tuner", "stable_baselines3", "gymnasium"),
)
_MAX_COMMAND = 10_000
# A run that ends waits for a probe until the probe is this old, so many runs share one wait.
_MAX_WAIT = 1.0
_PROGRAM_TIMEOUT = 60.0
_INTERVAL = 2.0
# An answer from git is used again for this many times as long as it took, up to a minute.
_REUSE = 20

Facts = Iterator[tuple[str, str]]


class Provenance:
    """Keeps a run's provenance up to date in its journal, from a thread of its own."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._argv = tuple(getattr(sys, "argv", ()))
        self._directories = _directories()
        self._probes: list[_Probe] | None = None
        self._noted: dict[str, str] = {}
        self._finished = False
        self.worker = Worker("provenance", self._tick)

    def finish(self, deadline: float) -> None:
        """Record the last of it, since a library may have been imported a moment ago."""

        def settled() -> bool:
            now = time.monotonic()
            probes = self._probes
            if probes is None:
                return now > began + _MAX_WAIT
            return all(probe.took is not None or now > probe.began + _MAX_WAIT for probe in probes)

        began = time.monotonic()
        with guard("recording provenance"):
            self.worker.run_inline()
            wait_until(settled, (began + deadline) / 2)  # The sinks need their share.
            self._finished = True
            self._note()
        self.worker.wake()

    def _tick(self) -> float | None:
        if self._finished:
            return None
        if self._probes is None:
            self._probes = _shared_probes(self._directories)
        pending = any(probe.took is None for probe in self._probes)
        self._note()
        return 0.05 if pending else _INTERVAL

    def _note(self) -> None:
        facts = {key: text for probe in self._probes or () for key, text in probe.facts[:]}
        facts["command"] = _command(self._argv)
        facts["python"] = sys.version.split()[0]
        facts["platform"] = f"{sys.platform} {platform.machine()}"
        facts["host"] = socket.gethostname()
        facts.update(_versions())
        if new := {key: text for key, text in facts.items() if text != self._noted.get(key)}:
            self._journal.note("provenance", values=new)
            self._noted = facts


class _Probe:
    """Facts that other programs are asked for, on a thread that nobody has to wait for."""

    def __init__(self, ask: Callable[[], Facts]) -> None:
        self.facts: list[tuple[str, str]] = []
        self.began = time.monotonic()
        self.took: float | None = None
        thread = threading.Thread(target=self._run, args=[ask], name="mlmetrics-probe", daemon=True)
        try:
            thread.start()
        except RuntimeError as error:  # The interpreter is shutting down.
            pass_on_interrupt(error)
            self.took = 0.0

    def _run(self, ask: Callable[[], Facts]) -> None:
        with guard("gathering provenance"):
            for fact in ask():
                self.facts.append(fact)
        self.took = time.monotonic() - self.began

    def is_stale(self) -> bool:
        age = time.monotonic() - self.began
        return self.took is not None and age > self.took + min(_REUSE * self.took, 60.0)


# By process too: a forked child has none of its parent's threads.
_probes: dict[tuple[int, Path | None], _Probe] = {}


def _shared_probes(directories: list[Path]) -> list[_Probe]:
    pid = os.getpid()
    hardware = _probes[pid, None] = _probes.get((pid, None)) or _Probe(_accelerator)
    places = (each for start in directories for each in (start, *start.parents))
    repository = next((each for each in places if os.path.exists(each / ".git")), None)
    if repository is None:
        return [hardware]
    git = _probes.get((pid, repository))
    if git is None or git.is_stale():
        git = _probes[pid, repository] = _Probe(partial(_git, repository))
    return [git, hardware]


def _directories() -> list[Path]:
    """Where the code may be: by the script, unless that is an installed launcher, else here."""
    found = []
    with suppress(AttributeError, KeyError, TypeError):
        script = Path(sys.modules["__main__"].__file__ or ".")
        # pyenv and Homebrew keep Python in a repository of their own.
        installed = any(script.is_relative_to(p) for p in (sys.prefix, sys.base_prefix))
        if script.is_absolute() and not installed and "site-packages" not in script.parts:
            found.append(script.parent)
    with suppress(OSError):
        found.append(Path.cwd())
    return found


def _git(repository: Path) -> Facts:
    # With no optional locks, it never makes a git command of the user's fail.
    git = "git", "--no-optional-locks", "-c", "core.fsmonitor=false", "-C", str(repository)
    commit = _output(*git, "rev-parse", "HEAD") or ""
    if re.fullmatch(r"[0-9a-f]{40,64}", commit):
        yield COMMIT, commit
        # Untracked files do not count: most are the outputs of runs.
        changes = _output(*git, "status", "--porcelain", "--untracked-files=no")
        if changes is not None:
            yield "git.dirty", "true" if changes else "false"


def _accelerator() -> Facts:
    """Another process asks the driver, so that CUDA is not initialised in this one."""
    listed = _output("nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader")
    if gpus := [line.rpartition(", ") for line in (listed or "").splitlines()]:
        names = [name for name, _, _ in gpus]
        yield "accelerator", ", ".join(f"{names.count(n)} x {n}" for n in dict.fromkeys(names))
        yield "version.nvidia-driver", gpus[0][2]
    elif tpu := os.environ.get("TPU_ACCELERATOR_TYPE"):
        yield "accelerator", f"TPU {tpu}"
    elif sys.platform == "darwin" and platform.machine() == "arm64":
        yield "accelerator", "Apple silicon"
    else:
        yield "accelerator", "AMD GPU" if os.path.exists("/dev/kfd") else "none found"


def _output(program: str, *arguments: str) -> str | None:
    """What a program prints, or None if it is missing, fails or hangs."""
    if (path := shutil.which(program)) is None:
        return None
    null = subprocess.DEVNULL
    with suppress(OSError, RuntimeError, subprocess.TimeoutExpired):
        with apart_from_forks():  # A child that is forked now would keep the pipes open.
            process = subprocess.Popen(
                [path, *arguments], stdin=null, stdout=subprocess.PIPE, stderr=null
            )
        with process:
            try:
                printed = process.communicate(timeout=_PROGRAM_TIMEOUT)[0]
            finally:
                process.kill()
        return printed.decode(errors="replace").strip() if process.returncode == 0 else None
    return None


@lru_cache(maxsize=1)
def _command(argv: tuple[str, ...]) -> str:
    words, length = [], 0
    for argument in without_secret_arguments(map(str, argv)):
        words.append(without_secrets(argument[: 2 * _MAX_COMMAND]))
        if (length := length + len(words[-1]) + 1) > _MAX_COMMAND:
            break
    return shlex.join(words)[:_MAX_COMMAND].encode(errors="replace").decode()


def _versions() -> Facts:
    for name in _LIBRARIES:
        with suppress(Exception):  # Not imported, or only half imported.
            if isinstance(version := sys.modules[name].__version__, str):
                yield f"version.{name}", str.__str__(version)
