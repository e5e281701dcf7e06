"""`read()`, and which kind a location is: the first of `KINDS` to know it, else a plug-in."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path

from mlmetrics._formats.tensorboard.options import EventOptions, patterns
from mlmetrics._formats.tensorboard.storage import Storage, is_url, locate
from mlmetrics._net.endpoint import Http
from mlmetrics._util.env import default_root
from mlmetrics._util.log import WarnOnce, logger, short_repr, without_credentials
from mlmetrics.readers._base import Reader
from mlmetrics.readers._directory import DirectoryReader
from mlmetrics.readers._lazy import LazyReader
from mlmetrics.readers._run_folders import nearest_run


def read(
    location: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | None = None,
    *,
    http: Http | None = None,
    each: bool = False,
    canonical: bool = False,
    tags: str | Iterable[str] | None = None,
    ignore: str | Iterable[str] | None = None,
) -> Reader:
    """Open the runs at a path, or at the URL of a Pushgateway or Prometheus.

    The path may hold runs, event files, other tools' logs or an MLflow store. The default is
    MLMETRICS_DIR, and a directory need not exist yet. Event files may also be at an fsspec URL, and
    MLflow's runs at `mlflow=<tracking URI>`. For what other tools wrote, `canonical` gives metrics
    the names that the adapters use, and `tags` and `ignore` choose among them by glob patterns.
    `each` makes every child directory of event files a run. Any other location is offered to the
    installed plug-ins of the entry-point group `mlmetrics.readers`. A list of locations is read as
    one.
    """
    options = EventOptions(each, canonical, patterns(tags, "tags"), patterns(ignore, "ignore"))
    if not (isinstance(location, list | tuple) and location):
        return _open(location, options, http)
    from mlmetrics.readers._several import SeveralReader

    readers = [_open(one, options, http) for one in location]
    return SeveralReader(readers) if readers[1:] else readers[0]


def _open(location: object, options: EventOptions, http: Http | None) -> Reader:
    if not (location is None or isinstance(location, str | os.PathLike)):
        raise TypeError(f"location must be a path or a URL, not {short_repr(location)}")
    text = os.fsdecode(default_root() if location is None else location)
    shown = without_credentials(text)
    if isinstance(location, str) and is_mlflow_uri(location):
        from mlmetrics.readers._mlflow import MLflowReader

        return MLflowReader(location.removeprefix("mlflow="), options, shown)
    if isinstance(location, str) and is_server_url(location):
        from mlmetrics.readers._server import open_server  # It imports requests.

        _warn_of_unused(options, shown)
        return open_server(location, http)
    try:
        found = Location(text, shown, options, *locate(text))
    except (ValueError, ImportError, OSError):  # A URL that fsspec cannot open.
        if reader := _from_plugins(text, shown, options):
            return reader
        raise
    return _detect(found) or LazyReader(shown, partial(_detect, found), found.why_no_runs)


def is_mlflow_uri(text: str) -> bool:
    """Whether it names a store as the `mlflow` sink's spec does, or is the URI of an SQLite one."""
    return text.startswith(("mlflow=", "sqlite:///")) and not os.path.exists(text)


def is_server_url(text: str) -> bool:
    if text.lower().startswith(("http://", "https://")):
        return True
    return bool(re.fullmatch(r"[^/\\]+:\d+(/.*)?", text)) and not os.path.exists(text)


@dataclass(frozen=True, repr=False)
class Location:
    """A file or directory to read: `root` in `storage`. `shown` is `text` without credentials."""

    text: str
    shown: str
    options: EventOptions
    storage: Storage
    root: str

    def why_empty(self) -> str | None:
        """A clause, if there is nothing here that any reader could recognise."""
        if (kind := self.storage.kind(self.root)) is None:
            return "it does not exist"
        try:
            if self.storage.local and kind == "directory" and not os.listdir(self.root):
                return "the directory is empty"
        except OSError as error:
            return f"it cannot be listed ({error.strerror})"
        return None

    def why_no_runs(self) -> str:
        neither = "it holds neither runs nor event files, whose names contain 'tfevents', nor logs"
        neither += " in CSV or JSON lines with a column of steps or epochs"
        return self.why_empty() or neither


