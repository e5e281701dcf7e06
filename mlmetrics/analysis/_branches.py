"""How a branch relates to other runs, and the part of its curve that its parent has."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from mlmetrics._model import Parent
from mlmetrics._model.arrays import within
from mlmetrics.analysis._curves import Curve, smoothed, thinned
from mlmetrics.readers import NoHistory, RunView
from mlmetrics.readers._view import downsample


def ancestors(run: RunView, known: Iterable[RunView] = ()) -> Iterator[tuple[RunView, int]]:
    """The parent, its parent and so on, each with its last step that `run` builds on.

    They are looked for among `known`, and then where the run was read from.
    """
    views = {(view.job, view.run_id): view for view in known} if run.parent else {}
    seen, steps = {(run.job, run.run_id)}, []
    while (parent := run.parent) and (key := (parent.job, parent.run_id)) not in seen:
        found = views.get(key) or (run.loader.load_parent() if run.loader.load_parent else None)
        if found is None:
            return
        seen.add(key)
        steps.append(parent.step)
        yield (run := found), min(steps)


def before_fork(
    run: RunView, known: Iterable[RunView], metric: str, slices: int, smooth: float = 0.0
) -> Curve:
    """A metric against steps in the run's ancestors, up to the fork, thinned."""
    curve = Curve((), ())
    for view, step in ancestors(run, known):
        try:
            part = _up_to(view, metric, step, slices, smooth) if metric in view.metrics else None
        except NoHistory:
            break
        curve = continued(part, curve) if part else curve
    return curve


def continued(first: Curve, then: Curve) -> Curve:
    return Curve([*first.xs, *then.xs], [*first.ys, *then.ys]) if len(first.xs) else then


def common_fork(a: RunView, b: RunView) -> Parent | None:
    """The last step that two runs have in common, and the run that trained it."""
    if (a.job, a.run_id) == (b.job, b.run_id):
        return None
    own, others = _forks(a), _forks(b)
    for key, step in own.items():
        if key in others and (steps := [s for s in (step, others[key]) if s is not None]):
            return Parent(*key, min(steps))
    return None


def _forks(run: RunView) -> dict[tuple[str, str], int | None]:
    """The run and its ancestors, each with its last step that the run builds on."""
    found: dict[tuple[str, str], int | None] = {(run.job, run.run_id): None}
    steps = []
    for view in run, *(view for view, _ in ancestors(run)):
        if parent := view.parent:
            steps.append(parent.step)
            found.setdefault((parent.job, parent.run_id), min(steps))
    return found


def _up_to(view: RunView, metric: str, step: int, slices: int, smooth: float) -> Curve | None:
    if not smooth:
        history = downsample(view, [metric], slices, None, step).get(metric)
        return Curve(history.steps, history.values) if history else None
    history = within(view.history(metric), None, step)
    return thinned(smoothed(Curve(history.steps, history.values), smooth), slices)
