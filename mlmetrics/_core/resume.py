"""What a new attempt takes over from a run's earlier ones."""

from __future__ import annotations

import json
import time
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from mlmetrics._core.backend import Backend
from mlmetrics._core.config import Settings
from mlmetrics._core.point_writer import PointWriter
from mlmetrics._journal.histories import read_histories
from mlmetrics._journal.state import JournalState
from mlmetrics._model import RunInfo
from mlmetrics._model.history import History
from mlmetrics._util.log import guard, logger, short_repr
from mlmetrics._util.threads import run_in_thread

if TYPE_CHECKING:
    from mlmetrics.stop._evaluator import RuleEvaluator

Note = Callable[..., object]

_MOST_NAMED = 10


class Past(NamedTuple):
    run: RunInfo
    histories: Mapping[str, History]
    default_params: frozenset[str]

    @property
    def training_seconds(self) -> float:
        return sum(attempt.end - attempt.start for attempt in self.run.attempts[:-1])


def read_past(
    state: JournalState, names: Collection[str] = (), supersede: tuple[int, Note] | None = None
) -> Past:
    """The run so far, with the histories of `names`.

    With `supersede`, a step and the function that writes a note, what earlier attempts logged
    beyond that step is superseded first.
    """

    def read() -> Past:
        with state.lock:
            before = _superseded(state)
            if supersede:
                supersede[1]("resume", step=supersede[0], time=time.time())
            count = _superseded(state) - before
            run, defaults = state.info(), frozenset(state.default_params)
            offsets = state.offsets() if names else []
        if supersede and count > 0:
            step = supersede[0]
            logger.warning(
                "Run %r %s, which supersedes %d %spoint%s of earlier attempts. "
                "history(name, superseded=True) still gives them.",
                run.run_id,
                f"resumes at step {step}" if step >= 0 else "starts over",
                *(count, "later " if step >= 0 else "", "s" if count != 1 else ""),
            )
        return Past(run, read_histories(state, offsets, run.attempts, names), defaults)

    return run_in_thread(read)


class Resumption:
    """Where an attempt takes its run up: the step, the training time and the stop rules' state."""

    def __init__(
        self, settings: Settings, backend: Backend, writer: PointWriter, rules: RuleEvaluator | None
    ) -> None:
        self._settings, self.backend, self.writer, self._rules = settings, backend, writer, rules
        self.is_retry = False  # A launcher restarts it, so steps that are logged again supersede.
        self._earlier_seconds, self._began = 0.0, time.monotonic()
        self._has_resumed = False
        self._rerun: Rerun | None = None

    def training_seconds(self) -> float:
        return self._earlier_seconds + time.monotonic() - self._began

    def has_trained(self, seconds: float) -> None:
        """Earlier attempts have trained for at least this long."""
        self._earlier_seconds = max(self._earlier_seconds, seconds)

    def begin(self, params: object) -> None:
        """As the attempt opens."""
        histories = self._restore(self._settings.resume_step)
        if params is not None:
            self.writer.log_params(params)
        if self._rules:
            self._rules.start(histories)
        if self.backend.sending:
            self.backend.sending.carry_on(self._rules, self.has_trained)

    def begin_again(self, step: int) -> None:
        """The process has opened another attempt, which trains from `step`."""
        self._began = time.monotonic()
        self.supersede(step)

    def resume_at(self, step: int) -> None:
        """Training begins at `step`. Only an attempt's first beginning counts."""
        if self._has_resumed or not (state := self.backend.journal_state()):
            return
        if self.backend.is_owner:
            return self.supersede(step)
        self._has_resumed = True
        names = self._rules.observers if self._rules else ()
        past = read_past(state, names)
        if past.run.attempts and past.run.attempts[-1].resume_step is None:
            past = read_past(state, names, (step, self.writer.note))
        self._earlier_seconds = past.training_seconds
        if self._rules and self.backend.address.attempt > 1:
            self._rules.start(past.histories)

    def supersede(self, step: int) -> None:
        histories = self._restore(step, explicit=False)
        if self.backend.address.attempt > 1:
            if self._rules and self._rules.observers:
                self._rules.start(histories)
            if self.backend.sending:
                self.backend.sending.settle()

    def begins_at(self, step: int) -> None:
        """The first attempt on this disk trains from `step`."""
        self._has_resumed = True
        self.writer.note("begins", step=step)
        if self.backend.sending:
            self.backend.sending.settle()

    def _restore(self, step: int | None, *, explicit: bool = True) -> Mapping[str, History]:
        """Go on from earlier attempts, at `step` if known. Returns the points that rules watch."""
        if (state := self.backend.journal_state()) is None:
            return {}
        self._has_resumed = step is not None
        if self.backend.address.attempt == 1:
            self._begin_first(step, explicit)
            return {}
        writer, watched = self.writer, self._rules.observers if self._rules else ()
        past = read_past(state, watched, None if step is None else (step, writer.note))
        steps = {name: summary.step for name, summary in past.run.metrics.items()}
        writer.continue_from(steps, set(past.run.params))
        self._earlier_seconds = past.training_seconds
        if self._rerun is None:
            self._rerun = Rerun(self, state, past)
            writer.on_params, writer.on_first_point = self._rerun.on_params, self._rerun.on_step
        self._rerun.watches_steps = step is None
        return past.histories

    def _begin_first(self, step: int | None, explicit: bool) -> None:
        # A model that is fine-tuned under a new id begins at a later step too, but resumes nothing.
        if step is None or (step and not explicit and self._settings.id_source == "generated"):
            return
        self.begins_at(step)
        warn = partial(_warn_of_missing_journal, self._settings, self.backend.address.run_id, step)
        if step and self.backend.sending:
            self.backend.sending.unless_recovered(warn)
        elif step:
            warn()


