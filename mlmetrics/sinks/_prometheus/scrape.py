"""Serves the state of the process's runs at /metrics, for Prometheus to scrape."""

from __future__ import annotations

import re
import threading
from collections import defaultdict
from collections.abc import Mapping
from functools import partial
from typing import Any

from mlmetrics._formats.prometheus import exposition
from mlmetrics._process import forks
from mlmetrics.sinks._base import BaseSink, Batch, Finding
from mlmetrics.sinks._prometheus.scrape_server import PortInUse, ScrapeServer

Address = tuple[str, int]
# A run's lines of text, under the HELP and TYPE lines of their family.
Text = Mapping[bytes, bytes]

# Ended runs are kept while their text fits in this many bytes: about 40,000 series.
_ENDED_BYTES = 4 << 20

# The share of a send's time for which a run's end may wait to be scraped.
_WAIT_SHARE = 0.9

_ADDRESS = re.compile(r"(?:(\[[0-9A-Fa-f:.]+\]|[\w.-]*):)?([0-9]{1,5})")
_FAMILY = re.compile(rb"^(# HELP .*\n# TYPE .*\n)", re.MULTILINE)


class Scrape(BaseSink):
    """A sink that Prometheus scrapes. A process's runs share a server while any of them is open."""

    max_batch_points = 0
    needs_heartbeat = True
    is_pull = True
    saves_cursor = False
    _pages: _Pages | None = None
    _run: tuple[str, str] | None = None

    def __init__(self, target: str | None) -> None:
        match = _ADDRESS.fullmatch(target or "")
        if not match or not 0 < (port := int(match[2])) < 65536:
            raise ValueError(
                "it needs a port from 1 to 65535, as in scrape=:9400 for this machine alone or "
                "scrape=0.0.0.0:9400 for every interface"
            )
        host = (match[1] or "localhost").lower()
        host = "127.0.0.1" if host == "localhost" else host
        self._address = host.strip("[]"), port
        self.spec = f"scrape={host}:{port}"

    def open(self, state: Any) -> None:
        _pages.join(self._address)
        self._pages = _pages

    def send(self, batch: Batch, timeout: float) -> None:
        # Rendered here and only joined in a scrape, so scrapes take next to nothing from training.
        run = batch.run
        identity = {"job": run.job, "run": run.run_id}
        _, *parts = _FAMILY.split(exposition.render(run, identity))
        self._run = run.job, run.run_id
        if self._pages:
            text = dict(zip(parts[::2], parts[1::2], strict=True))
            self._pages.post(self._address, self._run, text)
            if run.state != "running":
                self._pages.await_last_scrape(self._address, _WAIT_SHARE * timeout)

    def close(self) -> None:
        pages, self._pages = self._pages, None
        if pages:
            pages.leave(self._address, self._run)

    def check(self, timeout: float) -> Finding:
        try:
            ScrapeServer(self._address, bytes).close()
        except PortInUse as error:
            return Finding("warning", str(error), "If a run is serving it now, all is well.")
        except OSError as error:
            return Finding("problem", str(error))
        advice = "Prometheus must scrape it with `honor_labels: true`."
        if self._address[0] in ("127.0.0.1", "::1"):
            advice += f" From another host, that needs scrape=0.0.0.0:{self._address[1]}"
        return Finding("ok", "a run can listen there", advice)


class _Pages:
    """The process's scrape servers, and the text of the runs that each shows."""

    def __init__(self) -> None:
        self.servers: dict[Address, ScrapeServer] = {}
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
                self.servers[address] = ScrapeServer(address, partial(self._page, address))
            self._users[address] = self._users.get(address, 0) + 1

    def post(self, address: Address, run: tuple[str, str], text: Text) -> None:
        with self._texts_lock:
            self._ended_bytes -= _size(self._ended.pop((address, run), {}))
            self._open[address, run] = text

    def await_last_scrape(self, address: Address, timeout: float) -> None:
        """Wait only if the server is about to close: otherwise it keeps serving the ended run."""
        with self._servers_lock:
            server = self.servers[address] if self._users[address] == 1 else None
        if server:
            server.await_scrape(timeout)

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
    global _pages
    for server in _pages.servers.values():
        server.server_close()
    _pages = _Pages()


_pages = _Pages()
forks.register("scrape server", in_child=_after_fork)
