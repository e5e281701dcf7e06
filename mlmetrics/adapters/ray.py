"""Ties a Ray Tune trial to a run, whichever framework trains it."""

from __future__ import annotations

import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import mlmetrics
from mlmetrics._core.handle import live_of
from mlmetrics._host.patches import MethodPatch
from mlmetrics._model.measures import mode_from_name
from mlmetrics._util.env import env
from mlmetrics._util.log import needs, short_repr
from mlmetrics.adapters._common.versions import warn_if_old

with needs("ray", "ray[tune]", __name__):
    import ray
    from ray import tune

warn_if_old(ray)

__all__ = ["trial_run"]

# In a checkpoint's metadata.
_STATE = "mlmetrics"
# How long a trial that Ray has stopped may take to leave the block and finish its run.
_SECONDS_TO_END = 60.0


@contextmanager
def trial_run(
    config: Any,
    metric: str | None,
    *,
    save: Callable[[str], object] | None = None,
    **init_arguments: Any,
) -> Iterator[mlmetrics.Run]:
    """A run for the trial whose trainable calls this, current in the block.

    `config` is recorded as its params, and each point of `metric` is reported to Tune, with its
    `step`. With None for `metric`, call `tune.report` yourself. `save(directory)` writes a
    checkpoint for each report, and an error in it fails the trial. The other arguments are those
    of `mlmetrics.init`. Outside Tune this gives a plain run.

    By default the job is MLMETRICS_JOB, else the experiment's name, and the run has the trial's id
    and name. Its objective is `metric`, if that name says whether less or more is better. Ray's
    killing of a stopped trial's process is delayed by up to 60 seconds, for the run's sinks.
    """
    if not (metric is None or (metric and isinstance(metric, str))):
        raise TypeError(f"metric must be a metric's name or None, not {short_repr(metric)}")
    if save is not None and not (callable(save) and metric):
        raise TypeError("save must be a function that takes a directory, and it needs a metric")
    given, params = init_arguments.pop("stop", None) or (), init_arguments.pop("params", None)
    rules = list(given) if isinstance(given, Iterable) else [given]
    reporter, context = _Reporter(metric, save), tune.get_context()
    # A trainable that is called directly, to try it out, has no trial.
    in_trial = context.get_trial_id() is not None
    if in_trial:
        init_arguments = _with_run_identity(context, init_arguments)
        rules += [reporter] if metric else []

    with _delaying_teardown(), mlmetrics.Run(params=config, stop=rules, **init_arguments) as run:
        if in_trial:
            _resume(run)
        reporter.run = run
        mode = metric and mode_from_name(metric)
        run.describe(objective=(metric, mode) if metric and mode else None, default=True)
        if params is not None:
            run.log_params(params)
        try:
            yield run
        except SystemExit as error:
            if in_trial and error.code == 0:  # From a tune.report() of the user's own.
                run.stop("Ray Tune: stopped")
            raise
        except _ReportFailed as failed:
            raise failed.error from None


def _with_run_identity(context: Any, arguments: dict[str, Any]) -> dict[str, Any]:
    return {
        "job": env("MLMETRICS_JOB") or context.get_experiment_name(),
        "run_id": context.get_trial_id(),
        "name": context.get_trial_name(),
        **{key: value for key, value in arguments.items() if value is not None},
    }


def _resume(run: mlmetrics.Run) -> None:
    live_of(run).resumption.is_retry = True
    checkpoint = tune.get_checkpoint()
    state = checkpoint.get_metadata().get(_STATE) if checkpoint else None
    # Population-based training hands a trial the checkpoints of others.
    if state and (state["job"], state["run_id"]) == (run.job, run.run_id):
        run.load_state_dict(state)


@contextmanager
def _delaying_teardown() -> Iterator[None]:
    """Make Ray wait for the block to end before it kills the process of a trial that it stops.

    Ray joins the trainable's thread with a timeout of 0, which leaves no time to finish the run.
    """
    ended = threading.Event()

    def wait(*_: object, **__: object) -> None:
        ended.wait(_SECONDS_TO_END)

    patch = MethodPatch(threading.current_thread(), "join", wait, compiled=False)
    try:
        yield
    finally:
        patch.remove()
        ended.set()


class _ReportFailed(BaseException):
    """Carries an error to the trainable. As an Exception it would only disable the stop rule."""

    def __init__(self, error: Exception) -> None:
        super().__init__(error)
        self.error = error


class _Reporter:
    """The stop rule that reports to Tune. Tune stops a trial by raising SystemExit from there."""

    synchronous = True  # Tune pauses and stops the thread that reports, and `save` reads the model.

    def __init__(self, metric: str | None, save: Callable[[str], object] | None) -> None:
        self.metric, self._save = metric, save
        self.run: mlmetrics.Run | None = None
        # A resumed run shows its rules the earlier points, and again when an adapter begins.
        self._earlier: set[tuple[int, float]] = set()

    def __deepcopy__(self, memo: object) -> _Reporter:
        return self

    def __repr__(self) -> str:
        return f"trial_run({self.metric!r})"

    def check(self, point: mlmetrics.Point) -> None:
        if self.run is None:
            self._earlier.add((point.step, point.timestamp))
        elif (point.step, point.timestamp) not in self._earlier:
            try:
                self._report({"step": point.step, self.metric: point.value}, self.run)
            except SystemExit:  # Stop the run first, or an adapter would take this for a crash.
                where = f"at step {point.step}, where {self.metric} is {point.value:g}"
                self.run.stop(f"Ray Tune: stopped {where}")
                raise
            except Exception as error:
                raise _ReportFailed(error) from error

    def _report(self, result: dict[Any, float], run: mlmetrics.Run) -> None:
        if self._save is None:
            tune.report(result)
            return
        with tempfile.TemporaryDirectory() as directory:
            self._save(directory)
            checkpoint = tune.Checkpoint.from_directory(directory)
            checkpoint.update_metadata({_STATE: run.state_dict()})
            tune.report(result, checkpoint=checkpoint)
