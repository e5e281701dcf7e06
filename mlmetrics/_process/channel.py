"""A local socket on which a process answers its children, for what must not be written to disk.

Both ends prove that they have multiprocessing's authentication key, as only one process tree does.
"""

from __future__ import annotations

import multiprocessing
import os
import sys
import tempfile
import threading
from collections.abc import Callable
from multiprocessing import connection
from typing import Any

from mlmetrics._host.interrupts import suppress
from mlmetrics._process import children, forks
from mlmetrics._util.log import guard

_FAULTS = OSError, EOFError, multiprocessing.AuthenticationError
_ANSWER_SECONDS = 60.0

_serving: list[tuple[connection.Listener, threading.Thread]] = []


def start(answer: Callable[[Any], object]) -> None:
    if _serving:
        return
    with suppress(OSError, RuntimeError):  # Python starts no thread at shutdown.
        listener = connection.Listener(_address(children.own_name()), backlog=128)
        thread = _thread(_accept, listener, answer)
        _serving.append((listener, thread))
        thread.start()


def stop() -> None:
    if _serving:
        listener, thread = _serving.pop()
        with suppress(OSError, RuntimeError):
            connection.Client(listener.address).close()  # ends the wait in `accept`
            thread.join(1)
        listener.close()


def ask(question: object) -> Any:
    """The answer of the nearest ancestor that has one, or None."""
    for name in children.ancestors_names():
        with suppress(*_FAULTS), connection.Client(_address(name), authkey=_key()) as parent:
            parent.send(question)
            if parent.poll(_ANSWER_SECONDS) and (answer := parent.recv()) is not None:
                return answer
    return None


def _accept(listener: connection.Listener, answer: Callable[[Any], object]) -> None:
    with suppress(OSError, RuntimeError):
        while (child := listener.accept()) and _serving and _serving[0][0] is listener:
            _thread(_reply, child, answer).start()  # so that a silent caller holds nobody up


def _reply(child: Any, answer: Callable[[Any], object]) -> None:
    with guard("answering a child process"), suppress(*_FAULTS), child:
        connection.deliver_challenge(child, _key())
        connection.answer_challenge(child, _key())
        child.send(answer(child.recv()))


def _thread(target: Callable[..., None], *arguments: object) -> threading.Thread:
    return threading.Thread(target=target, args=arguments, name="mlmetrics-children", daemon=True)


def _address(name: str) -> str:
    # On Linux it is no file, so it has no limit on its folder's length and never stays behind.
    prefixes = {"linux": "\0", "win32": "\\\\.\\pipe\\"}
    return (prefixes.get(sys.platform) or tempfile.gettempdir() + os.sep) + name + ".socket"


def _key() -> bytes:
    return bytes(multiprocessing.current_process().authkey)


def _after_fork() -> None:
    if _serving:
        _serving.pop()[0].close()


forks.register("channel", in_child=_after_fork)
