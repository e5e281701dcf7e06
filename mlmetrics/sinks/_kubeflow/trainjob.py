"""Puts each metric's last value, the progress and the time left into the status of a TrainJob."""

from __future__ import annotations

import json
import sys
import time
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from mlmetrics._model import Point, RunInfo, is_other_rank
from mlmetrics._model.progress import Pace, seconds_left, step_reached
from mlmetrics._net.endpoint import Http, variables_of
from mlmetrics._util.checks import whole
from mlmetrics._util.env import env
from mlmetrics.sinks._base import BaseSink, Batch, Finding
from mlmetrics.sinks._http_sink import HttpSink
from mlmetrics.sinks._kubeflow.selection import Selection, patterns, safe_name
from mlmetrics.sinks._text import rfc3339

_SERVER = "KUBEFLOW_TRAINER_SERVER_"
# Trainer's own limits. Within them a request stays far below its 64 KiB.
_INTERVAL, _MAX_METRICS, _MAX_NAME, _MAX_SECONDS = 5.0, 256, 64, 2**31 - 1


class TrainJob(HttpSink):
    """A sink for the status of a Kubeflow Trainer TrainJob.

    `metrics` lists the names or patterns to report. `total_steps` replaces the run's own.
    """

    __module__ = "mlmetrics.sinks"
    _kind = "trainjob"
    _variables = ("MLMETRICS_TRAINJOB_METRICS", *variables_of(_kind))
    max_batch_points = 0
    saves_cursor = False
    _reported: dict[str, Any] | None = None

    def __init__(
        self, *, metrics: Iterable[str] | None = None, total_steps: int | None = None
    ) -> None:
        self._metrics = patterns(metrics, "MLMETRICS_TRAINJOB_METRICS")
        self._total = None if total_steps is None else whole(total_steps, "total_steps", 1)
        url, token = _injected("URL"), _RotatingToken(_injected("TOKEN"))
        http = Http(auth=token, ca_bundle=env(_SERVER + "CA_CERT"))
        super().__init__(url, interval=_INTERVAL, http=http)
        self._arguments = {"metrics": self._metrics, "total_steps": total_steps}
        self.spec = "trainjob"
        self.open(None)  # A user's sink may wrap this one, and never open it.

    def open(self, state: Any) -> None:
        super().open(state)
        self._selection = Selection(self._metrics, "Kubeflow Trainer", _MAX_NAME)
        self._pace = Pace()

    @classmethod
    def _from_target(cls, target: str | None) -> BaseSink:
        if target:
            raise ValueError(f"it takes no target; Kubeflow Trainer sets {_SERVER}URL")
        return cls()

    def send(self, batch: Batch, timeout: float) -> None:
        if _transformers_reports():
            self._selection.once.warn(
                "transformers",
                "Transformers reports this TrainJob's status itself, and each report replaces the "
                "last, so the trainjob sink sends nothing. To have the sink report instead, set "
                "DISABLE_KUBEFLOW_INTEGRATION to TRUE in the container.",
            )
            return
        status = self._status(batch.run)
        if status and status != self._reported and not is_other_rank(batch.run):
            body = {"trainerStatus": {**status, "lastUpdatedTime": rfc3339(time.time())}}
            headers = {"Content-Type": "application/json"}
            self._write("POST", "", json.dumps(body).encode(), headers, timeout)
            self._reported = status

    def check(self, timeout: float) -> Finding:
        # Trainer checks the token before it reads the body, and this body changes no status.
        answer = self._probe("POST", "", b"{", {"Content-Type": "application/json"}, timeout)
        fix = f"Kubeflow Trainer sets {_SERVER}URL, _TOKEN and _CA_CERT; see that they are its own."
        if isinstance(answer, Finding):
            return Finding(answer.level, answer.text, fix)
        if answer[0] in (400, 422):
            return Finding("ok", "it answers, and accepts the token")
        return Finding("problem", f"it does not answer as Trainer does (HTTP {answer[0]})", fix)

    def close(self) -> None:
        self._selection.close()
        super().close()

    def _status(self, run: RunInfo) -> dict[str, Any]:
        """The whole status, since each update replaces the one before."""
        last = ((name, Point(s.step, s.last, s.timestamp)) for name, s in run.metrics.items())
        reported = self._selection.report(run, last)
        metrics = [{"name": name, "value": repr(point.value)} for name, point in reported]
        if len(metrics) > _MAX_METRICS and run.objective:
            objective = safe_name(run.objective.metric, _MAX_NAME)
            metrics.sort(key=lambda each: each["name"] != objective)
        if len(metrics) > _MAX_METRICS:
            self._selection.once.warn(
                "most",
                f"Kubeflow Trainer takes {_MAX_METRICS} metrics, so those first logged after them "
                "are not reported. List the ones to report in MLMETRICS_TRAINJOB_METRICS.",
            )
        status: dict[str, Any] = {"metrics": metrics[:_MAX_METRICS]} if metrics else {}
        if run.state in ("finished", "stopped"):
            return {**status, "progressPercentage": 100, "estimatedRemainingSeconds": 0}
        if self._total:
            run = self._pace.stamp(replace(run, total_steps=self._total, seconds_left=None))
        if run.total_steps and run.metrics:
            percent = 100 * step_reached(run) // run.total_steps
            status["progressPercentage"] = min(max(percent, 0), 100)
        if (left := seconds_left(run)) is not None:
            status["estimatedRemainingSeconds"] = round(min(left, _MAX_SECONDS))
        return status


def _transformers_reports() -> bool:
    """Whether a Trainer here has its own callback for the status, as it has by default."""
    integrations = sys.modules.get("transformers.integrations.integration_utils")
    is_on = getattr(integrations, "is_kubeflow_available", None)
    return "transformers.trainer" in sys.modules and is_on is not None and bool(is_on())


class _RotatingToken:
    """A bearer token whose file is read for each request, since Kubernetes replaces it."""

    def __init__(self, path: str) -> None:
        self._path = Path(path)
        if not self._path.is_file():
            raise ValueError(f"{_SERVER}TOKEN must be the path of a file that exists")

    def __call__(self, request: Any) -> Any:
        request.headers["Authorization"] = "Bearer " + "".join(self._path.read_text().split())
        return request


def _injected(name: str) -> str:
    if value := env(_SERVER + name):
        return value
    raise ValueError(
        f"{_SERVER}{name} is not set; Kubeflow Trainer sets it in a TrainJob's pods when its "
        "TrainJobStatus feature gate is on"
    )
