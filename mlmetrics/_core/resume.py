"""What a new attempt takes over from a run's earlier ones."""

from __future__ import annotations

import json
import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import asdict, replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from mlmetrics._core.backend import Backend
from mlmetrics._core.config import Settings
from mlmetrics._core.point_writer import PointWriter
from mlmetrics._journal import items
from mlmetrics._journal.histories import read_histories
from mlmetrics._journal.recovery import points_so_far
from mlmetrics._journal.state import JournalState
from mlmetrics._model import Parent, RunInfo
from mlmetrics._model.attempts import Totals
from mlmetrics._model.digest import Digest
from mlmetrics._model.history import History
from mlmetrics._util.files import component
from mlmetrics._util.log import WarnOnce, guard, logger, short_repr
from mlmetrics._util.threads import run_in_thread

if TYPE_CHECKING:
    from mlmetrics.stop._evaluator import RuleEvaluator

Note = Callable[..., object]

_MOST_NAMED = 10
_TELLING = 3  # So many points of a metric show whether it is trained again.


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
            before = _counted(state)
            if supersede:
                supersede[1]("resume", step=supersede[0], time=time.time())
            count = before - _counted(state)
            run, defaults = state.info(), frozenset(state.description.default_params)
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
    """Where an attempt takes its run up: the step, the training time and the stop rules' state.

    It records what the program declares. Which points count is for `_model.attempts` to decide.
    """

    def __init__(
        self, settings: Settings, backend: Backend, writer: PointWriter, rules: RuleEvaluator | None
    ) -> None:
        self._settings, self.backend, self.writer, self._rules = settings, backend, writer, rules
        self.is_retry = False  # A launcher restarts it, so it resumes where it first logs.
        self._earlier_seconds, self._began = 0.0, time.monotonic()
        self._has_resumed = False
        self._earlier: RunInfo | None = None
        # The names that began at a step which the run had reached, with their steps when last seen.
        self._gone_back: dict[str, int | None] = {}
        self._once = WarnOnce()

    def training_seconds(self) -> float:
        return self._earlier_seconds + time.monotonic() - self._began

    def has_trained(self, seconds: float) -> None:
        """Earlier attempts have trained for at least this long."""
        self._earlier_seconds = max(self._earlier_seconds, seconds)

    def begin(self, params: object) -> None:
        """As the attempt opens."""
        if state := self.backend.journal_state():
            state.on_totals = partial(_warn_of_steps, self.backend.address.run_id, self._once)
        if parent := self._settings.fork_from:
            self.fork(replace(parent, job=parent.job or _job_of(parent.run_id, self._settings)))
        self._restore(self._settings.resume_step)
        if params is not None:
            self.writer.log_params(params)
        self._start_rules()
        if self.backend.sending:
            self.backend.sending.carry_on(self._rules, self.has_trained)

    def fork(self, parent: Parent) -> None:
        """Make the run a branch. It takes over nothing but the step."""
        self.writer.note("fork", **asdict(parent))
        self.writer.fork_step = parent.step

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
        past = read_past(state)
        if (own := state.attempts.own.get(state.attempts.last)) and own.resume_step is None:
            past = read_past(state, (), (step, self.writer.note))
        self._earlier_seconds = past.training_seconds
        if self.backend.address.attempt > 1:
            self._start_rules()

    def supersede(self, step: int) -> None:
        self._restore(step, explicit=False)
        if self.backend.address.attempt > 1:
            if self._rules and self._rules.observers:
                self._start_rules()
            if self.backend.sending:
                self.backend.sending.note_resume()

    def begins_at(self, step: int) -> None:
        """The first attempt on this disk trains from `step`."""
        self._has_resumed = True
        self.writer.note("begins", step=step)
        if self.backend.sending:
            self.backend.sending.note_resume()

    def update_rules(self) -> None:
        """Where steps have gone back undeclared, keep the stop rules on the points that count."""
        if not self._gone_back or not (state := self.backend.journal_state()):
            return
        steps: dict[str, int | None] = {name: self.writer.step_of(name) for name in self._gone_back}
        if steps == self._gone_back:
            return
        totals = read_past(state).run.totals
        own = (totals and totals.facts[-1].metrics) or {}
        self._gone_back = {n: s for n, s in steps.items() if n in own and own[n].points < _TELLING}
        # One point cannot show whether training begins again, and must not stop it meanwhile.
        lone = {name: own[name] for name in self._gone_back if own[name].points == 1}
        self._start_rules({n: History([d.last]) for n, d in lone.items() if d.last})

    def _start_rules(self, instead: Mapping[str, History] = {}) -> None:
        if not (rules := self._rules):
            return
        state, sending = self.backend.journal_state(), self.backend.sending
        if state is None or self.backend.address.attempt == 1:
            return rules.start({})

        def read() -> tuple[dict[str, History], dict[str, Digest]]:
            state.update()
            fetched = sending.recovery.points if sending else {}
            return points_so_far(state, rules.observers, fetched, with_last=True)

        histories, digests = run_in_thread(read)
        rules.start({**histories, **instead}, {n: digests[n] for n in digests.keys() - instead})

    def _restore(self, step: int | None, *, explicit: bool = True) -> None:
        """Go on from earlier attempts, at `step` if that is known."""
        if (state := self.backend.journal_state()) is None:
            return
        self._has_resumed, self._gone_back = step is not None, {}
        if self.backend.address.attempt == 1:
            return self._begin_first(step, explicit)
        writer = self.writer
        past = read_past(state, (), None if step is None else (step, writer.note))
        steps = {name: summary.step for name, summary in past.run.metrics.items()}
        writer.fork_step = past.run.parent.step if past.run.parent else 0
        writer.continue_from(steps, set(past.run.params))
        tallies = items.remaining(dict(state.description.media), past.run.attempts)
        writer.media_steps = {name: tally.last_step for name, tally in tallies.items()}
        self._earlier_seconds = past.training_seconds
        if self._earlier is None:
            self._earlier = past.run
            writer.on_params = ChangedParams(writer, self.backend.address.attempt, past).compare
            writer.on_first_point = self._on_first_point

    def _on_first_point(self, name: str, step: int) -> None:
        earlier = self._earlier and self._earlier.metrics.get(name)
        # An adapter says where training resumes, and may evaluate before that.
        if not earlier or step > earlier.step or self._has_resumed or self.writer.clock:
            return
        if self.is_retry and earlier.count > 1:
            with guard("resuming a run"):
                self.supersede(step - 1)
        elif self._rules and self._rules.observers:
            self._gone_back[name] = None

    def _begin_first(self, step: int | None, explicit: bool) -> None:
        # A model that is fine-tuned under a new id begins at a later step too, but resumes nothing.
        if step is None or (step and not explicit and self._settings.id_source == "generated"):
            return
        self.begins_at(step)
        if step <= self.writer.fork_step:
            return
        warn = partial(_warn_of_missing_journal, self._settings, self.backend.address.run_id, step)
        if self.backend.sending:
            self.backend.sending.unless_recovered(warn)
        else:
            warn()


