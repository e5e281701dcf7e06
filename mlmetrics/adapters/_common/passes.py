"""The iterables that `Loop` returns, and their state."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sized
from typing import Any, Generic, TypeVar

from mlmetrics._host.interrupts import pass_on_interrupt

T = TypeVar("T")


class PassState:
    """The state of an epoch or an evaluation pass that is under way."""

    def __init__(self, scope: str, *, by_steps: bool = False, length: int | None = None) -> None:
        self.length = length  # of an epoch, in batches
        self.scope, self.training, self.by_steps = scope, scope == "train/", by_steps
        self.complete = self.closed = self.in_batch = self.logged = False
        self.batches = 0  # that have ended
        self.counter = False  # the batch is an index, as from range(), and has no size to find
        self.size: Any = None
        self.sized: set[str] = set()  # the metrics that were logged with that size


class Pass(Generic[T]):
    """An iterable that keeps `len()`, for progress bars."""

    def __init__(
        self, iterate: Callable[[], Iterator[T]], batches: Iterable[T], length: int | None
    ) -> None:
        self._iterate = iterate
        self._batches = batches
        self._length = length

    def __iter__(self) -> Iterator[T]:
        return self._iterate()

    def __len__(self) -> int:
        return self._length or len(self._batches)  # type: ignore[arg-type]

    def __bool__(self) -> bool:
        return True


class Epochs(Pass[int]):
    """An iterator that learns of a `break`, also while a progress bar holds it.

    Each `for` gets a generator of its own, which Python closes as the loop is left.
    """

    _stepped: Iterator[int] | None = None

    def __next__(self) -> int:
        self._stepped = self._stepped or iter(self)
        return next(self._stepped)

    def close(self) -> None:
        self._stepped = None


class Cycle:
    """Goes on where the previous pass over the same batches stopped, and round again if it can."""

    def __init__(self) -> None:
        self._unfinished: tuple[Iterable[Any], Iterator[Any]] | None = None

    def over(self, batches: Iterable[T]) -> Iterator[T]:
        fresh = self._unfinished is None or self._unfinished[0] is not batches
        while True:
            if fresh or self._unfinished is None:
                self._unfinished = (batches, iter(batches))
            # Not `yield from`, which would close a generator that the next epoch needs.
            for batch in self._unfinished[1]:
                fresh = False
                yield batch
            if fresh:
                return
            fresh = True


def length_of(batches: object) -> int | None:
    try:
        return len(batches) if isinstance(batches, Sized) else None
    except (TypeError, NotImplementedError) as error:  # a DataLoader over an IterableDataset
        pass_on_interrupt(error)
        return None
