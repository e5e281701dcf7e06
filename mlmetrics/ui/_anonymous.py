"""What a report holds of each run. It leaves the machine, so whatever is not listed is left out."""

from __future__ import annotations

import os
import re
import socket
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import MISSING, fields, replace
from ipaddress import ip_address
from typing import Any
from urllib.parse import urlsplit

from mlmetrics import stop
from mlmetrics._model import Metrics, Parent, RunError
from mlmetrics._model.alerts import Alert
from mlmetrics._model.limits import TEST_TRAIN_RATIO
from mlmetrics._model.loader import Histories, HistoryLoader
from mlmetrics._model.measures import words
from mlmetrics._model.values import as_number, param_key
from mlmetrics._util.redaction import without_secrets
from mlmetrics.analysis._grouping import group_runs
from mlmetrics.media._stored import Entry, reworded
from mlmetrics.readers import Reader, RunView
from mlmetrics.readers._folder import FolderReader
from mlmetrics.readers._several import parts
from mlmetrics.readers._view import media_entries
from mlmetrics.stop._reason import kind_of

# The fields of a run that are held as they are. `_Filter.run` adds parts of a few others.
_RESULTS = frozenset(
    {"state", "start_time", "end_time", "metrics", "objective", "rank", "total_steps", "partial"}
    | {
        "liveness",
        "seconds_left",
        "order",
        "stop_kind",
        "loader",
        "incomplete",
        "stalled",
        "unknown",
    }
)
_OF_COMPARISONS = ("parent", TEST_TRAIN_RATIO)
# These are matched against the words of a param's or label's name.
_HOST = re.compile(r"\b(host ?(name)?|node ?(name|list)|master addr(ess)?)$")
_COMMAND = re.compile(r"\b(command( ?line)?|cmd( ?line)?|argv)$")
_SETTINGS = re.compile(
    r"\b(args|arguments|cfg|config(uration)?|env|h(yper ?)?param(eter)?s|params)$"
)
_BY_TUNER = re.compile(r"Optuna: pruned|(Ray Tune: stopped|scikit-learn: eliminated).*")
# PyTorch names a folder of event files by the time, the host, and a comment with no separator.
_AFTER_TIME = r"(?<=_\d\d-\d\d-\d\d_)"
_HOME = r"(?:/home|/Users|[A-Za-z]:[\\/]Users)[\\/][^\\/\s\"',:;]+"


def anonymous(runs: Sequence[RunView], reader: Reader, over: Iterable[str] = ()) -> list[RunView]:
    """The runs with only what is listed. They fall into the same configurations as before."""
    return list(map(_Filter(_hosts(runs, reader), _defining(runs, over)).run, runs))


def left_out(runs: Sequence[RunView], over: Iterable[str] = ()) -> dict[str, list[str]]:
    """Each kind of thing that `anonymous` leaves out of these runs, with names if it has any."""
    defining = _defining(runs, over)
    found: dict[str, set[str]] = defaultdict(set)
    for run in runs:
        for kind, name, _ in _withheld(run, defining):
            found[kind].update([name] if name else [])
    return {kind: sorted(names) for kind, names in found.items()}


def _withheld(run: RunView, defining: Collection[str]) -> Iterator[tuple[str, str, Any]]:
    for name, value in sorted(run.params.items()):
        if not _is_numeric(value) and (name not in defining or _is_provenance(name, value)):
            yield "text params", name, value
    for name, text in sorted(i for i in run.labels.items() if i[0] not in _OF_COMPARISONS):
        yield "labels", name, text
    yield from (("texts", n, None) for n, kind in sorted(run.media.items()) if _is_setup(n, kind))
    whole = {
        "provenance": sorted((run.provenance or {}).items()),
        "notes": run.note,
        "errors' messages": run.error and run.error.message,
        "your alerts' texts": any(alert.kind == "user" for alert in run.alerts),
        "stacks": any(alert.stack for alert in run.alerts),
        "stop reasons": run.stop_reason != _stop_reason(run) and run.stop_reason,
    }
    yield from ((kind, "", value) for kind, value in whole.items() if value)


