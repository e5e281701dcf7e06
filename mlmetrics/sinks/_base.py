"""The contract between delivery and a sink."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, Protocol, runtime_checkable

from mlmetrics._model import Point, RunInfo
from mlmetrics._util.plain import INTERNAL

if TYPE_CHECKING:
    from mlmetrics.media._stored import Entry
    from mlmetrics.sinks._store import Store


@dataclass(frozen=True, kw_only=True)
class Batch:
    """The run as it is now, and the `(name, Point)` pairs that the sink has not had yet."""

    run: RunInfo
    points: Sequence[tuple[str, Point]] = ()
    #: The attempt that the points belong to. Each resume of a run starts another.
    attempt: int = 1
    #: Set once in a resumed attempt: earlier attempts' points beyond this step are superseded.
    resume_step: int | None = None
    #: Whether the sink refused these points before, and may since have had later ones.
    resent: bool = field(default=False, repr=False)
    #: Whether another batch follows at once.
    more: bool = field(default=False, repr=False)
    # The new items of the kinds that the sink holds.
    media: Sequence[Entry] = field(default=(), repr=False, metadata=INTERNAL)


@dataclass(frozen=True)
class Finding:
    """What `doctor` reports. A "problem" keeps metrics from arriving, and a "warning" may."""

    level: Literal["ok", "warning", "problem"]
    text: str
    fix: str | None = None


class Rejected(Exception):
    """Raised by a sink to give a batch up, because sending it again would not help."""


class PartlyRejected(Rejected):
    """A rejection after `taken` points did arrive. If that is all of them, the state did not."""

    def __init__(self, message: str, taken: int) -> None:
        super().__init__(message)
        self.taken = taken


class RetryLater(Exception):
    """Raised by a sink to get the same batch again, no sooner than `after` seconds from now."""

    def __init__(self, message: str, after: float = 0.0) -> None:
        super().__init__(message)
        self.after = after


class NotYet(RetryLater):
    """A wait that is no fault, so nobody is warned of it."""


class MoreToSend(NotYet):
    """A part of a large batch was sent. The sender may check for newer state before the rest."""


@runtime_checkable
class Sink(Protocol):
    """The type of any object with `send` and `close`. Each run calls it from one thread."""

    def send(self, batch: Batch, timeout: float) -> None:
        """Deliver within `timeout` seconds. Raise to be retried; `Rejected` gives the batch up."""

    def close(self) -> None:
        """Called once, after the run's last batch."""


class BaseSink:
    """The base class for a sink that needs more than `send` and `close`.

    One sink may serve many runs at once, so each run works on a shallow copy of it.
    """

    #: `kind=target` without credentials. It names the sink in messages, and its saved cursor.
    spec = ""
    #: Seconds between batches. None takes the run's.
    interval: float | None = None
    #: Whether the interval grows with the time that a send takes, to spare a busy server.
    adaptive_interval = False
    #: The most points in a batch, give or take a measurement. With 0, only `batch.run` is sent.
    max_batch_points = 4096
    #: How many runs an export may send at once, each from its own thread.
    max_parallel_runs = 1
    #: Whether a run that has not changed is sent all the same, to show that it is alive.
    needs_heartbeat = False
    #: Whether a later attempt or export sends only what is left. This needs a `spec`.
    saves_cursor = True
    #: Whether it is read from rather than sent to, and so is of use only while it is open.
    is_pull = False
    # The environment variables of a built-in kind, so that `doctor` can tell a misspelt one.
    _variables: tuple[str, ...] = ()
    # The kinds of media that it stores.
    _media_kinds: tuple[str, ...] = ()
    # Of an opened copy, if its destination can be asked what it has of the run.
    _store: Store | None = None
    # Identifies the destination, if a later run may send there what an earlier one has left.
    _destination: str | None = None
    # Digests of what selects a tenant behind `spec`, and of a token that may do so too.
    _tenant = _login = ""

    @classmethod
    def _from_target(cls, target: str | None) -> BaseSink:
        """Make a built-in kind from the text after `kind=`."""
        return cls(target)  # type: ignore[call-arg]

    def open(self, state: Any) -> None:
        """Set up a run's copy, without waiting on the network. `state` is from `saved_state`."""

    def send(self, batch: Batch, timeout: float) -> None:
        """Deliver within `timeout` seconds. Raise to be retried; `Rejected` gives the batch up."""
        raise NotImplementedError

    def saved_state(self) -> Any:
        """JSON data to save with the cursor, for the next `open`. Called after each batch."""
        return None

    def still_has(self, run: RunInfo, state: Any, timeout: float) -> bool:
        """Whether the destination has what it was sent when `state` was saved. Else it is resent.

        It is asked once before a saved cursor is used. The sink is not opened.
        """
        return True

    def close(self) -> None:
        """Called once on each opened copy, after its last batch."""

    def check(self, timeout: float) -> Finding:
        """Tell `doctor` whether batches would arrive, storing nothing. The sink is not opened."""
        return Finding("warning", "it loads, but has no check of its destination")

    def _is_up(self, timeout: float) -> bool:
        """Whether the destination answers. Any thread may ask, also while a send hangs."""
        return True

    def __str__(self) -> str:
        # Not a subclass's repr, which may show credentials.
        return self.spec or type(self).__name__

    def __repr__(self) -> str:
        return f"<sink {self}>"


class SeriesSink(BaseSink):
    """A sink for a store that keeps a series for each name, and the run's state apart from them.

    Its batches grow with the number of names in a step. A retry has the same `points` but the
    latest state, and a batch with more to follow has the final state if time is running out.
    """


def open_copy(sink: BaseSink, state: Any) -> BaseSink:
    """The copy of `sink` that one run sends to."""
    own = copy.copy(sink)
    own.open(state)
    return own


def from_target(kind: type[BaseSink], target: str | None) -> BaseSink:
    """A built-in sink, from the text after `kind=`."""
    return kind._from_target(target)


def variables_read_by(kind: type[BaseSink]) -> tuple[str, ...]:
    return kind._variables


def media_kinds_of(sink: BaseSink) -> tuple[str, ...]:
    return sink._media_kinds


def destination_of(sink: BaseSink) -> str | None:
    """What identifies the destination, if a later run may send there what an earlier one left."""
    return sink._destination


def store_of(sink: BaseSink) -> Store | None:
    """Of an opened sink, if its destination can be asked what it has of the run."""
    return sink._store


def is_up(sink: BaseSink, timeout: float) -> bool:
    """Whether the destination answers. Any thread may ask, also while a send hangs."""
    return sink._is_up(timeout)


def cursor_key(sink: BaseSink) -> str | None:
    """The name that the sink's cursor is saved under, if it is saved."""
    if not (sink.saves_cursor and sink.spec):
        return None
    return f"{sink.spec} (tenant {sink._tenant})" if sink._tenant else sink.spec


def unsent_key(sink: BaseSink) -> str | None:
    """What a run is listed under until the sink has all of it, if an export could send the rest."""
    return sink._destination or cursor_key(sink)


def login_of(sink: BaseSink) -> str:
    return sink._login
