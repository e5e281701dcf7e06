"""Whether a Pushgateway holds more than it serves well, for `doctor`."""

from __future__ import annotations

from contextlib import closing, suppress

from mlmetrics._formats.prometheus import schema
from mlmetrics._net.endpoint import Endpoint
from mlmetrics._net.http import Client, HttpError
from mlmetrics.sinks._base import Finding

# Some 250 usual trials. Each read then fetches 6 MB, and a checked push takes a quarter second.
MOST_SERIES = 50_000
_NO_CHECK = "push.disable-consistency-check"
_MOVE = "move to remote write: MLMETRICS_SINKS=remote-write=http://PROMETHEUS:9090"


def crowding(endpoint: Endpoint, timeout: float) -> Finding | None:
    """None if the gateway has room, or lets these credentials push but not read."""
    with closing(Client(endpoint)) as client:
        try:
            page = client.request("GET", "/metrics", timeout=timeout).content
        except HttpError as error:
            if error.permanent:
                return None
            text = f"it accepts pushes, but may be too full to be read or scraped: {error}"
            return Finding("warning", text, _remedy(client, timeout))
        series = page.count(b"\n") - page.count(b"\n#")
        if series <= MOST_SERIES:
            return None
        runs = page.count(f"\n{schema.START}{{".encode())
        text = f"it holds {series:,} series, of {runs:,} runs; past {MOST_SERIES:,} it slows down"
        return Finding("warning", text, _remedy(client, timeout))


def _remedy(client: Client, timeout: float) -> str:
    remedy = f"Remove old runs, on a schedule: mlmetrics clean {client.url} --older-than 6h."
    with suppress(ConnectionError, ValueError, LookupError, TypeError):
        flags = client.request("GET", "/api/v1/status", timeout=timeout).json()["data"]["flags"]
        if flags[_NO_CHECK] != "true":
            remedy += f" If only mlmetrics pushes to it, start it with --{_NO_CHECK}."
    return f"{remedy} If it has to hold this much, {_MOVE}"
