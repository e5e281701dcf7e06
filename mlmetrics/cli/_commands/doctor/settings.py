"""The settings in force, where each came from, and what is wrong with them."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from difflib import get_close_matches

from mlmetrics._core import config
from mlmetrics._net.endpoint import prefix_of
from mlmetrics._util.env import env, seconds
from mlmetrics._util.log import without_credentials
from mlmetrics.sinks import _registry
from mlmetrics.sinks._base import Finding

# Read outside `config.resolve`, and shown only when they are set.
_SINK_LISTS = ("MLMETRICS_PUSHGATEWAY", "MLMETRICS_SINKS")
_IDLE, _UI = "MLMETRICS_IDLE_TIMEOUT", "MLMETRICS_UI_TOKEN"
_SECRET = re.compile(r"_(TOKEN|USERNAME|PASSWORD|HEADERS)$")
# Kubernetes sets these in every pod for a Service whose name begins with "mlmetrics".
_SERVICE_LINK = re.compile(r"_SERVICE_(HOST|PORT\w*)$|_PORT(_\d+_\w+)?$")


@dataclass(frozen=True)
class Setting:
    variable: str
    value: str
    source: str


def in_force(settings: config.Settings, faults: dict[str, str]) -> list[Setting]:
    """The rows of the table. A variable in `faults` has a bad value, so its default applies."""

    def is_used(name: str) -> bool:
        return bool(env(name)) and name not in faults

    rows = [
        Setting(name, value, "environment" if is_used(name) else "default")
        for name, value in _of_a_run(settings, named=is_used("MLMETRICS_JOB")).items()
    ]
    if settings.id_source == "environment" and not is_used("MLMETRICS_RUN_ID"):
        rows[1] = Setting(rows[1].variable, settings.run_id, "KATIB_TRIAL_NAME")
    others = (*_SINK_LISTS, _IDLE, _UI, *_registry.variables())
    return rows + [Setting(n, _shown(n), "environment") for n in others if env(n)]


def _of_a_run(settings: config.Settings, *, named: bool = False) -> dict[str, str]:
    switches = ("signals", "strict", "defer", "disabled", "all_ranks", "provenance", "alerts")
    return {
        "MLMETRICS_JOB": settings.job if named else "(the script's name)",
        "MLMETRICS_RUN_ID": "(a new id)" if settings.id_source == "generated" else settings.run_id,
        "MLMETRICS_DIR": str(settings.root),
        "MLMETRICS_NAME": settings.name or "(none)",
        "MLMETRICS_OBJECTIVE": ":".join(settings.objective or ()) or "(none)",
        "MLMETRICS_LABELS": ",".join(f"{k}={v}" for k, v in settings.labels.items()) or "(none)",
        "MLMETRICS_INTERVAL": f"{settings.interval:g} s",
        "MLMETRICS_EXIT_TIMEOUT": f"{settings.exit_timeout:g} s",
        **{f"MLMETRICS_{n.upper()}": "on" if getattr(settings, n) else "off" for n in switches},
    }


def _shown(name: str) -> str:
    """Nothing that might hold a credential. A URL that does not parse cannot be cleaned of one."""
    value = env(name) or ""
    if name in _SINK_LISTS:
        return "(set; see below)"
    if _SECRET.search(name) or "-----" in value:
        return "(set; not shown)"
    return without_credentials(value)


def findings(settings: config.Settings, faults: dict[str, str]) -> Iterator[Finding]:
    for fault in faults.values():
        fix = "init() raises for this. A run that log() starts uses the default."
        yield Finding("problem", fault, fix)
    try:
        seconds(env(_IDLE) or 0, _IDLE)
    except ValueError as error:
        yield Finding("problem", str(error))
    yield from _unknown([*_of_a_run(settings), *_SINK_LISTS, _IDLE, _UI, *_registry.variables()])
    if settings.disabled:
        yield Finding("problem", "nothing is recorded or sent", "Unset MLMETRICS_DISABLED.")
    elif not settings.records:
        rank, size = settings.group
        text = f"this is rank {rank} of {size}, and only rank 0 records"
        yield Finding("warning", text, "To record every rank, set MLMETRICS_ALL_RANKS=1.")


def _unknown(known: list[str]) -> Iterator[Finding]:
    endings = {name.removeprefix("MLMETRICS_"): name for name in known}
    for name in sorted(os.environ.keys() - known):
        match = re.fullmatch(r"ml_?metr?ics?_(.*)", name, re.IGNORECASE)
        if not match or ("KUBERNETES_SERVICE_HOST" in os.environ and _SERVICE_LINK.search(name)):
            continue
        plugins = _registry.plugin_kinds()
        if any(name.startswith(f"{prefix_of(kind)}_") for kind in plugins):
            continue  # Only the plug-in knows its variables.
        text = f"{name} is not a setting, and is ignored"
        kind, _ = _registry.parse_spec(match[1])
        if kind in {*_registry.KINDS, *plugins} - {"pushgateway"}:
            yield Finding("problem", text, f"A sink is set as in MLMETRICS_SINKS={kind}=TARGET.")
        elif nearest := get_close_matches(match[1].upper(), endings, n=1):
            yield Finding("problem", text, f"Did you mean {endings[nearest[0]]}?")
        else:
            yield Finding("warning", text)
