"""The query API, as far as Prometheus 2, Prometheus 3 and VictoriaMetrics agree on it."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

from mlmetrics._util.errors import ServerError
from mlmetrics._util.log import MALFORMED, without_credentials

if TYPE_CHECKING:
    from mlmetrics._net.http import Client

PATH = "/api/v1/query"
WRITE_PATH, _OTLP_PATH = "/api/v1/write", "/api/v1/otlp/v1/metrics"
# The end of each store's write URL, and what stands in its place before `PATH`.
_READ_PATHS = {
    WRITE_PATH: "",
    _OTLP_PATH: "",
    "/api/v1/push": "/prometheus",  # Mimir and Cortex
    "/api/prom/push": "/api/prom",  # Grafana Cloud
    "/api/v1/remote_write": "",  # Amazon
    "/api/v1/receive": None,  # Thanos, which is queried at another address
}
HOSTED_WRITE_PATHS = tuple(path for path in _READ_PATHS if path not in (WRITE_PATH, _OTLP_PATH))

# The lengths of time that a query is cut to, in turn, while a server refuses it. Each is an hour
# short of a usual limit.
_HOUR = 3_600_000
_SPANS = tuple((24 * days - 1) * _HOUR for days in (30, 7, 1))
# Thanos and a VictoriaMetrics cluster answer without the stores that are down, unless told not to.
# Without `nocache`, VictoriaMetrics hides the last 30 seconds. Other servers ignore all three.
_OPTIONS = {"partial_response": "false", "deny_partial_response": "1", "nocache": "1"}


# A selector, or several whose series are all wanted.
Either = str | tuple[str, ...]


class NotPrometheus(ServerError):
    """The answer was not in the format of the query API."""

    permanent = True


class PartialAnswer(ServerError):
    """The server could not read all of its data."""


class Series(NamedTuple):
    labels: dict[str, str]
    times: list[int]  # In milliseconds.
    values: list[float]


def read_url(write_url: str) -> str | None:
    """The URL under which the store that receives at `write_url` is queried, if it is known."""
    for written, read in _READ_PATHS.items():
        if write_url.endswith(written) and read is not None:
            return write_url.removesuffix(written) + read
    return None


def equal(**labels: str | None) -> list[str]:
    """A matcher for each label that is not None."""
    return [f"{name}={_quoted(text)}" for name, text in labels.items() if text is not None]


def one_of(label: str, texts: Iterable[str]) -> str:
    choices = sorted(set(texts))
    if len(choices) == 1:
        return equal(**{label: choices[0]})[0]
    literals = (re.sub(r"[^\w]", lambda m: rf"\x{{{ord(m[0]):x}}}", text) for text in choices)
    return f"{label}=~{_quoted('|'.join(literals))}"


def selector(families: Iterable[str], *matchers: str) -> str:
    return "{" + ",".join([one_of("__name__", families), *matchers]) + "}"


def _quoted(text: str) -> str:
    plain = text.encode(errors="replace").decode().replace("\\", "\\\\").replace('"', '\\"')
    # Prometheus takes a literal U+FFFD for broken UTF-8.
    return '"' + re.sub("[\0-\x1f\x7f\ufffd]", lambda m: rf"\u{ord(m[0]):04x}", plain) + '"'


@contextmanager
def _well_formed() -> Iterator[None]:
    try:
        yield
    except MALFORMED:
        raise NotPrometheus("it did not answer as Prometheus does") from None


class Api:
    """A client of the query API, for one thread at a time."""

    def __init__(self, client: Client) -> None:
        self._client = client
        #: The milliseconds that a query is cut to, once the server has refused a longer one.
        self.longest: int | None = None

    @_well_formed()
    def instant(
        self, expression: str, time: int | None = None, *, timeout: float
    ) -> list[tuple[dict[str, str], float]]:
        """At `time`, in milliseconds, or else now by the server's clock."""
        found = self._query(expression, time, timeout)
        return [(series["metric"], float(series["value"][1])) for series in found]

    @_well_formed()
    def raw(self, selected: str, first: int, last: int, *, timeout: float) -> list[Series]:
        """The samples as they were stored, from the millisecond `first` to `last`."""
        # By time, because VictoriaMetrics keeps a sample as often as it was sent.
        found: dict[frozenset[tuple[str, str]], dict[int, str]] = {}
        for series in self._over_time(lambda ranged: ranged, selected, first, last, timeout):
            samples = found.setdefault(frozenset(series["metric"].items()), {})
            samples.update({round(seconds * 1000): text for seconds, text in series["values"]})
        result = []
        for labels, samples in found.items():
            if times := sorted(time for time in samples if first <= time <= last):
                result.append(Series(dict(labels), times, [float(samples[t]) for t in times]))
        return result

    @_well_formed()
    def count(self, selected: str, first: int, last: int, *, timeout: float) -> int:
        """At least the number of samples that `raw` would give."""
        found = self._over_time("sum(count_over_time({}))".format, selected, first, last, timeout)
        return int(sum(float(series["value"][1]) for series in found))

    def latest(
        self,
        selected: Either,
        first: int,
        last: int,
        *,
        parts: int,
        timeout: float,
        by: str = "last",
    ) -> list[tuple[dict[str, str], float]]:
        """The last value (or "max") of each series, looking back at most `parts` times `longest`.

        If a series comes more than once, the later is the newer.
        """
        expression = f"{by}_over_time({{}})"
        return self.over(expression, selected, first, last, parts=parts, timeout=timeout)

    @_well_formed()
    def over(
        self,
        expression: str,
        selected: Either,
        first: int,
        last: int,
        *,
        parts: int,
        timeout: float,
    ) -> list[tuple[dict[str, str], float]]:
        """The results of `expression` for each part of the time. Its braces stand for the range."""
        found = self._over_time(expression.format, selected, first, last, timeout, parts)
        return [(series["metric"], float(series["value"][1])) for series in found]

    def _over_time(
        self,
        expression: Callable[[str], str],
        selected: Either,
        first: int,
        last: int,
        timeout: float,
        parts: int | None = None,
    ) -> list[Any]:
        """The results for consecutive parts of the time, each as long as the server allows."""
        span, first = self.longest, max(first, 0)
        selectors = (selected,) if isinstance(selected, str) else selected
        while True:
            length = span or max(last - first + 1, 1)
            try:
                found: list[Any] = []
                for end in range(last, first - 1, -length)[:parts]:
                    ranged = (_over(each, max(end - length + 1, first), end) for each in selectors)
                    found[:0] = self._query(" or ".join(map(expression, ranged)), end + 1, timeout)
            except ServerError as error:
                # The statuses of a limit. Its text may quote labels, and differs between servers.
                shorter = [each for each in _SPANS if each < min(length, last - first + 1)]
                if error.status not in (400, 422) or not shorter:
                    raise
                span = shorter[0]
            else:
                self.longest = span
                return found

    def _query(self, expression: str, time: int | None, timeout: float) -> list[Any]:
        form = {"query": expression, **_OPTIONS}
        if time is not None:
            form["time"] = f"{time / 1000:.3f}"
        response = self._client.request("POST", PATH, data=form, timeout=timeout)
        answer = response.json()
        result = list(answer["data"]["result"] or ())
        if not all(isinstance(text, str) for each in result for text in each["metric"].values()):
            raise TypeError("a label is not text")
        # These queries give no cause for a warning but a store that could not be read.
        if answer.get("warnings") or answer.get("isPartial"):
            said = without_credentials(f"{answer.get('warnings') or 'isPartial'!r:.500}")
            raise PartialAnswer(f"its answer lacks data that it could not read: {said}")
        return result


def _over(selected: str, first: int, last: int) -> str:
    # With a margin: servers differ on a range's ends, and on how a time in seconds is rounded.
    return f"{selected}[{last - first + 4}ms]"
