"""Puts a run together from its settings, importing only the parts that it has."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from mlmetrics._core import config, hosts
from mlmetrics._core.backend import Backend
from mlmetrics._core.live_run import LiveRun
from mlmetrics._core.parent import ParentBackend
from mlmetrics._core.point_writer import NullOutput, PointWriter
from mlmetrics._core.ranks import Group
from mlmetrics._core.recording import Recording
from mlmetrics._model.params import as_mapping
from mlmetrics._process import children, context, lifecycle, supervisor
from mlmetrics._process.failure import failure_of
from mlmetrics._util.env import env
from mlmetrics._util.log import guard


def checked_run(params: Any = None, rules: object = (), **options: Any) -> LiveRun:
    """A run that is ready for `open_run`. A bad argument raises here, before any file is made."""
    settings = config.resolve(**options)
    if params is not None and as_mapping(params) is None:
        kind = type(params).__name__
        raise TypeError(f"params must be a mapping or a config object, not a {kind}")
    parent = settings.fork_from
    if parent and parent.run_id == settings.run_id and parent.job in ("", settings.job):
        raise ValueError("fork_from names this run itself; to go back to a step, give resume_step=")
    if captured := context.captured_to:
        settings = replace(settings, root=captured, disabled=False, signals=False)
    run = LiveRun(settings)
    prepare(run, rules)
    if settings.strict and params is not None:
        PointWriter(NullOutput(), strict=True).log_params(params)
    return run


def prepare(run: LiveRun, rules: object) -> None:
    """Make the run's stop rules, sinks and system sampler."""
    settings, run.sinks, run.sampler = run.settings, [], None
    if rules not in (None, (), []):
        from mlmetrics.stop._evaluator import RuleEvaluator

        run.rules = RuleEvaluator(rules, run)
        run.given_rules = run.rules.rules
    if not settings.records or children.is_importing_main():
        return
    if settings.system:
        from mlmetrics.system._sampler import Sampler

        run.sampler = Sampler(settings.interval)
    given = settings.sinks != () or settings.pushgateway is not None
    has_sinks = given or env("MLMETRICS_SINKS") or env("MLMETRICS_PUSHGATEWAY")
    if has_sinks and not context.captured_to:
        from mlmetrics.sinks._registry import configured

        run.sinks = configured(settings.sinks, settings.pushgateway, lenient=settings.implicit)


def open_run(run: LiveRun, params: Any = None) -> LiveRun:
    """Begin an attempt."""
    settings, address = run.settings, run.settings.address_without_journal()
    if children.is_importing_main():
        run.rules = None
        return _as_handle(run, ParentBackend(address, is_reimported=True))
    recording = Recording(settings, run.sampler) if settings.records else None
    backend = recording or Backend(address, settings.group.rank)
    run.attach(backend, _writer(run, backend))
    run.outcome.state, run.is_published = None, False
    try:
        try:
            supervisor.report_open(backend.address.directory, run.sinks)
            if recording and run.sinks:
                recording.send_to(run.sinks)
            if run.outcome.stop_reason:
                run.outcome.note_stop()
            run.resumption.begin(params)
            hosts.follow(run)
            if recording:
                run.health.watch(recording.journal, settings.interval)
            run.health.join_ranks()
        finally:  # Also after a failure, which the threads must record.
            if recording or settings.group.rank:  # which must tell rank 0 if the program fails
                lifecycle.register(run, signals=settings.signals and bool(recording))
            backend.start(partial(_record_sample, run.writer))
    except BaseException as error:
        run.finish(None, 0, failure_of(error))
        raise
    return run


def implicit_run(labels: Mapping[str, str] | None = None) -> LiveRun:
    """The run that `log()` starts. If even that fails, one that records nothing."""
    with guard("starting a run"):
        return open_run(checked_run(labels=labels, lenient=True))
    return LiveRun(config.resolve(lenient=True))


def parents_run(address: children.Address, group: Group) -> LiveRun:
    """A handle on another process's run."""
    root = Path(address.directory).parent.parent if address.directory else None
    settings = config.resolve(job=address.job, run_id=address.run_id, dir=root, faults={})
    return _as_handle(LiveRun(replace(settings, group=group)), ParentBackend(address))


def _as_handle(run: LiveRun, backend: ParentBackend) -> LiveRun:
    run.writer.close()  # So that every call goes to the fallback writer.
    run.attach(backend, run.writer)
    return run


def _writer(run: LiveRun, backend: Backend) -> PointWriter:
    strict, observers = run.settings.strict, run.rules.observers if run.rules else {}
    if not run.settings.defer:
        return PointWriter(backend.output, strict=strict, observers=observers)
    from mlmetrics._core.deferred_writer import DeferredWriter

    at_once = {rule.metric for rule in run.given_rules if getattr(rule, "synchronous", False)}
    return DeferredWriter(backend.output, strict=strict, observers=observers, at_once=at_once)


def _record_sample(writer: PointWriter, sample: Mapping[str, float]) -> None:
    writer.log_background(sample, writer.clock() if writer.clock else writer.step or 0)
