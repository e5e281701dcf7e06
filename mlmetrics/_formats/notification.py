"""What is new about a run, as a message for a person and as JSON."""

from __future__ import annotations

import hashlib
import re
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from mlmetrics._model import RunInfo
from mlmetrics._model.alerts import LEVELS, Alert, counted
from mlmetrics._model.outcome import outcome_of, step_of
from mlmetrics._model.progress import current_attempt
from mlmetrics._util.format import printable
from mlmetrics._util.plain import plain

_MOST_LISTED, _MOST_STACK_LINES = 10, 6
_TOO_OLD = 86_400.0  # seconds. A first export of a directory does not tell of all its past.
_LEVEL_OF = {"finished": "info", "stopped": "info", "pruned": "info", "terminated": "warning"}
_ENDS = {
    "finished": "has finished",
    "stopped": "has stopped",
    "failed": "has failed",
    "terminated": "was terminated",
    "lost": "is lost",
}
# What a chat service would take for a mention, or for a link behind other words.
_MARKUP = re.compile(r"<(?=[!@#]|\w+:)|(?<!\w)@(?=\w)|\](?=\()")


@dataclass(frozen=True, kw_only=True)
class Notification:
    """`told` has a key for each alert and end that is told once this has been sent."""

    run: RunInfo
    alerts: Sequence[Alert]
    has_ended: bool
    has_restarted: bool  # after an attempt that was lost
    told: list[str]

    @property
    def level(self) -> str:
        levels = [alert.level for alert in self.alerts] + ["warning"] * self.has_restarted
        if self.has_ended:
            levels.append(_LEVEL_OF.get(outcome_of(self.run), "error"))
        return max((each for each in levels if each in LEVELS), key=LEVELS.index, default="warning")

    def title(self) -> str:
        run = self.run
        if self.has_ended:
            news = f" {_ENDS[run.state]}"
        else:
            news = f": {counted(self.alerts)}" if self.alerts else " has restarted"
        return _as_text(f"Run {run.job}/{run.name or run.run_id}{news}")

    def body(self) -> str:
        lines = ["Its last attempt died without a word."] * self.has_restarted
        for alert in self.alerts[:_MOST_LISTED]:
            main_thread = (alert.stack or "").partition("\n\n")[0]
            lines += [alert.message, *main_thread.splitlines()[-_MOST_STACK_LINES:]]
        if len(self.alerts) > _MOST_LISTED:
            lines.append(f"There are {len(self.alerts) - _MOST_LISTED} more alerts.")
        return "\n".join(map(_as_text, [*lines, *(self._end() if self.has_ended else ())]))

    def as_json(self) -> dict[str, Any]:
        run = self.run
        return {
            "id": hashlib.sha256(repr((run.job, run.run_id, self.told)).encode()).hexdigest()[:16],
            "event": run.state if self.has_ended else "alert" if self.alerts else "restarted",
            "level": self.level,
            "text": f"{self.title()}\n{self.body()}",
            **plain({key: getattr(run, key) for key in ("job", "run_id", "name", "labels")}),
            "state": run.state,
            "outcome": outcome_of(run),
            "step": step_of(run),
            "error": plain(run.error),
            "stop_reason": run.stop_reason,
            "alerts": plain(self.alerts),
        }

    def _end(self) -> list[str]:
        run, step = self.run, step_of(self.run)
        reached = "It logged nothing" if step is None else f"It reached step {step}"
        of_total = f" of {run.total_steps}" if step is not None and run.total_steps else ""
        outcome = outcome_of(run)
        exactly = f", and counts as {outcome}" if outcome != run.state else ""
        silence = "Its process has died, or cannot be heard from." if run.state == "lost" else None
        reason = run.error or run.stop_reason or silence
        return [f"{reached}{of_total}{exactly}.", *([str(reason)] if reason else ())]


def news_of(run: RunInfo, told: Collection[str]) -> Notification | None:
    """What the keys in `told` do not cover, if anything."""
    alerts = {f"{a.kind} {a.time:.6f} {a.step} {a.metric or ''}": a for a in run.alerts}
    end = f"{run.state} {current_attempt(run).start:.3f}"
    before = run.attempts[-2] if len(run.attempts) > 1 else None
    # Of an attempt on another disk, it is not known what was told.
    is_lost = before and before.state == "lost" and before.in_journal
    lost = f"lost {before.start:.3f}" if before and is_lost else None
    keys = [*alerts, *([end] if run.state != "running" else ()), *([lost] if lost else ())]
    new = set(keys).difference(told)
    if not new or time.time() - (run.end_time or run.liveness.heartbeat) > _TOO_OLD:
        return None
    return Notification(
        run=run,
        alerts=[alert for key, alert in alerts.items() if key in new],
        has_ended=end in new,
        has_restarted=lost in new,
        told=keys,
    )


def _as_text(line: str) -> str:
    return _MARKUP.sub(lambda m: "\u2039" if m[0] == "<" else m[0] + "\u200b", printable(line))
