"""Runs the command, passes signals on to it, and tells how it has ended."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from queue import Empty, SimpleQueue

_ENDING = ("SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM")
# Ctrl-Z and `fg` need no help, as the command is in this process's group.
_PASSED_ON = (*_ENDING, "SIGABRT", "SIGALRM", "SIGURG", "SIGUSR1", "SIGUSR2", "SIGWINCH")
# A process that the kernel has killed may take this many seconds to give back its memory.
_DYING = 30.0
_COUNTERS = {"": "memory.events", "memory": "memory.oom_control"}  # in cgroups 2 and 1

# A terminal, `timeout` and Slurm signal every process of the group, the command too. Passing that
# on would be a second Ctrl-C, which breaks off the checkpoint that the first has begun. A handler
# cannot tell such a signal from one for this process alone, so a further member of the group, the
# witness, keeps signals blocked and is asked whether it has got it too. It also kills the command
# if this process is killed. It is no fork, so a signal sent to us by name does not reach it.
_WITNESS = """
import os, signal, sys
while number := os.read(0, 1):
    seen = number[0] in signal.sigpending() and signal.sigwait(number)
    os.write(1, bytes([bool(seen)]))
os.kill(int(sys.argv[1]), signal.SIGKILL)
"""
_SIGNALLING = 0.05  # The seconds that a sender may take to go round the group.


@dataclass(frozen=True, kw_only=True)
class Ended:
    """How the command has ended. A negative `status` is the signal that has killed it."""

    pid: int
    status: int
    was_asked_to_end: bool
    memory_ran_out: bool  # Whether the kernel has killed a process for that, just before.


def run(command: Sequence[str], environment: Mapping[str, str]) -> Ended:
    """Raises OSError if the command cannot be started."""
    kills, last_kill, asked_to_end = _out_of_memory_kills(), -_DYING, False
    with _catching_signals() as caught:
        process = subprocess.Popen(command, env=environment, close_fds=False)
        with _witness(process.pid) as has_had:
            while process.returncode is None:
                with suppress(Empty):
                    received = caught.get(timeout=1.0)
                    asked_to_end |= received.name in _ENDING
                    if received.name in _PASSED_ON and not has_had(received):
                        process.send_signal(received)
                process.poll()
                if (now := _out_of_memory_kills()) > kills:
                    kills, last_kill = now, time.monotonic()
        while not caught.empty():
            asked_to_end |= caught.get().name in _ENDING
    return Ended(
        pid=process.pid,
        status=process.returncode,
        was_asked_to_end=asked_to_end,
        memory_ran_out=time.monotonic() - last_kill < _DYING,
    )


def exit_like(ended: Ended) -> int:
    """The exit status. If a signal has killed the command, it kills this process too."""
    if ended.status >= 0 or sys.platform == "win32":
        return ended.status
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # It could overwrite the command's core file.
    with suppress(OSError):  # SIGKILL has no handler to reset.
        signal.signal(-ended.status, signal.SIG_DFL)
    os.kill(os.getpid(), -ended.status)
    return 128 - ended.status  # A container's first process cannot kill itself.


@contextmanager
def _catching_signals() -> Iterator[SimpleQueue[signal.Signals]]:
    caught: SimpleQueue[signal.Signals] = SimpleQueue()
    before = {
        number: signal.signal(number, lambda number, _: caught.put(signal.Signals(number)))
        for number in signal.Signals
        # What is ignored, as under nohup, stays so for the command.
        if number.name in (*_PASSED_ON, "SIGCHLD") and signal.getsignal(number) != signal.SIG_IGN
    }
    try:
        yield caught
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


@contextmanager
def _witness(pid: int) -> Iterator[Callable[[int], bool]]:
    """Gives the function that tells whether the process `pid` has had a signal too."""
    if sys.platform == "win32":  # Ctrl-C goes to every process of the console.
        yield lambda number: True
        return
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())  # It is inherited.
    try:
        command = [sys.executable, "-I", "-S", "-c", _WITNESS, str(pid)]
        pipe, nowhere = subprocess.PIPE, subprocess.DEVNULL
        witness = subprocess.Popen(command, bufsize=0, stdin=pipe, stdout=pipe, stderr=nowhere)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def has_had(number: int) -> bool:
        assert witness.stdin and witness.stdout
        time.sleep(_SIGNALLING)
        with suppress(OSError):
            witness.stdin.write(bytes([number]))
            return witness.stdout.read(1) == b"\1" and os.getpgid(pid) == os.getpgrp()
        return False

    with witness:
        try:
            yield has_had
        finally:
            witness.kill()


def _out_of_memory_kills() -> int:
    """How many processes Linux has killed for lack of memory."""
    for path in _kill_counters():
        with suppress(OSError, ValueError):
            counts = path.read_text().split()
            return int(counts[counts.index("oom_kill") + 1])
    return 0


def _kill_counters() -> Iterator[Path]:
    """This cgroup's first, as the machine's also counts the kills of other people's jobs."""
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controller, group = line.split(":", 2)
            if name := _COUNTERS.get(controller):
                # In a container the group may be the root of the mount.
                yield from (Path("/sys/fs/cgroup", controller, g, name) for g in (group[1:], ""))
    yield Path("/proc/vmstat")
