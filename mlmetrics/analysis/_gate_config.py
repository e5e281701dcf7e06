"""What `check` is to test: conditions, from its arguments or from a `regression_test_config`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from mlmetrics._model import where
from mlmetrics._util.checks import finite, one_of, whole
from mlmetrics.analysis import _summary_config
from mlmetrics.analysis._summary_config import REGRESSION, SummaryConfig, section, switch, texts

CONDITIONS = "metric_success_conditions"
SUBSET, REQUIRED = "metric_subset_to_alert", "required_metrics"
WAIT = "wait_for_n_points_of_history"
_SWITCHES = ("alert_for_oob_metrics", "alert_for_failed_jobs", "alert_after_second_test_failure")
_KEYS = (CONDITIONS, SUBSET, REQUIRED, *_SWITCHES)
_OPERATORS = {
    "greater": ">",
    "greater_or_equal": ">=",
    "less": "<",
    "less_or_equal": "<=",
    "equal": "=",
}


@dataclass(frozen=True, kw_only=True)
class Condition:
    """A value against a fixed `threshold`, or within `deviations` of the earlier runs' mean."""

    operator: str
    threshold: float | None = None
    deviations: float = 0.0
    # How many earlier runs it takes to apply, and how many of the latest are used.
    wait: int = 0
    window: int | None = None
    # Whether the deviation is that of the earlier runs themselves, or an estimate from them.
    population: bool = False

    @property
    def needed(self) -> int:
        """The fewest earlier runs with which it can be tested."""
        if self.threshold is not None:
            return self.wait
        return max(self.wait, 2 if self.deviations else 1)


@dataclass(frozen=True, kw_only=True)
class GateConfig:
    summary: SummaryConfig
    conditions: Mapping[str, Condition] = field(default_factory=dict)
    default: Condition | None = None
    subset: tuple[str, ...] = ()
    required: tuple[str, ...] = ()
    fails_out_of_bounds: bool = True
    fails_failed_runs: bool = True
    needs_two_failures: bool = False


def requirements(tests: str | Iterable[str]) -> list[tuple[str, Condition]]:
    """The name and the condition of each test such as "val/accuracy>=0.9"."""
    return [
        (
            test.name,
            Condition(
                operator=test.operator,
                threshold=finite(test.operand, f"the threshold of {test.name}"),
            ),
        )
        for test in where.parse(tests)
    ]


def sections(config: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The collection and the regression section. `config` holds both, or is the content of one."""
    if config.keys() & set(_KEYS):
        config = {REGRESSION: config}
    return _summary_config.collection(config), section(config.get(REGRESSION), REGRESSION, _KEYS)


def parse(config: Mapping[str, Any]) -> GateConfig:
    collection, given = sections(config)
    summary = _summary_config.parse(collection)
    conditions = {
        name: _condition(value, f"{CONDITIONS}[{name!r}]")
        for name, value in section(given.get(CONDITIONS), CONDITIONS).items()
        if value != {}
    }
    out_of_bounds, failed_runs, two_failures = (
        switch(given.get(key, default), key)
        for key, default in zip(_SWITCHES, (True, True, False), strict=True)
    )
    return GateConfig(
        summary=summary,
        default=conditions.pop("default", None),
        conditions=conditions,
        subset=texts(given.get(SUBSET, ()), SUBSET),
        required=texts(given.get(REQUIRED, ()), REQUIRED),
        fails_out_of_bounds=out_of_bounds,
        fails_failed_runs=failed_runs,
        needs_two_failures=two_failures,
    )


def _condition(value: object, source: str) -> Condition:
    given = section(value, source, ("comparison", "success_threshold", WAIT))
    if missing := [key for key in ("comparison", "success_threshold") if key not in given]:
        raise ValueError(f"{source} lacks {' and '.join(missing)}")
    word = str(given["comparison"]).strip().lower()
    operator = _OPERATORS[one_of(word, f"the comparison of {source}", tuple(_OPERATORS))]
    wait = whole(given.get(WAIT, 0), f"{WAIT} of {source}", 0)
    kinds = ("fixed_value", "stddevs_from_mean")
    threshold = section(given["success_threshold"], f"the success_threshold of {source}", kinds)
    if len(threshold) != 1:
        raise ValueError(f"the success_threshold of {source} takes either {' or '.join(kinds)}")
    ((kind, amount),) = threshold.items()
    amount = finite(amount, f"{kind} of {source}")
    if kind == "fixed_value":
        return Condition(operator=operator, threshold=amount, wait=wait)
    if operator == "=":
        raise ValueError(f"the comparison of {source} can be equal only with a fixed_value")
    return Condition(operator=operator, deviations=amount, wait=wait, population=True)
