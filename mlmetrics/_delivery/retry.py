"""When a failed send is tried again, and what the user is told about it."""

import math
import random
import re
import time

from mlmetrics._util.errors import ServerError
from mlmetrics._util.log import WarnOnce, logger, without_credentials
from mlmetrics.sinks._base import NotYet, Rejected, RetryLater

_FIRST_BACKOFF, _LONGEST_BACKOFF = 0.1, 15.0
# After an outage, the same cause is not reported again for this many seconds.
_QUIET = 600.0
_MAX_CAUSES = 5

# Not the `random` module's generator: drawing from that would make seeded runs differ.
jitter = random.SystemRandom().uniform


class RetryPolicy:
    """Exponential backoff for one sender. Times are on the monotonic clock."""

    def __init__(self) -> None:
        # The sink has asked not to be called before this. Even a flush keeps to it.
        self.not_before = 0.0
        # Since when a send has been under way or failing.
        self.stalled_since: float | None = None
        self.failures = 0

    def note_stall(self, *, afresh: bool = False) -> None:
        if afresh or self.stalled_since is None:
            self.stalled_since = time.monotonic()

    def pause_after(self, error: BaseException, longest: float) -> float:
        if isinstance(error, RetryLater):
            self.not_before = time.monotonic() + error.after
        if isinstance(error, NotYet):
            self.stalled_since = self.not_before
            return error.after
        self.note_stall()
        self.failures = min(self.failures + 1, 20)
        return min(_FIRST_BACKOFF * 2**self.failures, _LONGEST_BACKOFF, longest) * jitter(0.5, 1)

    def shorten(self) -> None:
        """Go back to short pauses, since someone is waiting."""
        self.failures = min(self.failures, 1)

    def reset(self) -> None:
        self.failures, self.stalled_since = 0, None


class OutageReporter:
    """Reports an outage once for each cause, and its end once. A sink that flaps stays quiet."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._reported: dict[object, float] = {}
        self._in_outage = False
        self._once = WarnOnce()
        self.last_error: str | None = None
        self.last_cause: BaseException | None = None  # What that error was raised from.
        # When the sink last took or refused a batch, and last failed, on the monotonic clock.
        self.answered_at = self.failed_at = -math.inf

    def failed(self, error: BaseException, consequence: str, *, reading: bool = False) -> None:
        own = isinstance(error, Rejected | RetryLater)
        text = str(error) if own else f"{type(error).__name__}: {error}"
        self.last_error = text = without_credentials(text).rstrip(". ")
        self.last_cause = error.__cause__
        self.failed_at = now = time.monotonic()
        if not self._in_outage:
            self._reported = {c: at for c, at in self._reported.copy().items() if now - at < _QUIET}
        # A cause is the server's status or, failing that, the message without its numbers.
        status = error.__cause__.status if isinstance(error.__cause__, ServerError) else None
        cause = status or re.sub(r"[\d.]+", "", text)[:60]
        if cause not in self._reported and len(self._reported) < _MAX_CAUSES:
            self._reported[cause], self._in_outage = now, True
            what = "Reading a run for the sink" if reading else "The sink"
            logger.warning("%s %s failed: %s. %s", what, self._name, text, consequence)

    def cannot_hold(self, kind: str) -> None:
        """Say once that the sink does not get this kind of media."""
        what = {"text": "text", "histogram": "histograms' buckets"}.get(kind, f"{kind}s")
        message = f"The sink {self._name} cannot hold {what}, which mlmetrics ui still shows."
        self._once.warn(kind, message)

    def recovered(self) -> None:
        if self._in_outage:
            self._in_outage = False
            logger.warning("The sink %s works again.", self._name)
