"""Patching of one object's method, to observe what a trainer does not tell its callbacks."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any


class MethodPatch:
    """A wrapper that calls `listen(result, *arguments)` after the method, until `remove()`.

    If the method raises, it calls `on_error(error)` instead. `before()` comes ahead of the method.
    Code that PyTorch never compiles is not `compiled`, and needs no PyTorch.
    """

    def __init__(
        self,
        owner: object,
        name: str,
        listen: Callable[..., None] = lambda *_, **__: None,
        *,
        before: Callable[[], None] | None = None,
        on_error: Callable[[BaseException], None] | None = None,
        compiled: bool = True,
    ) -> None:
        self._owner, self._name, self._method = owner, name, getattr(owner, name)
        self._shadowed = name in vars(owner)
        self._listen: Callable[..., None] | None = listen
        self._before, self._on_error, self._call = before, on_error, self._call_and_listen
        if compiled:
            import torch

            # A compiled step may call the method, and must not compile the listener into itself.
            self._call = torch.compiler.disable(self._call)
        setattr(owner, name, self)

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return self._call(*arguments, **options)

    def remove(self) -> None:
        self._listen = None
        # A later patch may wrap this one. The last to be removed unwraps them all.
        top = vars(self._owner).get(self._name)
        while isinstance(top, MethodPatch) and top._listen is None:
            if top._shadowed:
                setattr(self._owner, self._name, top._method)
            else:
                delattr(self._owner, self._name)
            top._call = top._method  # or a cycle would keep the owner in memory
            top = vars(self._owner).get(self._name)

    def __reduce__(self) -> tuple[Any, ...]:
        return partial, (self._method,)  # A copy of the owner gets the plain method.

    def _call_and_listen(self, *arguments: Any, **options: Any) -> Any:
        if self._listen and self._before:
            self._before()
        try:
            result = self._method(*arguments, **options)
        except BaseException as error:
            if self._listen and self._on_error:
                self._on_error(error)
            raise
        if self._listen:
            self._listen(result, *arguments, **options)
        return result


class OneCall:
    """Replaces the next call of an object's function by `around(function, *arguments)`.

    It removes itself as it is called, so nothing is left on the object after an exception.
    """

    def __init__(self, owner: object, name: str, around: Callable[..., Any]) -> None:
        self._attributes, self._name = vars(owner), name
        self.around, self.original = around, getattr(owner, name)
        self._attributes[name] = self

    def __call__(self, *arguments: Any) -> Any:
        self._attributes[self._name] = self.original
        return self.around(self.original, *arguments)

    @staticmethod
    def remove_all(owner: object, name: str) -> None:
        """Remove those that were never called."""
        while isinstance(patch := vars(owner).get(name), OneCall):
            vars(owner)[name] = patch.original


def watch_functions(
    functions: list[Callable[..., Any]], on_error: Callable[..., None], *, but: object
) -> None:
    """Make a framework's list of callbacks call `on_error(error, *arguments)` when one raises."""

    def call(function: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return function(*arguments)
        except BaseException as error:
            on_error(error, *arguments)
            raise

    functions[:] = [each if each is but else partial(call, each) for each in functions]
