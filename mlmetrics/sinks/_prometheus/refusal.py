"""Why a remote-write receiver refused a request."""

from __future__ import annotations

import enum
import re
from dataclasses import dataclass

from mlmetrics._net.http import HttpError


class Cause(enum.Enum):
    """Why the server refused a write. Each value is the advice shown to the user."""

    TOO_OLD = (
        "they are older than the server accepts; set its out_of_order_time_window (in Prometheus, "
        "under storage.tsdb) to more than their age, then send them with `mlmetrics export`"
    )
    CONFLICT = (
        "the server has later samples of this run; see that no other process uses its job and run "
        "id, or set storage.tsdb.out_of_order_time_window, then use `mlmetrics export`"
    )
    NO_RECEIVER = (
        "nothing receives remote write there; check the URL's path, and start Prometheus with "
        "--web.enable-remote-write-receiver"
    )
    TOO_LARGE = "even a request of one point is too large for the server or its proxy"
    OTHER = ""


@dataclass(frozen=True)
class Refusal:
    """A write that the server would refuse again."""

    cause: Cause
    error: HttpError
    points: int | None = None  # How many it concerns, if the server kept the rest and said so.

    def __str__(self) -> str:
        return f"{self.error} ({self.cause.value})" if self.cause.value else str(self.error)


def cause_of(error: HttpError) -> Cause:
    if error.status in (404, 405):
        return Cause.NO_RECEIVER
    if error.status == 413:
        return Cause.TOO_LARGE
    # The protocol has no code for the other causes, so the server's own words must tell them apart.
    words = _own_words(error.body)
    if re.search(r"out of bounds|too[ -]old", words) and "too far in the future" not in words:
        return Cause.TOO_OLD
    if error.status == 409 or re.search(r"out.of.order|duplicate.(sample|timestamp)", words):
        return Cause.CONFLICT
    return Cause.OTHER


def _own_words(body: str) -> str:
    """An error without the user's text.

    Mimir and Cortex name the tenant and give the cause, and only then quote labels or series.
    Prometheus and Thanos give no labels. Thanos has braces before the cause, around an address.
    """
    before_labels = re.split(r"""["']|\{[^{}\s]*=""", body, maxsplit=1)[0]
    return re.sub(r"\b(user|tenant)[= ]\S+", "", before_labels).lower()
