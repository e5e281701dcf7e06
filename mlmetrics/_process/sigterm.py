"""SIGTERM: deliver the final state, then die of it, unless the application has a handler.

A handler is installed only in place of the default action. The signal is also watched through the
wakeup descriptor, which replaces no handler. That shows a SIGTERM which the application handles,
and one that the main thread cannot get to because it is stuck in native code.
"""

from __future__ import annotations

import os
import select
import signal
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

# How long the main thread has to run the handler before the watcher does its work.
_GRACE = 1.0


class Watch:
    """`terminate` finishes the open runs, and `flush_soon` has their sinks send what they have."""

    def __init__(self, terminate: Callable[[], None], flush_soon: Callable[[], None]) -> None:
        self._terminate, self._hurry = terminate, flush_soon
        self._seen = 0
        self._handling = False
        self._sockets: tuple[socket.socket, socket.socket] | None = None
        self._thread: threading.Thread | None = None
        self._reading = threading.RLock()
        self._masks: dict[int, Any] = {}
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(
                before=self._before_fork,
                after_in_parent=self._unblock,
                after_in_child=self._in_child,
            )

    def start(self) -> None:
        # Python lets only the main thread of the main interpreter touch signals.
        with suppress(ValueError, OSError):
            if signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
                signal.signal(signal.SIGTERM, self._handle)
            if self._sockets is None and threading.current_thread() is threading.main_thread():
                self._start_watcher()

    def stop(self) -> None:
        with suppress(ValueError):
            if self._is_installed():
                signal.signal(signal.SIGTERM, signal.SIG_DFL)
            if sockets := self._sockets:
                _take_back(sockets[1])
                self._sockets = None
                sockets[1].close()
                if self._thread:
                    self._thread.join(1)

    def seen(self) -> int:
        """A count that grows with each SIGTERM."""
        with self._reading, suppress(OSError):
            while (sockets := self._sockets) and (numbers := sockets[0].recv(4096)):
                self._seen += numbers.count(signal.SIGTERM)
        return self._seen

    def _is_installed(self) -> bool:
        return signal.getsignal(signal.SIGTERM) == self._handle

    def _handle(self, number: int, frame: object) -> None:
        self._seen += 1
        # A later handler may call this one as "the previous handler", as Lightning's does. What
        # happens to the process is then that handler's decision.
        if self._is_installed() and not self._handling:
            self._die(lambda: signal.signal(signal.SIGTERM, signal.SIG_DFL))

    def _die(self, restore_default: Callable[[], object]) -> None:
        self._handling = True
        try:
            self._terminate()
        finally:
            with suppress(Exception):
                restore_default()
                os.kill(os.getpid(), signal.SIGTERM)
                time.sleep(0.2)
            # The first process of a container is immune to a signal's default action.
            os._exit(128 + signal.SIGTERM)

    def _start_watcher(self) -> None:
        ours, theirs = socket.socketpair()
        ours.setblocking(False)
        theirs.setblocking(False)
        previous = signal.set_wakeup_fd(theirs.fileno(), warn_on_full_buffer=False)
        if previous == -1:
            self._sockets = ours, theirs
            thread = threading.Thread(
                target=self._watch, args=(self._sockets,), name="mlmetrics-sigterm", daemon=True
            )
            with suppress(RuntimeError):  # No threads at shutdown.
                thread.start()
                self._thread = thread
                return
            self._sockets = None
        signal.set_wakeup_fd(previous)
        ours.close()
        theirs.close()

    def _watch(self, sockets: tuple[socket.socket, socket.socket]) -> None:
        with sockets[0] as ours:
            while self._sockets is sockets:
                before, installed = self._seen, self._is_installed()
                _wait_for(ours, 1.0)
                if self.seen() == before:
                    continue
                # Checked on both sides of the signal: an application's handler may put ours back.
                if installed and self._is_installed():
                    time.sleep(_GRACE)
                    if self._is_installed() and not self._handling:
                        self._die(_restore_default_from_any_thread)
                else:
                    self._hurry()

    def _before_fork(self) -> None:
        # Until the child has dropped the wakeup descriptor, its signals would reach this process.
        if self._sockets or self._is_installed():
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
            self._masks[threading.get_ident()] = mask

    def _unblock(self) -> None:
        if (mask := self._masks.pop(threading.get_ident(), None)) is not None:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def _in_child(self) -> None:
        self._thread, self._reading = None, threading.RLock()
        sockets = self._sockets
        self.stop()
        if sockets:
            sockets[0].close()
        self._unblock()


def _take_back(theirs: socket.socket) -> None:
    if (current := signal.set_wakeup_fd(-1)) not in (-1, theirs.fileno()):
        signal.set_wakeup_fd(current)  # An event loop has put its own there since.


def _wait_for(ours: socket.socket, timeout: float) -> None:
    if hasattr(select, "poll"):  # select() cannot take a descriptor above 1023.
        poll = select.poll()
        poll.register(ours, select.POLLIN)
        poll.poll(timeout * 1000)
    else:
        select.select([ours], [], [], timeout)


def _restore_default_from_any_thread() -> None:
    import ctypes

    ctypes.CDLL(None).signal(int(signal.SIGTERM), None)
