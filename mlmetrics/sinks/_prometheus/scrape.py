"""Serves the state of the process's runs at /metrics, for Prometheus to scrape."""

from __future__ import annotations

import os
import re
import threading
from collections import defaultdict
from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from mlmetrics._formats.prometheus import exposition, schema
from mlmetrics.sinks._base import BaseSink, Batch
from mlmetrics.sinks._checks import Finding
from mlmetrics.sinks._prometheus.scrape_server import Server

if TYPE_CHECKING:
    from typing_extensions import Self

Address = tuple[str, int]
# A run's lines of text, under the HELP and TYPE lines of their family.
Text = Mapping[bytes, bytes]

# Ended runs are kept while their text fits in this many bytes: about 40,000 series.
_ENDED_BYTES = 4 << 20

_ADDRESS = re.compile(r"(?:(\[[0-9A-Fa-f:.]+\]|[\w.-]*):)?([0-9]{1,5})")
_FAMILY = re.compile(rb"^(# HELP .*\n# TYPE .*\n)", re.MULTILINE)


class Scrape(BaseSink):
    """The runs of a process that name one address share one server, for as long as any is open."""

    _most = 0
    _heartbeat = True
    _serves = True

    def __init__(self, host: str, port: int) -> None:
        self._address = host.strip("[]"), port
        self._spec = f"scrape={host}:{port}"
        self._board: _Board | None = None
        self._run: tuple[str, str] | None = None

    @classmethod
    def _from_target(cls, target: str | None) -> Self:
        match = _ADDRESS.fullmatch(target or "")
        if not match or not 0 < int(match[2]) < 65536:
            raise ValueError(
                "it needs a port from 1 to 65535, as in scrape=:9400 for this machine alone or "
                "scrape=0.0.0.0:9400 for every interface"
            )
        host = (match[1] or "localhost").lower()
        return cls("127.0.0.1" if host == "localhost" else host, int(match[2]))

    def _for_run(self, memo: Any) -> Self:
        own = super()._for_run(memo)
        _board.join(self._address)
        own._board = _board
        return own

    def send(self, batch: Batch, timeout: float) -> None:
        # Rendered here and only joined in a scrape, so scrapes take next to nothing from training.
        run = batch.run
        identity = {"job": run.job, "run": run.run_id}
        samples = (s._replace(labels={**s.labels, **identity}) for s in schema.encode(run))
        _, *parts = _FAMILY.split(exposition.render(samples))
        self._run = run.job, run.run_id
        if self._board:
            text = dict(zip(parts[::2], parts[1::2], strict=True))
            self._board.post(self._address, self._run, text)

    def close(self) -> None:
        board, self._board = self._board, None
        if board:
            board.leave(self._address, self._run)

    def _examine(self, timeout: float) -> Finding:
        try:
            Server(self._address, bytes).close()
        except OSError as error:
            if "is in use" in str(error):
                return Finding("warning", str(error), "If a run is serving it now, all is well.")
            return Finding("problem", str(error))
        advice = "Prometheus must scrape it with `honor_labels: true`."
        if self._address[0] in ("127.0.0.1", "::1"):
            advice += f" From another host, that needs scrape=0.0.0.0:{self._address[1]}"
        return Finding("ok", "a run can listen there", advice)


class _Board:
    """The process's servers, and what they show."""

    def __init__(self) -> None:
        self.servers: dict[Address, Server] = {}
        self._users: dict[Address, int] = {}
        # Two locks, so that a scrape never waits for a server to start or stop.
        self._servers_lock, self._texts_lock = threading.RLock(), threading.Lock()
        self._open: dict[tuple[Address, tuple[str, str]], Text] = {}
        # Oldest first. They outlast the server, since a sweep's runs need not overlap.
        self._ended: dict[tuple[Address, tuple[str, str]], Text] = {}
        self._ended_bytes = 0

    def join(self, address: Address) -> None:
        with self._servers_lock:
            if address not in self.servers:
                self.servers[address] = Server(address, partial(self._page, address))
            self._users[address] = self._users.get(address, 0) + 1

    def post(self, address: Address, run: tuple[str, str], text: Text) -> None:
        with self._texts_lock:
            self._ended_bytes -= _size(self._ended.pop((address, run), {}))
            self._open[address, run] = text

    def leave(self, address: Address, run: tuple[str, str] | None) -> None:
        with self._texts_lock:
            if run and (text := self._open.pop((address, run), None)):
                self._ended[address, run] = text
                self._ended_bytes += _size(text)
            while self._ended_bytes > _ENDED_BYTES and len(self._ended) > 1:
                self._ended_bytes -= _size(self._ended.pop(next(iter(self._ended))))
        with self._servers_lock:
            self._users[address] -= 1
            if not self._users[address]:
                del self._users[address]
                self.servers.pop(address).close()

    def _page(self, address: Address) -> bytes:
        with self._texts_lock:
            texts = [*self._ended.items(), *self._open.items()]
        families = defaultdict(list)
        for (served_at, _), text in texts:
            for header, lines in text.items() if served_at == address else ():
                families[header].append(lines)
        return b"".join(header + b"".join(lines) for header, lines in families.items())


def _size(text: Text) -> int:
    return sum(map(len, text.values()))


def _after_fork() -> None:
    """A data loader's worker must not keep the port taken."""
    global _board
    for server in _board.servers.values():
        server.detach_after_fork()
    _board = _Board()


_board = _Board()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