def _defining(runs: Sequence[RunView], over: Iterable[str]) -> set[str]:
    """The params that tell configurations, or their repeats, apart."""
    over, jobs = list(over), defaultdict(list)
    for run in runs:
        jobs[run.job].append(run)

    def of(some: Sequence[RunView]) -> set[str]:
        grouping = group_runs(some, [n for n in over if any(n in run.params for run in some)])
        return {*grouping.by, *grouping.over}

    def values(name: str) -> set[str]:
        return {param_key(run.params[name]) for run in runs if name in run.params}

    # A param that one job has and another lacks says no more than the job's name does.
    across = {name for name in of(runs) if len(values(name)) > 1} if len(jobs) > 1 else set()
    return across.union(*map(of, jobs.values()))


def _is_numeric(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_numeric, value))
    return value is None or isinstance(value, bool) or as_number(value) is not None


def _is_provenance(name: str, value: Any) -> bool:
    """Whether a param is a machine's address or a command line, and so no setting."""
    with suppress(ValueError):
        return bool(ip_address(str(value)))
    is_line = isinstance(value, list | tuple) or " " in str(value)
    return _is(_HOST, name) or str(value).startswith("tcp://") or (is_line and _is(_COMMAND, name))


def _is_setup(name: str, kind: str) -> bool:
    """Whether it is the text in which a trainer or a script has listed all of its settings."""
    return kind == "text" and any(_is(pattern, name) for pattern in (_SETTINGS, _COMMAND, _HOST))


def _is(kind: re.Pattern[str], name: str) -> bool:
    return bool(kind.search(" ".join(words(name))))


def _without_own_text(alert: Alert) -> Alert:
    """A stack has paths and lines of code. A metric's name may have had its host taken out."""
    message = alert.message.replace(alert.metric, "A metric") if alert.metric else alert.message
    text = "The run's own code raised an alert." if alert.kind == "user" else message
    return replace(alert, message=text, stack=None, metric=None)


def _stop_reason(run: RunView) -> str | None:
    """What a built-in rule or a tuner said. Any other reason is the user's own text."""
    if kind_of(run) in stop.__all__:
        return run.stop_reason
    if found := _BY_TUNER.match(run.stop_reason or ""):
        return found[0]
    return "pruned" if run.outcome == "pruned" else None  # The outcome is read from the reason.


def _without_message(error: RunError | None) -> RunError | None:
    return error and RunError(error.type, step=error.step)


def _hosts(runs: Sequence[RunView], reader: Reader) -> set[str]:
    hosts = {socket.gethostname()}
    for part in parts(reader):
        if "://" in part.location:
            hosts.add(urlsplit(part.location).hostname or "")
        if isinstance(part, FolderReader):
            hosts |= part.others.hosts()
    for run in runs:
        for held in (run.provenance or {}, run.labels, run.params):
            hosts.update(v for name, v in held.items() if isinstance(v, str) and _is(_HOST, name))
    named = {host for host in hosts if host and not host.isdigit()}
    return named | {host.partition(".")[0] for host in named if host[0].isalpha()}


