"""Applies a run's stop rules."""

from __future__ import annotations

import copy
import threading
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

from mlmetrics._host.interrupts import pass_on_interrupt
from mlmetrics._model import Point
from mlmetrics._model.digest import Digest
from mlmetrics._process import context
from mlmetrics._util.log import logger, short_repr
from mlmetrics.stop import MedianStop, Plateau, Target
from mlmetrics.stop._from_digest import state_after
from mlmetrics.stop._missing_metric import MissingMetricWarner
from mlmetrics.stop._reason import Reason

_MOST_SEEN = 20_000
# A copy of each rule, and the copies of any MedianStop inside them.
_Copies = tuple[list[Any], list[Any]]


def _checked(rules: object) -> tuple[Any, ...]:
    """The `stop=` argument as a tuple of rules."""
    each = tuple(rules) if isinstance(rules, Iterable) and not isinstance(rules, str) else (rules,)
    for rule in each:
        is_rule = callable(getattr(rule, "check", None)) and not isinstance(rule, type)
        metric = getattr(rule, "metric", "")
        if not is_rule or not (metric is None or (isinstance(metric, str) and metric)):
            raise TypeError(
                f"stop: {short_repr(rule)} is not a rule; it needs `metric` and `check(point)`, "
                "as those in mlmetrics.stop have"
            )
    return each