def _mlflow_store(location: Location) -> Reader | None:
    from mlmetrics.readers._mlflow import MLflowReader, is_store

    if location.storage.local and is_store(Path(location.root)):
        return MLflowReader(Path(location.root), location.options, location.shown)
    return None


def _logs(location: Location) -> Reader | None:
    from mlmetrics.readers._tables import TableReader, holds_logs

    if location.storage.local and holds_logs(Path(location.root)):
        return TableReader(Path(location.root), location.options, location.shown)
    return None


def _other_file(location: Location) -> Reader | None:
    if location.storage.kind(location.root) != "file" or "tfevents" in Path(location.root).name:
        return None
    return _mlflow_store(location) or _logs(location)


def _other_directory(location: Location) -> Reader | None:
    # A directory that waits for its first run is the usual case, and costs no import.
    return None if location.why_empty() else _mlflow_store(location) or _logs(location)


def _event_file(location: Location) -> Reader | None:
    """Raises ValueError for a file of another kind, so it comes after all other kinds of file."""
    try:
        return _events(location) if location.storage.kind(location.root) == "file" else None
    except ValueError as error:
        if not location.root.lower().endswith((".log", ".txt", ".json")):
            raise
        advice = "A log of another tool must be CSV or JSON lines, with a column of steps or epochs"
        raise ValueError(f"{error}. {advice}") from None


def _journal_directory(location: Location) -> Reader | None:
    root = Path(location.root)
    nearest = nearest_run(root) if location.storage.local else None
    if nearest is None:
        return None
    # Where there are both runs and event files, the options choose. The parent of an MLMETRICS_DIR
    # stands for its event files, since that directory's own path names the runs.
    is_parent = len(nearest.relative_to(root).parts) == 3
    prefers_events = is_parent or location.options != EventOptions()
    if prefers_events and any(location.storage.files(location.root)):
        return None
    _warn_of_unused(location.options, location.shown)
    return DirectoryReader(Path(location.root), location.shown)


def _ray_trials(location: Location) -> Reader | None:
    """Tune copies each trial's log to event files, which without `each` would be one run."""
    if location.options.each or not location.storage.local:
        return None
    root = Path(location.root)
    logs = chain(root.glob("*/result.json"), root.glob("*/*/result.json"))
    return _logs(location) if any(log.with_name("params.pkl").exists() for log in logs) else None


def _event_directory(location: Location) -> Reader | None:
    return _events(location) if any(location.storage.files(location.root)) else None


# Each gives a reader, or None for a location that is not of its kind. The first reader wins.
KINDS: list[Callable[[Location], Reader | None]] = [
    _other_file,
    _event_file,
    _journal_directory,
    _ray_trials,
    _event_directory,
    _other_directory,
]


def _detect(location: Location) -> Reader | None:
    text = location.text if is_url(location.text) else location.root
    ask_plugins = partial(_from_plugins, text, location.shown, location.options)
    try:
        reader = next(filter(None, (kind(location) for kind in KINDS)), None)
    except (ValueError, OSError):
        if reader := ask_plugins():
            return reader
        raise
    # A directory that waits for its first run is the usual case, and costs no look-up.
    return reader if reader or (location.storage.local and location.why_empty()) else ask_plugins()


def _events(location: Location) -> Reader:
    from mlmetrics.readers._events import EventReader

    return EventReader(location.storage, location.root, location.options, location.shown)


_broken_plugins = WarnOnce()


def _from_plugins(text: str, shown: str, options: EventOptions) -> Reader | None:
    from mlmetrics._util.plugins import BrokenPlugin, installed, load

    for plugin in installed("mlmetrics.readers").values():
        try:
            reader = load(plugin)(text)
            if isinstance(reader, Reader):
                reader.location = reader.location or shown
                _warn_of_unused(options, shown)
                return reader
            if reader is not None:
                raise BrokenPlugin(plugin, f"it returned a {type(reader).__name__}, not a Reader")
        except Exception as error:
            fault = error if isinstance(error, BrokenPlugin) else BrokenPlugin(plugin, error)
            _broken_plugins.warn(plugin.value, f"{fault}. It is skipped.")
    return None


def _warn_of_unused(options: EventOptions, shown: str) -> None:
    if given := "` or `".join(name for name, value in vars(options).items() if value):
        message = "There are no event files or logs at %s, and only to those does `%s` apply."
        logger.warning(message, shown, given)
