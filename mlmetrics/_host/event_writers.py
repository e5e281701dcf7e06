"""Reports the TensorBoard writers that a program creates. No library has a hook for that.

The constructor of each library's writer is wrapped while somebody listens. A library that is not
imported yet is wrapped when the program imports it, since TensorFlow takes seconds to load.
"""

from __future__ import annotations

import functools
import os
import sys
import time
import weakref
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, suppress
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any, NamedTuple

Flush = Callable[[], object]
# Takes the writer's directory and its flush. The writer is constructed inside the `with` block.
Listener = Callable[[str, Flush], AbstractContextManager[object]]


class _Library(NamedTuple):
    writer_class: str
    directory: Callable[..., object]  # from the constructor's arguments
    flush: Callable[[Any], Flush]


def _logdir(logdir: object, *_: object, **__: object) -> object:
    return logdir


def _tensorflow_logdir(create_fn: object, init_op_fn: Any, *_: object, **__: object) -> object:
    logdir = init_op_fn.keywords["logdir"]
    return logdir.numpy() if hasattr(logdir, "numpy") else logdir


def _flush(writer: Any) -> Flush:
    return lambda: writer.flush()


def _flush_tensorflow(writer: Any) -> Flush:
    # This writer closes its file when it is deleted, so it must not be kept alive.
    reference = weakref.ref(writer)
    return lambda: (alive := reference()) and alive.flush()


def _flush_tensorboardx(writer: Any) -> Flush:
    def flush() -> None:
        # Its own flush() does not wait for the thread that takes events from the queue.
        with suppress(AttributeError, NotImplementedError):
            while writer._event_queue.qsize():
                time.sleep(0.005)
            time.sleep(0.05)
        writer.flush()

    return flush


_LIBRARIES = {
    "tensorboard.summary.writer.event_file_writer": _Library("EventFileWriter", _logdir, _flush),
    "tensorboardX.event_file_writer": _Library("EventFileWriter", _logdir, _flush_tensorboardx),
    "tensorflow.python.summary.writer.event_file_writer": _Library(
        "EventFileWriter", _logdir, _flush
    ),
    "tensorflow.python.ops.summary_ops_v2": _Library(
        "_ResourceSummaryWriter", _tensorflow_logdir, _flush_tensorflow
    ),
}

_listeners: list[Listener] = []
_constructors: dict[Any, Callable[..., None]] = {}  # Each wrapped class's own `__init__`.


def listen(listener: Listener) -> None:
    """Tell `listener` of each writer that is created from now on."""
    if not _listeners:
        sys.meta_path.insert(0, _WrapOnImport)
        for name in _LIBRARIES.keys() & sys.modules.keys():
            _wrap(sys.modules[name])
    _listeners.append(listener)


def stop_listening(listener: Listener) -> None:
    with suppress(ValueError):
        _listeners.remove(listener)
        if not _listeners:
            while _constructors:
                writer_class, constructor = _constructors.popitem()
                writer_class.__init__ = constructor
            sys.meta_path.remove(_WrapOnImport)


def _wrap(module: ModuleType) -> None:
    library = _LIBRARIES[module.__name__]
    writer_class = getattr(module, library.writer_class, None)
    if writer_class is None or writer_class in _constructors:
        return
    constructor = _constructors[writer_class] = writer_class.__init__

    @functools.wraps(constructor)
    def construct(writer: object, *arguments: Any, **options: Any) -> None:
        with ExitStack() as stack:
            # A directory that is no path is for the library to refuse, in its own words.
            with suppress(AttributeError, LookupError, TypeError):
                directory: Any = library.directory(*arguments, **options)
                for listener in list(_listeners):
                    stack.enter_context(listener(os.fsdecode(directory), library.flush(writer)))
            constructor(writer, *arguments, **options)

    writer_class.__init__ = construct


class _WrapOnImport:
    """An entry of `sys.meta_path` that wraps a library's writer once its module has run."""

    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target) if name in _LIBRARIES else None
        if spec and spec.loader:
            loader: Any = spec.loader
            execute = loader.exec_module

            def execute_and_wrap(module: ModuleType) -> None:
                execute(module)
                if _listeners and module.__name__ == name:
                    _wrap(module)

            loader.exec_module = execute_and_wrap
        return spec
