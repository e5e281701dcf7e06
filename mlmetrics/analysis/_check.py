"""A regression gate: passes or fails a run against fixed thresholds and its job's earlier runs."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from mlmetrics._model.identity import distinct_name
from mlmetrics._model.names import matching
from mlmetrics._model.objective import NoObjective, split_mode
from mlmetrics._model.outcome import is_complete
from mlmetrics._model.values import holds
from mlmetrics._util.checks import checked_mode, finite, one_of, whole
from mlmetrics._util.log import short_repr
from mlmetrics.analysis import _gate_config, _summary, _summary_config
from mlmetrics.analysis._bare_tags import with_bare_tags
from mlmetrics.analysis._baseline import Baseline
from mlmetrics.analysis._diff import TOLERANCE, checked_tolerance
from mlmetrics.analysis._gate_config import Condition, GateConfig
from mlmetrics.analysis._grouping import group_runs
from mlmetrics.analysis._outcome import divergence, trials
from mlmetrics.analysis._quantities import WALL_TIME, NoValue, Quantity
from mlmetrics.analysis._same_as import match
from mlmetrics.analysis._wording import count, distinct, fate, joined, number
from mlmetrics.readers import RunView

DEVIATIONS, MIN_HISTORY, MAX_HISTORY = 3.0, 5, 20

_BREACHES = {">": "not above", ">=": "below", "<": "not below", "<=": "above", "=": "not", "!=": ""}


@dataclass(frozen=True, kw_only=True)
class Check:
    """One test of a run. `status` is "passed", "failed" or "skipped", and `reason` says why.

    The test is `value operator bound`, where there are such numbers. `step` is where the curves
    part from the golden run's.
    """

    name: str
    status: str
    reason: str = ""
    value: float | None = None
    operator: str | None = None
    bound: float | None = None
    step: int | None = None


@dataclass(frozen=True, kw_only=True)
class CheckReport:
    """The checks of one run. It has `passed`, and is true, if none of them failed."""

    run: RunView = field(repr=False)
    passed: bool
    checks: tuple[Check, ...]
    verdict: str

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        failures = (f"{c.name}: {c.reason}" for c in self.checks if c.status == "failed")
        return "\n".join([*failures, self.verdict])


def check(
    runs: RunView | Iterable[RunView],
    *,
    run: RunView | None = None,
    require: str | Iterable[str] = (),
    no_worse: str | Iterable[str] = (),
    config: Mapping[str, Any] | str | os.PathLike[str] | None = None,
    mode: str | None = None,
    by: str = "best",
    deviations: float = DEVIATIONS,
    min_history: int = MIN_HISTORY,
    max_history: int = MAX_HISTORY,
    same_as: RunView | None = None,
    metrics: str | Iterable[str] = (),
    tolerance: float = TOLERANCE,
) -> CheckReport:
    """Pass or fail `run`, by default the latest of `runs`. Its job's earlier ones are its history.

    `require` holds tests such as "val/accuracy>=0.9". Each of `no_worse` must be within
    `deviations` of its mean over the latest `max_history` earlier runs, once there are
    `min_history`. A name is a metric's, or a key of `summarize`. `config` is a mapping or a JSON
    file with a `regression_test_config`, a `metric_collection_config`, or both.

    With `same_as`, a golden run, the run must repeat its curves within the relative `tolerance`:
    those that `metrics` names, or else all but speeds, times and system metrics.
    """
    views = sorted(
        trials([runs] if isinstance(runs, RunView) else runs), key=lambda v: v.start_time
    )
    run = _run_to_check(views, run, same_as)
    earlier = [v for v in views if v.job == run.job and v.start_time < run.start_time]
    earlier = [view for view in earlier if view.run_id != run.run_id]
    gate = _gate_config.parse(_summary_config.load(config))
    good = [view for view in earlier if is_complete(view)]
    by, goal = one_of(by, "by", ("best", "last")), gate.summary.goal
    mode = None if mode is None else checked_mode(mode)
    if (deviations := finite(deviations, "deviations")) < 0:
        raise ValueError(f"deviations must be 0 or more, not {deviations:g}")
    wait = whole(min_history, "min_history", 2)
    window = max(whole(max_history, "max_history", 2), wait)

    asked = []
    if same_as is not None:
        agrees, reason, step = match(run, same_as, metrics, checked_tolerance(tolerance))
        name, status = f"same as {distinct_name(same_as, [run])}", "passed" if agrees else "failed"
        asked.append(Check(name=name, status=status, reason=reason, step=step))
    elif metrics:
        raise ValueError("metrics chooses the curves for same_as, which is not given")
    for name, condition in _gate_config.requirements(require):
        asked.append(_test(Quantity.named(name, [run], by, goal), condition, run, good))
    for name in [no_worse] if isinstance(no_worse, str) else no_worse:
        quantity = _with_mode(name, run, by, gate, mode)
        operator = ">=" if quantity.mode == "max" else "<="
        condition = Condition(operator=operator, deviations=deviations, wait=wait, window=window)
        asked.append(_test(quantity, condition, run, good))

    state = _state(run)
    if state.status == "failed" and not asked and run.state != "running":
        state = _excused(state, run, gate, earlier)
    keys = *gate.conditions, *gate.subset, *gate.required
    *before, bare = (with_bare_tags(view, gate.summary, keys) for view in (*good, run))
    checks = [state, *asked, *_configured(gate, bare, before, waived=state.status == "skipped")]
    if goal and state.status != "skipped" and all(c.name != _summary_config.GOAL for c in checks):
        checks.append(_present(Quantity.named(_summary_config.GOAL, [bare], by, goal), bare))
    passed = all(each.status != "failed" for each in checks)
    verdict = _verdict(f"{distinct_name(run, earlier)} of job {run.job}", checks)
    return CheckReport(run=run, passed=passed, checks=tuple(checks), verdict=verdict)


def _run_to_check(views: Sequence[RunView], run: RunView | None, golden: RunView | None) -> RunView:
    """Never the golden run, which would always pass."""
    if not isinstance(golden, RunView | None):
        raise TypeError(f"same_as is a run, as reader.run() gives, not {short_repr(golden)}")
    if not (asked := [run] if run else views):
        raise LookupError("there is no run to check")
    if golden and not (asked := trials([golden, *asked])[len(trials([golden])) :]):
        raise LookupError(f"there is no run to check but the golden run, {golden.run_id!r}")
    return asked[-1]


def _with_mode(name: str, run: RunView, by: str, gate: GateConfig, mode: str | None) -> Quantity:
    """`mode` is for all names, and `name:max` sets that of one."""
    name, own_mode = split_mode(name)
    quantity = Quantity.named(name, [run], by, gate.summary.goal, own_mode or mode)
    if quantity.mode is None and quantity.metric in run.metrics:
        raise NoObjective(
            f"the name {name!r} does not say whether less or more is better; "
            f"write {name}:min or {name}:max"
        )
    return quantity


def _state(run: RunView) -> Check:
    if is_complete(run):
        return Check(name="state", status="passed", reason=run.stop_reason or run.outcome)
    if diverged := divergence(run):
        reason = f"{diverged.metric} {diverged}"
    elif run.outcome == "running":
        reason = "the run has not ended"
    else:
        reason = f"the run {fate(run.outcome)}"
    return Check(
        name="state", status="failed", reason=f"{reason}: {run.error}" if run.error else reason
    )


def _excused(state: Check, run: RunView, gate: GateConfig, earlier: Sequence[RunView]) -> Check:
    # A run that diverged and went on to the end is a bad result, not a failed job.
    if not gate.fails_failed_runs and run.state not in ("finished", "stopped"):
        return _waived(state, "alert_for_failed_jobs is false")
    if gate.needs_two_failures and earlier and is_complete(earlier[-1]):
        return _waived(state, "it is the first failure in a row")
    return state


def _waived(result: Check, why: str) -> Check:
    return replace(result, status="skipped", reason=f"{result.reason}, but {why}")


def _configured(
    gate: GateConfig, run: RunView, earlier: Sequence[RunView], *, waived: bool
) -> Iterator[Check]:
    def quantity(name: str) -> Quantity:
        return Quantity.named(name, [run], "last", gate.summary.goal)

    names = gate.subset or [*gate.conditions, *(_collected(gate, run) if gate.default else ())]
    conditions = {name: gate.conditions.get(name, gate.default) for name in names if not waived}
    yield from (_present(quantity(name), run) for name in gate.required)
    for name, condition in conditions.items():
        if condition is not None:
            result = _test(quantity(name), condition, run, earlier)
        elif (result := _present(quantity(name), run)).status == "passed":
            result = replace(result, status="skipped", reason="it has no success condition")
        if result.status == "failed" and not gate.fails_out_of_bounds:
            result = _waived(result, "alert_for_oob_metrics is false")
        elif result.status == "failed" and gate.needs_two_failures and earlier and condition:
            before = _test(quantity(name), condition, earlier[-1], earlier[:-1])
            if before.status != "failed":
                result = _waived(result, "it is the first failure in a row")
        yield result


def _collected(gate: GateConfig, run: RunView) -> Iterator[str]:
    """The keys of the run's summary. One file serves many jobs, so its tags need not be there."""
    summary, tags = gate.summary, list(run.metrics)
    present = replace(
        summary,
        per_tag={tag: each for tag, each in summary.per_tag.items() if matching(tag, tags)},
        ignored=tuple(tag for tag in summary.ignored if matching(tag, tags)),
    )
    for tag, strategies in present.plan(tags).items():
        yield from (f"{tag}_{strategy}" for strategy in strategies)
    yield WALL_TIME
    if summary.goal:
        yield _summary_config.GOAL
    yield from (key for key, pattern in _summary.PEAKS.items() if any(map(pattern.fullmatch, tags)))