def _warn_of_missing_journal(settings: Settings, run_id: str, step: int) -> None:
    logger.warning(
        "Run %r resumes at step %d, but %s has no journal of it, so its history and summaries "
        "start here. Keep MLMETRICS_DIR beside the checkpoints, and give the same job and run id "
        "each time; or leave resume_step= out, and call run.load_state_dict().",
        *(run_id, step, settings.root),
    )


class Rerun:
    """Notices that a resumed run is not the training that it was: params change or steps go back.

    Where both happen, the earlier points from that step on are superseded.
    """

    def __init__(self, owner: Resumption, state: JournalState, past: Past) -> None:
        self._owner, self._state, self._run = owner, state, past.run
        self._attempt = owner.backend.address.attempt - 1
        self._defaults = past.default_params
        self._unseen = dict(past.run.params)
        # Only the first params can show an added one, as an attempt may have died before the rest.
        self._may_add = bool(self._unseen.keys() - self._defaults)
        self._changed = False
        self._back_to: int | None = None
        self.watches_steps = True  # until it is known where training resumes

    def on_params(self, params: Mapping[str, Any], default: bool) -> None:
        with guard("comparing params with an earlier attempt's"):
            keys = [k for k in params if k in self._unseen and (k in self._defaults or not default)]
            old = {key: self._unseen.pop(key) for key in keys}
            old = {key: value for key, value in old.items() if not _same(value, params[key])}
            changes = [f"{k} from {short_repr(old[k])} to {short_repr(params[k])}" for k in old]
            if self._may_add and not default:
                self._may_add = False
                added = [key for key in params if key not in self._run.params]
                changes += [f"{key} from unset to {short_repr(params[key])}" for key in added]
            if old:
                self._owner.writer.note("replaced", attempt=self._attempt, params=old)
            if changes and self._run.metrics:
                self._changed = True
                self._warn_of(changes)
                if self._back_to is not None and self.watches_steps:
                    self._go_back(self._back_to)

    def on_step(self, name: str, step: int) -> None:
        """Called before a name's first point."""
        if self._owner.writer.clock:
            return  # An adapter says where training resumes, and may evaluate before that.
        with guard("comparing steps with an earlier attempt's"):
            earlier = self._run.metrics.get(name)
            if not self.watches_steps or not earlier or step > earlier.step:
                return
            if self._back_to is not None and step > self._back_to:
                return  # The journal is read only for a name that may show more.
            # A script may log a constant at each start, such as the model's size at step 0.
            steps = read_past(self._state, [name]).histories.get(name, History()).steps
            begun = min(steps, default=step)
            if begun == earlier.step < max(each.step for each in self._run.metrics.values()):
                return
            kept = step - 1 if step > begun else min(step - 1, -1)
            first = self._back_to is None
            self._back_to = kept if self._back_to is None else min(kept, self._back_to)
            if self._changed or self._owner.is_retry:
                self._go_back(self._back_to)
            elif first and step < earlier.step:
                logger.warning(
                    "Run %r logs %r at step %d, but an earlier attempt had reached step %d. Both "
                    "attempts' points count. To supersede the earlier ones, give init() the "
                    "checkpoint's step as resume_step=; for another training, another run id.",
                    *(self._run.run_id, name, step, earlier.step),
                )

    def _go_back(self, step: int) -> None:
        self._owner.supersede(step)
        self.watches_steps = step >= 0

    def _warn_of(self, changes: list[str]) -> None:
        more = len(changes) - _MOST_NAMED
        logger.warning(
            "Run %r is used again with other params: %s%s. Earlier points count for the new params "
            "unless training goes over their steps again; view.earlier_params has the old values. "
            "Give another training another run id.",
            self._run.run_id,
            ", ".join(changes[:_MOST_NAMED]),
            f" and {more} more" if more > 0 else "",
        )


def _same(a: object, b: object) -> bool:
    return a == b or json.dumps(a) == json.dumps(b)  # as for NaN, or a tuple that was stored


def _superseded(state: JournalState) -> int:
    state.update()
    logged = sum(file.points for file in state.files.values())
    return logged - sum(summary.count for summary in state.summaries.values())
