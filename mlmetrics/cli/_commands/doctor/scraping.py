"""Whether runs show up in a Prometheus, and if they do not, why."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import closing, suppress
from dataclasses import replace
from urllib.parse import urlsplit

from mlmetrics._formats.prometheus import query, schema
from mlmetrics._net.endpoint import prefix_of
from mlmetrics._net.http import Client, HttpError
from mlmetrics._util.log import without_credentials
from mlmetrics.cli._render import format
from mlmetrics.readers._server import endpoints
from mlmetrics.sinks._base import Finding
from mlmetrics.sinks._checks import http_fault
from mlmetrics.sinks._registry import parse_spec

_HONOUR = "Put `honor_labels: true` in the scrape job of the gateway or the scrape sink."


def check(url: str, specs: Collection[str], timeout: float) -> Iterator[Finding]:
    """Check the Prometheus at `url`. `specs` describe the sinks in force."""
    with closing(Client(endpoints(url, None)[1])) as client:
        try:
            yield from _findings(client, specs, timeout)
        except query.PartialAnswer as error:
            yield Finding("problem", str(error), "See which of its stores is down.")
        except (HttpError, query.NotPrometheus) as error:
            fault = isinstance(error, HttpError) and http_fault(error, prefix_of("remote-write"))
            fix = "Give the URL of Prometheus itself, which is usually at port 9090."
            yield fault or Finding("problem", "it does not answer queries as Prometheus does", fix)


def _findings(client: Client, specs: Collection[str], timeout: float) -> Iterator[Finding]:
    api = query.Api(client)
    runs = api.instant(f"group by (job, exported_job, run) ({schema.START})", timeout=timeout)
    if any("exported_job" in labels for labels, _ in runs):
        yield Finding("problem", "it renames the job label of runs to exported_job", _HONOUR)
    elif runs:
        yield Finding("ok", f"it has current series of {format.count(len(runs), 'run')}")
    else:
        yield Finding("ok", "it answers queries, but has no series of a run from the last minutes")
    kinds = {parse_spec(spec)[0] for spec in specs}
    if "pushgateway" in kinds and not api.instant("pushgateway_build_info", timeout=timeout):
        yield from _down(client, specs, timeout) or [
            Finding(
                "problem",
                "it does not scrape any Pushgateway",
                "Add a scrape job for the gateway, with `honor_labels: true`.",
            )
        ]
    elif "scrape" in kinds and not runs:
        fix = "That is so while no run is going on. Otherwise see the scrape sink's address."
        down = _down(client, specs, timeout)
        yield from [replace(finding, level="warning", fix=fix) for finding in down]


def _down(client: Client, specs: Collection[str], timeout: float) -> list[Finding]:
    """Targets on the port of a sink. Prometheus may well know the host by another name."""
    fix = "Give Prometheus an address of it that works from there, and credentials if it has any."
    with suppress(ConnectionError, ValueError, LookupError, TypeError):
        targets = client.request("GET", "/api/v1/targets", timeout=timeout).json()
        return [
            Finding("problem", f"a scrape fails: {without_credentials(target['lastError'])}", fix)
            for target in targets["data"]["activeTargets"]
            if target["health"] == "down"
            and any(f":{urlsplit(target['scrapeUrl']).port}/" in f"{spec}/" for spec in specs)
        ]
    return []
