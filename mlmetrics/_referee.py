"""Applies a run's stop rules."""

from __future__ import annotations

import copy
import threading
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

from ._diagnostics import brief, logger
from ._model import Point


def checked(rules: object) -> tuple[Any, ...]:
    """The `stop=` argument as a tuple of rules."""
    if rules is None:
        return ()
    each = tuple(rules) if isinstance(rules, Iterable) and not isinstance(rules, str) else (rules,)
    for rule in each:
        is_rule = callable(getattr(rule, "check", None)) and not isinstance(rule, type)
        if not is_rule or not isinstance(getattr(rule, "metric", 0), str | None):
            raise TypeError(
                f"stop: {brief(rule)} is not a rule; it needs `metric` and `check(point)`, "
                "as those in mlmetrics.stop have"
            )
    return each


class Referee:
    """Shows points to its own copies of the rules, one at a time and in order."""

    def __init__(self, rules: tuple[Any, ...]) -> None:
        self._originals = rules
        self._waiting: deque[tuple[str | None, Point]] = deque()
        self._lock = threading.RLock()
        self._busy = False
        self.reason: str | None = None
        self.observers: dict[str, Callable[[Point], None]] = {
            rule.metric: partial(self._observe, rule.metric) for rule in rules if rule.metric
        }
        self.replay({})

    def replay(self, histories: Mapping[str, Iterable[Point]]) -> None:
        """Start over, from the points that the run already has."""
        with self._lock:
            try:
                self._rules = [copy.deepcopy(rule) for rule in self._originals]
            except Exception as error:
                raise TypeError(f"stop: a rule cannot be copied for this run: {error}") from error
            self.reason = None
            for name, history in histories.items():
                for point in history:
                    self._check(name, point)

    def verdict(self, progress: Callable[[], Point]) -> str | None:
        """The reason to stop, given every point so far and the run's step and training time."""
        if any(rule.metric is None for rule in self._rules):
            self._waiting.append((None, progress()))
        self._drain(wait=True)
        return self.reason

    def _observe(self, name: str, point: Point) -> None:
        self._waiting.append((name, point))
        self._drain(wait=False)

    def _drain(self, *, wait: bool) -> None:
        if not self._lock.acquire(blocking=wait):
            return
        # The lock is reentrant, and a rule or a signal handler may log while a rule is at work.
        nested, self._busy = self._busy, True
        try:
            while self._waiting and not nested:
                self._check(*self._waiting.popleft())
        finally:
            self._busy = nested
            self._lock.release()

    def _check(self, name: str | None, point: Point) -> None:
        for rule in self._rules:
            if rule.metric == name and self.reason is None:
                try:
                    if reason := rule.check(point):
                        self.reason = reason if isinstance(reason, str) else brief(rule, 200)
                except Exception as error:
                    self._rules = [other for other in self._rules if other is not rule]
                    logger.warning(
                        "The stop rule %s raised %r, and is ignored for the rest of the run.",
                        brief(rule),
                        error,
                    )
