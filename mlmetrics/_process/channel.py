"""A local socket between related processes, for what must not be written to disk.

Both ends prove that they have one key. Between a process and its children that is
multiprocessing's authentication key, which only one process tree has.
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

Answer = Callable[[Any], object]


class Server:
    """Answers each `request` on a thread. Raises OSError, or at shutdown RuntimeError."""

    def __init__(self, name: str, key: bytes, answer: Answer) -> None:
        self._key, self._answer, self._is_open = key, answer, True
        self.listener = connection.Listener(_address(name), backlog=128)
        self._thread = _start(self._accept)

    def close(self) -> None:
        self._is_open = False
        with suppress(OSError, RuntimeError):
            connection.Client(self.listener.address).close()  # ends the wait in `accept`
            self._thread.join(1)
        self.listener.close()

    def _accept(self) -> None:
        with suppress(OSError, RuntimeError):
            while (caller := self.listener.accept()) and self._is_open:
                _start(self._reply, caller)  # so that a silent caller holds nobody up

    def _reply(self, caller: Any) -> None:
        with guard("answering a child process"), suppress(*_FAULTS), caller:
            connection.deliver_challenge(caller, self._key)
            connection.answer_challenge(caller, self._key)
            caller.send(self._answer(caller.recv()))


def request(name: str, key: bytes, question: object) -> Any:
    """The server's answer, or None if it gives none."""
    with suppress(*_FAULTS), connection.Client(_address(name), authkey=key) as server:
        server.send(question)
        if server.poll(_ANSWER_SECONDS):
            return server.recv()
    return None


_for_children: list[Server] = []
_answers: dict[str, Answer] = {}


def offer(topic: str, answer: Answer) -> None:
    """Answer what children `ask` about `topic`, until it is withdrawn."""
    _answers[topic] = answer
    if not _for_children:
        with suppress(OSError, RuntimeError):
            _for_children.append(Server(children.own_name(), _tree_key(), _answer))


def withdraw(topic: str) -> None:
    _answers.pop(topic, None)
    if _for_children and not _answers:
        _for_children.pop().close()


def ask(topic: str, question: object = None) -> Any:
    """The answer of this process, or else of the nearest ancestor that has one, or None."""
    found = _answer((topic, question))
    for name in children.ancestors_names() if found is None else ():
        if (found := request(name, _tree_key(), (topic, question))) is not None:
            break
    return found


def _answer(asked: tuple[str, object]) -> object:
    topic, question = asked
    return answer(question) if (answer := _answers.get(topic)) else None


def _start(target: Callable[..., None], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=target, args=arguments, name="mlmetrics-children", daemon=True)
    thread.start()
    return thread


def _address(name: str) -> str:
    # On Linux it is no file, so it has no limit on its folder's length and never stays behind.
    prefixes = {"linux": "\0", "win32": "\\\\.\\pipe\\"}
    return (prefixes.get(sys.platform) or tempfile.gettempdir() + os.sep) + name + ".socket"


def _tree_key() -> bytes:
    return bytes(multiprocessing.current_process().authkey)


def _after_fork() -> None:
    _answers.clear()
    if _for_children:
        _for_children.pop().listener.close()


forks.register("channel", in_child=_after_fork)