class _Filter:
    """Copies the listed parts of runs. Values that differ get stand-ins that differ."""

    def __init__(self, hosts: Collection[str], defining: Collection[str]) -> None:
        self._defining = defining
        self._hosts = {host: f"host-{n}" for n, host in enumerate(sorted(hosts), 1)}
        longest_first = "|".join(map(re.escape, sorted(hosts, key=len, reverse=True)))
        self._in_folder = re.compile(f"{_AFTER_TIME}(?:{longest_first})")
        word = rf"(?<![^\W_])(?:{longest_first})(?![^\W_])"
        self._host = re.compile(f"{self._in_folder.pattern}|{word}")
        own = os.path.expanduser("~").rstrip("/\\")
        homes = rf"{re.escape(own)}(?![\w.-])|{_HOME}" if own else _HOME
        self._home = re.compile(rf"(?<![\w.~-])(?:{homes})")
        self._numbers: dict[str, dict[str, int]] = defaultdict(dict)

    def run(self, run: RunView) -> RunView:
        original, run = run, self._with_metrics_renamed(run)
        media = self._media(original, run.loader)
        # So that two runs that differ only in what is left out are not called equal.
        setup = [
            each
            for each in _withheld(run, self._defining)
            if each[0] in ("text params", "labels", "provenance")
        ]
        listed: dict[str, Any] = {
            "job": self._identifier(run.job),
            "run_id": self._identifier(run.run_id),
            "name": run.name and self._identifier(run.name),
            "params": self._params(run.params),
            "earlier_params": {n: self._params(held) for n, held in run.earlier_params.items()},
            "labels": self._labels(run.labels),
            "error": _without_message(run.error),
            "attempts": [replace(a, error=_without_message(a.error)) for a in run.attempts],
            "parent": (parent := run.parent)
            and Parent(self._identifier(parent.job), self._identifier(parent.run_id), parent.step),
            "alerts": tuple(map(_without_own_text, run.alerts)),
            "spans": run.spans,
            "stop_reason": _stop_reason(run),
            "provenance": {"left out": f"set {self._number('setup', setup)}"} if setup else None,
        }
        emptied: dict[str, Any] = {
            each.name: each.default if each.default_factory is MISSING else each.default_factory()
            for each in fields(run)
            if each.name not in _RESULTS
        }
        return replace(run, **emptied | listed | media)

    def _with_metrics_renamed(self, run: RunView) -> RunView:
        """Folders of event files that are read as one run give their names to its metrics."""
        new = {name: self._in_folder.sub(self._host_alias, name) for name in run.metrics}
        old = {alias: name for name, alias in new.items()}
        if old == new:
            return run

        def load(names: Collection[str] | None, superseded: bool) -> Histories:
            found = run.loader.load(names and [old.get(name, name) for name in names], superseded)
            return {new[name]: history for name, history in found.items() if name in new}

        metrics = Metrics({new[name]: summary for name, summary in run.metrics.items()})
        return replace(run, metrics=metrics, loader=HistoryLoader(load))

    def _media(self, run: RunView, loader: HistoryLoader) -> dict[str, Any]:
        """The fields that give the run's media, without hosts, homes and secrets in their text."""
        held = (name for name, kind in run.media.items() if not _is_setup(name, kind))
        if not (new := {name: self._in_folder.sub(self._host_alias, name) for name in held}):
            return {}

        def load(names: Collection[str] | None, superseded: bool) -> list[Entry]:
            old = [name for name in new if names is None or new[name] in names]
            found = (e._replace(name=new[e.name]) for e in media_entries(run, old, superseded))
            return [
                reworded(e, lambda text: self._identifier(without_secrets(text))) for e in found
            ]

        return {
            "media": {alias: run.media[name] for name, alias in new.items()},
            "media_count": run.media_count,
            "loader": loader._replace(load_media=load),
        }

    def _params(self, params: Mapping[str, Any]) -> dict[str, Any]:
        held = {}
        for name, value in params.items():
            if _is_numeric(value):
                held[name] = value
            elif name in self._defining and _is_provenance(name, value):
                held[name] = f"left-out-{self._number('param', value)}"
            elif name in self._defining:
                held[name] = self._without_home(value)
        return held

    def _labels(self, labels: Mapping[str, str]) -> dict[str, str]:
        """Those that a comparison depends on: a fold's size, and the search around a trial."""
        held = {"parent": self._identifier(labels["parent"])} if "parent" in labels else {}
        if as_number(ratio := labels.get(TEST_TRAIN_RATIO, "")) is not None:
            held[TEST_TRAIN_RATIO] = ratio
        return held

    def _identifier(self, text: str) -> str:
        return self._host.sub(self._host_alias, self._home.sub(self._home_alias, text))

    def _without_home(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return list(map(self._without_home, value))
        if isinstance(value, Mapping):
            return {key: self._without_home(each) for key, each in value.items()}
        return self._home.sub(self._home_alias, value) if isinstance(value, str) else value

    def _host_alias(self, found: re.Match[str]) -> str:
        return self._hosts[found[0]]

    def _home_alias(self, found: re.Match[str]) -> str:
        number = self._number("home", found[0])
        return "~" if number == 1 else f"~{number}"

    def _number(self, kind: str, value: object) -> int:
        numbers = self._numbers[kind]
        return numbers.setdefault(repr(value), len(numbers) + 1)
