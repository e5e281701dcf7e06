"""Starts and stops one sender for each sink of a live run."""

from __future__ import annotations

import math
import shlex
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from mlmetrics._core.config import Settings
from mlmetrics._delivery.patience import Outage, Patience
from mlmetrics._delivery.sender import SinkSender
from mlmetrics._host.interrupts import pass_on_interrupt, suppress
from mlmetrics._journal import unsent
from mlmetrics._journal.feed import JournalFeed
from mlmetrics._journal.journal import Journal
from mlmetrics._journal.recovery import Recovery, points_so_far
from mlmetrics._process.children import Address
from mlmetrics._util.env import env
from mlmetrics._util.log import logger
from mlmetrics._util.threads import Worker, run_in_thread
from mlmetrics.sinks._base import BaseSink, cursor_key, destination_of, unsent_key

if TYPE_CHECKING:
    from mlmetrics._core.catch_up import CatchUp
    from mlmetrics.stop._evaluator import RuleEvaluator

# The seconds that the end of a run waits for earlier runs to be sent. The next run goes on.
_FOR_EARLIER_RUNS = 5.0


class Sending:
    def __init__(self, journal: Journal, settings: Settings, sinks: list[BaseSink]) -> None:
        self._journal, self._root, self._began = journal, settings.root, time.monotonic()
        self.recovery = Recovery(lambda: journal.state)
        self._is_new = settings.id_source == "generated"
        self._rules: RuleEvaluator | None = None
        self._if_not_recovered: list[Callable[[], None]] = []
        self.senders: list[SinkSender] = []
        self._unsent: dict[SinkSender, Path] = {}
        self._catch_ups: dict[SinkSender, CatchUp] = {}
        self._patience: dict[SinkSender, Patience] = {}
        self._closed_at = math.inf
        self._exit_timeout, self._has_full_wait = settings.exit_timeout, False
        self._wanted = len(sinks)
        # Whether the user has said how long to wait, even for a store that is down.
        self.waits_in_full = env("MLMETRICS_EXIT_TIMEOUT") is not None
        for sink in sinks:
            feed = JournalFeed(
                journal.state, key=cursor_key(sink), since=journal.attempt, recovery=self.recovery
            )
            try:
                sender = SinkSender(sink, feed, settings.interval, is_new=self._is_new)
            except Exception as error:
                pass_on_interrupt(error)
                logger.warning("The sink %s cannot start, and is left out: %s", sink, error)
                continue
            self.senders.append(sender)
            sender.lookup.on_answer = self._check_recovered
            if (key := unsent_key(sink)) and journal.directory:
                self._track(sender, key, journal.directory, settings)

    def workers(self) -> list[Worker]:
        return [s.worker for s in self.senders] + [c.worker for c in self._catch_ups.values()]

    def request(self, deadline: float) -> list[int]:
        """Ask each sender to send what it has. Returns their tickets."""
        return [sender.request(deadline) for sender in self.senders]

    def has_all(self, tickets: list[int]) -> bool:
        answered = all(s.has_all(t) for s, t in zip(self.senders, tickets, strict=False))
        return answered and len(self.senders) == self._wanted

    def keeps_runs(self) -> bool:
        """Whether a sink's destination outlasts the process."""
        return any(not (s.sink.is_pull or s.sink.spec == "console") for s in self.senders)

    def carry_on(self, rules: RuleEvaluator | None, on_seconds: Callable[[float], None]) -> None:
        """Let the run's budget and stop rules go on from what a store turns out to have."""
        if not self._asking():
            return
        self._rules, self.recovery.on_change = rules, partial(self._update_run, on_seconds)
        if rules and rules.observers:
            rules.seen = []
            for sender in self.senders:
                sender.lookup.watched = rules.observers

    def rules_are_loaded(self) -> None:
        """A checkpoint has given the stop rules their state, which is better than a store's."""
        if self._rules:
            self._rules.seen = None

    def note_resume(self) -> None:
        """The run has said where it resumes."""
        if self._journal.state.attempts.others:
            run_in_thread(partial(self.recovery.tell_changes, again=True))

    def unless_recovered(self, warn: Callable[[], None]) -> None:
        """Call `warn` once it is clear that no store has the run's past."""
        self._if_not_recovered.append(warn)
        self._check_recovered()

    def close(self, state: str, deadline: float) -> list[int]:
        """Ask the senders to finish. Returns their tickets."""
        self._closed_at = time.monotonic()
        self._has_full_wait = deadline - self._closed_at > self._exit_timeout / 2
        # A run that is terminated may be about to lose its disk.
        if not self.waits_in_full and state != "terminated":
            for sender, path in self._unsent.items():
                if Outage(path.parent).is_known():
                    self._patience[sender] = Patience(sender, self._closed_at - self._began)
        elif state == "terminated":
            for catch_up in self._catch_ups.values():
                catch_up.abandon()
        return [sender.request(deadline, close=True) for sender in self.senders]

    def settled(self, tickets: list[int], deadline: float) -> bool:
        for worker in self.workers():
            worker.run_inline()
        # Each is asked, so that the stores are probed at the same time.
        done = [self._settled(s, t, deadline) for s, t in zip(self.senders, tickets, strict=False)]
        return all(done)

    def withdraw(self) -> None:
        """Send no more, and leave nothing for later."""
        for sender in self.senders:
            sender.abandon()
        for path in self._unsent.values():
            unsent.remove(path)
        self.senders.clear()
        self._wanted = 0

    def shut_down(self, tickets: list[int], address: Address) -> None:
        for catch_up in self._catch_ups.values():
            catch_up.abandon()
        self._check_recovered(at_end=True)
        self._rules, self.recovery.on_change = None, lambda: None
        for sender, ticket in zip(self.senders, tickets, strict=False):
            sender.abandon()
            path = self._unsent.get(sender)
            if not sender.has_all(ticket):
                _report_undelivered(sender, address, self._root)
                waited = self._has_full_wait and sender not in self._patience
                if path and waited and destination_of(sender.sink) and sender.is_stalled():
                    Outage(path.parent).record()
            elif path:
                Outage(path.parent).forget()
                if not sender.has_refusals():
                    unsent.remove(path)

    def _track(
        self, sender: SinkSender, destination: str, directory: Path, settings: Settings
    ) -> None:
        self._unsent[sender] = path = unsent.path_of(directory, destination)
        has_others = path.parent.exists()
        names = settings.job, self._journal.run_id, str(sender.sink)
        catches_up = destination_of(sender.sink) is not None
        unsent.Unsent(path, *names, needs_export=not catches_up).save()
        if has_others and catches_up:
            from mlmetrics._core.catch_up import CatchUp

            find = partial(unsent.left_in, self._root, destination)
            self._catch_ups[sender] = CatchUp(sender, find, path, settings.interval)

    def _settled(self, sender: SinkSender, ticket: int, deadline: float) -> bool:
        if not sender.settled(ticket, deadline):
            return sender in self._patience and self._patience[sender].has_run_out()
        catch_up = self._catch_ups.get(sender)
        if not catch_up or self._closed_at == math.inf or not sender.has_all(ticket):
            return True
        is_late = time.monotonic() > self._closed_at + _FOR_EARLIER_RUNS
        return catch_up.worker.done or catch_up.resting or is_late

    def _asking(self) -> bool:
        return any(destination_of(s.sink) and not s.lookup.has_asked for s in self.senders)

    def _check_recovered(self, *, at_end: bool = False) -> None:
        if self._journal.state.attempts.others or (self._asking() and not at_end):
            return
        self.rules_are_loaded()
        with suppress(IndexError):
            self._if_not_recovered.pop()()

    def _update_run(self, on_seconds: Callable[[float], None]) -> None:
        if self._closed_at != math.inf:
            return
        state = self._journal.state
        on_seconds(sum(each.end - each.start for each in state.totals().attempts[:-1]))
        if (rules := self._rules) and rules.seen is not None:
            fetched = self.recovery.points
            rules.carry_on(*points_so_far(state, rules.observers, fetched, with_last=False))


def _report_undelivered(sender: SinkSender, address: Address, root: Path) -> None:
    stats = sender.stats()
    count = stats.pending + stats.given_up
    what = f"{count:,} point{'' if count == 1 else 's'}" if count else "the final state"
    if not address.directory:
        remedy = "There is no journal on disk to send it from later."
    elif not sender.sink.spec:
        remedy = f"mlmetrics.read({str(root)!r}) still has everything."
    else:
        command = ["mlmetrics", "export", str(root), f"--job={address.job}"]
        command += [f"--run={address.run_id}", "--to", stats.name]
        remedy = f"To send the rest later: {shlex.join(command)}"
        if destination_of(sender.sink):
            remedy = f"The next run with this directory and sink tries again. {remedy}"
    logger.warning(
        "Run %r ended without delivering %s to the sink %s (%s). %s",
        address.run_id,
        what,
        stats.name,
        sender.cause(),
        remedy,
    )
