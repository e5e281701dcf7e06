"""Applies a run's stop rules."""

from __future__ import annotations

import copy
import threading
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, Protocol

from mlmetrics._model import Point
from mlmetrics._util.log import logger, short_repr
from mlmetrics.stop._missing_metric import MissingMetricWarner

# A key of the memo that rules are deep-copied with. A rule puts its `BackgroundTask` in the dict
# there, under its own id, which works also for a rule inside a user's rule.
ERRANDS = "mlmetrics errands"


class BackgroundTask(Protocol):
    """A rule's background work, which lasts as long as the run."""

    def start(self, job: str, run_id: str) -> None: ...
    def stop(self) -> None: ...


def checked(rules: object) -> tuple[Any, ...]:
    """The `stop=` argument as a tuple of rules."""
    if rules is None:
        return ()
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
    """Shows points to its own copies of the rules, one at a time and in order."""

    def __init__(self, rules: tuple[Any, ...]) -> None:
        self._originals = rules
        self._errands: dict[int, BackgroundTask] = {}
        self._waiting: deque[tuple[str | None, Point]] = deque()
        self._lock = threading.RLock()
        self._busy = False
        self.reason: str | None = None
        self._cause: str | None = None
        # Whether the metric that gave the reason has been logged again since.
        self._unheeded = False
        self.observers: dict[str, Callable[[Point], None]] = {
            rule.metric: partial(self._observe, rule.metric) for rule in rules if rule.metric
        }
        self.missing_metric = MissingMetricWarner(self.observers)
        self.replay({})

    def begin(self, job: str, run_id: str) -> None:
        for errand in self._errands.values():
            errand.start(job, run_id)

    def end(self) -> None:
        for errand in self._errands.values():
            errand.stop()

    def warn_of_idle_rules(self, state: str, known: set[str]) -> None:
        """For a run that has ended in `state`, having logged the names `known`."""
        if state == "failed":
            return
        self.missing_metric.end(known)
        if self._unheeded and state == "finished":
            logger.warning(
                "A stop rule fired (%s), but training went on. A loop without an adapter must ask "
                "mlmetrics.should_stop().",
                self.reason,
            )

    def replay(self, histories: Mapping[str, Iterable[Point]]) -> None:
        """Start over, from the points that the run already has.

        Only the verdict on the last point stands: a plateau that the run has left is no reason.
        """
        with self._lock:
            memo: dict[Any, Any] = {ERRANDS: self._errands}
            try:
                self._rules = [copy.deepcopy(rule, dict(memo)) for rule in self._originals]
            except Exception as error:
                raise TypeError(
                    f"stop: a rule cannot be copied for this run ({error}); "
                    "give it a __deepcopy__ that shares what cannot be copied"
                ) from error
            self.reason, self._cause, self._unheeded = None, None, False
            for rule in self._rules:
                reason = None
                for point in histories.get(rule.metric, ()):
                    reason = self._ask(rule, point)
                self._settle(rule, reason)

    def stop_reason(self, progress: Callable[[], Point]) -> str | None:
        """The reason to stop, given every point so far and the run's step and training time."""
        if any(rule.metric is None for rule in self._rules):
            self._waiting.append((None, progress()))
        self._drain(wait=True)
        return self.reason

    def _observe(self, name: str, point: Point) -> None:
        self._unheeded |= name == self._cause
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
                for rule in self._rules:
                    if rule.metric == name:
                        self._settle(rule, self._ask(rule, point))
        finally:
            self._busy = nested
            self._lock.release()

    def _ask(self, rule: Any, point: Point) -> str | None:
        if not any(rule is other for other in self._rules):
            return None
        try:
            if reason := rule.check(point):
                return reason if isinstance(reason, str) else short_repr(rule, 200)
        except Exception as error:
            self._retire(rule)
            logger.warning(
                "The stop rule %s raised %r, and is ignored for the rest of the run.",
                short_repr(rule),
                error,
            )
        return None

    def _settle(self, rule: Any, reason: str | None) -> None:
        # The first reason counts. The other rules go on seeing points, as one may report them.
        if reason:
            if not self.reason:
                self.reason, self._cause = reason, rule.metric
            self._retire(rule)

    def _retire(self, rule: Any) -> None:
        self._rules = [other for other in self._rules if other is not rule]
