"""Takes what a store holds of a run's earlier attempts into a journal that lacks them."""

from __future__ import annotations

import json
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from mlmetrics._journal import carried, files, format
from mlmetrics._journal.histories import read_histories
from mlmetrics._journal.state import JournalState
from mlmetrics._model import AttemptOrder, Point, RunInfo, Summary, cutoff
from mlmetrics._model.history import History, RunningSummary
from mlmetrics._model.succession import order_of
from mlmetrics._util.log import WarnOnce, logger

# The start of an attempt's file, in bytes, that is read for the steps that it began with.
_BEGINNING = 2**18
# A store cuts longer params, so they would seem changed.
_LONGEST_PARAM = 300


@dataclass(frozen=True)
class _Again:
    """A name's first steps in this attempt, with its count and last step before."""

    name: str
    steps: Sequence[int]
    count: int
    last: int

    def is_from_beginning(self) -> bool:
        if len(self.steps) < 2:
            return False
        first, second = (step * self.count for step in self.steps)
        return first <= self.last and second <= 2 * self.last


class Recovery:
    """Writes the `stored` notes of one run. `on_change` is called when they give other points."""

    def __init__(self, state: Callable[[], JournalState]) -> None:
        self._state = state
        self.on_change: Callable[[], None] = lambda: None
        self.lock = threading.RLock()
        # The predecessor's points, where its store keeps them.
        self._histories: dict[str, History] = {}
        self._cut: set[str] = set()  # The names whose summaries have been made from those.
        self._settled: object = None
        self._inspected, self._once = 0, WarnOnce()

    def orders(self) -> dict[int, AttemptOrder]:
        """The places of the journal's own attempts."""
        state = self._state()
        with state.lock:
            return carried.orders(state.description, state.attempts)

    def predecessors(self) -> set[int]:
        """The attempts that were taken over, by their start."""
        return {note["began"] for note in self._state().description.stored}

    def take_over(self, stored: RunInfo, attempt: int, histories: Mapping[str, History]) -> None:
        """Make `stored` what came before the attempt numbered `attempt`."""
        order = order_of(stored)
        with self.lock:
            self._write(
                "stored",
                attempt=attempt,
                rank=order.rank,
                began=order.start,
                start=stored.start_time,
                seconds=max(stored.liveness.heartbeat - stored.start_time - order.idle, 0.0),
                metrics={name: _row(s, stored.start_time) for name, s in stored.metrics.items()},
                state=stored.state,
                params=dict(stored.params),
                labels=dict(stored.labels),
                about={
                    "name": stored.name,
                    "note": stored.note,
                    "objective": stored.objective,
                    "total_steps": stored.total_steps,
                },
            )
            self._histories.update(histories)
            self._settled, self._inspected = None, 0
            self.settle()

    def settle(self, *, again: bool = False) -> bool:
        """Supersede what lies beyond the step at which the run resumes. True if that is new."""
        with self.lock:
            state = self._state()
            if not state.description.stored:
                return False
            state.update()
            note = next(n for n in reversed(state.description.stored) if "params" in n)
            number = note["attempt"]
            if (step := self._resume_step(state, note)) != state.attempts[number].resume_step:
                self._write("resume", attempt=number, step=step, time=time.time())
            limit = cutoff(state.attempts.values(), number - 1)
            if self._settled == (limit,) and not again:
                return False
            self._settled = (limit,)
            kept = self.histories()
            self._cut.update(n for n, h in kept.items() if len(h) < len(self._histories[n]))
            if rows := {n: RunningSummary.of(h) for n, h in kept.items() if h and n in self._cut}:
                metrics = {n: [s.count, s.last, s.low, s.high] for n, s in rows.items()}
                same = {key: note[key] for key in ("rank", "began", "start", "seconds")}
                self._write("stored", attempt=number, metrics=metrics, **same)
            self.on_change()
            return True

    def histories(self) -> dict[str, History]:
        """The predecessor's points that are not superseded, of the names that were fetched."""
        state = self._state()
        limit = cutoff(state.attempts.values(), state.description.stored[-1]["attempt"] - 1)
        return {
            name: history if limit is None else History(p for p in history if p.step <= limit)
            for name, history in self._histories.items()
        }

    def _resume_step(self, state: JournalState, note: Mapping[str, Any]) -> int | None:
        number, given = note["attempt"], state.description.begins_at
        if number == 1 and given is not None:
            self._check_steps(state, note, given)
            return given
        if (step := state.attempts[number].resume_step) is not None:
            return step
        # Nobody has said where training resumes. Only another training supersedes.
        if not (again := self._logged_again(state, note)):
            return None
        step, name = min((each.steps[0], each.name) for each in again)
        furthest = max(last[0] for _, last, _, _ in note["metrics"].values())
        # A restart with nothing left to train may still evaluate, also at the first steps.
        retrains = any(each.is_from_beginning() and 2 * each.last >= furthest for each in again)
        if changed := _changed(note["params"], state):
            how = f"with other params ({', '.join(changed[:10])})"
        elif retrains and note["state"] in ("finished", "stopped"):
            how = "from its beginning"
        else:
            if step < (last := note["metrics"][name][1][0]):
                self._once.warn("", _STEPS_GO_BACK.format(state.run_id, name, step, last))
            return None
        logger.warning(_TRAINED_AGAIN, state.run_id, how, step)
        return step - 1

    def _check_steps(self, state: JournalState, note: Mapping[str, Any], resume_step: int) -> None:
        for each in self._logged_again(state, note) if resume_step > 1 else ():
            if each.steps[0] == 1 < each.last == each.count:
                self._once.warn("", _COUNTS_AGAIN.format(state.run_id, resume_step, each.name))

    def _logged_again(self, state: JournalState, note: Mapping[str, Any]) -> list[_Again]:
        """The names that begin at a step which the predecessor had reached, if that is news."""
        number = note["attempt"]
        own = [file for file in state.offsets() if file.name == files.journal_name(number)]
        if not own or (end := min(own[0].offset, _BEGINNING)) <= self._inspected:
            return []
        self._inspected = end
        reached = {name: (count, last[0]) for name, (count, last, _, _) in note["metrics"].items()}
        furthest = max((step for _, step in reached.values()), default=0)
        return [
            _Again(name, history.steps[:2], *reached[name])
            for name, history in read_histories(state, [replace(own[0], offset=end)], ()).items()
            if name in reached and not name.startswith("system/")
            # A script may log a constant at each start, such as the model's size at step 0.
            if history.steps[0] <= reached[name][1]
            and (reached[name][0] > 1 or reached[name][1] == furthest)
        ]

    def _write(self, kind: str, *, attempt: int, **fields: Any) -> None:
        """In a file of its own, since the attempt may have ended before the store has answered."""
        state, note = self._state(), format.pack_note(kind, attempt=attempt, **fields)
        written = False
        with state.lock:
            if state.directory:
                path = state.directory / files.journal_name(attempt, child=True)
                with suppress(OSError):
                    path.write_bytes(format.header() + format.seal(note))
                    written = True
            if not written:
                state.apply(attempt, *format.notes_in(note))
            state.update()


