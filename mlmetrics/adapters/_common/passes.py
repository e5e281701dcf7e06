"""The iterables that `Loop` returns, and their state."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sized
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class PassState:
    """The state of an epoch or an evaluation pass that is under way."""

    def __init__(self, *, training: bool, even: bool = True) -> None:
        self.training = training
        self.even = even  # all ranks are known to have as many batches
        self.complete = self.closed = self.in_batch = self.logged = False
        self.counter = False  # the batch is an index, as from range(), and has no size to find
        self.size: Any = None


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


def length_of(batches: object) -> int | None:
    try:
        return len(batches) if isinstance(batches, Sized) else None
    except (TypeError, NotImplementedError):  # a DataLoader over an IterableDataset
        return None
