"""What a run hands on: to the runs of its trials, and to a child process that trains for it."""

from __future__ import annotations

import hmac
import multiprocessing
import pickle
import sys
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from mlmetrics._core.child_run import ChildRun
from mlmetrics._core.owned_run import OwnedRun, RecordedRun
from mlmetrics._core.run import Run, implementation
from mlmetrics._process import children
from mlmetrics._util.log import WarnOnce, short_repr

_once = WarnOnce()


@dataclass(frozen=True, kw_only=True)
class Template:
    """A run's own params, rules and sinks, and its other `arguments` of `init()`."""

    arguments: dict[str, Any] = field(default_factory=dict)
    params: dict[str, Any] = field(default_factory=dict)
    rules: tuple[Any, ...] = ()
    sinks: tuple[Any, ...] = ()


def template_of(run: Run) -> Template:
    impl = implementation(run)
    if isinstance(impl, ChildRun):
        impl.fallback_writer()  # Its file shows the parent that the rules were used elsewhere.
        impl = impl.forked_from or impl
    if not isinstance(impl, OwnedRun):
        return _received(impl.address) or _from_address(run)
    settings, recorded = impl.settings, impl if isinstance(impl, RecordedRun) else None
    arguments = {
        "job": settings.job,
        "dir": settings.root,
        "labels": dict(settings.labels),
        "objective": settings.objective,
        "strict": settings.strict,
        "defer": settings.defer,
        "system": bool(recorded and recorded.sampler),
        "rank": impl.recipe.rank,
    }
    sinks = tuple(recorded.sinks) if recorded else ()
    if recorded:
        recorded.handed_on_rules = True
    return Template(
        arguments=arguments, params=dict(impl.writer.params), rules=run.rules, sinks=sinks
    )


def share(run: Run) -> None:
    """Let child processes read the run's template, until it ends.

    It is kept out of a pickled callback, which may be saved with a model: sinks hold credentials.
    """
    impl = implementation(run)
    if not isinstance(impl, RecordedRun) or impl.state is not None:
        return
    template = template_of(run)
    if impl.shared_params == template.params:
        return
    if impl.shared_params is None:
        impl.on_end.append(lambda: children.write_private(_purpose(impl.address), None))
    impl.shared_params = template.params
    parts = replace(
        template, rules=_each_pickled(template.rules), sinks=_each_pickled(template.sinks)
    )
    content = pickle.dumps(parts)
    children.write_private(_purpose(impl.address), _signature(content) + content)


def _received(address: children.Address) -> Template | None:
    signed = children.read_private(_purpose(address)) or b""
    signature, content = signed[:32], signed[32:]
    if not hmac.compare_digest(signature, _signature(content)):
        return None
    parts: Template = pickle.loads(content)
    return replace(parts, rules=_each_loaded(parts.rules), sinks=_each_loaded(parts.sinks))


def _from_address(run: Run) -> Template:
    address = implementation(run).address
    root = Path(address.directory).parent.parent if address.directory else None
    return Template(arguments={"job": address.job, "dir": root}, rules=run.rules)


def _purpose(address: children.Address) -> str:
    return f"template {address.directory} {address.run_id}"


def _signature(content: bytes) -> bytes:
    """Shows that a process of this tree wrote the file, as only those have the key."""
    return hmac.digest(bytes(multiprocessing.current_process().authkey), content, "sha256")


def _each_pickled(parts: Iterable[object]) -> tuple[tuple[str, bytes], ...]:
    # joblib's workers do not import the main script, so its classes must travel by value.
    module = sys.modules.get("cloudpickle") or sys.modules.get("joblib.externals.cloudpickle")
    found = []
    for part in parts:
        content = b""
        with suppress(Exception):  # The process that misses it says so.
            content = (module or pickle).dumps(part)
        found.append((short_repr(part), content))
    return tuple(found)


def _each_loaded(parts: Iterable[tuple[str, bytes]]) -> tuple[Any, ...]:
    found = []
    for name, content in parts:
        try:
            found.append(pickle.loads(content))
        except Exception:
            message = f"{name} cannot be pickled, so the training in a child process lacks it."
            _once.warn(name, message + " Train in the process that calls init().")
    return tuple(found)
