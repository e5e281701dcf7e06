"""SIGTERM: deliver the final state, then die of it, unless the application has a handler.

A handler is installed only in place of the default action. A watcher thread also sees the signal,
without replacing any handler: see `wakeup_fd`.
"""

from __future__ import annotations

import os
import signal
import threading
import time
from collections.abc import Callable
from contextlib import closing
from typing import Any

from mlmetrics._host.interrupts import suppress
from mlmetrics._process import forks
from mlmetrics._process.wakeup_fd import WakeupFd

# How long the main thread has to run the handler before the watcher does its work.
_GRACE = 1.0
_WAITS = 5  # of that time, between which the main thread is woken


class SigtermWatch:
    """The process's SIGTERM handling. `terminate` ends the runs, or else `warn` tells them."""

    def __init__(self, terminate: Callable[[], None], warn: Callable[[], None]) -> None:
        self._terminate, self._warn = terminate, warn
        self._seen = 0
        self._handling = False
        self._wakeup: WakeupFd | None = None
        self._thread: threading.Thread | None = None
        self._reading = threading.RLock()
        self._masks: dict[int, Any] = {}
        forks.register(
            "sigterm", before=self._block, in_parent=self._unblock, in_child=self._in_child
        )

    def start(self) -> None:
        # Python lets only the main thread of the main interpreter touch signals.
        with suppress(ValueError, OSError):
            if signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
                signal.signal(signal.SIGTERM, self._handle)
            if self._wakeup:
                self._wakeup.take()  # An event loop may have left the process with none.
            elif threading.current_thread() is threading.main_thread():
                self._start_watcher()

    def stop(self) -> None:
        with suppress(ValueError):
            if self._is_installed():
                signal.signal(signal.SIGTERM, signal.SIG_DFL)
            if (wakeup := self._wakeup) and wakeup.release():
                self._wakeup = None
                wakeup.end_wait()
                if self._thread:
                    self._thread.join(1)

    def seen(self) -> int:
        """A count that grows with each SIGTERM."""
        with self._reading:
            if wakeup := self._wakeup:
                self._seen += wakeup.read().count(signal.SIGTERM)
        return self._seen

    def _is_installed(self) -> bool:
        return signal.getsignal(signal.SIGTERM) == self._handle

    def _handle(self, number: int, frame: object) -> None:
        self._seen += 1
        # A later handler may call this one as "the previous handler", as Lightning's does. What
        # happens to the process is then that handler's decision.
        if self._is_installed() and not self._handling:
            self._die()

    def _die(self) -> None:
        self._handling = True
        try:
            self._terminate()
        finally:
            with suppress(Exception):  # Only the main thread may reset the handler.
                signal.signal(signal.SIGTERM, signal.SIG_DFL)
                os.kill(os.getpid(), signal.SIGTERM)
                time.sleep(0.2)
            # Also for the first process of a container, which the default action does not end.
            os._exit(128 + signal.SIGTERM)

    def _start_watcher(self) -> None:
        wakeup = WakeupFd()
        if wakeup.take():
            self._wakeup = wakeup
            thread = threading.Thread(
                target=self._watch, args=(wakeup,), name="mlmetrics-sigterm", daemon=True
            )
            with suppress(RuntimeError):  # No threads at shutdown.
                thread.start()
                self._thread = thread
                return
            self._wakeup = None
            wakeup.release()
        wakeup.close()

    def _watch(self, wakeup: WakeupFd) -> None:
        with closing(wakeup):
            while self._wakeup is wakeup:
                before, installed = self._seen, self._is_installed()
                wakeup.wait(1.0)
                if self.seen() == before:
                    continue
                # Checked on both sides of the signal: an application's handler may put ours back.
                if installed and self._is_installed():
                    self._see_it_handled()
                else:
                    self._warn()

    def _see_it_handled(self) -> None:
        """Wake the main thread, and do the handler's work if that thread is stuck.

        A wait goes on if the signal came just before it began, or went to another thread.
        """
        main = threading.main_thread().ident
        for waited in range(_WAITS):
            if waited and main and hasattr(signal, "pthread_kill"):
                signal.pthread_kill(main, signal.SIGTERM)
            time.sleep(_GRACE / _WAITS)
            if self._handling or not self._is_installed():
                return
        self._die()

    def _block(self) -> None:
        # Until the child has dropped the wakeup descriptor, its signals would reach this process.
        if self._wakeup or self._is_installed():
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
            self._masks[threading.get_ident()] = mask

    def _unblock(self) -> None:
        if (mask := self._masks.pop(threading.get_ident(), None)) is not None:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def _in_child(self) -> None:
        self._thread, self._reading = None, threading.RLock()
        wakeup = self._wakeup
        self.stop()
        self._wakeup = None
        if wakeup:
            wakeup.close()
        self._unblock()
