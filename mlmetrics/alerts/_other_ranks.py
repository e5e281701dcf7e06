"""Carries any rank's exception to rank 0, through the store in which `torch.distributed` met.

That is no collective call, so it works when the other ranks hang or have gone.
"""

from __future__ import annotations

import json
import os
import re
import sys
import time
from collections.abc import Callable
from typing import Any

from mlmetrics._host.interrupts import suppress
from mlmetrics._process.failure import Failure
from mlmetrics._util.threads import Worker, wait_until

_POLL = 1.0
_WAIT = 2.0  # for the store, and for the rank that has broken a connection to say why
_MAX_MESSAGE = 4_000
# The error of a rank that has only noticed another's end.
_BROKEN_LINK = re.compile(
    r"Dist\w*Error|.*(Connection (closed|reset) by peer|Broken pipe|remote process exited)", re.S
)


def is_consequence(failure: Failure) -> bool:
    is_torchs = failure.type == "RuntimeError" or failure.type.startswith("Dist")
    return is_torchs and bool(_BROKEN_LINK.match(f"{failure.type}: {failure.message}"))


class OtherRanks:
    """One run's link with its other ranks. On rank 0, a thread gives `on_failure` what it hears."""

    def __init__(self, rank: int, on_failure: Callable[[Failure | None], None]) -> None:
        self._rank, self._on_failure = rank, on_failure
        # Held only after a failure, when a `finally` may destroy the group. Otherwise it would keep
        # its server alive, with old keys that confuse the program's next group.
        self._held_store: Any = None
        # torchrun's store outlasts the workers that it restarts.
        self._key = f"mlmetrics/{os.environ.get('TORCHELASTIC_RESTART_COUNT', '0')}/failures"
        self._sent: Failure | None = None
        self._heard: Failure | None = None
        self._is_closing = False
        self._deadline = 0.0  # until which to wait for a report, when closing
        self._since = time.time()
        self._worker = Worker("ranks", self._tick)
        if not rank:
            self._worker.start()

    @classmethod
    def join(cls, rank: int, on_failure: Callable[[Failure | None], None]) -> OtherRanks | None:
        """None without a process group that has a store, or for a run that takes another rank."""
        return None if _store_of(rank) is None else cls(rank, on_failure)

    def report(self, failure: Failure | None) -> None:
        """This rank's failure, or None if that has been made good."""
        store = self._store()
        self._held_store = store if failure else None
        # A handler of SIGTERM may exit with any status, and a pre-emption is no failure.
        if failure and (failure.state != "failed" or failure.type == "SystemExit"):
            failure = None
        if not self._rank or store is None or failure == self._sent:
            return
        if failure and is_consequence(failure):
            return
        self._sent = failure
        error = failure and [failure.type, failure.message[:_MAX_MESSAGE]]
        line = json.dumps([self._rank, time.time(), error]) + "\n"

        def send() -> None:
            with suppress(RuntimeError, OSError):
                store.append(self._key, line)

        _finish(Worker("ranks", send))

    def close(self, own: Failure | None) -> Failure | None:
        """On rank 0, the other rank's failure that counts in place of its `own`."""
        if self._rank:
            return None
        is_explained = own and own.state == "failed" and own.type not in ("SystemExit", "Exception")
        if own and is_consequence(own):
            self._deadline, is_explained = time.monotonic() + _WAIT, False
        self._is_closing = True
        _finish(self._worker, self._deadline)
        return None if is_explained else self._heard

    def _store(self) -> Any:
        return _store_of(self._rank) if self._held_store is None else self._held_store

    def _tick(self) -> float | None:
        is_closing, store = self._is_closing, self._store()
        if store is None:
            return None if is_closing else _POLL
        try:
            text = store.get(self._key) if store.check([self._key]) else b""
            if (heard := self._first_failure(text)) != self._heard:
                self._heard = heard
                self._on_failure(heard)
            if not is_closing or (not heard and time.monotonic() < self._deadline):
                return 0.02 if is_closing else _POLL
            if text:
                store.delete_key(self._key)
        except (RuntimeError, OSError):  # The store has gone with the process that served it.
            pass
        return None

    def _first_failure(self, text: bytes) -> Failure | None:
        failed = {}
        for rank, sent, error in map(json.loads, text.splitlines()):
            if error and sent > self._since:  # and so not of the process's previous run
                failed[rank] = error
            else:
                failed.pop(rank, None)
        for rank, (kind, message) in failed.items():
            others = f" (and {len(failed) - 1} more)" if len(failed) > 1 else ""
            return Failure("failed", kind, f"on rank {rank}{others}: {message}".removesuffix(": "))
        return None


def _store_of(rank: int) -> Any:
    """The store of the process group, if this process has that rank among several."""
    distributed: Any = sys.modules.get("torch.distributed")
    with suppress(AttributeError, RuntimeError, ValueError):
        is_shared = distributed.is_initialized() and distributed.get_world_size() > 1
        if is_shared and distributed.get_rank() == rank:
            return distributed.distributed_c10d._get_default_store()
    return None


def _finish(worker: Worker, not_before: float = 0.0) -> None:
    """On a thread, since a store that has lost its server can block for minutes."""
    worker.start()
    worker.wake()
    deadline = max(not_before, time.monotonic()) + _WAIT

    def is_done() -> bool:
        worker.run_inline()
        return worker.done

    wait_until(is_done, deadline)
    worker.join()
