"""Mirrors a run in MLflow, through its client: points, params, labels and the final status."""

from __future__ import annotations

import hashlib
import json
import os
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from importlib import import_module
from pathlib import Path
from typing import Any

from mlmetrics._formats import description
from mlmetrics._model import RunInfo
from mlmetrics._util.env import env
from mlmetrics._util.log import optional, without_credentials
from mlmetrics._util.versions import LOWEST_MLFLOW, warn_if_below
from mlmetrics.sinks._base import BaseSink, Batch, Finding, Rejected, RetryLater
from mlmetrics.sinks._checks import unreachable, writable
from mlmetrics.sinks._text import distinct

_STATUS = {"running": "RUNNING", "finished": "FINISHED", "stopped": "FINISHED", "failed": "FAILED"}
_PERMANENT = {"INVALID_PARAMETER_VALUE", "INVALID_STATE", "RESOURCE_DOES_NOT_EXIST"}
_CURRENT_USER = "/api/2.0/preview/scim/v2/Me"
# MLflow's limits. Those on a request are counts, and 1 MB: a character can take 12 bytes in JSON.
_KEY, _PARAM, _TAG = 250, 6000, 5000
_METRICS, _TEXTS, _BYTES = 1000, 100, 900_000
# The fields of a description that MLflow has tags for, and shows in places of their own.
NATIVE_TAGS = {
    "name": "mlflow.runName",
    "note": "mlflow.note.content",
    "commit": "mlflow.source.git.commit",
}


