"""From a framework's spelling of a metric to the name that is recorded."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping

from mlmetrics._model.names import ALIASES, PHASES

# The words that mark an evaluation inside a longer name. "dev" does not: `std_dev` is a metric.
EVALUATION_WORDS = {w: phase for w, phase in PHASES.items() if phase != "train" and w != "dev"}


class Names:
    """The recorded name of each metric, after aliases, `rename` and prefix. No two share one."""

    def __init__(self, rename: Mapping[str, str], prefix: str, warn: Callable[[str], None]) -> None:
        self.aliases = dict(ALIASES)  # an adapter may add spellings that only it can recognise
        self._rename = rename
        self._prefix = prefix
        self._warn = warn
        self._short: dict[str, str] = {}
        self._full: dict[tuple[str, str], str] = {}
        self._taken: set[str] = set()

    def resolve(self, scope: str, metrics: Collection[str]) -> list[str]:
        """The full names of metrics seen together, in a scope such as "val/" or "train/batch_"."""
        return [
            self._full.get((scope, metric)) or self._assign(scope, metric, metrics)
            for metric in metrics
        ]

    def preview(self, scope: str, metric: str) -> str:
        """The name that a metric has, or will have if no other competes for it."""
        alone = Names(self._rename, self._prefix, self._warn)
        return self._full.get((scope, metric)) or alone.resolve(scope, [metric])[0]

    def _assign(self, scope: str, metric: str, together: Collection[str]) -> str:
        if not isinstance(metric, str) or not metric:
            return metric  # the run explains what is wrong with it
        alias = self._alias(metric, together) if scope else metric
        keys = (scope + metric, scope + alias)
        name = next((self._rename[key] for key in keys if key in self._rename), None)
        name = name or scope + self._rename.get(metric, self._rename.get(alias, alias))
        if name in self._taken:
            wanted, name, number = name, scope + metric, 1
            while name in self._taken:
                number += 1
                name = f"{wanted}_{number}"
            if number > 1 or metric in self._rename:
                self._warn(
                    f"Two metrics would both be recorded as {wanted!r}, so {metric!r} is recorded "
                    f"as {name!r}. Choose their names with rename=."
                )
        self._taken.add(name)
        self._full[scope, metric] = self._prefix + name
        return self._prefix + name

    def _alias(self, metric: str, together: Collection[str]) -> str:
        # Settled once for all scopes, so that train/x and val/x are the same metric.
        if metric not in self._short:
            alias = self.aliases.get(metric, metric)
            shared = any(
                other != metric and self._rename.get(other, self.aliases.get(other, other)) == alias
                for other in together
            )
            self._short[metric] = metric if shared else alias
        return self._short[metric]
