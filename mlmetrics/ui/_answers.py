"""Answers the page's questions in JSON, for the server and for a report alike."""

from __future__ import annotations

import json
import threading
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from functools import lru_cache
from typing import Any

from mlmetrics._util.plain import plain
from mlmetrics._util.redaction import without_secrets
from mlmetrics.ui import _details, _media
from mlmetrics.ui._catalog import Snapshot
from mlmetrics.ui._curves import Curves
from mlmetrics.ui._menus import reworded
from mlmetrics.ui._scope import Query, Scope
from mlmetrics.ui._table import table

_OF_MEDIA = ("media", "item")
QUESTIONS = ("runs", "curves", "compare", "paper", "importance", "run", "diff", "csv", *_OF_MEDIA)
_OTHER_NAMES = ("group_by", "stat", "at", "tasks", "baseline", "format", "id")


class Answers:
    """Builds the JSON answer to each request of the page. Thread-safe.

    With `menus`, advice names the page's menus in place of flags. A report has none.
    """

    def __init__(self, curves: Curves, *, menus: bool = True) -> None:
        self._curves, self._menus = curves, menus
        self._media = _media.MediaIndex()
        self._making_table = threading.Lock()
        self._scope = lru_cache(4)(Scope)
        self._kept = lru_cache(8)(self._summary)

    def json(self, snapshot: Snapshot, name: str, query: Query) -> str:
        """A question that cannot be answered gives `{"error": why}`."""
        try:
            if name == "curves":
                scope = self._scope(snapshot, query.only(*Scope.NAMES))
                return _dumps(self._curves.answer(scope, query))
            if name in _OF_MEDIA:
                return _dumps(self._of_media(snapshot, name, query))
            if name == "runs" and query.get("since") == snapshot.version:
                return "null"
            # Of several tabs that ask for the same table, one makes it.
            with self._making_table if name == "runs" else nullcontext():
                return self._kept(snapshot, name, query.only(*Scope.NAMES, *_OTHER_NAMES))
        except (LookupError, ValueError, OSError, ImportError) as error:
            if type(error) in (KeyError, IndexError):
                raise  # a bug
            return self._worded({"error": without_secrets(str(error))})

    def _summary(self, snapshot: Snapshot, name: str, query: Query) -> str:
        if snapshot.is_partial and name not in ("runs", "run", "diff"):
            raise LookupError("this needs every run, and some are still being read")
        scope = self._scope(snapshot, query.only(*Scope.NAMES))
        key = query.get("id") or ""
        answers: dict[str, Callable[[], object]] = {
            "runs": lambda: table(scope),
            "compare": lambda: _details.comparison(scope, query),
            "paper": lambda: _details.paper(scope, query),
            "importance": lambda: _details.importance(scope),
            "run": lambda: _details.run_page(scope, key),
            "diff": lambda: _details.difference(scope, query),
            "csv": lambda: _details.csv(scope),
        }
        return self._worded(plain(answers[name]()))

    def _of_media(self, snapshot: Snapshot, question: str, query: Query) -> object:
        run, name = snapshot.run(query.get("id") or ""), query.get("name") or ""
        by_step = self._media.by_step(run, name)
        if question == "media":
            return _media.series(by_step, run.media[name])
        step, first = (int(query.number(each) or 0) for each in ("step", "first"))
        return _media.items(by_step, step, max(first, 0))

    def _worded(self, answer: Mapping[str, Any]) -> str:
        return _dumps(reworded(answer) if self._menus else answer)


def _dumps(answer: object) -> str:
    return json.dumps(answer, allow_nan=False, separators=(",", ":"))
