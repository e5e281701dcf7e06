"""Ties an Optuna trial to a run, whichever framework trains it."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

import mlmetrics
from mlmetrics._host.interrupts import pass_on_interrupt
from mlmetrics._model.measures import mode_from_name
from mlmetrics._util.log import WarnOnce, needs, short_repr, without_credentials
from mlmetrics.adapters._common.trials import expect_folds
from mlmetrics.adapters._common.versions import warn_if_old

with needs("optuna", "optuna", __name__):
    import optuna

__all__ = ["trial_run"]

warn_if_old(optuna)

_once = WarnOnce()


@contextmanager
def trial_run(
    trial: Any, metric: str | None, *, align: str = "step", **init_arguments: Any
) -> Iterator[mlmetrics.Run]:
    """A run for `trial`, current in the block. Raises `TrialPruned` on leaving, if it was pruned.

    The trial's params are recorded, and each point of `metric` is reported at its step, or with
    `align="evaluation"` at its number from 0. With None for `metric`, as a study with several
    objectives needs, nothing is reported. The other arguments are those of `mlmetrics.init`.

    A report writes to the study's storage during the call that logs the point. One that fails is
    made once more, after the next. If the block trains several folds, each fold's steps are
    reported after those of the fold before. `WilcoxonPruner` takes steps for instance numbers, and
    gets them unchanged.

    The job is the study's name, unless `job=` or MLMETRICS_JOB gives one, and the run id is
    `trial-<number>-<random>`. The trial has both as the user attributes `mlmetrics_job` and
    `mlmetrics_run_id`. The run's objective is `metric`, in the study's direction. With an
    adapter, the value to return is `mlmetrics.read().run(run.run_id).metrics[metric].min`.

    A thread that the block starts logs to its run. With several trials open at once, Python does
    not tell which has started the thread, so call `run.log()` there.

    An error of the study's storage gives a warning, and pruning goes on.
    """
    if not hasattr(trial, "suggest_float"):
        raise TypeError(f"trial must be an Optuna trial, not a {type(trial).__name__}")
    if align not in ("step", "evaluation"):
        raise ValueError(f"align must be 'step' or 'evaluation', not {align!r}")
    # A FixedTrial, or `study.best_trial` when the objective is run again, has no study.
    study = getattr(trial, "study", None)
    if study and len(study.directions) > 1 and metric is not None:
        raise ValueError(
            "Optuna cannot prune a study with several objectives; pass None as the metric"
        )
    given = init_arguments.pop("stop", None) or ()
    rules = list(given) if isinstance(given, Iterable) else [given]
    reporter = _Reporter(trial, metric, _Positions(align, study.pruner if study else None))
    if metric is not None:
        rules.append(reporter)  # Last: a trial that another rule ends at this point is complete.

    with mlmetrics.Run(**_with_run_identity(trial, study, init_arguments), stop=rules) as run:
        reporter.run = run
        expect_folds(run)
        if study and metric is not None:
            run.describe(objective=_objective(study, metric), default=True)
        with _surviving_storage_errors():
            trial.set_user_attr("mlmetrics_job", run.job)
            trial.set_user_attr("mlmetrics_run_id", run.run_id)
        reporter.record_params()
        pruned: BaseException | None = None
        try:
            yield run
        except optuna.TrialPruned as error:
            run.stop(f"Optuna: pruned: {error}" if str(error) else "Optuna: pruned")
            pruned = error
        finally:
            reporter.record_params()
            reporter.report_again()
        # A loop that asks before each epoch has not asked since its last point.
        if reporter.reason and (not run.should_stop() or run.stop_reason == reporter.reason):
            run.stop(reporter.reason)  # if it was a search in the block that reported
            pruned = pruned or optuna.TrialPruned(reporter.reason)
    if pruned:
        raise pruned


def _objective(study: Any, metric: str) -> tuple[str, str] | None:
    mode = "max" if study.direction == optuna.study.StudyDirection.MAXIMIZE else "min"
    if mode_from_name(metric) in (mode, None):
        return metric, mode
    _once.warn(
        (study.study_name, metric),
        f"The study's direction is {mode}imize, so its pruner keeps the trials whose {metric} is "
        "worst. Give trial_run a metric that goes the way of the study's value.",
    )
    return None


def _with_run_identity(trial: Any, study: Any, arguments: dict[str, Any]) -> dict[str, Any]:
    named = study and not study.study_name.startswith("no-name-")
    if named and arguments.get("job") is None and not os.environ.get("MLMETRICS_JOB", "").strip():
        arguments["job"] = study.study_name
    if arguments.get("run_id") is None:
        # Numbers start over when a study is made again, and the same id would resume the old run.
        arguments["run_id"] = f"trial-{trial.number}-{os.urandom(3).hex()}"
    arguments["labels"] = {"trial": str(trial.number), **(arguments.get("labels") or {})}
    return arguments


@contextmanager
def _surviving_storage_errors() -> Iterator[None]:
    """Each storage raises errors of its own, as for a locked file or a dropped connection."""
    try:
        yield
    except Exception as error:
        pass_on_interrupt(error)
        _once.warn(
            type(error).__name__,
            f"Optuna has raised {without_credentials(short_repr(error, 200))}. The trial goes on, "
            "and its next point is reported and judged as usual.",
        )


class _Positions:
    """Gives each point the step at which it is reported."""

    def __init__(self, align: str, pruner: object) -> None:
        self._counts = align == "evaluation"
        self._are_instances = any(c.__name__ == "WilcoxonPruner" for c in type(pruner).__mro__)
        # Optuna's other pruners follow a curve. One of the user's own may take steps in any order.
        self._are_ordered = type(pruner).__module__.startswith("optuna.")
        self.seen = 0
        self._first: int | None = None  # the fold's first step, and its latest
        self._latest = self._offset = 0
        self._taken: set[int] = set()

    def of(self, step: int) -> int | None:
        """None if Optuna would refuse it: it keeps a step's first value, and has none below 0."""
        at = self.seen - 1 if self._counts else step if self._are_instances else self._in_fold(step)
        if at < 0 or at in self._taken:
            return None
        self._taken.add(at)
        return at

    def _in_fold(self, step: int) -> int:
        """Where steps begin again, a further fold goes on from the last."""
        if self._first is None:
            self._first = step
        elif step == self._first or (self._are_ordered and step < self._latest):
            self._first, self._offset = step, max(self._taken, default=0) + max(1 - step, 0)
        self._latest = step
        return self._offset + step


