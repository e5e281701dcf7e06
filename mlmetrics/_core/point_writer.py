"""Turns calls into journal records. This is the hot path."""

from __future__ import annotations

import itertools
import math
import time as clocks
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from time import time
from typing import TYPE_CHECKING, Any, Protocol

from mlmetrics._core.layouts import NOT_QUICK, ROW_WIDTH, Layouts, Name, to_float
from mlmetrics._host.interrupts import pass_on_interrupt
from mlmetrics._journal import format
from mlmetrics._journal.format import pack_point
from mlmetrics._journal.writer import Appender, Write, full
from mlmetrics._model import MAX_NAMES, MAX_PARAMS, MAX_STEP, Point
from mlmetrics._model.description import CHECKS
from mlmetrics._model.params import as_mapping, flatten
from mlmetrics._model.scalars import (
    QUICK,
    OverLimit,
    Unusable,
    flatten_values,
    remember_conversion,
    to_name,
    to_step,
    to_value,
)
from mlmetrics._process.free_threading import locked_without_gil
from mlmetrics._util.log import WarnOnce, guard, short_repr

if TYPE_CHECKING:
    from mlmetrics.media._recorder import Recorder

Observers = Mapping[str, Callable[[Point], None]]
_MAX_DEFAULT_PARAMS = MAX_PARAMS // 2


class RecordOutput(Protocol):
    def append(self, records: bytes) -> Write | None: ...


class NullOutput:
    """The output of a run that records nothing."""

    def append(self, records: bytes) -> Write | None:
        return len


class RecentOutput:
    """Keeps the latest records of another rank than 0, in case that rank turns out to be wrong."""

    def __init__(self) -> None:
        self.records: deque[bytes] = deque(maxlen=1000)

    def append(self, records: bytes) -> Write | None:
        self.records.append(records)
        return self.records.append


def _on_host(pairs: list[tuple[Any, Any]], step: Any) -> tuple[list[tuple[Any, Any]], Any]:
    """Names and values and their step, with all that is on one device read in one transfer."""
    for kind in {type(value) for _, value in pairs} if len(pairs) > 1 else ():
        if str(kind.__module__).startswith(("torch", "jaxlib")):
            from mlmetrics._model.devices import read_together

            remember_conversion(kind)
            step, *values = read_together([step, *(value for _, value in pairs)])
            return [(name, value) for (name, _), value in zip(pairs, values, strict=True)], step
    return pairs, step


def _may_be_media(value: Any) -> bool:
    first = value[0] if isinstance(value, list | tuple) and value else value
    return isinstance(first, str) or hasattr(type(first), "media_kind")


