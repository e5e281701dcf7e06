"""Records what `log()` was given that is not a number, as notes in the run's journal."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from mlmetrics._host.interrupts import pass_on_interrupt
from mlmetrics._model import MAX_NAME_LENGTH, MAX_NAMES
from mlmetrics._model.scalars import OverLimit, Unusable, to_name, to_step
from mlmetrics._model.values import as_number
from mlmetrics._util.format import count
from mlmetrics._util.log import logger, short_repr
from mlmetrics.media._histogram import Histogram, HistogramWithNorm
from mlmetrics.media._image import Image
from mlmetrics.media._store import Files, Job, Queue
from mlmetrics.media._text import Text
from mlmetrics.media._value import Media, encoded, is_ready, problem_of, weight_of

# Anything but an image that takes no more bytes than this is in its note, and needs no file.
INLINE_BYTES = 1024
_MOMENTS = ("mean", "std", "min", "max")


class Writer(Protocol):
    """What this needs of a run's writer."""

    known: set[str]
    fork_step: int
    media_steps: Mapping[str, int]

    def note(self, kind: str, /, **fields: object) -> bool | None: ...
    def is_watched(self, name: str) -> bool: ...
    def log_background(self, values: Mapping[str, float], step: int, now: float | None) -> None: ...
    def reject(
        self, key: str, subject: str, problem: Unusable, points: int = 1, *, lenient: bool = False
    ) -> None: ...


class Recorder:
    """Checks each item and gives it its step and time at once. What is slow is queued.

    `folder` is the run's: empty if it has no disk, and None if this process records nothing. With
    `at_once` nothing is queued, for a process that may be ended without notice.
    """

    def __init__(self, writer: Writer, folder: str | None, *, at_once: bool) -> None:
        self._writer, self._records, self._at_once = writer, folder is not None, at_once
        self._files = Files(Path(folder) if folder else None)
        self._queue = Queue(self._files.is_stalled)
        self._kinds: dict[str, str] = {}
        self._steps: dict[str, int] = {}
        self._earlier = writer.media_steps
        self._last_jobs: dict[str, Job] = {}
        self._has_lost = False

    def log(
        self, name: Any, value: Any, step: Any, problem: Unusable, time_of: Callable[[int], float]
    ) -> Unusable | None:
        """Returns why it is not logged, if it is not. `problem` is why it is not as a number."""
        try:
            name = to_name(name)
            if self._earlier is not self._writer.media_steps:  # The run has resumed.
                self._earlier, self._steps = self._writer.media_steps, {}
            items = self._items(name, value, problem)
            last = self._steps.get(name, self._earlier.get(name, self._writer.fork_step))
            step = to_step(last + 1 if step is None else step)
            now, faults = time_of(step), []
            self._steps[name] = step
            for item in items:
                if fault := problem_of(item):
                    faults.append(fault)
                else:
                    self._add(name, item, step, now)
        except Unusable as refusal:
            return refusal
        return faults[0] if faults else None

    def wait(self, deadline: float) -> bool:
        """Whether all that was logged is stored by `deadline`, on the monotonic clock."""
        return self._queue.wait(deadline) and not self._has_lost

    def close(self) -> None:
        if left := self._queue.close():
            what = count(left, "media item")
            logger.warning("The run ends without %s, as there was no time to write them.", what)

    def _items(self, name: str, value: Any, problem: Unusable) -> list[Media[Any]]:
        items = list(value) if isinstance(value, list | tuple) else [value]
        if all(isinstance(item, str) for item in items):
            # A number that was formatted, or a word in place of one, is a mistake and no sample.
            is_number = all(len(item) < 100 and as_number(item) is not None for item in items)
            is_new = name not in self._kinds and name not in self._earlier
            if is_new and (is_number or name in self._writer.known):
                raise problem
            return list(map(Text, items))
        if not all(isinstance(item, Media) for item in items):
            raise problem
        return items

    def _add(self, name: str, item: Media[Any], step: int, now: float) -> None:
        if name not in self._kinds and len(self._kinds) >= MAX_NAMES:
            message = f"a run holds at most {MAX_NAMES:,} names of media; keep steps out of them"
            raise OverLimit("media names", message)
        if (kind := self._kinds.setdefault(name, item.media_kind)) != item.media_kind:
            raise Unusable(
                "kind", f"that name holds the kind {kind}; give the {item.media_kind} another"
            )
        # A stop rule must see the same points at the same step on every rank.
        is_watched = kind == "histogram" and any(
            self._writer.is_watched(f"{name}/{key}") for key in (*_MOMENTS, "norm", "nonfinite")
        )
        if not (self._records or is_watched):
            return
        is_quick = is_ready(item) and weight_of(item) <= INLINE_BYTES and kind != "image"
        if is_watched or (is_quick and kind == "histogram" and not self._is_behind(name)):
            self._log_moments(name, item, step, now)
            work = partial(self._store, name, item, step, now)
        else:
            work = partial(self._store_with_moments, name, item, step, now)
        if is_quick and not self._is_behind(name) and len(_content_of(item)) <= INLINE_BYTES:
            return work()
        if self._files.full:
            raise self._files.full
        if self._at_once:
            return work()
        self._last_jobs[name] = self._queue.add(partial(self._later, name, work), weight_of(item))

    def _is_behind(self, name: str) -> bool:
        """Whether an earlier item of this name is still queued."""
        return name in self._last_jobs and self._last_jobs[name].work is not None

    def _later(self, name: str, work: Callable[[], None]) -> None:
        try:
            work()
        except Unusable as problem:
            self._has_lost, shown = True, short_repr(name)
            self._writer.reject(shown, f"A point of {shown}", problem, lenient=True)

    def _store_with_moments(self, name: str, item: Media[Any], step: int, now: float) -> None:
        self._log_moments(name, item, step, now)
        self._store(name, item, step, now)

    def _log_moments(self, name: str, item: Media[Any], step: int, now: float) -> None:
        if isinstance(item, Histogram):
            values = {key: getattr(item, key) for key in _MOMENTS if item.count}
            if isinstance(item, HistogramWithNorm):
                values["norm"] = item.norm
            if item.nonfinite or f"{name}/nonfinite" in self._writer.known:
                values["nonfinite"] = item.nonfinite
            named = ((f"{name}/{key}", float(value)) for key, value in values.items())
            self._writer.log_background(
                {n: v for n, v in named if len(n) <= MAX_NAME_LENGTH}, step, now
            )

    def _store(self, name: str, item: Media[Any], step: int, now: float) -> None:
        if not self._records:
            return
        content = _content_of(item)
        fields = {"caption": item.caption} if isinstance(item, Image) and item.caption else {}
        if len(content) <= INLINE_BYTES and not isinstance(item, Image):
            fields["content"] = content.decode()
        else:  # The file comes first, so that no reader meets a note without it.
            fields["file"] = self._files.add(item.media_kind, content)
        self._writer.note("media", name=name, kind=item.media_kind, step=step, time=now, **fields)


def _content_of(item: Media[Any]) -> bytes:
    try:
        return encoded(item)
    except (OSError, ValueError, MemoryError) as error:
        pass_on_interrupt(error)
        raise Unusable("encoding", f"it cannot be encoded ({error})") from None
