"""Lets the store find the runs that may be the best, so that only those need be read."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from mlmetrics._formats import description
from mlmetrics._formats.prometheus import by_attempt, query, schema
from mlmetrics._formats.prometheus.pages import TIMEOUT
from mlmetrics._model import Objective


class Leaders(NamedTuple):
    """No run but these has a value beyond `bound`. That is None if no other has any."""

    run_ids: set[str]
    bound: float | None


@dataclass(frozen=True)
class Ranker:
    """Asks about the runs that any of `wanted` selects, from the millisecond `first` to `last`."""

    api: query.Api
    wanted: Sequence[Sequence[str]]
    first: int
    last: int
    parts: int

    def objectives(self) -> set[Objective]:
        """All that any of the runs has ever declared."""
        found = self._described("objective", "value")
        return set(filter(None, (description.decode({"objective": v})["objective"] for v in found)))

    def ever_partial(self) -> set[str]:
        return self._described("partial", "run")

    def leaders(self, metric: str, mode: str, count: int) -> Leaders:
        """By the extremes of all attempts, superseded or not. What counts is never better."""
        expression = f"{'bottomk' if mode == 'min' else 'topk'}({count}, {mode}_over_time({{}}))"
        families = f"mlmetrics_{mode}", by_attempt.PREFIX + mode, by_attempt.BASE_PREFIX + mode
        found = [row for each in families for row in self._ask(expression, each, metric=metric)]
        found.sort(key=lambda row: row[1], reverse=mode == "max")
        run_ids = {labels["run"] for labels, _ in found[:count] if "run" in labels}
        return Leaders(run_ids, found[count - 1][1] if len(found) >= count else None)

    def _described(self, field: str, label: str) -> set[str]:
        expression = f"count by ({label}) (last_over_time({{}}))"
        found = self._ask(expression, schema.DESCRIPTION, field=field)
        return {labels.get(label, "") for labels, _ in found}

    def _ask(
        self, expression: str, family: str, **labels: str
    ) -> list[tuple[Mapping[str, str], float]]:
        selectors = (query.selector([family], *w, *query.equal(**labels)) for w in self.wanted)
        span = self.first, self.last
        return [
            row
            for selected in selectors
            for row in self.api.over(expression, selected, *span, parts=self.parts, timeout=TIMEOUT)
        ]