class PointWriter:
    """Checks logged values and appends them to an output as records.

    A logging method returns True if it wrote nothing because the writer is closed. Each of
    `observers` is called with the points of the name that is its key.
    """

    # `DeferredWriter` has others.
    _fetch, _convert = staticmethod(_on_host), staticmethod(to_value)

    def __init__(
        self,
        output: RecordOutput,
        *,
        strict: bool = False,
        observers: Observers | None = None,
    ) -> None:
        self.output: RecordOutput | None = output
        self._write: Write = full
        self._strict = strict
        self._observers = observers or {}
        self._names: dict[str, Name] = {}
        # The names that can take the fast path: those with no observer.
        self._plain: dict[str, Name] = {}
        self._layouts = Layouts(self._names, self._observers)
        self._earlier_steps: Mapping[str, int] = {}
        self.fork_step = 0  # In a branch, a new name's steps count on from it.
        self.known: set[str] = set()
        self._numbers = itertools.count()
        self.param_keys: set[str] = set()
        self.params: dict[str, Any] = {}  # The user's own, of this process.
        # Told of each batch of params before it is written, and of each name's first step.
        self.on_params: Callable[[Mapping[str, Any], bool], None] | None = None
        self.on_first_point: Callable[[str, int], None] | None = None
        self.default_keys: set[str] = set()
        self.default_params: dict[str, Any] = {}  # Those that adapters have given.
        self._once = WarnOnce()
        # The step and time of the current measurement. Its points share that time.
        self.step: int | None = None
        self._stamp = time()
        self._epoch = clocks.time() - clocks.monotonic()
        self.clock: Callable[[], int] | None = None
        self.rejected = 0
        self.folder = ""  # The run's, where media files go.
        self.media_steps: Mapping[str, int] = {}  # Each media name's last in earlier attempts.
        self._media: Recorder | None = None

    @locked_without_gil("steps")
    def log(self, name: Any, value: Any, step: Any) -> bool | None:
        # Every call and attribute here shows in the benchmark, so this repeats `_measure` for the
        # usual case. Anything unusual goes to `_log_checked`, before anything is changed.
        if type(value) is float:
            try:
                entry = self._plain[name]
            except (KeyError, TypeError) as error:
                pass_on_interrupt(error)
                return self._log_unusual(name, value, step)
        elif type(name) is dict and (step is None or value is ...):
            if value is not ...:
                step = value
            if len(name) != 1:
                return self.log_many(name, step)
            try:
                [key] = name
                entry = self._plain[key]
                if type(value := name[key]) is not float:
                    value = to_float(value)
            except NOT_QUICK as error:
                pass_on_interrupt(error)
                return self.log_many(name, step)
        else:
            try:
                entry = self._plain[name]
                number = QUICK[type(value)](value)
                value = number if type(number) is float else to_float(number)
            except NOT_QUICK as error:
                pass_on_interrupt(error)
                return self._log_unusual(name, value, step)
        # Python compares integers below 2**30 several times faster.
        if type(step) is int and ((step >= 0 and step < 2**30 - 1) or abs(step) <= MAX_STEP):
            entry.step = step
        elif step is None and self.clock is None and entry.step != MAX_STEP:
            step = entry.step = entry.step + 1  # No call here, so no thread switch either.
        else:
            return self._log_checked([(entry.name, value)], step)
        now = time()
        if now < self._stamp:
            now = self._now()
        if step != self.step:
            self.step = step
            self._stamp = now
        elif 0.0 <= now - self._stamp <= 1.0:
            now = self._stamp
        else:
            self._stamp = now
        write = self._write
        try:
            write(pack_point(now, value, step, entry.last))
        except ValueError as error:
            pass_on_interrupt(error)
            return self.append(pack_point(now, value, step, entry.last))
        return None

    @locked_without_gil("steps")
    def log_many(self, values: Any, step: Any) -> bool | None:
        if not (
            type(values) is dict
            and type(step) is int
            and ((step >= 0 and step < 2**30 - 1) or abs(step) <= MAX_STEP)
        ):
            return self._log_many_checked(values, step)
        # Either way there is no call in between, at which another thread could change the mapping.
        view = values.values()
        if len(values) < ROW_WIDTH:
            keys, given = (*values,), (*view,)
        else:
            keys, given = map(tuple, (values, view))  # Slower to start, and a copy fewer.
        try:
            pack, observed = self._layouts.known.get(keys) or self._layouts.add(keys)
            now = time()
            if step != self.step and now >= self._stamp:
                self.step = step
                self._stamp = now
            else:
                now = self._measure(step)
            if observed:
                numbers = list(map(to_float, map(given.__getitem__, observed)))
            records = pack(given, now, step)
        except NOT_QUICK as error:
            pass_on_interrupt(error)
            records = b""
        if not records:
            return self._log_many_checked(values, step)
        write = self._write
        try:
            write(records)
        except ValueError as error:
            pass_on_interrupt(error)
            if self.append(records):
                return True
        if observed:
            for index, number in zip(observed, numbers, strict=True):
                self._observers[keys[index]](Point(step, number, now))
        return None

    def _log_many_checked(self, values: Any, step: Any) -> bool | None:
        if self.output is None:
            return True
        if not isinstance(values, Mapping):
            problem = Unusable(
                "mapping", "log_many() takes a mapping of names to values", TypeError
            )
            self.reject("values", f"A {type(values).__name__}", problem)
            return None
        is_flat = type(values) is dict and values.keys() <= self._names.keys()
        if is_flat and all(
            kind is float or kind in QUICK for kind in {*map(type, values.values())}
        ):
            return self._log_checked(list(values.items()), step)
        return self._log_checked(list(flatten_values(values)), step)

    @locked_without_gil("steps")
    def log_background(
        self, values: Mapping[str, float], step: int, now: float | None = None
    ) -> None:
        """Record a background sample, without changing the current measurement."""
        now = now or self._now()
        points = []
        for name, value in values.items():
            try:
                points.append((self._entry(name), step, value))
            except Unusable as problem:
                self._once.warn(problem.cause, f"{name!r} is not logged: {problem}.")
        self._record(points, now)

    @locked_without_gil("steps")
    def log_params(self, params: Any, default: bool = False) -> bool | None:
        if self.output is None:
            return True
        notes, taken, problems, is_config = [], {}, [], True
        with guard("reading params"):
            is_config = as_mapping(params) is not None
            for key, value in flatten(params, lambda *refused: problems.append(refused)):
                try:
                    notes.append(self._param_note(key, value, default))
                    taken[key] = value
                except Unusable as problem:
                    problems.append((key, problem))
        if not is_config:
            message = "log_params() takes a mapping or a config object, such as a dataclass"
            fault = Unusable("mapping", message, TypeError)
            self.reject("params", f"A {type(params).__name__}", fault, 0, lenient=default)
        (self.default_params if default else self.params).update(taken)
        if self.on_params:
            self.on_params(taken, default)
        closed = self.append(b"".join(notes)) if notes else None
        for key, fault in problems:
            self.reject(key, f"The param {short_repr(key)}", fault, 0, lenient=default)
        return closed

    def describe(self, fields: Mapping[str, Any], params: Any, default: bool) -> bool | None:
        if self.output is None:
            return True
        checked, problems = {}, []
        for key, value in fields.items():
            try:
                if value is not None:
                    checked[key] = CHECKS[key](value, "it")
            except (TypeError, ValueError) as error:
                pass_on_interrupt(error)
                problems.append((key, Unusable("description", str(error), type(error))))
        if checked and self.note("about", **checked, default=default):
            return True
        for key, fault in problems:
            self.reject(key, f"The run's {key}", fault, 0, lenient=default)
        return None if params is None else self.log_params(params, default)

    def note(self, kind: str, /, **fields: object) -> bool | None:
        return self.append(format.pack_note(kind, **fields))

    def wait(self, deadline: float = math.inf) -> bool:
        """Whether all that was logged so far is written by `deadline`, on the monotonic clock."""
        return self._media is None or self._media.wait(deadline)

    def is_watched(self, name: str) -> bool:
        return name in self._observers

    def wait_for_watched(self) -> None:
        """Wait until the observers have had all of their points."""

    def continue_from(self, steps: Mapping[str, int], param_keys: set[str]) -> None:
        """Take over each name's last step, and the params, from the run so far."""
        self._earlier_steps = steps
        self.known.update(steps)
        self.param_keys |= param_keys
        for name, entry in list(self._names.items()):
            entry.step = steps.get(name, self.fork_step)

    def redirect(self, output: RecordOutput) -> None:
        """Append to another file from now on, which must first learn the names' numbers."""
        for number, name in self.numbered().items():
            output.append(format.pack_note("name", number=number, name=name))
        self.output, self._write = output, full

    def numbered(self) -> dict[int, str]:
        return {entry.number: name for name, entry in list(self._names.items())}

    def copy_points(self, name: str, points: Iterable[Point]) -> None:
        """Record points again as they were, with their own times."""
        entry = self._entry(name)
        for point in points:
            entry.step = point.step
            self._record([(entry, point.step, point.value)], point.timestamp)

    def step_of(self, name: str) -> int | None:
        """The last step of a name that this attempt has logged."""
        return entry.step if (entry := self._names.get(name)) else None

    def furthest_step(self) -> int:
        """The greatest last step of any name, since a name logged without steps lags behind."""
        if self.step is None:
            return max(self._earlier_steps.values(), default=self.fork_step)
        return max((entry.step for entry in list(self._names.values())), default=0)

    def close(self) -> None:
        if media := self._media:
            self._media = None
            media.close()
        self.output, self._write, self._plain = None, full, {}

    def measurement(self) -> tuple[int | None, float]:
        return self.step, self._stamp

    def _now(self) -> float:
        """The time, as it would be if the clock had not been set back since the run began."""
        behind = self._epoch + clocks.monotonic() - clocks.time()
        return time() + behind if behind > 0.1 else time()

    def _measure(self, step: int) -> float:
        """The time of a point: that of the current measurement, if the step and second match."""
        if (now := time()) < self._stamp:
            now = self._now()
        if step == self.step and 0.0 <= now - self._stamp <= 1.0:
            return self._stamp
        self.step, self._stamp = step, now
        return now

    def append(self, records: bytes) -> bool | None:
        output = self.output
        write = output.append(records) if output else None
        if write is None:
            return True
        self._write = write
        return None

    def _log_unusual(self, name: Any, value: Any, step: Any) -> bool | None:
        if isinstance(name, Mapping):
            return self._log_mapping(name, value, step)
        return self._log_checked([(name, value)], step)

    def _log_mapping(self, values: Mapping[Any, Any], second: Any, step: Any) -> bool | None:
        """`log(values, step=3)` or `log(values, 3)`. An omitted second argument is `...`."""
        if second is ... or step is None:
            return self.log_many(values, step if second is ... else second)
        problem = Unusable("arguments", "log(values, step) takes no third argument", TypeError)
        self.reject("values", "A mapping", problem, points=len(values))
        return None

    def _log_checked(self, pairs: list[tuple[Any, Any]], step: Any) -> bool | None:
        if self.output is None:
            return True
        if step is None and (clock := self.clock):
            with guard("asking an adapter for its step"):
                step = clock()
        pairs, step = self._fetch(pairs, step)
        good, problems, whole = [], [], None
        for name, value in pairs:
            try:
                entry = self._names.get(name) if type(name) is str else None
                if entry is None:
                    name = to_name(name)
                if type(value) is not float:
                    try:
                        value = to_float(value)
                    except NOT_QUICK as error:
                        pass_on_interrupt(error)
                        value = self._convert(value)
                if step is not None and whole is None:
                    whole = to_step(step)
                if entry is None:
                    if self.on_first_point and whole is not None and name not in self._names:
                        self.on_first_point(name, whole)
                    entry = self._entry(name)
                if whole is None and entry.step >= MAX_STEP:
                    to_step(entry.step + 1)
                at = entry.step = entry.step + 1 if whole is None else whole
                good.append((entry, at, value))
            except Unusable as problem:
                if fault := self._log_media(name, value, step, problem):
                    problems.append((name, fault))
        if good and self._record(good, self._measure(good[0][1])):
            return True
        self.rejected += len(problems)
        for name, fault in problems:
            self.reject(short_repr(name, 300), f"A point of {short_repr(name)}", fault, points=0)
        return None

    def _log_media(self, name: Any, value: Any, step: Any, problem: Unusable) -> Unusable | None:
        """Record a value that `problem` kept from being a number. Returns why not, if it is not."""
        if not _may_be_media(value):
            return problem
        if self._media is None:
            from mlmetrics.media._recorder import Recorder

            folder = None if isinstance(self.output, NullOutput | RecentOutput) else self.folder
            new = Recorder(self, folder, at_once=isinstance(self.output, Appender))
            self._media = self._media or new  # Another thread may have been quicker.
        with guard("logging media"):
            return self._media.log(name, value, step, problem, self._measure)
        return problem

    def _record(self, points: list[tuple[Name, int, float]], now: float) -> bool | None:
        if points and self.append(self._packed(points, now)):
            return True
        observers = self._observers
        for entry, step, value in points if observers else ():
            if entry.name in observers:
                observers[entry.name](Point(step, value, now))
        return None

    def _packed(self, points: list[tuple[Name, int, float]], now: float) -> bytes:
        if len(points) >= ROW_WIDTH:
            entries, steps, values = zip(*points, strict=True)
            is_one_step = steps.count(steps[0]) == len(steps)
            if is_one_step and (pack := self._layouts.row_packer(tuple([e.name for e in entries]))):
                return pack(now, steps[0], values)
        records = [pack_point(now, value, step, entry.more) for entry, step, value in points[:-1]]
        entry, step, value = points[-1]
        return b"".join([*records, pack_point(now, value, step, entry.last)])

    def _param_note(self, key: str, value: Any, default: bool) -> bytes:
        # Defaults are counted apart, so that they leave room for the user's own.
        keys = self.default_keys if default else self.param_keys
        most = _MAX_DEFAULT_PARAMS if default else MAX_PARAMS
        if key not in keys and len(keys) >= most:
            whose = " from frameworks" if default else ""
            raise OverLimit(f"params{whose}", f"a run holds at most {most:,} params{whose}")
        keys.add(key)
        marks = {"default": True} if default else {}
        return format.pack_note("param", key=key, value=value, **marks)

    def _entry(self, name: str) -> Name:
        if entry := self._names.get(name):
            return entry
        if name not in self.known and len(self.known) >= MAX_NAMES:
            message = f"a run holds at most {MAX_NAMES:,} names; keep steps and ids out of them"
            raise OverLimit("names", message)
        self.known.add(name)
        number = next(self._numbers)
        # The note comes first, so that no reader meets a number that it does not know.
        self.note("name", number=number, name=name)
        new = Name(name, number, self._earlier_steps.get(name, self.fork_step))
        entry = self._names.setdefault(name, new)
        if name not in self._observers and self.output:
            self._plain[name] = entry
        return entry

    def reject(
        self, key: str, subject: str, problem: Unusable, points: int = 1, *, lenient: bool = False
    ) -> None:
        self.rejected += points
        message = f"{subject} is not logged: {problem}."
        if self._strict and not lenient:
            raise problem.error(message) from None
        self._once.warn(
            problem.cause if isinstance(problem, OverLimit) else (key, problem.cause), message
        )
