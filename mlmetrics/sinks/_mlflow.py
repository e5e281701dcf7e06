"""Mirrors a run in MLflow, through its client: points, params, labels and the final status."""

from __future__ import annotations

import copy
import hashlib
import json
import math
import re
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

from mlmetrics._formats import description
from mlmetrics._model import RunInfo
from mlmetrics._net.mlflow import Address
from mlmetrics._util.env import env
from mlmetrics._util.log import WarnOnce, optional, without_credentials
from mlmetrics._util.versions import LOWEST_MLFLOW, warn_if_below
from mlmetrics.sinks._base import BaseSink, Batch, Finding, MoreToSend, Rejected, RetryLater
from mlmetrics.sinks._checks import unreachable, writable
from mlmetrics.sinks._mlflow_keys import LONGEST_KEY, Keys
from mlmetrics.sinks._text import distinct

_STATUS = {"running": "RUNNING", "finished": "FINISHED", "stopped": "FINISHED", "failed": "FAILED"}
_PERMANENT = {"INVALID_PARAMETER_VALUE", "INVALID_STATE", "RESOURCE_DOES_NOT_EXIST"}
_LOG_BATCH = "/api/2.0/mlflow/runs/log-batch"
_CURRENT_USER = "/api/2.0/preview/scim/v2/Me"
# MLflow's limits. Those on a request are counts, and 1 MB: a character can take 12 bytes in JSON.
_PARAM, _TAG = 6000, 5000
_METRICS, _TEXTS, _BYTES = 1000, 100, 900_000
# The fields of a description that MLflow has tags for, and shows in places of their own.
NATIVE_TAGS = {
    "name": "mlflow.runName",
    "note": "mlflow.note.content",
    "commit": "mlflow.source.git.commit",
}
PARENT_TAG = "mlflow.parentRunId"
_TABLES_TAG = "mlflow.loggedArtifacts"
_MEDIA_TRIES = 3

# For each active MLflow run, the job and id of the first run of this process that joined it.
_joiners: dict[str, tuple[str, str]] = {}
_once = WarnOnce()


