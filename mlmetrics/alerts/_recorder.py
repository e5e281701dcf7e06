"""Writes a run's alerts and spans to its journal, and tells the user of alerts."""

from __future__ import annotations

import logging
import math
import time
from collections.abc import Callable

from mlmetrics._journal.health import pack_alert, pack_span
from mlmetrics._model.alerts import LEVELS, Alert, Span
from mlmetrics._util.format import printable
from mlmetrics._util.katib_text import make_inert
from mlmetrics._util.log import WarnOnce, short_repr
from mlmetrics._util.redaction import without_secrets

Append = Callable[[bytes], object]

_logger = logging.getLogger("mlmetrics.alerts")
_logger.addFilter(make_inert)

_MAX_MESSAGE = 1_000
_REPEAT_AFTER, _MOST_A_MINUTE = 60.0, 100  # of the user's own
_LEVEL_OF = {"warn": "warning", "critical": "error", **{level: level for level in LEVELS}}
# Spans of one name that come within this share of the time so far are written as one. A process
# that is killed loses no more than that.
_SPAN_SHARE, _SHORTEST_GAP, _LONGEST_GAP = 0.005, 0.04, 10.0


class Recorder:
    """`append` writes records to the journal."""

    def __init__(self, append: Append) -> None:
        self.append = append
        self._said: dict[str, float] = {}
        self._unwritten: dict[str, Span] = {}
        self._written_at: dict[str, float] = {}
        self._began = time.time()
        self.once = WarnOnce()

    def record(self, alert: Alert, *, goes_on: bool = False, append: Append | None = None) -> None:
        (append or self.append)(pack_alert(alert, goes_on=goes_on))
        # An error in the log would say that mlmetrics itself has failed.
        level = logging.INFO if alert.level == "info" else logging.WARNING
        stack = f"\n{alert.stack}" if alert.stack else ""
        _logger.log(level, "Alert: %s%s", printable(alert.message), stack)

    def record_users(
        self, message: object, level: object, step: int | None, append: Append
    ) -> None:
        """See `mlmetrics.alert`."""
        known = _LEVEL_OF.get(level.strip().lower()) if isinstance(level, str) else None
        if known is None:
            problem = f"An alert's level is one of {', '.join(LEVELS)}, not {short_repr(level)}"
            self.once.warn("level", f"{problem}. It counts as a warning.")
        text = without_secrets(str(message)[: 20 * _MAX_MESSAGE]).strip()
        text = text if len(text) <= _MAX_MESSAGE else text[: _MAX_MESSAGE - 1] + "…"
        text, now = text.encode(errors="replace").decode(), time.monotonic()
        said = {each: at for each, at in self._said.copy().items() if now - at < _REPEAT_AFTER}
        if text in said:
            return
        if len(said) >= _MOST_A_MINUTE:
            problem = f"alert() takes {_MOST_A_MINUTE} messages a minute, and drops the rest"
            return self.once.warn("many", f"{problem}. Use log() for what happens at every step.")
        self._said = {**said, text: now}
        level = known or "warning"
        alert = Alert(kind="user", message=text, step=step, time=time.time(), level=level)
        self.record(alert, append=append)

    def add_span(self, span: Span) -> None:
        gap = min(max(_SPAN_SHARE * (span.end - self._began), _SHORTEST_GAP), _LONGEST_GAP)
        if earlier := self._unwritten.pop(span.name, None):
            if span.start - earlier.end > gap:
                self.append(pack_span(earlier))
            else:
                sums = earlier.seconds + span.seconds, earlier.blocks + span.blocks
                span = Span(span.name, earlier.start, span.end, *sums)
        if 0 <= span.end - self._written_at.get(span.name, -math.inf) < gap:
            self._unwritten[span.name] = span
        else:
            self._written_at[span.name] = span.end
            self.append(pack_span(span))

    def flush(self) -> None:
        while self._unwritten:
            self.append(pack_span(self._unwritten.popitem()[1]))