class RuleEvaluator:
    """Applies a run's own copies of the stop rules to its points, one at a time and in order."""

    def __init__(self, rules: object, run: context.NamedRun) -> None:
        self.rules, self._run = _checked(rules), run
        # Copied now, so that a rule which cannot be is refused before the run has any files.
        self._unused_copies: _Copies | None = _copy(self.rules)
        self._active: list[Any] = []
        self._started: list[Any] = []
        self._copies: list[Any] = []  # of `rules`, whether still active or not
        self._reasons: dict[int, str] = {}  # by position in `rules`
        self._waiting: deque[tuple[str | None, Point]] = deque()
        self._lock = threading.RLock()
        self._busy = False
        # This attempt's points, while `carry_on` may still put an earlier one's before them.
        self.seen: list[tuple[str, Point]] | None = None
        self._reason: str | None = None
        self._reason_metric: str | None = None
        # Whether the metric that gave the reason has been logged again since.
        self._logged_after_stop = False
        self.observers: dict[str, Callable[[Point], None]] = {
            rule.metric: partial(self._observe, rule.metric) for rule in self.rules if rule.metric
        }
        self.missing_metric = MissingMetricWarner(self.observers)

    def start(
        self, histories: Mapping[str, Iterable[Point]], summaries: Mapping[str, Digest] = {}
    ) -> None:
        """Start fresh copies of the rules, and replay the points that the run already has.

        Only the result on the last point counts: a plateau that the run has left is no reason.
        `summaries` stand for points before those, of which no more is known.
        """
        with self._lock:
            self.close()
            rules, nested = self._unused_copies or _copy(self.rules)
            self._unused_copies, self._started = None, [*nested, *rules]
            token = context.entered.set(self._run)
            try:
                _call_each(self._started, "start")
            finally:
                context.entered.reset(token)
            self._active, self._copies, self._reasons = rules, list(rules), {}
            self._reason, self._reason_metric, self._logged_after_stop = None, None, False
            for rule in rules:
                reason = None
                if past := summaries.get(rule.metric):
                    if state := state_after(rule, past):
                        rule.load_state_dict(state)
                    # Where the last point is not known, an older one must not decide.
                    if past.has_last and past.last:
                        reason = self._check(rule, past.last)
                for point in histories.get(rule.metric, ()):
                    reason = self._check(rule, point)
                self._record(rule, reason)

    def carry_on(
        self, histories: Mapping[str, Iterable[Point]], summaries: Mapping[str, Digest]
    ) -> None:
        """Start again from what another disk's attempt has left, then this attempt's points."""
        with self._lock:
            self._drain(wait=True)
            if self.seen is not None:
                points = {name: list(histories.get(name, ())) for name in self.observers}
                for name, point in self.seen:
                    points[name].append(point)
                self.start(points, summaries)

    def start_fold(self) -> bool:
        """Start Plateau and Target afresh, for another model. Whether no reason is left."""
        with self._lock:
            self._drain(wait=True)
            self.seen = None
            for index, rule in enumerate(self.rules):
                if isinstance(rule, Plateau | Target):
                    self._copies[index] = copy.deepcopy(rule)
                    self._reasons.pop(index, None)
            self._settle()
            return self._reason is None

    def state_dict(self) -> list[dict[str, Any]]:
        with self._lock:
            self._drain(wait=True)
            saved = []
            for index, rule in enumerate(self._copies):
                if callable(getattr(rule, "state_dict", None)):
                    reason = self._reasons.get(index)
                    # A reason holds only for a rule with the same settings.
                    fired = reason and [repr(rule), reason, getattr(reason, "kind", "")]
                    saved.append({"rule": _key(rule), "state": rule.state_dict(), "fired": fired})
            return saved

    def load_state_dict(self, saved: list[dict[str, Any]]) -> None:
        """Rules that `saved` does not know stay as they are."""
        left = list(saved)
        with self._lock:
            for index, rule in enumerate(self._copies):
                if entry := next((e for e in left if e.get("rule") == _key(rule)), None):
                    left.remove(entry)
                    self._load(index, rule, entry)
            self._settle()

    def _load(self, index: int, rule: Any, entry: dict[str, Any]) -> None:
        try:
            rule.load_state_dict(entry["state"])
            self._reasons.pop(index, None)
            if entry["fired"] and entry["fired"][0] == repr(rule) and rule.metric:
                self._reasons[index] = reason = Reason(entry["fired"][1])
                reason.kind = entry["fired"][2]
        except Exception as error:
            pass_on_interrupt(error)
            logger.warning("The stop rule %s cannot load its state: %r", short_repr(rule), error)

    def _settle(self) -> None:
        """Bring the active rules and the reason in line with `_copies` and `_reasons`."""
        self._active = [r for index, r in enumerate(self._copies) if index not in self._reasons]
        index, self._reason = next(iter(self._reasons.items()), (0, None))
        self._reason_metric = self._copies[index].metric if self._reason else None
        self._logged_after_stop = False

    def close(self) -> None:
        started, self._started = self._started, []
        _call_each(started, "close")

    def warn_of_idle_rules(self, finished: bool, known: set[str]) -> None:
        """At the end of a run that logged the names `known`: warn of rules that had no effect."""
        self.missing_metric.end(known)
        if self._logged_after_stop and finished:
            logger.warning(
                "A stop rule fired (%s), but training went on. A loop without an adapter must ask "
                "mlmetrics.should_stop().",
                self._reason,
            )

    def stop_reason(self, progress: Callable[[], Point]) -> tuple[str, str] | None:
        """The reason to stop and its kind. `progress` gives the run's step and training time."""
        if any(rule.metric is None for rule in self._active):
            self._waiting.append((None, progress()))
        self._drain(wait=True)
        if (reason := self._reason) is None:
            return None
        return reason, reason.kind if isinstance(reason, Reason) else ""

    def _observe(self, name: str, point: Point) -> None:
        self._logged_after_stop |= name == self._reason_metric
        self._waiting.append((name, point))
        self._drain(wait=False)

    def _drain(self, *, wait: bool) -> None:
        if not self._lock.acquire(blocking=wait):
            return
        # The lock is reentrant, and a rule or a signal handler may log while a rule is at work.
        nested, self._busy = self._busy, True
        try:
            while self._waiting and not nested:
                name, point = self._waiting.popleft()
                if name and (seen := self.seen) is not None:
                    seen.append((name, point))
                    self.seen = seen if len(seen) < _MOST_SEEN else None
                for rule in self._active:
                    if rule.metric == name:
                        self._record(rule, self._check(rule, point))
        finally:
            self._busy = nested
            self._lock.release()

    def _check(self, rule: Any, point: Point) -> str | None:
        if not any(rule is other for other in self._active):
            return None
        try:
            if reason := rule.check(point):
                return reason if isinstance(reason, str) else short_repr(rule, 200)
        except Exception as error:
            pass_on_interrupt(error)
            self._deactivate(rule)
            logger.warning(
                "The stop rule %s raised %r, and is ignored for the rest of the run.",
                short_repr(rule),
                error,
            )
        return None

    def _record(self, rule: Any, reason: str | None) -> None:
        # The first reason counts. The other rules go on seeing points, as one may report them.
        if reason:
            self._reasons[next(i for i, r in enumerate(self._copies) if r is rule)] = reason
            if not self._reason:
                self._reason, self._reason_metric = reason, rule.metric
            self._deactivate(rule)

    def _deactivate(self, rule: Any) -> None:
        self._active = [other for other in self._active if other is not rule]


def _key(rule: Any) -> list[Any]:
    return [type(rule).__name__, rule.metric, getattr(rule, "mode", None)]


def _copy(rules: tuple[Any, ...]) -> _Copies:
    copies, nested = [], []
    for rule in rules:
        copied: dict[int, Any] = {}
        try:
            copies.append(copy.deepcopy(rule, copied))
        except Exception as error:
            pass_on_interrupt(error)
            raise TypeError(
                f"stop: a rule cannot be copied for this run ({error}); "
                "give it a __deepcopy__ that shares what cannot be copied"
            ) from error
        # A user's rule that wraps a MedianStop need not pass start() and close() on to it.
        nested += [part for part in copied.values() if isinstance(part, MedianStop)]
    return copies, nested


def _call_each(rules: list[Any], method: str) -> None:
    for rule in rules:
        try:
            if callable(hook := getattr(rule, method, None)):
                hook()
        except Exception as error:
            pass_on_interrupt(error)
            logger.warning("The stop rule %s raised %r in %s().", short_repr(rule), error, method)
