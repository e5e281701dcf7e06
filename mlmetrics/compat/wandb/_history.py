"""wandb's rules for steps: values gather in a row, which is recorded when it is committed.

The step and the open row are shared by all processes that log to the run. Whichever commits a row
records it, so none is lost or recorded twice.
"""

from __future__ import annotations

import os
import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import astuple, dataclass, field, replace
from numbers import Real
from typing import Any

from mlmetrics._formats.tables.table import MAX_LIST
from mlmetrics._model import Objective
from mlmetrics._model.history import History
from mlmetrics._model.scalars import Unusable, to_step, to_value
from mlmetrics._util.log import WarnOnce
from mlmetrics.compat.wandb._media import as_media, take_media
from mlmetrics.compat.wandb._recorder import Recorder
from mlmetrics.compat.wandb._shared import SharedFile
from mlmetrics.compat.wandb._summary import Definitions, Metric, Summary
from mlmetrics.compat.wandb._unsupported import Placeholder

_DEEPEST = 20
# What wandb calls the step of TensorBoard's events.
_EVENT_STEP = "global_step"


@dataclass
class _Position:
    """Where the run's history has come to."""

    step: int = 0
    row: dict[str, Any] = field(default_factory=dict)
    writer: str = ""  # Who has last added to the row.
    axes: dict[str, float] = field(default_factory=dict)  # Each step metric's latest value.
    ended: bool = False


