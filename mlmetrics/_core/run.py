"""The public `Run`. It checks arguments, and delegates to one of the classes of `base_run`."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from contextvars import Token
from dataclasses import replace
from typing import TYPE_CHECKING, Any, overload

from mlmetrics._core import config
from mlmetrics._core.base_run import BaseRun, Stats
from mlmetrics._core.child_run import ChildRun, ReimportedRun
from mlmetrics._core.config import Settings
from mlmetrics._core.owned_run import OwnedRun, Recipe, RecordedRun
from mlmetrics._core.point_writer import NullOutput, PointWriter
from mlmetrics._core.ranks import Group
from mlmetrics._model import ENDED
from mlmetrics._model.scalars import Unusable, to_step
from mlmetrics._process import children, context
from mlmetrics._util.env import env, parse_bool
from mlmetrics._util.log import guard, short_repr

if TYPE_CHECKING:
    from typing_extensions import Self

    from mlmetrics.sinks import Sink
    from mlmetrics.stop import Rule

if not getattr(sys, "_is_gil_enabled", lambda: True)():
    from mlmetrics._core import free_threading

    free_threading.install()


class Run:
    """One training run. Takes the arguments of `init()`, but is current only in a `with` block."""

    # Set for a run that `log()` starts: a bad setting then warns instead of raising.
    _lenient = False
    # Set by `init()`, which opens the run only after it has finished the previous one.
    _deferred = False
    _rules: tuple[Rule, ...] = ()
    _impl: BaseRun
    _writer: PointWriter

    def __init__(
        self,
        job: str | None = None,
        run_id: str | None = None,
        *,
        params: Any = None,
        labels: Mapping[str, str] | None = None,
        name: str | None = None,
        objective: tuple[str, str] | str | None = None,
        total_steps: int | None = None,
        dir: str | os.PathLike[str] | None = None,
        pushgateway: str | None = None,
        sinks: Iterable[str | Sink] = (),
        stop: Iterable[Rule] = (),
        resume_step: int | None = None,
        rank: int | None = None,
        system: bool = False,
        strict: bool | None = None,
        defer: bool | None = None,
    ) -> None:
        settings = config.resolve(
            job=job,
            run_id=run_id,
            labels=labels,
            name=name,
            objective=objective,
            total_steps=total_steps,
            dir=dir,
            rank=rank,
            strict=strict,
            defer=defer,
            lenient=self._lenient,
        )
        if params is not None:
            from mlmetrics._model.params import as_mapping

            if as_mapping(params) is None:
                kind = type(params).__name__
                raise TypeError(f"params must be a mapping or a config object, not a {kind}")
        try:
            resume_step = None if resume_step is None else to_step(resume_step)
        except Unusable as problem:
            raise problem.error(f"resume_step: {problem}") from None
        if captured := context.captured_to:
            settings = replace(settings, root=captured, disabled=False, signals=False)
        system = parse_bool(system or False, "system")
        recipe = Recipe(rank, sinks, pushgateway, system, resume_step, self._lenient)
        self._tokens: list[Token[Run]] = []  # One for each `with` block that it is in.
        self._open = prepare(self, settings, recipe, stop, params)
        if not self._deferred:
            self.__dict__.pop("_open")()

    def _become_child(self) -> None:
        """In a forked child, where the parent's threads and journal file cannot be used."""
        owned = self._impl
        self._impl = child = ChildRun(owned.address, owned.group, owned.writer)
        child.forked_from = owned
        self._impl.stop_reason, self._writer.rejected = owned.stop_reason, 0

    @property
    def job(self) -> str:
        return self._impl.address.job

    @property
    def run_id(self) -> str:
        return self._impl.address.run_id

    @property
    def stop_reason(self) -> str | None:
        """Why `should_stop()` has returned True, in words."""
        return self._impl.stop_reason

    @property
    def rules(self) -> tuple[Rule, ...]:
        return self._rules

    @property
    def rank(self) -> int:
        return self._impl.group.rank

    @property
    def world_size(self) -> int:
        return self._impl.group.size

    @overload
    def log(self, name: str, value: Any, step: Any = None) -> None: ...
    @overload
    def log(self, values: Mapping[Any, Any], /, step: Any = None) -> None: ...
    def log(self, name: Any, value: Any = ..., step: Any = None) -> None:  # type: ignore[misc]
        """Record one value, or a mapping of them. See `mlmetrics.log`."""
        if self._writer.log(name, value, step):
            self._impl.fallback_writer().log(name, value, step)

    def log_many(self, values: Mapping[str, Any], step: Any = None) -> None:
        """Record several values as one measurement. See `mlmetrics.log_many`."""
        if self._writer.log_many(values, step):
            self._impl.fallback_writer().log_many(values, step)

    def log_params(self, params: Any) -> None:
        """Record hyper-parameters. See `mlmetrics.log_params`."""
        if self._writer.log_params(params):
            self._impl.fallback_writer().log_params(params)

    def describe(
        self,
        *,
        name: str | None = None,
        note: str | None = None,
        objective: tuple[str, str] | str | None = None,
        total_steps: int | None = None,
        params: Any = None,
        default: bool = False,
    ) -> None:
        """Set what was not known at `init()`. None leaves a field as it is.

        Adapters pass `default=True`: the user's own values then win, whichever come first, and a
        bad value warns even in a strict run.
        """
        fields = {"name": name, "note": note, "objective": objective, "total_steps": total_steps}
        if self._writer.describe(fields, params, default):
            self._impl.fallback_writer().describe(fields, params, default)

    def drive(
        self,
        clock: Callable[[], int] | None,
        *,
        training: bool = False,
        on_finish: Callable[[], None] | None = None,
    ) -> None:
        """For adapters: an omitted step is `clock()` from now on, until this is called with None.

        `training` says that training begins at that step, so earlier attempts' later points are
        superseded; only the first such call of an attempt does so. `on_finish` is the last
        chance to log if the run ends under it, as after an exception; SIGTERM gives none.
        """
        self._impl.drive(clock, training, on_finish)

    def should_stop(self) -> bool:
        """Whether a stop rule has fired or `stop()` was called. Once true, it stays true."""
        impl = self._impl
        if self._rules and impl.stop_reason is None and impl.state is None:
            with guard("applying the stop rules"):
                impl.apply_rules()
        return impl.stop_reason is not None

    def stop(self, reason: str) -> None:
        """Make `should_stop()` true, so that adapters end training and the run ends `stopped`."""
        self._impl.stop(reason)

    def flush(self, timeout: float | None = None) -> bool:
        """Send now. True once every sink has all that was logged so far."""
        return self._impl.flush(timeout)

    def finish(self, state: str | None = None, *, timeout: float | None = None) -> bool:
        """End the run. True if every sink has all of it. In a child process this does nothing.

        Without `state`, a call in `finally` or `except` while an error is raised fails the run.
        """
        if state is not None and state not in ENDED:
            raise ValueError(f"state must be one of {', '.join(ENDED)}, not {short_repr(state)}")
        if state is None and sys.exc_info()[1] is not None:
            from mlmetrics._core.failure import being_handled

            return self._impl.finish(state, timeout, being_handled(self._impl))
        return self._impl.finish(state, timeout)

    def state_dict(self) -> dict[str, Any]:
        """The run's summaries, training time and stop rules' state, to save with a checkpoint.

        It is small and JSON-serialisable, and holds no history.
        """
        from mlmetrics._core import saved_state

        return saved_state.save(self._impl)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Carry on from `state_dict()`, even on an empty disk. Call it before logging.

        Earlier attempts' points beyond the state's step are superseded, as by `resume_step`.
        """
        from mlmetrics._core import saved_state

        saved_state.load(self._impl, saved_state.parse(state))

    def stats(self) -> Stats:
        """Points logged and rejected, and for each sink those delivered, pending and given up."""
        return self._impl.stats()

    def __enter__(self) -> Self:
        self._tokens.append(context.entered.set(self))
        self._impl.publish()
        context.enter_block(self)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        token = self._tokens.pop()
        with suppress(ValueError):  # A fixture may leave in another context than it entered in.
            context.entered.reset(token)
        if not self._tokens:
            context.leave_block(self)
            self._impl.finish(None, None, error)

    def __reduce__(self) -> tuple[Any, ...]:
        return handle_on, (tuple(self._impl.address), tuple(self._impl.group))

    def __deepcopy__(self, memo: object) -> Self:
        return self  # Frameworks copy callbacks and configs, which must go on logging to this run.

    def __repr__(self) -> str:
        state = self._impl.state or "running"
        return f"Run(job={self.job!r}, run_id={self.run_id!r}, state={state!r})"


class _ImplicitRun(Run):
    _lenient = True


def implicit_run(labels: Mapping[str, str] | None = None) -> Run:
    """The run that `log()` starts. If even that fails, one that records nothing."""
    with guard("starting a run"):
        return _ImplicitRun(labels=labels)
    return _bare(OwnedRun(config.resolve(lenient=True), Recipe(), None))


def checked_run(*arguments: Any, **options: Any) -> tuple[Run, Callable[[], BaseRun]]:
    """A run whose arguments are good, and the function that opens it."""
    run = Run.__new__(Run)
    run._deferred = True
    Run.__init__(run, *arguments, **options)
    return run, run.__dict__.pop("_open")


def handle_on(address: Iterable[Any], group: Iterable[int]) -> Run:
    """A handle on another process's run. Pickles name this function, so it must stay here."""
    return _bare(ChildRun(children.Address(*address), Group(*group)))


