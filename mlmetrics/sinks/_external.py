"""Sinks from outside the package: plain `send`/`close` objects, and plug-ins."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from mlmetrics._util import plugins
from mlmetrics._util.log import without_credentials
from mlmetrics.sinks._base import BaseSink, Batch, Sink

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint


class _PlainSink(BaseSink):
    """Gives a plain object the base class's defaults. `another` makes one for each further run."""

    _batch: Batch | None = None

    def __init__(self, sink: Sink, another: Callable[[], Sink]) -> None:
        self._sink, self._unused, self._another = sink, [sink], another

    def open(self, state: Any) -> None:
        self._sink = self._unused.pop() if self._unused else self._another()

    def send(self, batch: Batch, timeout: float) -> None:
        if batch is not self._batch:  # A retry must be the same object.
            self._batch, self._listed = batch, replace(batch, points=list(batch.points))
        self._sink.send(self._listed, timeout)

    def close(self) -> None:
        self._sink.close()

    def __str__(self) -> str:
        return self.spec or type(self._sink).__name__


def from_object(sink: Any, another: Callable[[], Sink] | None = None, prefix: str = "") -> BaseSink:
    if not isinstance(sink, Sink) or isinstance(sink, type):
        raise TypeError(
            f"{prefix}a {type(sink).__name__} is not a sink; give text such as "
            "'jsonl=metrics.jsonl', or an object with send(batch, timeout) and close()"
        )
    return sink if isinstance(sink, BaseSink) else _PlainSink(sink, another or (lambda: sink))


def from_plugin(plugin: EntryPoint, kind: str, target: str | None) -> BaseSink:
    """A ValueError or OSError is the target's fault. Any other failure is the plug-in's."""
    factory = plugins.load(plugin)
    try:
        sink = from_object(factory(target), lambda: factory(target))
    except (ValueError, OSError):
        raise
    except (Exception, SystemExit) as error:
        raise plugins.BrokenPlugin(plugin, error) from error
    sink.spec = sink.spec or (f"{kind}={without_credentials(target)}" if target else kind)
    return sink
