"""Observes signals through `signal.set_wakeup_fd`, while a run is open.

A process has one such descriptor, so it is taken only if it is free, and any event loop may take it
over. Python has no other way to see a SIGTERM that goes to a handler which the application installs
later, or that arrives while the main thread is stuck in native code.
"""

from __future__ import annotations

import re
import select
import signal
import socket
import warnings

from mlmetrics._host.interrupts import suppress

# trio.run() borrows the descriptor and gives it back, but warns if it was in use. Nothing is lost
# when the user was this module, so the warning is filtered for as long as that is so.
_TRIO_WARNING = "It looks like Trio's signal handling code might have collided"


class WakeupFd:
    """A socket that receives the number of each signal. Take and release it on the main thread."""

    def __init__(self) -> None:
        self._reader, self._writer = socket.socketpair()
        self._reader.setblocking(False)
        self._writer.setblocking(False)
        self._filter: object = None

    def take(self) -> bool:
        """Become the process's wakeup descriptor, unless it has another."""
        if not self._replace_with(self._writer.fileno()):
            return False
        warnings.filterwarnings("ignore", _TRIO_WARNING, RuntimeWarning)
        # Not there if it went to the list of a `catch_warnings` block, as it can from Python 3.14.
        self._filter = next(
            (f for f in warnings.filters if f[1] == re.compile(_TRIO_WARNING, re.I)), None
        )
        return True

    def release(self) -> bool:
        """False if an event loop has taken over. It may put this one back, which must stay open."""
        if not self._replace_with(-1):
            return False
        with suppress(ValueError):
            warnings.filters.remove(self._filter)  # type: ignore[attr-defined]
        return True

    def end_wait(self) -> None:
        self._writer.close()

    def close(self) -> None:
        self._reader.close()
        self._writer.close()

    def read(self) -> bytes:
        """The signals since the last call, a byte each."""
        numbers = b""
        with suppress(OSError):
            while more := self._reader.recv(4096):
                numbers += more
        return numbers

    def wait(self, timeout: float) -> None:
        if hasattr(select, "poll"):  # select() cannot take a descriptor above 1023.
            poll = select.poll()
            poll.register(self._reader, select.POLLIN)
            poll.poll(timeout * 1000)
        else:
            select.select([self._reader], [], [], timeout)

    def _replace_with(self, descriptor: int) -> bool:
        previous = signal.set_wakeup_fd(descriptor, warn_on_full_buffer=False)
        if foreign := previous not in (-1, self._writer.fileno()):
            signal.set_wakeup_fd(previous)
        return not foreign
