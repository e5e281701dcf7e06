"""Runs without their host names and command lines, for a report that leaves the machine."""

from __future__ import annotations

import re
import socket
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

from mlmetrics._model import Metrics
from mlmetrics._model.measures import words
from mlmetrics.readers import Reader, RunView
from mlmetrics.readers._events import EventReader
from mlmetrics.readers._several import parts
from mlmetrics.readers._view import Histories

# These are matched against the words of a param's or label's name.
_HOST = re.compile(r"\b(host ?(name)?|node ?(name|list)|master addr(ess)?)$|^(node|pod|instance)$")
_COMMAND = re.compile(r"\b(command( ?line)?|cmd( ?line)?|argv)$|^location$")
# PyTorch names a folder of event files by the time, the host, and a comment with no separator.
_AFTER_TIME = r"(?<=_\d\d-\d\d-\d\d_)"


def anonymous(runs: Sequence[RunView], reader: Reader) -> list[RunView]:
    """Each host becomes `host-1`, `host-2` and so on, so that runs are grouped as they were."""
    hosts = {socket.gethostname()}
    for part in parts(reader):
        if "://" in part.location:
            hosts.add(urlsplit(part.location).hostname or "")
        if isinstance(part, EventReader):
            hosts |= part.hosts()
    for run in runs:
        for held in (run.provenance or {}, run.labels, run.params):
            hosts.update(v for name, v in held.items() if isinstance(v, str) and _is(_HOST, name))
    return list(map(_Aliases(hosts).run, runs))


def _is(kind: re.Pattern[str], name: str) -> bool:
    return bool(kind.search(" ".join(words(name))))


class _Aliases:
    def __init__(self, hosts: Iterable[str]) -> None:
        named = {host for host in hosts if host and not host.isdigit()}
        named |= {host.partition(".")[0] for host in named if host[0].isalpha()}
        self._hosts = {host: f"host-{n}" for n, host in enumerate(sorted(named), 1)}
        longest_first = "|".join(map(re.escape, sorted(named, key=len, reverse=True)))
        self._in_folder = re.compile(f"{_AFTER_TIME}(?:{longest_first})")
        word = rf"(?<![^\W_])(?:{longest_first})(?![^\W_])"
        self._pattern = re.compile(f"{self._in_folder.pattern}|{word}")
        self._commands: dict[str, str] = {}

    def run(self, run: RunView) -> RunView:
        provenance = {
            k: v for k, v in (run.provenance or {}).items() if k not in ("host", "command")
        }
        return replace(
            self._with_metrics_renamed(run),
            job=self._text(run.job),
            run_id=self._text(run.run_id),
            name=self._text(run.name),
            note=self._text(run.note),
            stop_reason=self._text(run.stop_reason),
            error=run.error and replace(run.error, message=self._text(run.error.message)),
            params=self._values(run.params),
            labels=self._values(run.labels),
            provenance=self._values(provenance) or None,
        )

    def _with_metrics_renamed(self, run: RunView) -> RunView:
        """Folders of event files that are read as one run give their names to its metrics."""
        new = {name: self._in_folder.sub(self._alias, name) for name in run.metrics}
        old = {alias: name for name, alias in new.items()}
        if old == new:
            return run

        def load(names: Collection[str] | None, superseded: bool) -> Histories:
            found = run._load(names and [old.get(name, name) for name in names], superseded)
            return {new[name]: history for name, history in found.items() if name in new}

        metrics = Metrics({new[name]: summary for name, summary in run.metrics.items()})
        return replace(run, metrics=metrics, _load=load, _load_attempt=None)

    def _alias(self, found: re.Match[str]) -> str:
        return self._hosts[found[0]]

    def _values(self, held: Mapping[str, Any]) -> dict[str, Any]:
        return {
            name: self._command(value) if _is(_COMMAND, name) else self._text(value)
            for name, value in held.items()
        }

    def _command(self, value: object) -> str:
        return self._commands.setdefault(repr(value), f"left-out-{len(self._commands) + 1}")

    def _text(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return list(map(self._text, value))
        if isinstance(value, Mapping):
            return self._values(value)
        if isinstance(value, str):
            return self._pattern.sub(self._alias, value)
        return value
