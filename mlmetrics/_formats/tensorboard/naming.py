"""Which tags become metrics, and under which names."""

from __future__ import annotations

import posixpath
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from mlmetrics._formats.tensorboard.dialects import Folder, Spelling, Steps, dialect_of
from mlmetrics._formats.tensorboard.options import EventOptions
from mlmetrics._model.names import ALIASES

# A sub-directory and a tag in it.
Series = tuple[str, str]


class Target(NamedTuple):
    name: str
    steps: Steps


class Naming:
    """A series keeps the name that it first gets, and `canonical` never merges two."""

    def __init__(self, options: EventOptions, folder: Callable[[str], Folder]) -> None:
        self._options, self._folder = options, folder
        self.known: dict[Series, str] = {}
        self.selected: Mapping[Series, Target] = {}

    def add(self, series: Iterable[Series]) -> None:
        new = {each: posixpath.join(each[0], "") + each[1] for each in series}
        new = {each: name for each, name in new.items() if each not in self.known}
        if not new:
            return
        targets = {each: Target(name, Steps.UPDATES) for each, name in new.items()}
        if self._options.canonical:
            targets = self._canonical(new)
        self.known.update((each, target.name) for each, target in targets.items())
        chosen = {e: t for e, t in targets.items() if self._options.selects(t.name, new[e], e[1])}
        self.selected = {**self.selected, **chosen}  # Snapshots hold on to the old one.

    def _canonical(self, new: Mapping[Series, str]) -> dict[Series, Target]:
        dialects = {name: dialect_of(self._folder(name)) for name in {name for name, _ in new}}
        spellings = {each: dialects[each[0]](each[1]) or Spelling(new[each], "") for each in new}
        # From the best name to the plainest. A name that two would get goes to neither.
        choices = {
            each: (scope + ALIASES.get(metric, metric), scope + metric, new[each])
            for each, (scope, metric, _) in spellings.items()
        }
        taken, names = set(self.known.values()), dict[Series, str]()
        for level in range(3):
            waiting = {each: choices[each][level] for each in new if each not in names}
            claims = Counter(waiting.values())
            for each, name in waiting.items():
                if name not in taken and (claims[name] == 1 or name == new[each]):
                    names[each] = name
                    taken.add(name)
        for each in (each for each in new if each not in names):
            numbered = (f"{new[each]}_{number}" for number in range(2, len(taken) + 3))
            names[each] = next(name for name in numbered if name not in taken)
            taken.add(names[each])
        return {each: Target(names[each], spellings[each].steps) for each in new}