def _row(summary: Summary, start: float) -> list[Any]:
    """A store keeps no times of extremes. Those break ties, which the earlier attempt wins."""
    ends = (summary.min_step, summary.min), (summary.max_step, summary.max)
    return [
        summary.count,
        Point(summary.step, summary.last, summary.timestamp),
        *(None if step is None or value is None else (step, value, start) for step, value in ends),
    ]


def _changed(earlier: Mapping[str, Any], state: JournalState) -> list[str]:
    with state.lock:
        own = {k: json.dumps(v) for k, v in state.params.items() if k not in state.default_params}
    return [
        key
        for key, text in own.items()
        if key in earlier and len(text) < _LONGEST_PARAM and text != json.dumps(earlier[key])
    ]


_TRAINED_AGAIN = (
    "Run %r is trained again %s, which supersedes what its sink has of it from step %d on. Give "
    "another training another run id."
)
_COUNTS_AGAIN = (
    "Run {!r} resumes at step {} on a new disk, but the steps of {!r} count from 1 again. Give "
    "log() the step, or call run.load_state_dict()."
)
_STEPS_GO_BACK = (
    "Run {!r} logs {!r} at step {}, but in its sink an earlier attempt had reached step {}. Both "
    "attempts' points count. To supersede the earlier ones, give init() the checkpoint's step as "
    "resume_step=; for another training, another run id."
)