def _present(quantity: Quantity, run: RunView) -> Check:
    try:
        return Check(name=quantity.name, status="passed", value=quantity.of(run))
    except NoValue as lack:
        return Check(name=quantity.name, status="failed", reason=str(lack))


def _test(
    quantity: Quantity, condition: Condition, run: RunView, earlier: Sequence[RunView]
) -> Check:
    result = _present(quantity, run)
    result = replace(result, operator=condition.operator, bound=condition.threshold)
    if result.value is None:
        return result
    bound, basis = condition.threshold, ""
    if bound is None or condition.wait:
        used, values = _earlier_values(quantity, earlier, condition.window)
        if len(values) < (needed := condition.needed):
            reason = f"needs {count(needed, 'earlier run')}, and has {len(values)}"
            return replace(result, status="skipped", reason=reason)
        if bound is None:
            usual = Baseline(values, condition)
            bound = usual.bound()
            basis = (
                f"{condition.deviations:g} deviations from the mean, "
                f"{number(usual.mean)}, of {count(usual.count, 'earlier run')}"
            )
            if usual.count < len(values):
                basis += f" (not counting {len(values) - usual.count} out of bounds)"
            if mixed := [name for name in group_runs(used).by if name != "run"]:
                basis += f"; they differ in {joined(mixed)}, which may widen the bound"
    if holds(result.value, condition.operator, bound):
        return replace(result, bound=bound, reason=basis and f"within {basis}")
    value, limit = distinct(result.value, bound)
    breach = " ".join(filter(None, (value, "is", _BREACHES[condition.operator], limit)))
    reason = f"{breach}, which is {basis}" if basis else breach
    return replace(result, status="failed", bound=bound, reason=reason)


def _earlier_values(
    quantity: Quantity, runs: Sequence[RunView], most: int | None
) -> tuple[list[RunView], list[float]]:
    """The latest runs that have a value, and their values, oldest first."""
    used: list[RunView] = []
    values: list[float] = []
    for run in reversed(runs):
        if len(values) == most:
            break
        with suppress(NoValue):
            values.append(quantity.of(run))
            used.append(run)
    return used[::-1], values[::-1]


def _verdict(who: str, checks: Sequence[Check]) -> str:
    if failed := [each.name for each in checks if each.status == "failed"]:
        return f"{who} failed {len(failed)} of {count(len(checks), 'check')}: {joined(failed)}."
    skipped = sum(each.status == "skipped" for each in checks)
    rest = f", and {skipped} {'was' if skipped == 1 else 'were'} skipped" if skipped else ""
    return f"{who} passed {count(len(checks) - skipped, 'check')}{rest}."
