"""The backend of a run that records: its journal, its senders, and their threads."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING

from mlmetrics._core.backend import Backend, Stats
from mlmetrics._core.config import Settings
from mlmetrics._core.provenance import Provenance
from mlmetrics._journal import files
from mlmetrics._journal.format import NewerFormat
from mlmetrics._journal.journal import Journal
from mlmetrics._journal.state import JournalState
from mlmetrics._process import children, supervisor
from mlmetrics._util.log import logger
from mlmetrics._util.threads import Worker, run_in_thread, wait_until

if TYPE_CHECKING:
    from mlmetrics.sinks._base import BaseSink
    from mlmetrics.system._sampler import Sampler

# How often each id from the environment has been used.
_uses: Counter[tuple[str, str]] = Counter()


class Recording(Backend):
    """Opens an attempt in the run's journal, and sends it to the sinks."""

    def __init__(self, settings: Settings, sampler: Sampler | None) -> None:
        self._settings, self._sampler = settings, sampler
        self.wanted_id, journal = _open_journal(settings)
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
        self.output = journal.writer
        self.workers: list[Worker] = list(journal.workers)
        self._provenance = Provenance(journal) if settings.provenance else None
        if self._provenance:
            self.workers.append(self._provenance.worker)
        self._closing: list[int] | None = None  # The senders' tickets for the final state.
        self._delivered: bool | None = None

    def send_to(self, sinks: list[BaseSink]) -> None:
        from mlmetrics._core.sending import Sending  # A run without sinks loads none of this.

        self.sending = Sending(self.journal, self._settings, sinks)

    def journal_state(self) -> JournalState:
        return self.journal.state

    def start(self, sample: Callable[[Mapping[str, float]], None]) -> None:
        for worker in self._all_workers():
            worker.start()
        if self._sampler:
            self._sampler.start(sample)

    def stop_sampling(self) -> None:
        if self._sampler:
            self._sampler.stop()

    def has_child_files(self) -> bool:
        directory, child = self.journal.directory, f"{self.address.attempt:04}-"
        names = dict(files.journals(directory)) if directory else {}
        return any(name.startswith(child) for name in names)

    def note_hidden_exit(self) -> None:
        from mlmetrics._host.before_312 import late_status

        journal = self.journal
        is_supervised = supervisor.leave_open(self.address.directory)
        status_file = journal.directory and journal.directory / files.EXIT_STATUS
        if status_file and (late_status.record_in(status_file) or is_supervised):
            journal.note("exiting")
        if self.sending and not is_supervised:
            logger.warning(
                "Run %r is sent as failed, since Python before 3.12 does not show with which "
                "status this program exits. Call mlmetrics.finish() before it does, or start it "
                "with `mlmetrics run`.",
                self.address.run_id,
            )

    def stats(self, rejected: int) -> Stats:
        sinks = tuple(sender.stats() for sender in self.sending.senders) if self.sending else ()
        return Stats(logged=run_in_thread(self._logged), rejected=rejected, sinks=sinks)

    def flush(self, deadline: float) -> bool:
        if self._closing is not None:
            return self.await_close(deadline)
        stored = self.journal.writer.request()
        tickets = self.sending.request(deadline) if self.sending else []

        def answered() -> bool:
            self.journal.writer.worker.run_inline()
            return self._senders_answered(tickets, deadline) and stored()

        return wait_until(answered, deadline) and self._all_delivered(tickets)

    def close(self, state: str, deadline: float) -> None:
        if self._closing is None:
            # The second is later if the clock has been set back.
            ended = max(time.time(), self._epoch + time.monotonic())
            if self._provenance:
                self._provenance.finish(deadline)
            self.journal.close(state, ended)
            self._closing = self.sending.close(state, deadline) if self.sending else []

    def await_close(self, deadline: float) -> bool:
        tickets = self._closing or []

        def ended() -> bool:
            for worker in self.workers:
                worker.run_inline()
            if self._delivered is not None:  # A signal handler has finished the run meanwhile.
                return True
            return self._senders_answered(tickets, deadline) and self.is_stored()

        wait_until(ended, deadline)
        if self._delivered is None:
            self._delivered = self._all_delivered(tickets)
            self._shut_down(tickets)
        return self._delivered

    def is_stored(self) -> bool:
        """After `close`: whether the threads that write the journal are done."""
        return all(worker.done for worker in self.workers)

    def detach_after_fork(self) -> None:
        self.journal.detach_after_fork()

    def _logged(self) -> int:
        journal = self.journal
        journal.state.update()
        return sum(f.points for f in journal.state.offsets() if f.attempt == journal.attempt)

    def _all_workers(self) -> list[Worker]:
        return [*self.workers, *(self.sending.workers() if self.sending else ())]

    def _senders_answered(self, tickets: list[int], deadline: float) -> bool:
        return self.sending is None or self.sending.settled(tickets, deadline)

    def _all_delivered(self, tickets: list[int]) -> bool:
        """Whether every sink has the run, and it is stored somewhere."""
        sending, on_disk = self.sending, not self.journal.is_incomplete
        return (
            sending.has_all(tickets) and (on_disk or sending.keeps_runs()) if sending else on_disk
        )

    def _shut_down(self, tickets: list[int]) -> None:
        if self.sending:
            self.sending.shut_down(tickets, self.address)
        # Local work is brief, so it gets a moment even when the sinks were given none.
        if wait_until(self.is_stored, time.monotonic() + 0.25):
            self.journal.release()
        for worker in self._all_workers():
            worker.join()


def _open_journal(settings: Settings) -> tuple[str, Journal]:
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
        if not settings.implicit:
            raise
        logger.warning("%s This attempt is recorded as a run of its own.", error)
        return run_id, open_(fresh=True)
    if journal.run_id != run_id and settings.id_source == "argument":
        message = "Run %r is open elsewhere, so this one is recorded as %r. Give each its own id."
        logger.warning(message, run_id, journal.run_id)
    return run_id, journal
