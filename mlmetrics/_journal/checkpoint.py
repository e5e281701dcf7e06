"""`run.json`: what a journal's files add up to so far, so that readers need not start over."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from mlmetrics._journal import files, format
from mlmetrics._journal.attempts import Ending, JournalAttempts
from mlmetrics._journal.description import Description
from mlmetrics._model.facts import RunError, digests_from_json


@dataclass
class FileProgress:
    """How far one journal file has been read, and the names that it has defined."""

    name: str
    attempt: int
    offset: int = 0
    points: int = 0
    names: dict[int, str] = field(default_factory=dict)


@dataclass
class Checkpoint:
    description: Description = field(default_factory=Description)
    attempts: JournalAttempts = field(default_factory=JournalAttempts)
    files: dict[str, FileProgress] = field(default_factory=dict)

    def to_json(self) -> dict[str, Any]:
        """A copy, which later records do not change."""
        return {
            "format": format.VERSION,
            "description": {key: copy.copy(value) for key, value in vars(self.description).items()},
            "attempts": self.attempts.to_json(),
            "files": {
                e.name: [e.offset, e.points, list(e.names.items())] for e in self.files.values()
            },
        }

    @classmethod
    def from_json(cls, content: Mapping[str, Any], path: Path) -> Checkpoint:
        """An empty one, if the journal files have to be read instead."""
        if content["format"] > format.VERSION:
            raise format.NewerFormat(path, content["format"])
        found = cls()
        if "metrics" not in content:
            vars(found.description).update(content["description"])
            found.attempts.restore(content["attempts"])
        elif not found._restore_earlier_layout(content):
            return found
        for name, (offset, points, names) in content["files"].items():
            if (attempt := files.attempt_of(name)) is not None:
                found.files[name] = FileProgress(name, attempt, offset, points, dict(names))
        return found

    def _restore_earlier_layout(self, content: Mapping[str, Any]) -> bool:
        """Up to release 0.2.0, it had the whole run's summaries. Those serve for one attempt."""
        old = content.get("description", {})
        if len(content["attempts"]) != 1 or old.get("carried") or old.get("stored"):
            return False
        given = {**content, **old}
        given["default_params"] = dict.fromkeys(content.get("default_params", ()), True)
        known = {each.name for each in fields(Description)}
        vars(self.description).update({key: given[key] for key in known & given.keys()})
        [(number, start, end, resume_step)] = content["attempts"]
        self.attempts.opened(number, start)
        self.attempts.change(
            number,
            end=end,
            state=content["state"],
            error=RunError(*old["error"]) if old.get("error") else None,
            resume_step=old.get("begins_at") if resume_step is None else resume_step,
            metrics=digests_from_json({n: row[1:] for n, row in content["metrics"].items()}),
        )
        stop = content["stop_reason"], content.get("stop_kind")
        self.attempts.endings[number] = Ending(*stop, old.get("outcome"), old.get("exiting", False))
        return True
