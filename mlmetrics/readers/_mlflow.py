"""The runs of an MLflow store or tracking server, read through MLflow's client."""

from __future__ import annotations

import os
import re
import shutil
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from mlmetrics._formats import description
from mlmetrics._formats.tables.cells import param
from mlmetrics._formats.tables.dialect import Series, usual_spelling
from mlmetrics._formats.tensorboard.options import EventOptions
from mlmetrics._model import VIEW_STATES
from mlmetrics._model.history import History
from mlmetrics._util.log import optional, without_credentials
from mlmetrics._util.versions import LOWEST_MLFLOW, warn_if_below
from mlmetrics.readers import _mlflow_database as database
from mlmetrics.readers._history_reader import HistoryReader, named_histories
from mlmetrics.readers._view import RunView
from mlmetrics.sinks._mlflow import NATIVE_TAGS, normal_uri, request

_STATES = {"FINISHED": "finished", "FAILED": "failed", "KILLED": "terminated"}
_TIMEOUT = 10.0
_ACTIVE_ONLY = 1  # mlflow.entities.ViewType
_RUN_FOLDERS = ("artifacts", "params")


def store_at(path: Path) -> str | None:
    """The URI of a folder or SQLite file that is a store. The client would make one anywhere."""
    if path.is_dir():
        is_store = any(meta.parent.name.isdigit() for meta in path.glob("[0-9]*/meta.yaml"))
        return str(path) if is_store else None
    with suppress(OSError), open(path, "rb") as file:
        if file.read(16) != b"SQLite format 3\0":
            return None
        import sqlite3

        uri = f"{path.absolute().as_uri()}?mode=ro"
        with suppress(sqlite3.Error), closing(sqlite3.connect(uri, uri=True)) as database:
            database.execute("SELECT 1 FROM experiments, latest_metrics LIMIT 0")
            return f"sqlite:///{path}"
    return None