class MLflow(BaseSink):
    """A sink that mirrors each run in an MLflow run."""

    max_parallel_runs = 4

    # The MLflow run that this run goes to, once known, and whether someone else started it.
    _id: str | None = None
    _joined = False
    _active: str | None = None
    _experiment: tuple[str | None, str | None]  # Its id, or else its name.
    _client: Any = None
    # What MLflow has. None until it has been asked, and again after a failure.
    _status: str | None = None
    _params: dict[str, str]
    _tags: dict[str, str]
    # The batch under way, and how many of its points have arrived.
    _batch: Batch | None = None
    _sent = 0

    def __init__(self, uri: str | None) -> None:
        self._mlflow = optional("mlflow", "mlflow-skinny", "The mlflow sink")
        warn_if_below(self._mlflow, LOWEST_MLFLOW)
        self._uri = normal_uri(uri or self._mlflow.get_tracking_uri())
        self.spec = f"mlflow={without_credentials(self._uri)}"
        self._made_at = time.time()

    def open(self, state: Any) -> None:
        self._id, self._joined = state or (None, False)
        self._experiment = env("MLFLOW_EXPERIMENT_ID"), env("MLFLOW_EXPERIMENT_NAME")
        # MLflow keeps an active run for each thread, so this cannot wait for `send`.
        active = self._mlflow.active_run()
        active_id = active.info.run_id if active else env("MLFLOW_RUN_ID")
        if active_id and normal_uri(self._mlflow.get_tracking_uri()) == self._uri:
            self._active = active_id

    def saved_state(self) -> Any:
        return [self._id, self._joined]

    def send(self, batch: Batch, timeout: float) -> None:
        try:
            self._check_server(timeout)
            if self._status is None:
                self._open(batch.run, timeout)
            self._send_points(batch)
            self._send_params(batch.run)
            self._send_status(batch.run)
        except self._mlflow.exceptions.MlflowException as error:
            self._status = None
            if error.error_code in _PERMANENT:
                raise Rejected(error.message) from error
            raise RetryLater(error.message) from error

    def _check_server(self, timeout: float) -> None:
        """The client takes no timeout, and retries a dead server in silence for minutes."""
        if self._uri.startswith(("http://", "https://")):
            request(self._uri, "/health", timeout)

    def check(self, timeout: float) -> Finding:
        if not self._uri.startswith(("http://", "https://")):
            # Opening a store would create or migrate it.
            path = self._uri.removeprefix("sqlite:///")
            if os.path.isabs(path):
                return writable(Path(path), directory=path == self._uri)
            return Finding("warning", "a store of this kind cannot be checked without opening it")
        try:
            answer = request(self._uri, "/api/2.0/mlflow/experiments/get?experiment_id=0", timeout)
        except self._mlflow.exceptions.MlflowException as error:
            cause = re.findall(r"\[Errno -?\d+\] [\w ]+|timed out|\[SSL[^]]*\]", error.message)
            return unreachable(cause[-1] if cause else without_credentials(error.message))
        if answer.status_code in (401, 403):
            fix = "Check MLFLOW_TRACKING_TOKEN, or MLFLOW_TRACKING_USERNAME and _PASSWORD."
            return Finding("problem", f"it is not authorised: HTTP {answer.status_code}", fix)
        if re.match(r'\s*\{\s*"(experiment"|error_code": *"RESOURCE_DOES_NOT)', answer.text):
            return Finding("ok", "it is an MLflow tracking server")
        text = f"it does not answer as MLflow does (HTTP {answer.status_code})"
        return Finding("problem", text, "Check the port and the path.")

    def _open(self, run: RunInfo, timeout: float) -> None:
        self._client = self._client or self._mlflow.MlflowClient(self._uri)
        # Runs that are only being exported from this process are not the active run's.
        if self._active and run.attempts and run.attempts[-1].start >= self._made_at:
            self._id, self._joined = self._active, True
        found = self._known() or self._find_or_create(run, timeout)
        self._id = found.info.run_id
        if found.info.lifecycle_stage != "active":
            raise Rejected(f"the MLflow run {self._id} has been deleted; restore it to go on")
        self._params, self._tags = dict(found.data.params), dict(found.data.tags)
        self._status = found.info.status

    def _known(self) -> Any:
        try:
            return self._id and self._client.get_run(self._id)
        except self._mlflow.exceptions.MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
        self._joined = False  # The store has been wiped.
        return None

    def _find_or_create(self, run: RunInfo, timeout: float) -> Any:
        client = self._client
        experiment, name = self._experiment
        if experiment is None:
            name = name or self._experiment_name(run.job, timeout)
            known = client.get_experiment_by_name(name)
            experiment = known.experiment_id if known else client.create_experiment(name)
        # A creation that timed out may have happened. A digest needs no quoting in the filter.
        key = hashlib.sha256(json.dumps([run.job, run.run_id]).encode()).hexdigest()[:32]
        for found in client.search_runs([experiment], f"tags.`mlmetrics.key` = '{key}'"):
            return found
        return client.create_run(
            experiment, _milliseconds(run.start_time), {"mlmetrics.key": key}, run.run_id[:_KEY]
        )

    def _experiment_name(self, job: str, timeout: float) -> str:
        if not re.match(r"databricks(://|$)", self._uri):
            return distinct(job, job.strip(), 256)
        # It takes only a path in the workspace, in a folder that exists.
        if job.startswith("/"):
            return job
        return f"/Users/{_databricks_user(self._uri, timeout)}/{_legal_file(job)}"

    def _send_points(self, batch: Batch) -> None:
        if batch is not self._batch:
            self._batch, self._sent = batch, 0
        metric = self._mlflow.entities.Metric
        metrics = [
            metric(_legal(name), point.value, _milliseconds(point.timestamp), point.step)
            for name, point in batch.points[self._sent :]
        ]
        for part in _requests(metrics, _METRICS):
            self._client.log_batch(self._id, metrics=part, synchronous=True)
            self._sent += len(part)

    def _send_params(self, run: RunInfo) -> None:
        params = {_legal(key): _text(value) for key, value in run.params.items()}
        if self._joined and params.keys() - self._params.keys():  # Its owner logs params too.
            self._params = dict(self._client.get_run(self._id).data.params)
        new = {key: value for key, value in params.items() if key not in self._params}
        self._send_texts("params", self._mlflow.entities.Param, new, self._params)
        tags = {
            **run.labels,
            "mlmetrics.job": run.job,
            "mlmetrics.run_id": run.run_id,
            "mlmetrics.state": run.state,
            **self._changed_description(run),
        }
        for key, value in params.items():
            # MLflow never changes a param, so a new value goes beside it.
            tag = f"mlmetrics.param.{key}"
            if value != self._params[key] or _legal(tag) in self._tags:
                tags[tag] = value
        tags = {_legal(key): value[:_TAG] for key, value in tags.items()}
        self._send_texts("tags", self._mlflow.entities.RunTag, tags, self._tags)

    def _changed_description(self, run: RunInfo) -> dict[str, str]:
        """Only what the run has changed, so that a name given in MLflow's own pages stays."""
        fields = {**description.encode(run), "stop_reason": run.stop_reason or ""}
        tags = {}
        for key in (*description.FIELDS, "stop_reason"):
            text = str(fields.get(key, ""))[:_TAG]
            if text != self._tags.get(f"mlmetrics.{key}", ""):
                tags[f"mlmetrics.{key}"] = text
                if key in NATIVE_TAGS and not self._joined:
                    tags[NATIVE_TAGS[key]] = (text or run.run_id)[:_KEY] if key == "name" else text
        return tags

    def _send_texts(
        self, kind: str, entity: Any, wanted: Mapping[str, str], had: dict[str, str]
    ) -> None:
        changed = [entity(key, value) for key, value in wanted.items() if had.get(key) != value]
        for part in _requests(changed, _TEXTS):
            self._client.log_batch(self._id, **{kind: part}, synchronous=True)
            had.update((each.key, each.value) for each in part)

    def _send_status(self, run: RunInfo) -> None:
        status = _STATUS.get(run.state, "KILLED")
        if status != self._status and not self._joined:
            # set_terminated() prints to the training's standard output, and shuts down the
            # asynchronous logging of a store that the training may be using too.
            self._client._tracking_client.store.update_run_info(
                self._id,
                run_status=self._mlflow.entities.RunStatus.from_string(status),
                end_time=run.end_time and _milliseconds(run.end_time),
                run_name=None,
            )
            self._status = status


