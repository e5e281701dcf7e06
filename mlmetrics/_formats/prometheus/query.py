"""The query API, as far as Prometheus 2, Prometheus 3 and VictoriaMetrics agree on it."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

from mlmetrics._util.errors import ServerError

if TYPE_CHECKING:
    from mlmetrics._net.http import Client

PATH = "/api/v1/query"
WRITE_PATH = "/api/v1/write"


class NotPrometheus(ServerError):
    """The answer was not in the format of the query API."""

    permanent = True


class Series(NamedTuple):
    labels: dict[str, str]
    times: list[int]  # In milliseconds.
    values: list[float]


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


class Api:
    """A client of the query API, for one thread at a time."""

    def __init__(self, client: Client) -> None:
        self._client = client

    def instant(
        self, expression: str, time: int | None = None, *, timeout: float
    ) -> list[tuple[dict[str, str], float]]:
        """At `time`, in milliseconds, or else now by the server's clock."""
        found = self._query(expression, time, timeout)
        return [(series["metric"], float(series["value"][1])) for series in found]

    def raw(self, selected: str, first: int, last: int, *, timeout: float) -> list[Series]:
        """The samples as they were stored, from the millisecond `first` to `last`."""
        result = []
        for series in self._query(_over(selected, first, last), last + 1, timeout):
            # A dict, because VictoriaMetrics keeps a sample as often as it was sent.
            samples = {round(seconds * 1000): text for seconds, text in series["values"]}
            if times := sorted(time for time in samples if first <= time <= last):
                result.append(Series(series["metric"], times, [float(samples[t]) for t in times]))
        return result

    def count(self, selected: str, first: int, last: int, *, timeout: float) -> int:
        """At least the number of samples that `raw` would give."""
        expression = f"sum(count_over_time({_over(selected, first, last)}))"
        return int(sum(count for _, count in self.instant(expression, last + 1, timeout=timeout)))

    def _query(self, expression: str, time: int | None, timeout: float) -> list[Any]:
        # Without `nocache`, VictoriaMetrics hides the last 30 seconds. Others ignore it.
        form = {"query": expression, "nocache": "1"}
        if time is not None:
            form["time"] = f"{time / 1000:.3f}"
        answer = self._client.request("POST", PATH, data=form, timeout=timeout)
        try:
            return list(answer.json()["data"]["result"] or ())
        except (ValueError, KeyError, TypeError):
            raise NotPrometheus("it did not answer as Prometheus does") from None


def _over(selected: str, first: int, last: int) -> str:
    # With a margin: servers differ on a range's ends, and on how a time in seconds is rounded.
    return f"{selected}[{last - first + 4}ms]"
