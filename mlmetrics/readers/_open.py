"""`read()`, and which kind a location is: a server, a store, a folder or file, or a plug-in's."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from mlmetrics._formats.tensorboard.options import EventOptions, patterns
from mlmetrics._formats.tensorboard.storage import Storage, is_url, locate
from mlmetrics._net.endpoint import Http
from mlmetrics._util.env import default_root
from mlmetrics._util.log import WarnOnce, logger, short_repr, without_credentials
from mlmetrics.readers._base import Reader
from mlmetrics.readers._lazy import LazyReader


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

    A folder is read whole: each run in it, from its journal or else from its event files, logs in
    CSV or JSON, wandb files or MLflow store. The default is MLMETRICS_DIR, and a folder need not
    exist yet. Event files may also be at an fsspec URL, and MLflow's runs at
    `mlflow=<tracking URI>`. For what other tools wrote, `canonical` gives metrics the adapters'
    names, and `tags` and `ignore` choose among them by glob patterns. `each` makes all the
    event files in a child directory one run. Any other location is offered to the installed
    plug-ins of the entry-point group `mlmetrics.readers`. A list of locations is read as one.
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


def _built_in(location: Location) -> Reader | None:
    """None for a location that holds nothing known. Raises ValueError for such a file."""
    storage, root, options = location.storage, location.root, location.options
    # A directory that waits for its first run is the usual case, and costs no import.
    if storage.local and location.why_empty():
        return None
    from mlmetrics.readers._folder import FolderReader
    from mlmetrics.readers._mlflow import MLflowReader, is_store

    reader = FolderReader(storage, root, options, location.shown)
    journals = reader.journals
    if storage.local and not journals and is_store(Path(root)):
        return MLflowReader(Path(root), options, location.shown)
    if storage.kind(root) == "file":
        reader.others.check_file()
        return reader
    if (journals and options == EventOptions()) or reader.others.kinds():
        return reader
    if journals:
        _warn_of_unused(options, location.shown)
        return reader
    return None


def _detect(location: Location) -> Reader | None:
    text = location.text if is_url(location.text) else location.root
    ask_plugins = partial(_from_plugins, text, location.shown, location.options)
    try:
        reader = _built_in(location)
    except (ValueError, OSError):
        if reader := ask_plugins():
            return reader
        raise
    # A directory that waits for its first run is the usual case, and costs no look-up.
    return reader if reader or (location.storage.local and location.why_empty()) else ask_plugins()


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
