"""One training's keys in the key-value store through which `torch.distributed`'s ranks met.

A collective call hangs unless every rank makes it. A store can be written and read at any time.
"""

from __future__ import annotations

import os
import pickle
import time
from collections import Counter
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

from mlmetrics._host.interrupts import suppress
from mlmetrics.adapters._common.ranks import torch_distributed

# What a store raises once the process that serves it has gone.
STORE_ERRORS = (RuntimeError, OSError)
# For each process group, how many channels of each name this process has opened.
_opened: WeakKeyDictionary[Any, Counter[str]] = WeakKeyDictionary()


class Channel:
    """Keys of numbers and of texts, and a queue that only rank 0 reads."""

    def __init__(self, store: Any, prefix: str, rank: int, world_size: int) -> None:
        self._store, self._prefix = store, prefix
        self.rank, self.world_size = rank, world_size
        self._received = 0

    def add(self, key: str, number: int = 0) -> int:
        """Returns the new sum, so that adding 0 reads it."""
        return int(self._store.add(self._prefix + key, number))

    def set_once(self, key: str, text: str) -> str:
        """Returns the text of whichever rank was first."""
        return str(self._store.compare_set(self._prefix + key, "", text).decode())

    def get(self, key: str) -> str | None:
        key = self._prefix + key
        return self._store.get(key).decode() if self._store.check([key]) else None

    def raise_to(self, key: str, number: int) -> int:
        """Returns the greatest number that any rank has given."""
        known = self.set_once(key, str(number))
        while int(known) < number:
            known = self._store.compare_set(self._prefix + key, known, str(number)).decode()
        return int(known)

    def delete(self, key: str) -> None:
        self._store.delete_key(self._prefix + key)

    def send(self, message: object) -> None:
        self._store.set(f"{self._prefix}message/{self.add('sent', 1)}", pickle.dumps(message))

    def receive(self) -> list[Any]:
        """The messages that have arrived, with each rank's in the order in which it sent them."""
        numbers = range(self._received + 1, self.add("sent") + 1)
        keys = [f"{self._prefix}message/{number}" for number in numbers]
        while keys and not self._store.check(keys):  # A rank has taken a number and not yet set it.
            keys.pop()
        messages = self._store.multi_get(keys) if keys else []
        self._received += len(keys)
        for key in keys:
            self._store.delete_key(key)
        return [pickle.loads(message) for message in messages]


def join(name: str) -> Channel | None:
    """The next channel of this name. None without a process group that has a store."""
    if (distributed := torch_distributed()) is None:
        return None
    opened = _opened.setdefault(distributed.group.WORLD, Counter())
    rank, world_size = distributed.get_rank(), distributed.get_world_size()
    # torchrun's store outlasts the workers that it restarts.
    restart = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
    with suppress(AttributeError, *STORE_ERRORS):  # The MPI backend has no store.
        store = distributed.distributed_c10d._get_default_store()
        while True:
            opened[name] += 1
            prefix = f"mlmetrics/{restart}/{name}/{opened[name]}/"
            channel = Channel(store, prefix, rank, world_size)
            # Rank 0 may have had a training to itself before this one.
            if rank == 0 or not channel.get("closed"):
                channel.add("members", 1)
                if rank == 0:
                    channel.set_once("has_rank_0", "yes")
                return channel
    return None


def poll_until(is_done: Callable[[], object]) -> None:
    """Not the store's own `wait`, which knows one condition and prints when it times out."""
    pause = 0.0001
    while not is_done():
        time.sleep(pause)
        pause = min(pause * 1.3, 0.02)