class Rows:
    """A run's rows and summary, as one process sees them."""

    def __init__(self, recorder: Recorder, *, drops_earlier_steps: bool = True) -> None:
        self._recorder, self._drops_earlier_steps = recorder, drops_earlier_steps
        self._position, self._metrics = _Position(), Definitions()
        self._position_file = SharedFile(recorder.shared, "position")
        self._metrics_file = SharedFile(recorder.shared, "metrics")
        self._summary = Summary(self._metrics, self._set_objective)
        self._summary_is_behind = False
        self._reached = 0  # The step that this process's own calls have come to.
        self._own_steps: set[str] = set()  # The metrics that are not at their rows' steps.
        self._start, self._once = time.time(), WarnOnce()

    @property
    def step(self) -> int:
        with self._in_turn() as position:
            return position.step

    def summary(self) -> dict[str, Any]:
        """The summary's values, with what other processes have logged."""
        with self._in_turn():
            is_behind, self._summary_is_behind = self._summary_is_behind, False
        if is_behind and (view := self._recorder.view()):
            histories = view.histories()
            with self._in_turn():
                self._count(histories)
        return self._summary.values

    def log(self, data: Mapping[str, Any], step: Any, commit: bool | None) -> None:
        if not isinstance(data, Mapping) or not all(isinstance(key, str) for key in data):
            raise TypeError("wandb.log() takes a dictionary whose keys are strings")
        # Now, since a tensor may change before its row is committed.
        values = {key: self._convert(key, value) for key, value in data.items()}
        media = take_media(values)
        try:
            step = None if step is None else to_step(step)
        except Unusable as problem:
            self._once.warn("step", f"What wandb.log() was given is dropped: {problem}.")
            return
        with self._in_turn() as position:
            if step is not None and step < position.step:
                self._log_behind(values, media, step)
                return
            is_later = step is not None and step > position.step
            writer = f"{os.getpid()} {self._start}"
            if is_later or (position.writer != writer and position.row.keys() & values.keys()):
                self._commit()
            position.step, position.writer = position.step if step is None else step, writer
            _merge(position.row, values)
            self._record_media(media, position.step, position.row)
            if commit or (commit is None and step is None):
                self._commit()
                position.step += 1
            elif commit is None and not (self._recorder.own or self._position_file.is_shared):
                self._commit()  # No owner would do it, and a worker may be ended without notice.
            self._reached = position.step

    def add_media(self, media: Mapping[str, Any]) -> None:
        """Record media at the open row's step."""
        with self._in_turn() as position:
            self._record_media(media, position.step, position.row)

    def define(self, metric: Metric, *, overwrite: bool) -> Metric:
        with self._in_turn() as position:
            metric = self._metrics.define(metric, overwrite=overwrite)
            self._metrics_file.write([astuple(each) for each in self._metrics.values()])
            if (axis := metric.step_metric) and axis in self._summary.totals:
                position.axes.setdefault(axis, self._summary.totals[axis].last)
            is_pattern = metric.name.endswith("*")
            self._summary.choose_objective(self._summary.totals if is_pattern else [metric.name])
        return metric

    def set_summary(self, values: Mapping[str, Any]) -> None:
        """Record values that are set by hand, without adding to the curve of a logged metric."""
        converted = {str(key): self._convert(str(key), value) for key, value in values.items()}
        media = take_media(converted)
        self.summary()
        with self._in_turn() as position:
            logged = {*self._summary.totals, *dict(_numbers(position.row))}
            named = {f"summary/{n}" if n in logged else n: v for n, v in _numbers(converted)}
            if (named := named | media) and (run := self._recorder.run):
                run.log_many(named, position.step if position.row else max(position.step - 1, 0))

    def add_events(self, name: str, points: History) -> None:
        """Record the points of a TensorBoard tag, at their own steps and times."""
        with self._in_turn() as position:
            self._note_own_steps([name])
            self._summary.choose_objective(() if name in self._summary.totals else [name])
            self._summary.extend(name, points.values)
            position.axes[_EVENT_STEP] = max(position.axes.get(_EVENT_STEP, 0), points.steps[-1])
        self._recorder.log_points(name, points)

    def start_anew(self, step: int) -> None:
        """Earlier attempts' rows no longer count."""
        self._recorder.note(step=step)
        self._position.step = self._reached = step

    def resume(self) -> None:
        """Go on after the rows in the journal."""
        view, step = self._recorder.view(), 0
        histories = view.histories() if view else {}
        for note in self._recorder.notes():
            step = note.get("step", step)
            self._own_steps.update(note.get("own_steps", ()))
        # An attempt that was killed has not noted its step, but its points show it.
        ends = (max(h.steps) + 1 for n, h in histories.items() if h and n not in self._own_steps)
        with self._in_turn() as position:
            self._count(histories)
            position.step = self._reached = max(position.step, step, *ends)

    def join(self) -> None:
        """Take up the rows of a run that another process has started."""
        self._summary_is_behind = True
        if not self._recorder.shared.exists():
            self.resume()

    def flush(self) -> None:
        """Record the open row."""
        with self._in_turn():
            self._commit()

    def end(self) -> None:
        """Record the open row and the step, and tell other processes that the run has ended."""
        with self._in_turn() as position:
            if position.row:
                self._commit()
                position.step += 1
            self._recorder.note(step=position.step)
            position.ended = True

    @contextmanager
    def _in_turn(self) -> Iterator[_Position]:
        """Lock the position, bring it up to date, and save it afterwards."""
        with self._position_file.locked():
            if changed := self._position_file.read_if_changed():
                self._position, self._summary_is_behind = _Position(**changed), True
            with self._metrics_file.locked():
                for name, axis, kinds, goal, sync in self._metrics_file.read_if_changed() or ():
                    self._metrics[name] = Metric(name, axis, tuple(kinds), goal, sync)
            if self._position.ended:
                self._position_file.close()
                self._metrics_file.close()
                self._position.ended = False
            try:
                yield self._position
            finally:
                self._position_file.write(vars(self._position))

    def _log_behind(self, values: dict[str, Any], media: Mapping[str, Any], step: int) -> None:
        if step < self._reached and self._drops_earlier_steps and self._recorder.own:
            self._once.warn(
                "back",
                f"wandb.log() was given step {step} after reaching step {self._reached}. As in "
                "wandb, such calls are dropped; define_metric(step_metric=) gives a metric its "
                "own steps.",
            )
        else:  # Processes do not keep pace with each other, and the slower one's rows count too.
            row: dict[str, Any] = {}
            _merge(row, values)
            self._record(row, step)
            self._record_media(media, step, row)

    def _commit(self) -> None:
        row, self._position.row = self._position.row, {}
        self._record(row, self._position.step)

    def _record(self, row: dict[str, Any], step: int) -> None:
        values = dict(_numbers(row))
        steps = dict.fromkeys(values, step)
        self._apply_step_metrics(values, steps, step)
        self._note_own_steps([name for name, own in steps.items() if own != step])
        _merge(self._summary.values, row)
        if row:
            now = time.time()
            self._summary.values.update(_step=step, _timestamp=now, _runtime=now - self._start)
        self._summary.add(values)
        by_step: dict[int, dict[str, float]] = defaultdict(dict)
        for name, value in values.items():
            by_step[steps[name]][name] = value
        if by_step and (run := self._recorder.run):
            for each, part in by_step.items():
                run.log_many(part, each)

    def _record_media(self, media: Mapping[str, Any], step: int, row: Mapping[str, Any]) -> None:
        """At once, since a row that processes share holds only numbers and text."""
        if media and (run := self._recorder.run):
            axes = {**self._position.axes, **dict(_numbers(row))}
            for name, value in media.items():
                defined = self._metrics.of(name)
                own = axes.get(defined.step_metric or "", step) if defined else step
                run.log(name, value, own if float(own).is_integer() else step)

    def _apply_step_metrics(
        self, values: dict[str, float], steps: dict[str, int], step: int
    ) -> None:
        """Move each metric that has a step metric to its value, and add that value to the row."""
        axes = self._position.axes
        for metric in self._metrics.values():
            if metric.step_metric in values:
                axes[metric.step_metric] = values[metric.step_metric]
        for name in list(values) if self._metrics else ():
            defined = self._metrics.of(name)
            if defined is None or defined.step_metric in (None, name, "_step"):
                continue
            axis = defined.step_metric
            if axis not in axes:
                message = f"{name!r} is logged before its step metric {axis!r}"
                self._once.warn(("axis", defined.name), f"{message}, so it is recorded at step 0.")
                steps[name] = 0
                continue
            if axis not in values and defined.step_sync is not False:
                values[axis], steps[axis] = axes[axis], step
            try:
                steps[name] = to_step(axes[axis])
            except Unusable:
                self._once.warn(
                    ("whole", defined.name),
                    f"The step metric {axis!r} is {axes[axis]}, but steps are whole numbers, "
                    f"so from here on {name!r} is recorded at wandb's own steps.",
                )
                self._metrics[defined.name] = replace(defined, step_metric=None)

    def _note_own_steps(self, names: Collection[str]) -> None:
        """Say in the journal that these metrics' steps tell a resume nothing about wandb's."""
        if new := [name for name in names if name not in self._own_steps]:
            self._own_steps.update(new)
            self._recorder.note(own_steps=new)

    def _count(self, histories: Mapping[str, History]) -> None:
        """Bring the summary up to these histories."""
        totals = self._summary.totals
        for name in sorted(histories, key=lambda name: name.startswith("summary/")):
            if name not in totals or totals[name].count < len(histories[name]):
                totals.pop(name, None)
                self._summary.extend(name, histories[name].values)

    def _set_objective(self, objective: Objective) -> None:
        if run := self._recorder.run:
            run.describe(objective=objective, default=True)

    def _convert(self, name: str, value: Any, parents: tuple[int, ...] = ()) -> Any:
        """Plain numbers and media, within any dictionaries. Text stays, for the summary."""
        if isinstance(value, Mapping) and id(value) not in parents and len(parents) < _DEEPEST:
            parents += (id(value),)
            return {str(k): self._convert(f"{name}.{k}", v, parents) for k, v in value.items()}
        if (media := as_media(value)) is not None:
            return media
        is_short = isinstance(value, list | tuple) and 0 < len(value) <= MAX_LIST
        if is_short and all(isinstance(each, Real) for each in value):
            return [self._convert(name, each) for each in value]
        is_media = isinstance(value, Placeholder) or (
            isinstance(value, list) and value and isinstance(value[0], Placeholder)
        )
        try:
            if value is None or is_media:
                return None
            number = to_value(value)
            return value if type(value) in (int, bool) else number
        except Unusable as problem:
            self._once.warn(("value", name), f"{name!r} is not recorded: {problem}.")
            return value if isinstance(value, str) else None


def _numbers(row: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, float]]:
    """Under the names that wandb shows, with "." between the keys of nested dictionaries."""
    for key, value in row.items():
        if isinstance(value, dict):
            yield from _numbers(value, f"{prefix}{key}.")
        elif isinstance(value, list):
            yield from _numbers({str(n): each for n, each in enumerate(value)}, f"{prefix}{key}/")
        elif isinstance(value, int | float):
            yield prefix + key, value


def _merge(into: dict[str, Any], values: Mapping[str, Any]) -> None:
    for key, value in values.items():
        if isinstance(value, dict):
            if not isinstance(into.get(key), dict):
                into[key] = {}
            _merge(into[key], value)
        elif value is not None:
            into[key] = value
