"""The runs of an MLflow store or tracking server, read through MLflow's client."""

from __future__ import annotations

import math
import os
import re
import shutil
import sys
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
from mlmetrics._net.mlflow import Address
from mlmetrics._util.log import optional, without_credentials
from mlmetrics._util.versions import LOWEST_MLFLOW, warn_if_below
from mlmetrics.readers import _mlflow_database as database
from mlmetrics.readers._history_reader import HistoryReader, named_histories
from mlmetrics.readers._view import RunView
from mlmetrics.sinks._mlflow import NATIVE_TAGS, PARENT_TAG
from mlmetrics.sinks._mlflow_keys import name_of

_STATES = {"FINISHED": "finished", "FAILED": "failed", "KILLED": "terminated"}
_TIMEOUT = 10.0
_ACTIVE_ONLY = 1  # mlflow.entities.ViewType
_RUN_FOLDERS = ("artifacts", "params")


def is_store(path: Path) -> bool:
    """Whether a folder or an SQLite file is a store. The client would make one anywhere."""
    if path.is_dir():
        return any(meta.parent.name.isdigit() for meta in path.glob("[0-9]*/meta.yaml"))
    with suppress(OSError), open(path, "rb") as file:
        if file.read(16) != b"SQLite format 3\0":
            return False
        import sqlite3

        uri = f"{path.absolute().as_uri()}?mode=ro"
        with suppress(sqlite3.Error), closing(sqlite3.connect(uri, uri=True)) as database:
            database.execute("SELECT 1 FROM experiments, latest_metrics LIMIT 0")
            return True
    return False


class MLflowReader(HistoryReader):
    """An experiment is a job. A run's histories are fetched again only when the run has changed."""

    def __init__(self, store: str | Path, options: EventOptions, location: str) -> None:
        self._mlflow = optional("mlflow", "mlflow-skinny", f"Reading {location}")
        warn_if_below(self._mlflow, LOWEST_MLFLOW)
        if isinstance(store, Path):
            self._address = Address.of(store)
        else:
            self._address = Address(store or self._mlflow.get_tracking_uri())
        shown = without_credentials(self._address.uri)
        super().__init__(location, (shown, replace(options, each=False)))
        if self._address.path and not is_store(self._address.path):
            raise ValueError(f"{self._address.path} is not an MLflow store")
        self._options = options
        self._lock = threading.Lock()
        self._views: dict[str, tuple[str, RunView]] = {}

    def find_runs(self, job: str | None, run_id: str | None) -> list[RunView]:
        views = []
        with self._lock, self._client() as client:
            runs: dict[tuple[str, str], Any] = {}
            for experiment in _pages(client.search_experiments):
                found = _pages(partial(client.search_runs, [experiment.experiment_id]))
                for run in sorted(found, key=lambda run: run.info.start_time or 0):
                    tags = run.data.tags
                    # What the `mlflow` sink has sent gets its own names back.
                    own = tags.get("mlmetrics.job") or experiment.name, tags.get("mlmetrics.run_id")
                    runs[own[0], own[1] if own[1] and own not in runs else run.info.run_id] = run
            ids = {run.info.run_id: names[1] for names, run in runs.items()}
            for names, run in runs.items():
                if job in (None, names[0]) and run_id in (None, names[1]):
                    parent = run.data.tags.get(PARENT_TAG)
                    views.append(self._view(client, run, *names, ids.get(parent, parent)))
        return views

    def _reads(self, target: str) -> bool:
        return Address(target) == Address(without_credentials(self._address.uri))

    @contextmanager
    def _client(self) -> Iterator[Any]:
        """A client that writes nothing to the store."""
        address = self._address
        if re.split("[:+]", address.uri)[0] in database.SCHEMES:
            with database.opened(address.path or address.uri, self.location) as tables:
                yield tables
            return
        # Recent versions open a folder only with this variable, which is meant for those who write.
        variable = "MLFLOW_ALLOW_FILE_STORE"
        allow = address.is_folder and variable not in os.environ
        if allow:
            os.environ[variable] = "true"
        try:
            if address.is_server:
                address.request("/health", _TIMEOUT)
            if address.is_folder:
                # A store makes its trash folder when it is opened, so it is opened elsewhere.
                with TemporaryDirectory() as elsewhere:
                    store = self._mlflow.MlflowClient(elsewhere)._tracking_client.store
                    store.root_directory = str(address.path)
                    yield _FolderClient(store)
            else:
                yield self._mlflow.MlflowClient(address.uri)
        except self._mlflow.exceptions.MlflowException as error:
            is_outage = address.is_server and error.get_http_status_code() >= 500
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
        run = (self._address.path or Path()) / info.experiment_id / info.run_id
        has_files = self._address.is_folder and (run / "metrics").is_dir()
        if not has_files or all((run / name).is_dir() for name in _RUN_FOLDERS):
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

    def _view(self, client: Any, run: Any, job: str, run_id: str, parent: str | None) -> RunView:
        info, data, tags = run.info, run.data, run.data.tags
        stamp = repr(
            (job, run_id, info.status, info.end_time, data.metrics, data.params, data.tags)
        )
        before, view = self._views.get(info.run_id, (None, None))
        if view and before == stamp and view.state != "running":
            return view
        with self._client_for(info, client) as own:
            series = [
                Series(name, usual_spelling(name), _history(own, info.run_id, key))
                for key, name in ((key, name_of(key, tags)) for key in data.metrics)
            ]
        named = {name_of(key, tags): text for key, text in tags.items()}
        labels = {k: v for k, v in named.items() if not k.startswith(("mlflow.", "mlmetrics."))}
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
                name_of(key, tags): param(named.get(f"mlmetrics.param.{key}", text))
                for key, text in data.params.items()
            },
            labels=labels | {"parent": parent} if parent else labels,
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
    # `log_model` logs a step's points again. An SQL store drops such a repeat, a file store not.
    distinct = {(m.timestamp, m.step, repr(m.value)): m for m in metrics}.values()
    return History((m.step, _true_value(m.value), m.timestamp / 1000) for m in distinct)


def _true_value(value: float) -> float:
    """The SQL stores keep an infinity as the greatest float."""
    return math.copysign(math.inf, value) if abs(value) == sys.float_info.max else value


def _pages(search: Callable[..., Any]) -> Iterator[Any]:
    page = search()
    yield from page
    while page.token:
        page = search(page_token=page.token)
        yield from page