def _job_of(run_id: str, settings: Settings) -> str:
    """This run's job, unless that lacks the id and just one other in the directory has it."""
    found = list(settings.root.glob(f"*/{component(run_id)}"))
    if len(found) == 1:
        with guard("looking for a branch's parent"):
            (state := JournalState(found[0])).update()
            return state.description.job or settings.job
    return settings.job


def _warn_of_missing_journal(settings: Settings, run_id: str, step: int) -> None:
    logger.warning(
        "Run %r resumes at step %d, but %s has no journal of it, so its history and summaries "
        "start here. Keep MLMETRICS_DIR beside the checkpoints, and give the same job and run id "
        "each time; or leave resume_step= out, and call run.load_state_dict(). For a branch of "
        "another run, give fork_from=.",
        *(run_id, step, settings.root),
    )


def _warn_of_steps(run_id: str, once: WarnOnce, totals: Totals, declared: int | None) -> None:
    if len(totals.facts) < 2 or (step := (last := totals.facts[-1]).resume_step) is None:
        return
    if declared is None:
        once.warn(
            "again",
            f"Run {run_id!r} is trained again from "
            f"{f'step {step + 1}' if step >= 0 else 'its beginning'}, which supersedes the points "
            "of earlier attempts from there on. history(name, superseded=True) still gives them. "
            "Give another training another run id.",
        )
    elif step > 1 and last.number == 1:
        for name, own in (last.metrics or {}).items():
            earlier = totals.base.metrics.get(name)
            if earlier and own.first == 1 < earlier.top == earlier.points:
                once.warn(
                    "from 1",
                    f"Run {run_id!r} resumes at step {step} on a new disk, but the steps of "
                    f"{name!r} count from 1 again. Give log() the step, or call "
                    "run.load_state_dict().",
                )


class ChangedParams:
    """Records and reports the params in which an attempt differs from the earlier ones."""

    def __init__(self, writer: PointWriter, attempt: int, past: Past) -> None:
        self._writer, self._attempt, self._run = writer, attempt, past.run
        self._defaults = past.default_params
        self._unseen = dict(past.run.params)
        # Only the first params can show an added one, as an attempt may have died before the rest.
        self._may_add = bool(self._unseen.keys() - self._defaults)

    def compare(self, params: Mapping[str, Any], default: bool) -> None:
        with guard("comparing params with an earlier attempt's"):
            keys = [k for k in params if k in self._unseen and (k in self._defaults or not default)]
            old = {key: self._unseen.pop(key) for key in keys}
            old = {key: value for key, value in old.items() if not _same(value, params[key])}
            changes = [f"{k} from {short_repr(old[k])} to {short_repr(params[k])}" for k in old]
            if self._may_add and not default:
                self._may_add = False
                added = [key for key in params if key not in self._run.params]
                changes += [f"{key} from unset to {short_repr(params[key])}" for key in added]
            if changes:
                self._writer.note("replaced", attempt=self._attempt - 1, params=old)
            if changes and self._run.metrics:
                self._warn_of(changes)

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


def _counted(state: JournalState) -> int:
    state.update()
    return sum(digest.points for digest in state.totals().metrics.values())