def _bare(impl: BaseRun) -> Run:
    run = Run.__new__(Run)
    run._tokens = []
    rebind(run, impl)
    return run


def implementation(run: Run) -> BaseRun:
    return run._impl


def rebind(run: Run, impl: BaseRun) -> None:
    run._impl, run._writer = impl, impl.writer  # The second saves log() a lookup.
    run._rules = impl.evaluator.rules if impl.evaluator else ()


def prepare(
    run: Run, settings: Settings, recipe: Recipe, rules: object, params: Any
) -> Callable[[], BaseRun]:
    """Make the run's parts, importing only those it has. The result opens it."""
    evaluator, sampler, sinks = None, None, []
    if rules not in (None, (), []):
        from mlmetrics.stop._evaluator import RuleEvaluator

        evaluator = RuleEvaluator(rules, run)
    if children.is_importing_main():
        rebind(run, ReimportedRun(settings.address_without_journal(), settings.group))
        run._rules = evaluator.rules if evaluator else ()
        return lambda: run._impl
    if settings.strict and params is not None:
        PointWriter(NullOutput(), strict=True).log_params(params)
    if recipe.system and settings.records:
        from mlmetrics.system._sampler import Sampler

        sampler = Sampler(settings.interval)
    given = recipe.sinks != () or recipe.pushgateway is not None
    has_sinks = given or env("MLMETRICS_SINKS") or env("MLMETRICS_PUSHGATEWAY")
    if has_sinks and settings.records and not context.captured_to:
        from mlmetrics.sinks._registry import configured

        sinks = configured(recipe.sinks, recipe.pushgateway, lenient=recipe.lenient)

    recording: type[RecordedRun] = RecordedRun
    idle: type[OwnedRun] = OwnedRun
    if settings.defer:
        from mlmetrics._core import deferred_run

        recording, idle = deferred_run.DeferredRecordedRun, deferred_run.DeferredRun

    def open_() -> BaseRun:
        if settings.records:
            recorded = recording(settings, recipe, evaluator, sinks, sampler)
            recorded.session.on_fork = run._become_child
        owned = recorded if settings.records else idle(settings, recipe, evaluator)
        try:
            rebind(run, owned)
            owned.begin(params)
        except BaseException as error:
            owned.finish(None, 0, error)
            raise
        return owned

    return open_