class _Reporter:
    """The stop rule that reports to the trial and asks its pruner."""

    def __init__(self, trial: Any, metric: str | None, positions: _Positions) -> None:
        self.metric = metric
        self.run: mlmetrics.Run | None = None
        self.reason: str | None = None
        self._trial, self._positions = trial, positions
        self._failed: dict[int, float] = {}  # The reports that the storage has not taken.
        self._recorded: set[str] = set()

    def start(self) -> None:
        self._positions.seen = 0  # On a resume, the rule is given all points again.

    def __deepcopy__(self, memo: object) -> _Reporter:
        return self  # A copy would report to a copy of the trial.

    def __reduce__(self) -> NoReturn:
        raise TypeError("only the process that runs a trial can report to it")

    def __repr__(self) -> str:
        return f"trial_run({self.metric!r})"

    def record_params(self) -> None:
        """Record the params that are new, as an objective may suggest more as it goes."""
        new = {k: v for k, v in self._trial.params.items() if k not in self._recorded}
        if new and self.run:
            self._recorded.update(new)
            self.run.log_params(new)

    def report_again(self) -> None:
        """Give each report that has failed a second try. An error ends that for now."""
        with _surviving_storage_errors():
            while self._failed:
                at, value = self._failed.popitem()
                self._trial.report(value, at)

    def check(self, point: mlmetrics.Point) -> str | None:
        self._positions.seen += 1
        if self.run is None:
            return None  # An earlier attempt's point, which an adapter may be about to supersede.
        self.record_params()
        if (at := self._positions.of(point.step)) is not None:
            self._failed[at] = point.value
            with _surviving_storage_errors():
                self._trial.report(point.value, at)
                del self._failed[at]
                self.report_again()
                if self.reason is None and self._trial.should_prune():
                    where = f"at step {point.step}, where {self.metric} is {point.value:g}"
                    self.reason = f"Optuna: pruned {where}"
        return self.reason
