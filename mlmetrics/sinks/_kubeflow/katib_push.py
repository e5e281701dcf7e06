"""Reports to Katib's DB manager over gRPC, for the Push collector.

The request is packed here, because Katib's own package pins an old protobuf.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

from mlmetrics._model import RunInfo
from mlmetrics._net.grpc import Channel, GrpcError
from mlmetrics._util.env import env
from mlmetrics._util.protobuf import sized
from mlmetrics.sinks._base import BaseSink, Batch, Finding, Rejected, RetryLater
from mlmetrics.sinks._checks import unreachable
from mlmetrics.sinks._kubeflow.selection import KatibSink

_SERVICE = "/api.v1.beta1.DBManager/"
# The keys of fields 1 and 2, where they are text or a message.
_FIRST, _SECOND = 0x0A, 0x12


class KatibPush(KatibSink):
    """A sink for Katib's Push collector. `metrics` lists the names or patterns to report.

    The trial is KATIB_TRIAL_NAME, else the run's id. The connection has no TLS and no proxy.
    """

    __module__ = "mlmetrics.sinks"
    # Katib keeps every row that it is given, so a resume or an export must not repeat one.
    saves_cursor = True
    max_parallel_runs = 4

    def __init__(
        self,
        address: str = "katib-db-manager.kubeflow:6789",
        *,
        metrics: Iterable[str] | None = None,
    ) -> None:
        super().__init__(metrics)
        match = re.fullmatch(r"([\w.-]+|\[[0-9A-Fa-f:.]+\]):(\d{1,5})", str(address))
        if not match or not 0 < int(match[2]) < 65536:
            raise ValueError(
                "the address must be HOST:PORT, with no scheme, like katib-db-manager.kubeflow:6789"
            )
        self._channel = Channel(match[1], int(match[2]), "The katib-push sink")
        self._arguments["address"] = address
        self._trial = env("KATIB_TRIAL_NAME")
        self.spec = f"katib-push={address}"

    @classmethod
    def _from_target(cls, target: str | None) -> BaseSink:
        return cls(target) if target else cls()

    def send(self, batch: Batch, timeout: float) -> None:
        logs = [
            sized(_FIRST, _pair(time, _pair(name, value.encode())))
            for time, name, value in self._observations(batch)
        ]
        if not logs:
            return  # The DB manager makes invalid SQL of an empty log.
        request = _pair(self._trial or batch.run.run_id, b"".join(logs))
        try:
            self._call("ReportObservationLog", request, timeout)
        except Rejected:
            self._sent()
            raise
        self._sent()

    def saved_state(self) -> Any:
        return {**super().saved_state(), "trial": self._trial}

    def still_has(self, run: RunInfo, state: Any, timeout: float) -> bool:
        return not state or (state["trial"] or run.run_id) == (self._trial or run.run_id)

    def check(self, timeout: float) -> Finding:
        try:
            self._call("GetObservationLog", sized(_FIRST, b"mlmetrics-doctor"), timeout)
        except Rejected as error:
            fix = "Give the address of the katib-db-manager service."
            return Finding("problem", f"it does not answer as Katib's DB manager: {error}", fix)
        except RetryLater as error:
            return unreachable(error)
        if not self._trial:
            fix = "Katib sets it in a trial. Elsewhere, the run's id must be the trial's name."
            return Finding("warning", "it answers, but KATIB_TRIAL_NAME is not set", fix)
        return Finding("ok", f"it is Katib's DB manager, and the trial is {self._trial}")

    def _call(self, method: str, request: bytes, timeout: float) -> None:
        try:
            self._channel.call(_SERVICE + method, request, timeout)
        except GrpcError as error:
            raise (Rejected if error.permanent else RetryLater)(str(error)) from None
        except OSError as error:
            raise RetryLater(error.strerror or str(error)) from None


def _pair(first: str, second: bytes) -> bytes:
    """The shape of the request (trial, log), a MetricLog (time, metric) and a Metric."""
    return sized(_FIRST, first.encode()) + sized(_SECOND, second)