class MLflow(BaseSink):
    """A sink that mirrors each run in an MLflow run."""

    max_parallel_runs = 4
    _media_kinds = ("image", "text", "table")

    # The MLflow run that this run goes to, once known, and whether someone else started it.
    _id: str | None = None
    _joined = False
    _active: str | None = None
    _experiment: tuple[str | None, str | None]  # Its id, or else its name.
    _experiment_id: str  # Of the MLflow run, once that is known.
    _client: Any = None
    # What MLflow has. None until it has been asked, and again after a failure.
    _status: str | None = None
    _params: dict[str, str]
    _tags: dict[str, str]
    _keys: dict[str, Keys]  # By kind: "metrics", "params" and "tags".
    _keeps_files: bool | None = None
    # The batch under way, and how many of its points have arrived.
    _batch: Batch | None = None
    _sent = _media_sent = 0
    # How often in a row the store of artifacts has failed.
    _media_failures = 0
    # Whether MLflow may have some of the rest too: a file store keeps part of what it refuses.
    _is_unsure = False

    def __init__(self, uri: str | None) -> None:
        self._mlflow = optional("mlflow", "mlflow-skinny", "The mlflow sink")
        warn_if_below(self._mlflow, LOWEST_MLFLOW)
        self._address = Address(uri or self._mlflow.get_tracking_uri())
        self.spec = f"mlflow={without_credentials(self._address.uri)}"
        self._made_at = time.time()

    def open(self, state: Any) -> None:
        self._id, self._joined = state or (None, False)
        # The ids of an experiment and of a run mean something only in the script's own store.
        own = Address(self._mlflow.get_tracking_uri())
        has_no_other = not (self._mlflow.is_tracking_uri_set() or (own.path and own.path.exists()))
        experiment = env("MLFLOW_EXPERIMENT_ID") if own == self._address or has_no_other else None
        self._experiment = experiment, env("MLFLOW_EXPERIMENT_NAME")
        if own == self._address:
            # MLflow keeps an active run for each thread, so this cannot wait for `send`.
            active = self._mlflow.active_run()
            self._active = active.info.run_id if active else env("MLFLOW_RUN_ID")

    def saved_state(self) -> Any:
        return [self._id, self._joined]

    def still_has(self, run: RunInfo, state: Any, timeout: float) -> bool:
        probe = copy.copy(self)
        try:
            self._check_server(timeout)
            probe._client = self._mlflow.MlflowClient(self._address.for_client)
            return not (state and state[0]) or bool(probe._existing(state[0]))
        except self._mlflow.exceptions.MlflowException as error:
            raise RetryLater(error.message) from error

    def send(self, batch: Batch, timeout: float) -> None:
        try:
            self._check_server(timeout)
            if self._status is None:
                self._open(batch.run, timeout)
            self._send_points(batch)
            self._send_params(batch.run)
            self._send_parent(batch.run)
            if batch.media:
                self._send_media(batch, timeout)
            self._send_status(batch.run)
        except self._mlflow.exceptions.MlflowException as error:
            self._status = None
            if error.error_code in _PERMANENT:
                raise Rejected(error.message) from error
            raise RetryLater(error.message) from error

    def _check_server(self, timeout: float) -> None:
        """The client takes no timeout, and retries a dead server in silence for minutes."""
        if self._address.is_server:
            self._address.request("/health", timeout)

    def check(self, timeout: float) -> Finding:
        address = self._address
        if address.path:  # Opening a store would create or migrate it.
            return writable(address.path, directory=address.is_folder)
        if not address.is_server:
            return Finding("warning", "a store of this kind cannot be checked without opening it")
        try:
            answer = address.request("/api/2.0/mlflow/experiments/get?experiment_id=0", timeout)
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
        self._client = self._client or self._mlflow.MlflowClient(self._address.for_client)
        # Runs that are only being exported from this process are not the active run's.
        is_live = bool(run.attempts) and run.attempts[-1].start >= self._made_at
        active = self._existing(self._active) if is_live else None
        if active and self._joins(run, active):
            self._id, self._joined, found = active.info.run_id, True, active
        elif not (found := self._existing(self._id)):
            self._joined = False  # The store may have been wiped.
            found = self._find_or_create(run, active, timeout)
        self._id, self._experiment_id = found.info.run_id, found.info.experiment_id
        if found.info.lifecycle_stage != "active":
            raise Rejected(f"the MLflow run {self._id} has been deleted; restore it to go on")
        self._params, self._tags = dict(found.data.params), dict(found.data.tags)
        self._keys = {
            kind: Keys(getattr(found.data, kind), self._is_file_store)
            for kind in ("metrics", "params", "tags")
        }
        self._status = found.info.status

    def _joins(self, run: RunInfo, active: Any) -> bool:
        """An MLflow run takes one run. A search's trials, and any later run, are nested in it."""
        if "parent" in run.labels and PARENT_TAG not in active.data.tags:
            return False
        names = run.job, run.run_id
        return _joiners.setdefault(active.info.run_id, names) == names

    def _existing(self, run_id: str | None) -> Any:
        try:
            return run_id and self._client.get_run(run_id)
        except self._mlflow.exceptions.MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
        return None

    def _find_or_create(self, run: RunInfo, parent: Any, timeout: float) -> Any:
        client, tags = self._client, {"mlmetrics.key": _digest(run.job, run.run_id)}
        experiment, name = self._experiment
        if parent:
            experiment, tags[PARENT_TAG] = parent.info.experiment_id, parent.info.run_id
        elif experiment is None:
            name = name or self._experiment_name(run.job, timeout)
            known = client.get_experiment_by_name(name)
            experiment = known.experiment_id if known else client.create_experiment(name)
        # A creation that timed out may have happened.
        return self._find(experiment, run.job, run.run_id) or client.create_run(
            experiment, _milliseconds(run.start_time), tags, run.run_id[:LONGEST_KEY]
        )

    def _find(self, experiment: str, job: str, run_id: str) -> Any:
        wanted = f"tags.`mlmetrics.key` = '{_digest(job, run_id)}'"
        return next(iter(self._client.search_runs([experiment], wanted)), None)

    def _is_file_store(self) -> bool:
        """A server does not say, so it is offered a tag that would be a file within a file."""
        if not self._address.is_server:
            return self._address.is_folder
        if self._keeps_files is None:
            probes = "mlmetrics.probe", "mlmetrics.probe/below"
            body = {"run_id": self._id, "tags": [{"key": key, "value": ""} for key in probes]}
            self._keeps_files = self._address.request(_LOG_BATCH, None, body).status_code != 200
            for key in probes[: 1 if self._keeps_files else 2]:
                self._client.delete_tag(self._id, key)
        return self._keeps_files

    def _experiment_name(self, job: str, timeout: float) -> str:
        if not re.match(r"databricks(://|$)", self._address.uri):
            return distinct(job, job.strip(), 256)
        # It takes only a path in the workspace, in a folder that exists.
        if job.startswith("/"):
            return job
        return f"/Users/{_databricks_user(self._address.uri, timeout)}/{_legal_file(job)}"

    def _send_points(self, batch: Batch) -> None:
        if batch is not self._batch:
            self._batch, self._sent, self._is_unsure = batch, 0, batch.resent
            self._media_sent = 0
        metric, key = self._mlflow.entities.Metric, self._keys["metrics"].of
        metrics = [
            metric(key(name), point.value, _milliseconds(point.timestamp), point.step)
            for name, point in batch.points[self._sent :]
        ]
        self._send_names()
        stored = self._stored(metrics) if self._is_unsure else Counter()
        self._is_unsure = True
        for part in _requests(metrics, _METRICS):
            if new := [each for each in part if not _take(stored, each)] if stored else part:
                self._log_metrics(new)
            self._sent += len(part)

    def _send_media(self, batch: Batch, timeout: float) -> None:
        from mlmetrics.media._stored import readable
        from mlmetrics.sinks._mlflow_media import artifacts

        deadline = time.monotonic() + timeout
        for entry in batch.media[self._media_sent :]:
            if time.monotonic() > deadline:
                raise MoreToSend("it is taking the run's media")
            try:
                for _, value in readable([entry]):
                    files = dict(artifacts(entry, value, _milliseconds(entry.timestamp)))
                    self._upload(entry.kind, files)
            except Exception as error:  # Each store of artifacts has errors of its own.
                self._check_server(timeout)
                self._media_failures += 1
                if self._media_failures < _MEDIA_TRIES:
                    raise
                # Artifacts often need other rights than metrics, which must not wait for them.
                reason = without_credentials(str(error))[:300]
                _once.warn(
                    self.spec, f"The sink {self} cannot store media, and goes on without: {reason}"
                )
                return
            self._media_sent, self._media_failures = self._media_sent + 1, 0

    def _upload(self, kind: str, files: Mapping[str, bytes]) -> None:
        """Store an item's files, and set the tags by which MLflow's pages find them."""
        with tempfile.TemporaryDirectory(prefix="mlmetrics-") as folder:
            for name, content in files.items():
                (path := Path(folder, name)).parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content)
            self._client.log_artifacts(self._id, folder)
        tags = {"mlflow.loggedImages": "True"} if kind == "image" else {}
        if kind == "table":
            listed = json.loads(self._tags.get(_TABLES_TAG, "[]"))
            new = {"path": next(iter(files)), "type": "table"}
            if new not in listed and len(text := json.dumps([*listed, new])) <= _TAG:
                tags[_TABLES_TAG] = text
        self._send_texts("tags", self._mlflow.entities.RunTag, tags, self._tags)

    def _stored(self, metrics: Sequence[Any]) -> Counter[object]:
        """MLflow's points under the keys of these metrics."""
        keys, history = {each.key for each in metrics}, self._client.get_metric_history
        return Counter(_identity(point) for key in keys for point in history(self._id, key))

    def _log_metrics(self, metrics: Sequence[Any]) -> None:
        if not self._address.is_server:
            self._client.log_batch(self._id, metrics=metrics, synchronous=True)
            return
        # The client would repeat a request that failed, and a file store would append it again.
        rows = [
            {"key": m.key, "value": _number(m.value), "timestamp": m.timestamp, "step": m.step}
            for m in metrics
        ]
        answer = self._address.request(_LOG_BATCH, None, {"run_id": self._id, "metrics": rows})
        import_module("mlflow.utils.rest_utils").verify_rest_response(answer, _LOG_BATCH)

    def _send_names(self) -> None:
        for keys in self._keys.values():
            self._send_texts("tags", self._mlflow.entities.RunTag, keys.name_tags(), self._tags)

    def _send_params(self, run: RunInfo) -> None:
        keys, tag_key = self._keys["params"], self._keys["tags"].of
        if self._joined and any(name not in self._params for name in run.params):
            self._params = dict(self._client.get_run(self._id).data.params)  # Its owner logs some.
            keys.add(self._params)
        params = {keys.of(name): _text(value) for name, value in run.params.items()}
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
            if value != self._params[key] or tag_key(tag) in self._tags:
                tags[tag] = value
        tags = {tag_key(name): value[:_TAG] for name, value in tags.items()}
        self._send_texts("tags", self._mlflow.entities.RunTag, tags, self._tags)
        self._send_names()

    def _send_parent(self, run: RunInfo) -> None:
        """Nest a trial in its search's run, as soon as that has arrived."""
        if "parent" not in run.labels or PARENT_TAG in self._tags or self._joined:
            return
        if parent := self._find(self._experiment_id, run.job, run.labels["parent"]):
            tags = {PARENT_TAG: parent.info.run_id}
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
                    tags[NATIVE_TAGS[key]] = (
                        (text or run.run_id)[:LONGEST_KEY] if key == "name" else text
                    )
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


def _digest(job: str, run_id: str) -> str:
    """By this a run is found again. It needs no quoting in a filter."""
    return hashlib.sha256(json.dumps([job, run_id]).encode()).hexdigest()[:32]


def _identity(metric: Any) -> object:
    return metric.key, metric.timestamp, metric.step


def _take(stored: Counter[object], metric: Any) -> bool:
    stored[_identity(metric)] -= 1
    return stored[_identity(metric)] >= 0


def _number(value: float) -> float | str:
    """As protobuf's JSON has it: "NaN", "Infinity" and "-Infinity" are text."""
    return value if math.isfinite(value) else json.dumps(value)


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


def _legal_file(name: str) -> str:
    return distinct(name, re.sub(r"[^\w. -]|^\.", "_", name).strip(), 200)


def _text(value: object) -> str:
    return str(value)[:_PARAM]


def _milliseconds(seconds: float) -> int:
    with suppress(ValueError, OverflowError):  # An event file can hold any number as a time.
        return max(round(seconds * 1000), 0)
    return 0
