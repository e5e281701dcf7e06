"""What the four kinds of media have in common."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar, Generic, TypeVar

from mlmetrics._host.interrupts import pass_on_interrupt
from mlmetrics._model.scalars import Unusable

MAX_BYTES = 256 << 20  # of one item, encoded

Content = TypeVar("Content")


class Media(Generic[Content]):
    """A value that is made in two parts: a quick snapshot, and slow work on first use."""

    # By this attribute the core knows media without importing them.
    media_kind: ClassVar[str]

    # Why it cannot be logged. Reading its content raises the same.
    _problem: Unusable | None = None
    # About how many bytes the snapshot holds.
    _weight = 0
    _produce: Callable[[], Content]

    def _take_snapshot(self, take: Callable[[], Callable[[], Content]]) -> None:
        """`take` copies the user's data, and returns the function that does the rest."""
        try:
            self._produce = take()
        except Unusable as problem:
            self._problem = problem.with_traceback(None)
        except Exception as error:
            pass_on_interrupt(error)
            reason = str(error).strip().partition("\n")[0][:200] or type(error).__name__
            kind = TypeError if isinstance(error, TypeError) else ValueError
            self._problem = Unusable("unreadable", f"its data cannot be read ({reason})", kind)

    def _content(self) -> Content:
        if problem := self._problem:
            raise problem.error(f"This {type(self).__name__} is unusable: {problem}.")
        made = self._produce()
        self._produce = Ready(made)  # This frees the snapshot.
        return made

    def _encoded(self) -> bytes:
        """The form in which it is stored."""
        raise NotImplementedError

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Media) or self._problem or other._problem:
            return self is other
        return (self.media_kind, self._encoded()) == (other.media_kind, other._encoded())

    def __hash__(self) -> int:
        return hash(self.media_kind)

    def __getstate__(self) -> dict[str, Any]:
        if problem := self._problem:
            return {"version": 1, "problem": (problem.cause, str(problem), problem.error)}
        return {"version": 1, "encoded": self._encoded()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "problem" in state:
            self._problem = Unusable(*state["problem"])
        else:
            self._produce, self._weight = (
                Ready(self._decode(state["encoded"])),
                len(state["encoded"]),
            )

    @staticmethod
    def _decode(stored: bytes) -> Content:
        raise NotImplementedError

    def __repr__(self) -> str:
        about = f"unusable: {self._problem}" if self._problem else self._brief()
        return f"{type(self).__name__}({about})"

    def _brief(self) -> str:
        """A few words that describe it."""
        raise NotImplementedError


class Ready(Generic[Content]):
    """Stands for work that is done."""

    def __init__(self, content: Content) -> None:
        self._content = content

    def __call__(self) -> Content:
        return self._content


Value = TypeVar("Value", bound=Media[Any])


def restored(kind: type[Value], make: Callable[[], Any]) -> Value:
    """A value whose content `make` gives."""
    value = kind.__new__(kind)
    value._take_snapshot(lambda: make)
    return value


def decoded(kind: type[Value], stored: bytes) -> Value:
    return restored(kind, Ready(kind._decode(stored)))


def encoded(value: Media[Any]) -> bytes:
    return value._encoded()


def brief(value: Media[Any]) -> str:
    return value._brief()


def problem_of(value: Media[Any]) -> Unusable | None:
    return value._problem


def weight_of(value: Media[Any]) -> int:
    return value._weight


def is_ready(value: Media[Any]) -> bool:
    """Whether its slow work is done."""
    return isinstance(value._produce, Ready)
