"""Graphite's plaintext protocol: `prefix.job.run.name value seconds`, one line a point.

The protocol has no acknowledgement, and a write to a dead connection seems to succeed. So each
batch has a connection of its own, and counts as delivered when the server has read to its end and
hung up. A retry doubles nothing, since Graphite keeps one value for a name and a time.
"""

from __future__ import annotations

import math
import re
import socket
import time
from functools import lru_cache

from mlmetrics.sinks._base import BaseSink, Batch, Finding, RetryLater
from mlmetrics.sinks._checks import unreachable
from mlmetrics.sinks._text import distinct

_TARGET = re.compile(
    r"(?P<host>[\w.-]+|\[[0-9a-fA-F:.]+\])(:(?P<port>\d{1,5}))?(/(?P<prefix>[\w-]+(\.[\w-]+)*))?",
    re.ASCII,
)
_PORT, _PREFIX = 2003, "mlmetrics"


class Graphite(BaseSink):
    """A sink that sends every point to Graphite's carbon."""

    max_parallel_runs = 4

    def __init__(self, target: str | None) -> None:
        match = _TARGET.fullmatch(target or "")
        if not match or not 0 < (port := int(match["port"] or _PORT)) < 65536:
            raise ValueError(
                "it needs HOST:PORT or HOST:PORT/PREFIX, as in graphite=localhost:2003/ml.team; "
                "a prefix is letters, digits, - and _, with dots between its parts"
            )
        self._address, self._prefix = (match["host"].strip("[]"), port), match["prefix"] or _PREFIX
        suffix = "" if self._prefix == _PREFIX else f"/{self._prefix}"
        self.spec = f"graphite={match['host']}:{port}{suffix}"

    def send(self, batch: Batch, timeout: float) -> None:
        run = f"{self._prefix}.{_node(batch.run.job)}.{_node(batch.run.run_id)}"
        # Whole seconds: given fractions, carbon does not keep the last point of a second.
        lines = "".join(
            f"{run}.{_path(name)} {point.value!r} {point.timestamp // 1:.0f}\n"
            for name, point in batch.points
            if not math.isnan(point.value)  # Graphite has no NaN.
        )
        if lines:
            self._write(lines, timeout)

    def check(self, timeout: float) -> Finding:
        try:
            # Carbon drops a line that is no point, and most other servers answer it.
            self._write("mlmetrics-doctor\n", timeout)
        except RetryLater as error:
            return Finding("problem", str(error))
        except OSError as error:
            return unreachable(error)
        return Finding("ok", "it reads lines in silence, as carbon does")

    def _write(self, lines: str, timeout: float) -> None:
        deadline = time.monotonic() + timeout
        with socket.create_connection(self._address, timeout) as connection:
            connection.settimeout(max(deadline - time.monotonic(), 0.01))
            connection.sendall(lines.encode())
            connection.shutdown(socket.SHUT_WR)
            connection.settimeout(max(deadline - time.monotonic(), 0.01))
            if connection.recv(1):
                raise RetryLater(
                    "the server answered, which carbon never does; give the port of its plaintext "
                    f"receiver, usually {_PORT}"
                )


@lru_cache(maxsize=16384)
def _path(name: str) -> str:
    return ".".join(map(_node, name.split("/")))


def _node(text: str) -> str:
    # A node becomes a file's name. A space, a newline, a dot or a semicolon would be syntax.
    return distinct(text, re.sub(r"[^A-Za-z0-9_-]", "_", text), 200)
