"""The public `Run`. It checks arguments, and delegates to one of the classes of `base_run`."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from contextvars import Token
from dataclasses import replace
from typing import TYPE_CHECKING, Any, overload

from mlmetrics._core import config
from mlmetrics._core.base_run import BaseRun, Stats
from mlmetrics._core.child_run import ChildRun, ReimportedRun
from mlmetrics._core.owned_run import OwnedRun, RecordedRun
from mlmetrics._core.ranks import Group
from mlmetrics._model import ENDED
from mlmetrics._model.scalars import Unusable, to_step
from mlmetrics._process import children, context, lifecycle
from mlmetrics._util.env import env, parse_bool
from mlmetrics._util.log import guard, short_repr

if TYPE_CHECKING:
    from typing_extensions import Self

    from mlmetrics.sinks import Sink
    from mlmetrics.stop import Rule


class Run:
    """One training run. Takes the arguments of `init()`, but is current only in a `with` block."""

    # Set for a run that `log()` starts: a bad setting then warns instead of raising.
    _lenient = False
    _rules: tuple[Rule, ...] = ()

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
        # Stop rules, system metrics and sinks are imported only by a run that has them.
        evaluator, sampler, outputs = None, None, []
        if stop not in (None, (), []):
            from mlmetrics.stop._evaluator import RuleEvaluator

            evaluator = RuleEvaluator(stop, self)
            self._rules = evaluator.rules
        if children.is_importing_main():
            self._bind(ReimportedRun(settings.address_without_journal(), settings.group))
            return
        if parse_bool(system or False, "system") and settings.records:
            from mlmetrics.system._sampler import Sampler

            sampler = Sampler(settings.interval)
        from_env = env("MLMETRICS_SINKS") or env("MLMETRICS_PUSHGATEWAY")
        if (
            settings.records
            and not captured
            and (sinks != () or pushgateway is not None or from_env)
        ):
            from mlmetrics.sinks._registry import configured

            outputs = configured(sinks, pushgateway, lenient=self._lenient)
        if settings.records:
            recorded = RecordedRun(settings, evaluator, outputs, sampler, lenient=self._lenient)
            recorded.session.on_fork = self._become_child
        owned = recorded if settings.records else OwnedRun(settings, evaluator)
        try:
            self._bind(owned)
            owned.begin(params, resume_step)
        except BaseException as error:
            owned.finish(lifecycle.state_after(error), timeout=0)
            raise

    def _bind(self, impl: BaseRun) -> Self:
        self._impl = impl
        self._writer = impl.writer  # Saves log() a lookup. A run keeps one writer for life.
        self._tokens: list[Token[Run]] = []  # One for each `with` block that it is in.
        return self

    def _become_child(self) -> None:
        """In a forked child, where the parent's threads and journal file cannot be used."""
        owned = self._impl
        self._impl = ChildRun(owned.address, owned.group, owned.writer)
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
        superseded. Only an attempt's first beginning counts. `on_finish` is the adapter's last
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
        """End the run. True if every sink has all of it. In a child process this does nothing."""
        if state is not None and state not in ENDED:
            raise ValueError(f"state must be one of {', '.join(ENDED)}, not {short_repr(state)}")
        return self._impl.finish(state, timeout)

    def stats(self) -> Stats:
        """Points logged and rejected, and for each sink those delivered, pending and given up."""
        return self._impl.stats()

    def __enter__(self) -> Self:
        self._tokens.append(context.entered.set(self))
        self._impl.publish()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        token = self._tokens.pop()
        with suppress(ValueError):  # A fixture may leave in another context than it entered in.
            context.entered.reset(token)
        if not self._tokens:
            state = lifecycle.state_after(error)
            # A SIGTERM handler that calls sys.exit() ends the run as terminated, not as failed.
            self.finish(
                None if isinstance(error, SystemExit) and self._impl.got_sigterm() else state
            )

    def __reduce__(self) -> tuple[Any, ...]:
        return handle_on, (tuple(self._impl.address), tuple(self._impl.group))

    def __deepcopy__(self, memo: object) -> Self:
        return self  # Frameworks copy callbacks and configs, which must go on logging to this run.

    def __repr__(self) -> str:
        state = self._impl.state or "running"
        return f"Run(job={self.job!r}, run_id={self.run_id!r}, state={state!r})"


class _ImplicitRun(Run):
    _lenient = True


def implicit_run() -> Run:
    """The run that `log()` starts. If even that fails, one that records nothing."""
    with guard("starting a run"):
        return _ImplicitRun()
    return Run.__new__(Run)._bind(OwnedRun(config.resolve(lenient=True), None))


def handle_on(address: Iterable[Any], group: Iterable[int]) -> Run:
    """A handle on another process's run. Pickles name this function, so it must stay here."""
    return Run.__new__(Run)._bind(ChildRun(children.Address(*address), Group(*group)))
