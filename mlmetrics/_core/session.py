"""The background work of a run that records: its journal, its senders, and their shutdown."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from mlmetrics._core.config import Settings
from mlmetrics._core.provenance import Provenance
from mlmetrics._journal import files
from mlmetrics._journal.format import NewerFormat
from mlmetrics._journal.journal import Journal
from mlmetrics._process import children, lifecycle
from mlmetrics._util.log import logger
from mlmetrics._util.threads import Worker, wait_until

if TYPE_CHECKING:
    from mlmetrics._core.sending import Sending
    from mlmetrics._delivery.sender import SinkSender
    from mlmetrics.sinks._base import BaseSink

Ending = Callable[[str | None, BaseException | None], str]

# How often each id from the environment has been used.
_uses: Counter[tuple[str, str]] = Counter()


class Session:
    """A run's journal and sink threads. At the run's end, `ending` returns the state to record."""

    def __init__(self, settings: Settings, ending: Ending, *, lenient: bool) -> None:
        self._settings = settings
        self._ending: Ending | None = ending
        self.exit_timeout = settings.exit_timeout
        self.current = False
        self.on_fork: Callable[[], None] | None = None
        self.wanted_id, journal = _open_journal(settings, lenient)
        self.journal, self._epoch = journal, time.time() - time.monotonic()
        journal.note(
            "about",
            name=settings.name,
            objective=settings.objective,
            total_steps=settings.total_steps,
            rank=settings.group.rank,
        )
        self.address = children.Address(
            settings.job,
            journal.run_id,
            str(journal.directory or ""),
            journal.attempt,
            records=True,
            strict=settings.strict,
        )
        self.sending: Sending | None = None
        self.senders: list[SinkSender] = []
        self.workers: list[Worker] = list(journal.workers)
        self._provenance = Provenance(journal) if settings.provenance else None
        if self._provenance:
            self.workers.append(self._provenance.worker)
        self._tickets: list[int] = []
        self._outcome: list[bool] = []

    def attach(self, sinks: list[BaseSink]) -> None:
        from mlmetrics._core.sending import Sending  # A run without sinks loads none of this.

        self.sending = Sending(self.journal, self._settings, sinks)
        self.senders = self.sending.senders

    def start(self) -> None:
        lifecycle.register(self, signals=self._settings.signals)
        for worker in [*self.workers, *(self.sending.workers() if self.sending else ())]:
            worker.start()

    def logged(self) -> int:
        journal = self.journal
        journal.state.update()
        return sum(f.points for f in journal.state.offsets() if f.attempt == journal.attempt)

    def expect_exit_status(self) -> None:
        """The process is ending with a status that Python does not show."""
        from mlmetrics._process import late_status

        journal = self.journal
        if journal.directory and late_status.record_in(journal.directory / files.EXIT_STATUS):
            journal.note("exiting")

    def flush_soon(self) -> None:
        for sender in self.senders:
            sender.request(time.monotonic() + self.exit_timeout)

    def flush(self, deadline: float) -> bool:
        if self._tickets or self._outcome:
            return self.await_finish(deadline)
        stored = self.journal.writer.request()
        tickets = [sender.request(deadline) for sender in self.senders]

        def settled() -> bool:
            self.journal.writer.worker.run_inline()
            return self._senders_settled(tickets, deadline) and stored()

        in_time = wait_until(settled, deadline)
        return in_time and self._all_delivered(tickets)

    def begin_finish(
        self, state: str | None, deadline: float, error: BaseException | None = None
    ) -> None:
        # A signal handler can interrupt this and call it again, so each step is safe to repeat.
        if (ending := self._ending) is not None:
            # The second is later if the clock has been set back.
            state, ended = ending(state, error), max(time.time(), self._epoch + time.monotonic())
            if self._provenance:
                self._provenance.finish(deadline)
            self.journal.close(state, ended)
            self._tickets = self.sending.close(state, deadline) if self.sending else []
            self._ending = None

    def await_finish(self, deadline: float) -> bool:
        def settled() -> bool:
            for worker in self.workers:
                worker.run_inline()
            done = all(worker.done for worker in self.workers)
            return bool(self._outcome) or (self._senders_settled(self._tickets, deadline) and done)

        wait_until(settled, deadline)
        if not self._outcome:
            self._outcome.append(self._all_delivered(self._tickets))
            self._shut_down()
        return self._outcome[0]

    def detach_after_fork(self) -> None:
        self.journal.detach_after_fork()
        if self.on_fork:
            self.on_fork()

    def _senders_settled(self, tickets: list[int], deadline: float) -> bool:
        return self.sending is None or self.sending.settled(tickets, deadline)

    def _all_delivered(self, tickets: list[int]) -> bool:
        return all(s.has_all(t) for s, t in zip(self.senders, tickets, strict=False))

    def _shut_down(self) -> None:
        if self.sending:
            self.sending.shut_down(self._tickets, self.address)
        # Local work is brief, so it gets a moment even when the sinks were given none.
        if wait_until(lambda: all(worker.done for worker in self.workers), time.monotonic() + 0.25):
            self.journal.release()
        for worker in [*self.workers, *(self.sending.workers() if self.sending else ())]:
            worker.join()
        self.on_fork = None
        lifecycle.unregister(self)


def _open_journal(settings: Settings, lenient: bool) -> tuple[str, Journal]:
    """The id that the run should have, and its journal, which may have had to take another."""
    run_id, tree = settings.run_id, ""
    if settings.id_source == "environment":
        key = str(settings.root), run_id
        _uses[key] += 1
        # Children do not count for themselves: they would resume one another's runs.
        tree = children.process_tree_id()
        if _uses[key] > 1 and not children.is_child():
            run_id = f"{run_id}.{_uses[key]}"
    if settings.group.rank:
        run_id = f"{run_id}.rank{settings.group.rank}"
    open_ = partial(
        Journal,
        settings.root,
        settings.job,
        run_id,
        labels=settings.labels,
        interval=settings.interval,
        timeout=settings.exit_timeout,
    )
    try:
        journal = open_(process_tree_id=tree)
    except NewerFormat as error:
        if not lenient:
            raise
        logger.warning("%s This attempt is recorded as a run of its own.", error)
        return run_id, open_(fresh=True)
    if journal.run_id != run_id and settings.id_source == "argument":
        message = "Run %r is open elsewhere, so this one is recorded as %r. Give each its own id."
        logger.warning(message, run_id, journal.run_id)
    return run_id, journal