class MLflowReader(HistoryReader):
    """An experiment is a job. A run's histories are fetched again only when the run has changed."""

    def __init__(self, uri: str, options: EventOptions, location: str) -> None:
        self._mlflow = optional("mlflow", "mlflow-skinny", f"Reading {location}")
        warn_if_below(self._mlflow, LOWEST_MLFLOW)
        self._uri = normal_uri(uri or self._mlflow.get_tracking_uri())
        super().__init__(location, (without_credentials(self._uri), replace(options, each=False)))
        self._path = Path(self._uri.removeprefix("sqlite:///").removeprefix("file://"))
        if self._path.is_absolute() and not store_at(self._path):
            raise ValueError(f"{self._path} is not an MLflow store")
        self._options = options
        self._lock = threading.Lock()
        self._views: dict[str, tuple[str, RunView]] = {}

    def find_runs(self, job: str | None, run_id: str | None) -> list[RunView]:
        views: dict[tuple[str, str], RunView] = {}
        with self._lock, self._client() as client:
            for experiment in _pages(client.search_experiments):
                found = _pages(partial(client.search_runs, [experiment.experiment_id]))
                for run in sorted(found, key=lambda run: run.info.start_time or 0):
                    tags = run.data.tags
                    # What the `mlflow` sink has sent gets its own names back.
                    own = tags.get("mlmetrics.job") or experiment.name, tags.get("mlmetrics.run_id")
                    names = own[0], own[1] if own[1] and own not in views else run.info.run_id
                    if job in (None, names[0]) and run_id in (None, names[1]):
                        views[names] = self._view(client, run, *names)
        return list(views.values())

    def _reads(self, target: str) -> bool:
        return target == without_credentials(self._uri)

    @contextmanager
    def _client(self) -> Iterator[Any]:
        """A client that writes nothing to the store."""
        if re.split("[:+]", self._uri)[0] in database.SCHEMES:
            with database.opened(self._uri, self.location) as tables:
                yield tables
            return
        # Recent versions open a folder only with this variable, which is meant for those who write.
        variable = "MLFLOW_ALLOW_FILE_STORE"
        allow = self._path.is_dir() and variable not in os.environ
        if allow:
            os.environ[variable] = "true"
        is_server = self._uri.startswith(("http://", "https://"))
        try:
            if is_server:
                request(self._uri, "/health", _TIMEOUT)
            if self._path.is_dir():
                # A store makes its trash folder when it is opened, so it is opened elsewhere.
                with TemporaryDirectory() as elsewhere:
                    store = self._mlflow.MlflowClient(elsewhere)._tracking_client.store
                    store.root_directory = str(self._path)
                    yield _FolderClient(store)
            else:
                yield self._mlflow.MlflowClient(self._uri)
        except self._mlflow.exceptions.MlflowException as error:
            is_outage = is_server and error.get_http_status_code() >= 500
            cause = without_credentials(" ".join(error.message.split()))[:500]
            raise (ConnectionError if is_outage else ValueError)(
                f"MLflow cannot read {self.location}: {cause}"
            ) from None
        finally:
            if allow:
                os.environ.pop(variable, None)

    @contextmanager
    def _client_for(self, info: Any, client: Any) -> Iterator[Any]:
        """Git drops a run's empty folders, which MLflow needs. Such a run is read from a copy."""
        run = self._path / info.experiment_id / info.run_id
        if not (run / "metrics").is_dir() or all((run / name).is_dir() for name in _RUN_FOLDERS):
            yield client
            return
        with TemporaryDirectory() as store:
            copy = Path(store, info.experiment_id, info.run_id)
            shutil.copytree(run / "metrics", copy / "metrics")
            for name in _RUN_FOLDERS:
                (copy / name).mkdir()
            for source, target in ((run, copy), (run.parent, copy.parent)):
                shutil.copyfile(source / "meta.yaml", target / "meta.yaml")
            yield self._mlflow.MlflowClient(store)

    def _view(self, client: Any, run: Any, job: str, run_id: str) -> RunView:
        info, data = run.info, run.data
        stamp = repr(
            (job, run_id, info.status, info.end_time, data.metrics, data.params, data.tags)
        )
        before, view = self._views.get(info.run_id, (None, None))
        if view and before == stamp and view.state != "running":
            return view
        with self._client_for(info, client) as own:
            series = [
                Series(name, usual_spelling(name), _history(own, info.run_id, name))
                for name in data.metrics
            ]
        tags = data.tags
        state = _STATES.get(info.status, "running")
        if state != "running" and tags.get("mlmetrics.state") in set(VIEW_STATES) - {"running"}:
            state = tags["mlmetrics.state"]
        view = RunView.from_points(
            job,
            run_id,
            named_histories(series, self._options),
            state=state,
            start_time=info.start_time / 1000 if info.start_time else None,
            end_time=info.end_time / 1000 if info.end_time else None,
            # MLflow never changes a param, so the sink puts a new value in a tag.
            params={
                key: param(tags.get(f"mlmetrics.param.{key}", text))
                for key, text in data.params.items()
            },
            labels={k: v for k, v in tags.items() if not k.startswith(("mlflow.", "mlmetrics."))},
            stop_reason=tags.get("mlmetrics.stop_reason") or None,
            **_description(run, run_id),
        )
        self._views[info.run_id] = stamp, view
        return view


class _FolderClient:
    """A file store behind the client's methods. The client itself may open the store anew."""

    def __init__(self, store: Any) -> None:
        self.search_experiments = store.search_experiments
        self.search_runs = partial(store.search_runs, filter_string="", run_view_type=_ACTIVE_ONLY)
        self.get_metric_history = store.get_metric_history


def _description(run: Any, run_id: str) -> dict[str, Any]:
    tags = run.data.tags
    sent = {key: text for key in description.FIELDS if (text := tags.get(f"mlmetrics.{key}"))}
    native = {key: text for key, tag in NATIVE_TAGS.items() if (text := tags.get(tag))}
    native["name"] = run.info.run_name if run.info.run_name != run_id[:250] else None
    # The sink sets MLflow's own fields only in a run that it made, where they may since be edited.
    fields = sent | native if "mlmetrics.key" in tags else native | sent
    return description.decode(fields, tags.get("mlmetrics.run_id", ""))


def _history(client: Any, run_id: str, name: str) -> History:
    metrics = sorted(client.get_metric_history(run_id, name), key=lambda m: (m.timestamp, m.step))
    return History((m.step, m.value, m.timestamp / 1000) for m in metrics)


def _pages(search: Callable[..., Any]) -> Iterator[Any]:
    page = search()
    yield from page
    while page.token:
        page = search(page_token=page.token)
        yield from page
