"""A full-screen display that leaves the terminal as it found it."""

from __future__ import annotations

import os
import select
import signal
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

if sys.platform != "win32":
    import termios
    import tty

# The alternate screen, no cursor and no wrapping; and back.
_ENTER, _LEAVE = "\x1b[?1049h\x1b[?25l\x1b[?7l", "\x1b[?7h\x1b[?25h\x1b[?1049l"


class Screen:
    def __init__(self) -> None:
        self._keyboard: list[Any] | None = None
        self._stale = False

    @property
    def has_keys(self) -> bool:
        return self._keyboard is not None

    @contextmanager
    def taken(self) -> Iterator[None]:
        handlers: dict[str, Any] = {
            "SIGTERM": signal.default_int_handler,
            "SIGTSTP": self._suspend,
            "SIGWINCH": self._resized,
        }
        with ExitStack() as stack:
            for name, handler in handlers.items():
                if hasattr(signal, name) and threading.current_thread() is threading.main_thread():
                    number = getattr(signal, name)
                    stack.callback(signal.signal, number, signal.signal(number, handler))
            stack.callback(self._leave)
            self._enter()
            yield

    def draw(self, lines: Sequence[str]) -> None:
        self._stale = False
        # Each line is overwritten in place, since clearing the screen first would flicker.
        _write("\x1b[H" + "\n".join(f"\x1b[2K{line}" for line in lines) + "\x1b[J")

    def wait(self, seconds: float) -> bool:
        """Until the time is up or the screen needs drawing again. False if the user pressed q."""
        deadline = time.monotonic() + seconds
        while not self._stale and (left := deadline - time.monotonic()) > 0:
            if not self.has_keys:
                time.sleep(min(left, 0.1))
            elif select.select([sys.stdin], [], [], min(left, 0.1))[0]:
                typed = os.read(sys.stdin.fileno(), 64)
                if not typed or b"q" in typed.lower():
                    return False
        return True

    def _enter(self) -> None:
        if sys.platform != "win32" and sys.stdin and sys.stdin.isatty():
            self._keyboard = termios.tcgetattr(sys.stdin)
            tty.setcbreak(sys.stdin)
        _write(_ENTER)

    def _leave(self) -> None:
        if sys.platform != "win32" and self._keyboard is not None:
            with suppress(termios.error):
                termios.tcsetattr(sys.stdin, termios.TCSADRAIN, self._keyboard)
        _write(_LEAVE)

    def _suspend(self, *unused: object) -> None:
        if sys.platform != "win32":
            self._leave()
            signal.raise_signal(signal.SIGSTOP)
            self._enter()
            self._stale = True

    def _resized(self, *unused: object) -> None:
        self._stale = True


def _write(text: str) -> None:
    print(text, end="", flush=True)