def request(uri: str, path: str, timeout: float) -> Any:
    """GET from a tracking server with the client's credentials, but with no retries."""
    login = import_module("mlflow.utils.credentials").get_default_host_creds(uri)
    http_request = import_module("mlflow.utils.rest_utils").http_request
    return http_request(login, path, "GET", max_retries=0, timeout=timeout)


def _databricks_user(uri: str, timeout: float) -> str:
    """The name of the user or service principal, which is also that of its private folder."""
    login = import_module("mlflow.utils.databricks_utils").get_databricks_host_creds(uri)
    http_request = import_module("mlflow.utils.rest_utils").http_request
    answer = http_request(login, _CURRENT_USER, "GET", max_retries=0, timeout=timeout)
    with suppress(ValueError, KeyError, TypeError):
        return str(answer.json()["userName"])
    raise RetryLater(
        f"Databricks does not say whose credentials these are (HTTP {answer.status_code}), so "
        "there is no folder for the experiment; name one in MLFLOW_EXPERIMENT_NAME"
    )


def normal_uri(uri: str) -> str:
    """One spelling for a store, which holds from any working directory."""
    if re.fullmatch(r"[\w.-]+:\d+/?", uri):  # MLflow would take the host for a scheme.
        uri = f"http://{uri}"
    if uri.startswith(("http://", "https://")):
        return uri.rstrip("/")
    if uri.startswith("sqlite:///"):
        return "sqlite:///" + os.path.abspath(uri.removeprefix("sqlite:///"))
    is_path = ":" not in os.path.splitdrive(uri)[1] and not uri.startswith("databricks")
    return os.path.abspath(uri) if is_path else uri


def _requests(entities: Sequence[Any], max_count: int) -> Iterator[list[Any]]:
    part: list[Any] = []
    size = 0
    for entity in entities:
        own = 150 + len(json.dumps([entity.key, entity.value]))
        if len(part) == max_count or size + own > _BYTES:
            yield part
            part, size = [], 0
        part.append(entity)
        size += own
    if part:
        yield part


@lru_cache(maxsize=16384)
def _legal(name: str) -> str:
    # MLflow also refuses what is not a normal relative path: "/a", "a//b", "a/.", "..a".
    legal = re.sub(r"[^\w. /-]", "_", name)
    legal = "/".join(re.sub(r"^\.\.|^\.?$", "_", part) for part in legal.split("/"))
    return distinct(name, legal, _KEY)


def _legal_file(name: str) -> str:
    return distinct(name, re.sub(r"[^\w. -]|^\.", "_", name).strip(), 200)


def _text(value: object) -> str:
    return str(value)[:_PARAM]


def _milliseconds(seconds: float) -> int:
    with suppress(ValueError, OverflowError):  # An event file can hold any number as a time.
        return max(round(seconds * 1000), 0)
    return 0
