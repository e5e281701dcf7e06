"""The contract between the shipper and a sink."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

from mlmetrics._model import Point, RunInfo

if TYPE_CHECKING:
    from typing_extensions import Self

    from mlmetrics.sinks._checks import Finding


@dataclass(frozen=True, kw_only=True)
class Batch:
    """The run as it is now, and the `(name, Point)` pairs that the sink has not had yet."""

    run: RunInfo
    points: Sequence[tuple[str, Point]] = ()
    # The attempt that the points belong to.
    _attempt: int = field(default=1, repr=False)
    # Set once in an attempt: earlier attempts' points beyond this step are superseded.
    _resume_step: int | None = field(default=None, repr=False)
    # Whether the sink refused these points before, and may since have had later ones.
    _resent: bool = field(default=False, repr=False)
    # Whether another batch follows at once.
    _more: bool = field(default=False, repr=False)


class Rejected(Exception):
    """Raised by a sink to give a batch up, because sending it again would not help."""


class PartlyRejected(Rejected):
    """`taken` of the batch's points did arrive. If that is all of them, its state did not."""

    def __init__(self, message: str, taken: int) -> None:
        super().__init__(message)
        self.taken = taken


class RetryLater(Exception):
    """Asks for the same batch again, no sooner than `after` seconds from now."""

    def __init__(self, message: str, after: float = 0.0) -> None:
        super().__init__(message)
        self.after = after


class NotYet(RetryLater):
    """A wait that is no fault, so nobody is warned of it."""


@runtime_checkable
class Sink(Protocol):
    """A destination. Each run calls it from one thread of its own."""

    def send(self, batch: Batch, timeout: float) -> None:
        """Deliver within `timeout` seconds. Raise to be retried; `Rejected` gives the batch up."""

    def close(self) -> None:
        """Called once, after the run's last batch."""


class BaseSink:
    """What the package's own sinks can tell the shipper, beyond the public protocol."""

    # As on the command line, and without credentials: `pushgateway=http://host:9091`.
    _spec: str
    # Seconds between batches; None takes the run's.
    _interval: float | None = None
    # The most points in a batch, give or take a measurement. 0 means state alone, no points.
    _most = 4096
    # Whether a run that has not changed is sent all the same, as a sign of life.
    _heartbeat = False
    # Whether the pause between batches grows with the time that they take.
    _paced = False
    # Whether the place in the journal is kept on disk under `_spec`, so that a later attempt or an
    # export sends what is left, and nothing twice.
    _durable = False
    # The environment variables that this kind reads, so that `doctor` can tell a misspelt one.
    _variables: tuple[str, ...] = ()
    # Whether it is read from rather than sent to, and so lasts only while some run has it open.
    _serves = False

    @classmethod
    def _from_target(cls, target: str | None) -> Self:
        """From the text after `kind=`, if there is any."""
        raise NotImplementedError

    def _for_run(self, memo: Any) -> Self:
        """The sink that one run sends to, since one object may be given to many runs at once.

        `memo` is what `_memo` last gave for this run. This is called on the thread that starts the
        run, and must not wait on the network.
        """
        return copy.copy(self)

    def _examine(self, timeout: float) -> Finding:
        """For `doctor`: whether a run's batches would arrive. It must store nothing anywhere."""
        raise NotImplementedError

    def _memo(self) -> Any:
        """JSON to keep with a durable place, asked for after each batch."""
        return None

    def send(self, batch: Batch, timeout: float) -> None:
        raise NotImplementedError

    def close(self) -> None:
        pass

    def __repr__(self) -> str:
        return f"<sink {self._spec}>"


class UserSink(BaseSink):
    def __init__(self, sink: Sink) -> None:
        self._sink = sink
        # Not its repr, which may show credentials.
        self._spec = type(sink).__name__

    def send(self, batch: Batch, timeout: float) -> None:
        self._sink.send(batch, timeout)

    def close(self) -> None:
        self._sink.close()
